"""`symbolizer convert`."""

import sys
from pathlib import Path

import click

from symbolizer.analysis.selection import Filter, Weight
from symbolizer.api.result import Result
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import lines_option, sum_up, with_symbolizer
from symbolizer.cli.sample_options import with_filter
from symbolizer.cli.terminal import standard_output
from symbolizer.errors import UsageError
from symbolizer.writers import FORMATS, format_named

format_option = click.option(
    "--to",
    "format_name",
    required=True,
    type=click.Choice([known.name for known in FORMATS]),
    help="The output format.",
)


@click.command("convert")
@click.argument("profile")
@format_option
@click.option("-o", "--output", metavar="FILE", default="-", help="By default, standard output.")
@with_filter
@lines_option
@with_symbolizer
def command(
    symbolizer: Symbolizer,
    profile: str,
    format_name: str,
    output: str,
    chosen: Filter,
    weight: Weight | None,
    lines: bool,
) -> None:
    """Write a recording, with names, in another format."""
    to_stdout = output in ("-", "/dev/stdout")
    if to_stdout and format_named(format_name).is_binary and sys.stdout.isatty():
        raise UsageError(f"{format_name} is a binary format; write it to a file with -o")
    if Path(output).is_file() and Path(profile).exists() and Path(output).samefile(profile):
        raise UsageError(f"{output} is the recording itself; choose another name for -o")
    result = Result(chosen.apply(symbolizer.symbolize(profile, lines=lines).resolved))
    if to_stdout:
        with standard_output() as out:
            result.write(out, format_name, weight=weight)
    else:
        result.write(output, format_name, weight=weight)
    sum_up(result)
