"""`symbolizer diff`."""

import click

from symbolizer.analysis.comparison import Share
from symbolizer.analysis.selection import SortBy, WeighBy
from symbolizer.api.diff import diff
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import json_option, lines_option, with_symbolizer
from symbolizer.cli.report import row_count, top_option
from symbolizer.cli.sample_options import (
    Selection,
    refuse_to_replace,
    selected,
    sum_up,
    symbolize_all,
    with_selection,
)
from symbolizer.cli.terminal import show, show_json


@click.command("diff")
@click.argument("before")
@click.argument("after")
@click.option(
    "--absolute", is_flag=True, help="Compare time, cycles or bytes for each run, and not shares."
)
@json_option
@top_option
@click.option(
    "--sort",
    type=click.Choice([share.value for share in Share]),
    default=Share.SELF.value,
    show_default=True,
    help="The share whose change ranks the rows.",
)
@click.option("--flamegraph", metavar="FILE", help="Write a flame graph of the change too.")
@click.option("--after-event", metavar="NAME", help="AFTER's event, if it is not that of BEFORE.")
@with_selection
@lines_option
@with_symbolizer
def command(
    symbolizer: Symbolizer,
    before: str,
    after: str,
    absolute: bool,
    as_json: bool,
    top: int | None,
    sort: SortBy,
    flamegraph: str | None,
    after_event: str | None,
    selection: Selection,
    weight: WeighBy | None,
    lines: bool,
) -> None:
    """Show the functions whose share or cost changed most. A side may be a folder of runs."""
    if flamegraph:
        refuse_to_replace([before, after], flamegraph)
    # `diff` chooses the event, so that it can tell a run that lacks it from one that was idle.
    event, selection["event"] = selection["event"], None
    fold = bool(selection["function"])
    old = selected(symbolize_all(symbolizer, [before], lines=lines), selection, fold=fold)
    new = selected(symbolize_all(symbolizer, [after], lines=lines), selection, fold=fold)
    events = (event or old.events[0], after_event) if after_event and old.events else event
    changes = diff(
        old, new, row_count(top, as_json), absolute=absolute, sort=sort, weight=weight, event=events
    )
    if flamegraph:
        changes.write(flamegraph)
    if as_json:
        show_json(changes.to_dict())
    else:
        show(changes.text(None))
    for path, result in (before, old), (after, new):
        sum_up(result, prefix=f"{path}: ")
