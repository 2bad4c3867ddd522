"""`symbolizer archive`."""

import click

from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import with_symbolizer
from symbolizer.cli.terminal import say
from symbolizer.model.changes import RecordedFile

_MISSING_SHOWN = 5


@click.command("archive")
@click.argument("profile")
@click.option("-o", "--output", metavar="FILE.tar.zst", required=True, help="The archive to write.")
@click.option("--lines", is_flag=True, hidden=True, expose_value=False)  # they are always kept
@with_symbolizer
def command(symbolizer: Symbolizer, profile: str, output: str) -> None:
    """Pack all that another machine needs to name a recording.

    There, pass the archive with --search. The recording itself is not in it.
    """
    manifest = symbolizer.archive(profile, output)
    sizes = {file.member: file.size for file in manifest.files}
    line = f"{output} holds {len(sizes):,} files, {sum(sizes.values()) / 2**20:,.1f} MiB unpacked"
    if missing := [f"{_name(module.recorded)} ({module.missing})" for module in manifest.missing]:
        more = f" and {len(missing) - _MISSING_SHOWN:,} more" if missing[_MISSING_SHOWN:] else ""
        line += f"; not in it: {', '.join(missing[:_MISSING_SHOWN])}{more}"
        line += "; `symbolizer doctor` says why"
    say(line)


def _name(file: RecordedFile) -> str:
    return file.path or (file.likely_id or b"").hex()
