"""`symbolizer convert`."""

import click

from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import lines_option, sum_up, with_symbolizer


@click.command("convert")
@click.argument("profile")
@click.option("--to", "format_name", required=True, type=click.Choice(["folded"]))
@click.option("-o", "--output", metavar="FILE", default="/dev/stdout")
@lines_option
@with_symbolizer
def command(
    symbolizer: Symbolizer, profile: str, format_name: str, output: str, lines: bool
) -> None:
    """Write a recording, with names, in another format."""
    result = symbolizer.symbolize(profile, lines=lines)
    result.write(output, format=format_name)
    sum_up(result)
