"""`symbolizer lookup`."""

import os
import re
from collections.abc import Iterator
from functools import partial

import click

from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.lookup_questions import QuestionReader, Questions
from symbolizer.cli.lookup_text import Printer, waiting_lines
from symbolizer.cli.options import lines_option, with_symbolizer
from symbolizer.cli.terminal import say, standard_output
from symbolizer.errors import FormatError, UsageError, blame
from symbolizer.native.addr2line import Style

# binutils' own. A name shows its language, so all but `none` mean the same here.
_DEMANGLING_STYLES = "none", "auto", "gnu-v3", "java", "gnat", "dlang", "rust"


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """If `--demangle` were given an optional value, click would take an address for it."""
        return super().parse_args(
            ctx, [re.sub("^--demangle=", "--demangle-style=", a) for a in args]
        )


@click.command("lookup", cls=_Command)
@click.argument("words", metavar="[ADDRESS | FUNCTION[+OFFSET]]...", nargs=-1)
@click.option("-e", "--exe", required=True, metavar="FILE", help="The binary or debug file.")
@lines_option
@click.option("-a", "--addresses", is_flag=True, help="As addr2line: print each address.")
@click.option("-f", "--functions", is_flag=True, help="As addr2line: print function names.")
@click.option("-i", "--inlines", is_flag=True, help="As addr2line: print inlined frames.")
@click.option("-C", "--demangle", is_flag=True, help="As addr2line: demangle names.")
@click.option("--demangle-style", type=click.Choice(_DEMANGLING_STYLES), hidden=True)
@click.option("-j", "--section", metavar="NAME", help="As addr2line: read offsets in a section.")
@click.option("-p", "--pretty-print", "pretty", is_flag=True, help="As addr2line: a line a frame.")
@click.option("-s", "--basenames", "base_names", is_flag=True, help="As addr2line: no folders.")
@click.option("--as-addr2line", is_flag=True, hidden=True)
@partial(with_symbolizer, reads_columns=False)
def command(
    symbolizer: Symbolizer,
    words: tuple[str, ...],
    exe: str,
    lines: bool,
    demangle: bool,
    demangle_style: str | None,
    section: str | None,
    as_addr2line: bool,
    **layout: bool,
) -> None:
    """Name link-time addresses in one binary.

    Addresses are in hex, or as in main+0x10. Without any, each line of standard input is answered
    as it arrives. With any option of addr2line, the output is laid out as addr2line's.
    """
    as_addr2line |= any((demangle, demangle_style, section, *layout.values()))
    demangle = demangle_style != "none" if demangle_style else demangle or not as_addr2line
    binary = symbolizer.module(exe).binary
    reader = QuestionReader(binary, section, as_addr2line=as_addr2line)
    batches = [(_from_arguments(reader, words), True)] if words else _from_standard_input(reader)
    if as_addr2line:
        style = Style(lines=True, address_digits=2 * binary.file.word_size, **layout)
    else:
        style = Style(columns=True, lines=lines, inlines=True)
    with standard_output() as out:
        printer = Printer(binary, style, out, demangle=demangle)
        for questions, is_last in batches:
            printer.answer(questions, is_last=is_last)
    if printer.unnamed and not as_addr2line:
        say(
            f"{exe} has no name for {printer.unnamed:,} of {printer.asked:,} addresses (no-symbols)"
        )


def _from_arguments(reader: QuestionReader, words: tuple[str, ...]) -> Questions:
    try:
        return reader.read_words(re.sub(rb" *\+ *", b"+", os.fsencode("\n".join(words))))
    except FormatError as error:
        raise UsageError(str(error)) from error


def _from_standard_input(reader: QuestionReader) -> Iterator[tuple[Questions, bool]]:
    with blame("standard input"):
        for text, is_last in waiting_lines(0):
            yield reader.read_input(text), is_last
