"""`symbolizer convert`."""

import sys
from functools import partial

import click

from symbolizer.analysis.selection import FormatName, WeighBy
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import lines_option, with_symbolizer
from symbolizer.cli.sample_options import (
    Selection,
    fold_option,
    refuse_to_replace,
    selected,
    sum_up,
    symbolize_all,
    with_selection,
)
from symbolizer.cli.terminal import standard_output
from symbolizer.errors import UsageError
from symbolizer.writers import FORMATS, format_named

format_option = partial(
    click.option,
    "--to",
    "format_name",
    type=click.Choice([known.name for known in FORMATS]),
    help="The output format.",
)


@click.command("convert")
@click.argument("profiles", metavar="PROFILE...", nargs=-1, required=True)
@format_option(required=True)
@click.option("-o", "--output", metavar="FILE", default="-", help="By default, standard output.")
@fold_option
@with_selection
@lines_option
@with_symbolizer
def command(
    symbolizer: Symbolizer,
    profiles: tuple[str, ...],
    format_name: FormatName,
    output: str,
    fold: bool,
    selection: Selection,
    weight: WeighBy | None,
    lines: bool,
) -> None:
    """Write a recording, with names, in another format. Several recordings add up."""
    to_stdout = output in ("-", "/dev/stdout")
    if to_stdout and format_named(format_name).is_binary and sys.stdout.isatty():
        raise UsageError(f"{format_name} is a binary format; write it to a file with -o")
    refuse_to_replace(profiles, output)
    result = selected(symbolize_all(symbolizer, profiles, lines=lines), selection, fold=fold)
    if to_stdout:
        with standard_output() as out:
            result.write(out, format_name, weight=weight)
    else:
        result.write(output, format_name, weight=weight)
    sum_up(result)
