"""`symbolizer report`."""

import click

from symbolizer.analysis.selection import weight_for
from symbolizer.analysis.top import By, Side, rank, rank_neighbours
from symbolizer.api.sample_arguments import weight_of
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import json_option, lines_option, with_symbolizer
from symbolizer.cli.sample_options import (
    Selection,
    fold_option,
    selected,
    sum_up,
    symbolize_all,
    with_selection,
)
from symbolizer.cli.terminal import show, show_json
from symbolizer.errors import UsageError
from symbolizer.writers import report

_TEXT_ROWS = 30

top_option = click.option(
    "-n",
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help=f"Rows for each event; 0 for all.  [default: {_TEXT_ROWS}, and all with --json]",
)


def row_count(top: int | None, as_json: bool) -> int | None:
    return _TEXT_ROWS if top is None and not as_json else top or None


@click.command("report")
@click.argument("profiles", metavar="PROFILE...", nargs=-1, required=True)
@json_option
@click.option(
    "--by",
    type=click.Choice([by.value for by in By]),
    default=By.FUNCTION.value,
    show_default=True,
    help="What a row stands for. `file` and `line` imply --lines.",
)
@top_option
@click.option("--callers", metavar="FUNCTION", help="Show only what calls this function.")
@click.option("--callees", metavar="FUNCTION", help="Show only what this function calls.")
@fold_option
@with_selection
@lines_option
@with_symbolizer
def command(
    symbolizer: Symbolizer,
    profiles: tuple[str, ...],
    as_json: bool,
    by: str,
    top: int | None,
    callers: str | None,
    callees: str | None,
    fold: bool,
    selection: Selection,
    weight: str | None,
    lines: bool,
) -> None:
    """Show the functions with the most samples, self and total. Several recordings add up."""
    if callers is not None and callees is not None:
        raise UsageError("pass either --callers or --callees")
    grouping, count = By(by), row_count(top, as_json)
    weighing = weight_of(weight)
    lines = lines or grouping.needs_lines
    result = selected(symbolize_all(symbolizer, profiles, lines=lines), selection, fold=fold)
    resolved, name = result.resolved, callees if callers is None else callers
    if name is None:
        rankings = rank(resolved, count, grouping, weighing)
    else:
        side = Side.CALLEES if callers is None else Side.CALLERS
        rankings = rank_neighbours(resolved, name, side, count, grouping, weighing)
    if as_json:
        weighing = weight_for(resolved, weighing, signed=True)
        show_json(report.as_json(resolved.profile, rankings, grouping, weighing))
    else:
        show(report.as_text(rankings, grouping))
    sum_up(result)
