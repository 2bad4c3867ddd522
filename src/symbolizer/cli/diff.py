"""`symbolizer diff`."""

from dataclasses import replace

import click

from symbolizer.analysis.comparison import Share
from symbolizer.analysis.selection import Filter, Weight
from symbolizer.analysis.summary import coverage
from symbolizer.api.diff import diff
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import lines_option, with_symbolizer
from symbolizer.cli.report import json_option, row_count, show_json, top_option
from symbolizer.cli.sample_options import chosen_samples, refuse_to_replace, with_filter
from symbolizer.cli.terminal import say, show


@click.command("diff")
@click.argument("before")
@click.argument("after")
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
@with_filter
@lines_option
@with_symbolizer
def command(
    symbolizer: Symbolizer,
    before: str,
    after: str,
    as_json: bool,
    top: int | None,
    sort: str,
    flamegraph: str | None,
    after_event: str | None,
    chosen: Filter,
    weight: Weight | None,
    lines: bool,
) -> None:
    """Show the functions whose share of the samples changed most."""
    if flamegraph:
        refuse_to_replace([before, after], flamegraph, "--flamegraph")
    filters = chosen, replace(chosen, event=after_event or chosen.event)
    old, new = (
        chosen_samples(symbolizer.symbolize(path, lines=lines), own, fold=bool(own.functions))
        for path, own in zip((before, after), filters, strict=True)
    )
    events = (*old.events[:1], *new.events[:1]) if chosen.event or after_event else ()
    changes = diff(
        *(old, new, row_count(top, as_json)),
        sort=sort,
        weight=weight,
        event=events if len(events) == 2 else None,
    )
    if flamegraph:
        changes.write(flamegraph)
    if as_json:
        show_json(changes.to_dict())
    else:
        show(changes.text(None))
    for result in (old, new):
        if line := coverage(result.resolved).line():
            say(f"{result.resolved.profile.path}: {line}; `symbolizer doctor` says why")
