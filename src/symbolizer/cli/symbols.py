"""`symbolizer symbols`."""

from functools import partial

import click

from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import with_symbolizer
from symbolizer.cli.terminal import say


@click.command("symbols")
@click.argument("binary", metavar="FILE")
@click.option("-o", "--output", metavar="FILE.gsym", required=True, help="The file to write.")
@partial(with_symbolizer, reads_columns=False)
def command(symbolizer: Symbolizer, binary: str, output: str) -> None:
    """Write a binary's functions, lines and inlined calls as a small GSYM file.

    FILE is the binary or its debug file. The result serves wherever a debug file does.
    """
    module = symbolizer.module(binary)
    module.write_symbols(output)
    if module.binary.all_lines() is module.binary.symbols:
        say(f"no debug data of {binary} was found, so {output} has only function names")
    if not module.build_id:
        say(f"{binary} has no build-id, so {output} will not be found as its debug file")
