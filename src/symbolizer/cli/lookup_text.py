"""The text that `symbolizer lookup` reads and prints."""

import codecs
import os
import select
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from symbolizer.cli.lookup_questions import Questions
from symbolizer.columns.ids import present
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError
from symbolizer.model.names import NO_NAMES, NameTable
from symbolizer.model.printable import printable
from symbolizer.native.addr2line import Formatter, Style
from symbolizer.objects.binary import Binary
from symbolizer.objects.frame_table import FrameTable, demangled

LONGEST_LINE = 1 << 26
_BATCH_BYTES = 1 << 22
_FEW_ADDRESSES = 1000


def waiting_lines(descriptor: int) -> Iterator[tuple[bytes, bool]]:
    """Whole lines, as many at a time as have arrived, and whether they are the last.

    It waits only when it has none.
    """
    pending, is_first, has_ended = bytearray(), True, False
    while not has_ended:
        select.select([descriptor], [], [])
        start = len(pending)
        while len(pending) - start < _BATCH_BYTES and select.select([descriptor], [], [], 0)[0]:
            pending += (block := os.read(descriptor, _BATCH_BYTES))
            if has_ended := not block:
                break
        if end := len(pending) if has_ended else pending.rfind(b"\n", start) + 1:
            lines = bytes(memoryview(pending)[:end])
            del pending[:end]
            yield lines.removeprefix(codecs.BOM_UTF8) if is_first else lines, has_ended
            is_first = False
        elif len(pending) > LONGEST_LINE:
            raise FormatError("a line is longer than the limit of 64 MiB")


class Printer:
    """Answers batches of link-time addresses in one binary."""

    def __init__(self, binary: Binary, style: Style, out: BinaryIO, *, demangle: bool) -> None:
        self._binary, self._style, self._out, self._demangle = binary, style, out, demangle
        self._table: NameTable = NO_NAMES
        self._frames = FrameTable.of(NO_NAMES)
        self._for_all: Formatter | None = None
        self.asked = self.unnamed = 0

    def answer(self, questions: Questions, *, is_last: bool) -> None:
        style, binary, addresses = self._style, self._binary, questions.link_addresses
        if is_last and style.lines:
            binary.expect_only(addresses)
        rows, table = binary.source(lines=style.lines).lookup(addresses, 0)
        rows[questions.unplaced] = 0
        discriminators = None if style.columns else binary.discriminators.lookup(addresses)
        if table is not self._table:
            self._table, self._frames, self._for_all = table, FrameTable.of(table), None
        if self.asked + len(rows) > _FEW_ADDRESSES:
            formatter = self._for_all = self._for_all or self._formatter(self._frames)
        else:  # not worth demangling every name
            part, rows = self._frames.only(rows)
            formatter = self._formatter(part)
        self.unnamed += formatter.write(questions.shown, rows, discriminators, self._out.write)
        self._out.flush()
        self.asked += len(rows)

    def _formatter(self, table: FrameTable) -> Formatter:
        names = table.raw_names
        if self._demangle:
            names = table.functions if table.is_demangled else demangled(names)
        return Formatter(table.rows, _printable(names), _printable(table.files), self._style)


def _printable(strings: Strings) -> Strings:
    blob = strings.blob
    if not len(blob) or (blob.min() >= ord(" ") and blob.max() <= ord("~")):
        return strings
    packed = Strings.concatenate([strings])
    odd_bytes = np.flatnonzero((packed.blob < ord(" ")) | (packed.blob > ord("~")))
    holders = np.searchsorted(packed.starts.view(np.int64), odd_bytes, side="right") - 1
    odd = present(holders.astype(np.uint32), len(packed))
    escaped = Strings.of(map(printable, packed.take(odd).decoded()))
    order = np.arange(len(packed))
    order[odd] = len(packed) + np.arange(len(odd))
    return Strings.concatenate([packed, escaped]).take(order)
