"""`symbolizer annotate`."""

import click

from symbolizer.analysis.selection import WeighBy
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import json_option, with_symbolizer
from symbolizer.cli.sample_options import Selection, selected, sum_up, with_selection
from symbolizer.cli.terminal import show, show_json
from symbolizer.files import StrPath


def _by_prefix(_context: object, _option: object, values: tuple[str, ...]) -> dict[str, str]:
    parts = [value.partition("=") for value in values]
    if not all(new for _, _, new in parts):
        raise click.BadParameter("write it as OLD=NEW, such as /build/app=.")
    return {old: new for old, _, new in parts}


@click.command("annotate")
@click.argument("profiles", metavar="PROFILE...", nargs=-1, required=True)
@click.argument("name", metavar="FUNCTION")
@json_option
@click.option(
    "--source-map",
    metavar="OLD=NEW",
    multiple=True,
    callback=_by_prefix,
    help="Look in the folder NEW for the source that was recorded below OLD. Repeatable.",
)
@click.option(
    "-n",
    "--top",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    metavar="N",
    help="How many of the hottest addresses to show; 0 for all.",
)
@with_selection
@click.option("--lines", is_flag=True, expose_value=False, help="It is always on.")
@with_symbolizer
def command(
    symbolizer: Symbolizer,
    profiles: tuple[str, ...],
    name: str,
    as_json: bool,
    source_map: dict[StrPath, StrPath],
    top: int,
    selection: Selection,
    weight: WeighBy | None,
) -> None:
    """Show a function's source with each line's share, and its hottest addresses."""
    result = selected(symbolizer.symbolize(profiles, lines=True), selection)
    annotation = result.annotate(name, source_map=source_map, addresses=top or None, weight=weight)
    if as_json:
        show_json(annotation.to_dict())
    else:
        show(repr(annotation))
    sum_up(result)
