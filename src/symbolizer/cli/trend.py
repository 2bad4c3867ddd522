"""`symbolizer trend`."""

from collections.abc import Iterator

import click

from symbolizer.analysis.selection import WeighBy
from symbolizer.api.result import Result
from symbolizer.api.sample_arguments import filter_of
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.api.trend import trend
from symbolizer.cli.options import json_option, lines_option, with_symbolizer
from symbolizer.cli.report import row_count, top_option
from symbolizer.cli.sample_options import Selection, symbolize_each, with_selection
from symbolizer.cli.terminal import say, show, show_json
from symbolizer.errors import UsageError


@click.command("trend")
@click.argument("profiles", metavar="PROFILE...", nargs=-1, required=True)
@json_option
@top_option
@with_selection
@lines_option
@with_symbolizer
def command(
    symbolizer: Symbolizer,
    profiles: tuple[str, ...],
    as_json: bool,
    top: int | None,
    selection: Selection,
    weight: WeighBy | None,
    lines: bool,
) -> None:
    """Show each function's cost over a series of profiles, and where it stepped."""
    wanted = filter_of(**selection)

    def selected_results() -> Iterator[Result]:
        never_found = dict.fromkeys(wanted.functions, "")
        for result in symbolize_each(symbolizer, profiles, lines=lines):
            folded = result.fold() if wanted.functions else result
            chosen, missing = wanted.apply_to_one_of_many(folded.resolved)
            never_found = {name: why for name, why in missing.items() if name in never_found}
            yield Result(chosen)
        if never_found:
            raise UsageError("; ".join(never_found.values()))

    series = trend(selected_results(), row_count(top, as_json), weight=weight)
    if as_json:
        show_json(series.to_dict())
    else:
        show(series.text(None))
    share, path = max(zip(series.unnamed_shares, series.profiles, strict=True))
    if share:
        say(f"up to {share:.1%} of a profile is unnamed; `symbolizer doctor {path}` says why")
