"""`symbolizer lookup`."""

import os
from collections.abc import Iterator

import click

from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.lookup_text import Printer, waiting_lines
from symbolizer.cli.options import lines_option, with_symbolizer
from symbolizer.cli.terminal import say, standard_output
from symbolizer.columns.arrays import U64
from symbolizer.errors import FormatError, UsageError, blame
from symbolizer.native.addr2line import Style, parse_addresses


@click.command("lookup")
@click.argument("words", metavar="[ADDRESS]...", nargs=-1)
@click.option("-e", "--exe", required=True, metavar="FILE", help="The binary or debug file.")
@lines_option
@click.option("-a", "--addresses", is_flag=True, help="As addr2line: print each address.")
@click.option("-f", "--functions", is_flag=True, help="As addr2line: print function names.")
@click.option("-i", "--inlines", is_flag=True, help="As addr2line: print inlined frames.")
@click.option("-C", "--demangle", is_flag=True, help="As addr2line: demangle names.")
@click.option("-p", "--pretty-print", "pretty", is_flag=True, help="As addr2line: a line a frame.")
@click.option("-s", "--basenames", "base_names", is_flag=True, help="As addr2line: no folders.")
@with_symbolizer
def command(
    symbolizer: Symbolizer,
    words: tuple[str, ...],
    exe: str,
    lines: bool,
    demangle: bool,
    **layout: bool,
) -> None:
    """Name link-time addresses in one binary.

    Addresses are in hex. Without any, each line of standard input is answered as it arrives.
    With any option of addr2line, the output is laid out as addr2line's.
    """
    try:
        given = parse_addresses(os.fsencode("\n".join(words)), lenient=False)
    except FormatError as error:
        raise UsageError(str(error)) from error
    binary = symbolizer.module(exe).binary
    if as_addr2line := demangle or any(layout.values()):
        style = Style(lines=True, address_digits=2 * binary.file.word_size, **layout)
    else:
        style = Style(columns=True, lines=lines, inlines=True)
    with standard_output() as out:
        printer = Printer(binary, style, out, demangle=demangle or not as_addr2line)
        for addresses in [given] if words else _from_standard_input(lenient=as_addr2line):
            printer.answer(addresses)
    if printer.unnamed and not as_addr2line:
        say(
            f"{exe} has no name for {printer.unnamed:,} of {printer.asked:,} addresses (no-symbols)"
        )


def _from_standard_input(*, lenient: bool) -> Iterator[U64]:
    with blame("standard input"):
        for text in waiting_lines(0):
            yield parse_addresses(text, lenient=lenient)
