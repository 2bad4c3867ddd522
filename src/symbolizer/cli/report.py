"""`symbolizer report`."""

import click

from symbolizer.analysis.selection import Filter, Weight, weight_for
from symbolizer.analysis.top import By, rank
from symbolizer.api.result import Result
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import lines_option, sum_up, with_symbolizer
from symbolizer.cli.sample_options import with_filter
from symbolizer.cli.terminal import show
from symbolizer.writers import report

_TEXT_ROWS = 30

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.command("report")
@click.argument("profile")
@json_option
@click.option(
    "--by",
    type=click.Choice([by.value for by in By]),
    default=By.FUNCTION.value,
    show_default=True,
    help="What a row stands for. `line` implies --lines.",
)
@click.option(
    "-n",
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help=f"Rows for each event; 0 for all.  [default: {_TEXT_ROWS}, and all with --json]",
)
@with_filter
@lines_option
@with_symbolizer
def command(
    symbolizer: Symbolizer,
    profile: str,
    as_json: bool,
    by: str,
    top: int | None,
    chosen: Filter,
    weight: Weight | None,
    lines: bool,
) -> None:
    """Show the functions with the most samples, self and total."""
    resolved = chosen.apply(symbolizer.symbolize(profile, lines=lines or by == By.LINE).resolved)
    count = _TEXT_ROWS if top is None and not as_json else top or None
    rankings = rank(resolved, count, By(by), weight)
    if as_json:
        import json

        text = json.dumps(
            report.as_json(resolved.profile, rankings, By(by), weight_for(resolved, weight))
        )
    else:
        text = report.as_text(rankings, By(by))
    show(text)
    sum_up(Result(resolved))
