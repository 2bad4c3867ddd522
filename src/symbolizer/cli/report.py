"""`symbolizer report`."""

import click

from symbolizer.analysis.selection import Filter, Weight, weight_for
from symbolizer.analysis.top import By, rank
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import lines_option, sum_up, with_symbolizer
from symbolizer.cli.sample_options import chosen_samples, fold_option, symbolize_all, with_filter
from symbolizer.cli.terminal import show
from symbolizer.errors import UsageError
from symbolizer.writers import report

_TEXT_ROWS = 30

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
top_option = click.option(
    "-n",
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help=f"Rows for each event; 0 for all.  [default: {_TEXT_ROWS}, and all with --json]",
)


def row_count(top: int | None, as_json: bool) -> int | None:
    return _TEXT_ROWS if top is None and not as_json else top or None


def show_json(value: object) -> None:
    import json

    show(json.dumps(value))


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
@with_filter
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
    chosen: Filter,
    weight: Weight | None,
    lines: bool,
) -> None:
    """Show the functions with the most samples, self and total. Several recordings add up."""
    if callers is not None and callees is not None:
        raise UsageError("pass either --callers or --callees")
    grouping, count = By(by), row_count(top, as_json)
    lines = lines or grouping.needs_lines
    result = chosen_samples(symbolize_all(symbolizer, profiles, lines=lines), chosen, fold=fold)
    resolved, name = result.resolved, callees if callers is None else callers
    if name is None:
        rankings = rank(resolved, count, grouping, weight)
    else:
        from symbolizer.analysis.neighbours import Side, rank_neighbours

        side = Side.CALLEES if callers is None else Side.CALLERS
        rankings = rank_neighbours(resolved, name, side, count, grouping, weight)
    if as_json:
        weight = weight_for(resolved, weight)
        show_json(report.as_json(resolved.profile, rankings, grouping, weight))
    else:
        show(report.as_text(rankings, grouping))
    sum_up(result)
