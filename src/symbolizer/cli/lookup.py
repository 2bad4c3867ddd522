"""`symbolizer lookup`, which also stands in for addr2line."""

import os
import re
import select
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import BinaryIO

import click
import numpy as np

from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import lines_option, with_symbolizer
from symbolizer.cli.terminal import say, standard_output
from symbolizer.columns.arrays import LAST, U8, Buffer
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError, FormatError, UsageError, blame
from symbolizer.model.printable import printable
from symbolizer.native.addr2line import Formatter, Style, parse_addresses
from symbolizer.objects.binary import Binary
from symbolizer.objects.by_name import SymbolsByName
from symbolizer.objects.frame_table import FrameTable, demangled

C_NUMBER = r"0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,22}|[1-9][0-9]{0,19}"
# The kernel prints the function's size after the offset.
_PLACE = rf"(?P<base>.+)\+(?P<offset>{C_NUMBER})(?:/(?P<size>{C_NUMBER}))?"
_ADDRESS = r"0[xX][0-9a-fA-F]{1,16}|[0-9][0-9a-fA-F]{0,15}"
# binutils' own. A name shows its language, so all but `none` mean the same here.
_DEMANGLING_STYLES = "none", "auto", "gnu-v3", "java", "gnat", "dlang", "rust"
_READ_BYTES, _BATCH_BYTES, _LONGEST_LINE = 1 << 16, 1 << 22, 1 << 26
_LONGEST_QUOTE, _MOST_WARNINGS = 40, 10
_FEW_ADDRESSES = 1000


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """If `--demangle` were given an optional value, click would take an address for it."""
        respelled = [re.sub("^--demangle=", "--demangle-style=", one) for one in args]
        return super().parse_args(ctx, respelled)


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
@partial(with_symbolizer, reads_columns=False, stores_meanwhile=True, demangles_ahead=True)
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
    if as_addr2line:
        style = Style(lines=True, address_digits=2 * binary.file.word_size, **layout)
    else:
        style = Style(columns=True, lines=lines, inlines=True)
    lookup = _Lookup(binary, style, section, demangle=demangle, reads_input=not words)
    arguments = re.sub(rb" *\+ *", b"+", os.fsencode("\n".join(words)))
    with standard_output() as out:
        for text, is_last in [(arguments, True)] if words else waiting_lines():
            lookup.answer(text, out, is_last=is_last)
    if lookup.unnamed and not as_addr2line:
        say(f"{exe} has no name for {lookup.unnamed:,} of {lookup.asked:,} addresses (no-symbols)")


def waiting_lines() -> Iterator[tuple[bytearray, bool]]:
    """Whole lines of standard input, as many at a time as have arrived, and if they are the last.

    It waits only when it has none.
    """
    pending, is_first, has_ended = bytearray(), True, False
    with blame("standard input"):
        while not has_ended:
            select.select([0], [], [])
            start = len(pending)
            while len(pending) - start < _BATCH_BYTES and select.select([0], [], [], 0)[0]:
                pending += (block := os.read(0, _READ_BYTES))
                if has_ended := not block:
                    break
            if end := len(pending) if has_ended else pending.rfind(b"\n", start) + 1:
                lines, pending = pending, pending[end:]
                del lines[end:]
                if is_first and lines.startswith(BOM_UTF8):
                    del lines[: len(BOM_UTF8)]
                yield lines, has_ended
                is_first = False
            elif len(pending) > _LONGEST_LINE:
                raise FormatError("a line is longer than the limit of 64 MiB")


def c_number(text: str) -> int:
    """In hex, octal or decimal, as C writes them."""
    return int(text, 8) if text.startswith("0") and text.isdigit() else int(text, 0)


class _Lookup:
    """Answers batches of addresses, offsets in a section, and places in functions."""

    def __init__(
        self, binary: Binary, style: Style, section: str | None, demangle: bool, reads_input: bool
    ) -> None:
        self._binary, self._symbols, self._style = binary, SymbolsByName(binary), style
        self._demangle, self._reads_input = demangle, reads_input
        self._by_line = reads_input and not style.columns
        """addr2line answers each line of its input once, whatever is on it."""
        self._section = next((one for one in binary.file.sections if one.name == section), None)
        if section is not None and self._section is None:
            raise FileError(binary.file.path, f"it has no section {section}")
        self._warnings: set[str] = set()
        # Most batches have the same table as the one before.
        self._frames, self._formatter = lru_cache(1)(FrameTable.of), lru_cache(1)(self._prepare)
        self.asked = self.unnamed = 0

    def answer(self, text: Buffer, out: BinaryIO, *, is_last: bool) -> None:
        style, binary = self._style, self._binary
        shown, others = parse_addresses(text, by_line=self._by_line)
        link_addresses, is_unplaced = shown, np.zeros(len(shown), bool)
        if self._section:
            link_addresses = shown + np.uint64(self._section.address & LAST)
            is_unplaced = shown >= self._section.size
        for at, question in others:
            address = self._link_address(question)
            shown[at] = link_addresses[at] = address or 0
            is_unplaced[at] = address is None
        if is_last and style.lines:
            binary.expect_only(link_addresses)
        rows, table = binary.source(lines=style.lines).lookup(link_addresses, 0)
        rows[is_unplaced] = 0
        discriminators = None if style.columns else binary.discriminators.lookup(link_addresses)
        frames = self._frames(table)  # type: ignore[arg-type]  # a table hashes by identity
        self.asked += len(rows)
        if self.asked <= _FEW_ADDRESSES:  # not worth demangling every name
            frames, rows = frames.only(rows)
        self.unnamed += self._formatter(frames).write(shown, rows, discriminators, out)
        out.flush()

    def _prepare(self, table: FrameTable) -> Formatter:
        names = table.raw_names
        if self._demangle:
            names = table.functions if table.is_demangled else demangled(names)
        return Formatter(table.rows, _printable(names), _printable(table.files), self._style)

    def _link_address(self, question: str) -> int | None:
        """For one that is no hex number. It is an error, unless addr2line would go on past it."""
        # Its first word, with any offset after that, though spaces part the two.
        word = "".join(re.findall(r"^\S*\s*(?:\+\s*\S*)?", question)[0].split())
        if self._by_line and not any(map(str.isalnum, word)):
            return None  # perf sends a comma to see where an answer ends
        base, offset, size = word, 0, None
        if place := re.fullmatch(_PLACE, word):
            base, offset = place["base"], c_number(place["offset"])
            size = c_number(place["size"]) if place["size"] else None
        if re.fullmatch(_ADDRESS, base) and not self._section:
            starts = [int(base, 16)]
        else:
            functions = [one for one in self._symbols.named(base) if one.kind == "function"]
            starts = sorted({one.start for one in functions if size in (None, 0, one.size)})
        if (count := len(starts)) > 1:
            self._warn(f"{count} functions are named '{base}'; that at {starts[0]:#x} is used")
        if starts and starts[0] + offset <= LAST:
            return starts[0] + offset
        problem = f"'{word[:_LONGEST_QUOTE]}' is not a 64-bit address in hex"
        if is_name := word[:1] not in "0123456789+-":
            sized = "" if size is None else " of that size"
            problem += f", nor a function{sized} in {self._binary.file.path}"
        if self._style.columns or not (self._by_line or is_name):
            raise FileError("standard input", problem) if self._reads_input else UsageError(problem)
        self._warn(problem)
        return None

    def _warn(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.add(message)
            say(f"warning: {message}")


def _printable(strings: Strings) -> Strings:
    def is_plain(text: U8) -> bool:
        return bool(not len(text) or (text.min() >= ord(" ") and text.max() <= ord("~")))

    if is_plain(strings.blob) or is_plain(strings.join()):
        return strings
    return Strings.of(map(printable, strings.decoded()))
