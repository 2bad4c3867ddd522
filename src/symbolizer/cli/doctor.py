"""`symbolizer doctor`."""

import shutil

import click

from symbolizer.analysis.selection import Filter
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import event_option, json_option, lines_option, with_symbolizer
from symbolizer.cli.terminal import show, show_json
from symbolizer.doctor.diagnosis import diagnose


@click.command("doctor")
@click.argument("profile")
@json_option
@click.option("--all", "everything", is_flag=True, help="Show every module and every place tried.")
@event_option
@lines_option
@with_symbolizer
def command(
    symbolizer: Symbolizer,
    profile: str,
    as_json: bool,
    everything: bool,
    event: str | None,
    lines: bool,
) -> None:
    """Say what is unnamed, why, and how to fix it."""
    resolved = symbolizer.symbolize(profile, lines=lines).resolved
    diagnosis = diagnose(Filter(event).apply(resolved), symbolizer.settings)
    if as_json:
        show_json(diagnosis.to_dict())
    else:
        width = min(shutil.get_terminal_size((100, 0)).columns, 100)
        show(diagnosis.text(width=width, everything=everything))
