"""`symbolizer batch`."""

import sys
from contextlib import nullcontext
from dataclasses import asdict

import click

from symbolizer.analysis.selection import FormatName, WeighBy
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.batch import symbolize_many
from symbolizer.batch.outcomes import Batch
from symbolizer.batch.workers import dask_executor
from symbolizer.cli.convert import format_option
from symbolizer.cli.options import json_option, lines_option, with_symbolizer
from symbolizer.cli.sample_options import Selection, with_selection
from symbolizer.cli.terminal import say, show, show_json
from symbolizer.errors import Error, UsageError
from symbolizer.writers import FORMATS, format_for

_JSON_VERSION = 1
_SUFFIXES = tuple(known.suffix for known in FORMATS)


@click.command("batch")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@format_option()
@click.option("-o", "--output", metavar="DIR", help="The folder to write each profile to.")
@click.option("--merge", metavar="FILE", help="Write all the profiles, added up, to this file.")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Local workers; one a core by default.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@click.option("--force", is_flag=True, help="Redo finished work too.")
@json_option
@with_selection
@lines_option
@with_symbolizer
def command(
    symbolizer: Symbolizer,
    paths: tuple[str, ...],
    format_name: FormatName | None,
    output: str | None,
    merge: str | None,
    jobs: int | None,
    scheduler: str | None,
    force: bool,
    as_json: bool,
    selection: Selection,
    weight: WeighBy | None,
    lines: bool,
) -> None:
    """Convert every recording in some files and folders."""
    if output is None and merge is None:
        raise UsageError("pass -o DIR for a file for each profile, or --merge FILE for one for all")
    if format_name is None:
        if output is not None or not (merge or "").lower().endswith(_SUFFIXES):
            raise UsageError(f"choose a format with --to: {', '.join(f.name for f in FORMATS)}")
        format_name = format_for(merge or "").name
    if jobs and scheduler:
        raise UsageError("--jobs is for local workers, so it cannot go with --scheduler")
    with dask_executor(scheduler) if scheduler else nullcontext() as executor:
        batch = symbolize_many(
            paths,
            output,
            format_name,
            symbolizer=symbolizer,
            lines=lines,
            weight=weight,
            merge=merge,
            merge_format=format_name if output is None else None,
            executor=executor,
            jobs=jobs,
            force=force,
            **selection,
        )
    if not batch:
        raise Error(f"there is no recording in {', '.join(paths)}")
    for outcome in batch:
        for warning in outcome.warnings:
            say(f"warning: {outcome.path}: {warning}")
    for outcome in batch.failed:
        say(f"{outcome.path}: {outcome.error}")
    if as_json:
        show_json(_as_json(batch))
    else:
        show(repr(batch))
    if batch.failed:
        sys.exit(1)


def _as_json(batch: Batch) -> dict[str, object]:
    return {
        "version": _JSON_VERSION,
        "profiles": [asdict(outcome) for outcome in batch],
        "ignored": batch.ignored,
        "merged": batch.merged,
    }
