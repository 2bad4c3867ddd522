"""The names in a GSYM file."""

import logging

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U8, U32, U64, Indexes, last_addresses
from symbolizer.columns.ids import present
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError, FormatError, blame
from symbolizer.locks import ForkSafeLock
from symbolizer.model.names import Names, NameSource, NameTable, NameTree
from symbolizer.model.object_file import FunctionSymbols
from symbolizer.model.provenance import Attempt
from symbolizer.native.gsym import PART, GsymTables
from symbolizer.native.inlines import DecodedUnits, Joiner
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.frame_table import FrameTable
from symbolizer.objects.gsym.file import HEADER_SIZE, GsymFile
from symbolizer.objects.interface import SourceFiles, SourceState

log = logging.getLogger(__name__)

_FUNCTIONS_PER_CALL = 32
"""What a call costs beside decoding, in functions that could be decoded for that."""
_BYTES_PER_FUNCTION, _BYTES_PER_ROW = 80, 40


class GsymSource:
    """A `SymbolSource`. Each call decodes its own functions, until that has cost as much as all."""

    def __init__(self, files: SourceFiles) -> None:
        file = (files.debug or files.binary).file
        assert isinstance(file, GsymFile)
        self._file, self._grew, self._lock = file, files.grew, ForkSafeLock()
        self._whole: NameTree | None = None
        self._problems: list[Attempt] = []
        self._work = 0
        # A debug file lacks the PLT, and so does a GSYM file that was made from one.
        binary = files.binary.file
        stubs = FunctionSymbols.concatenate(binary.stubs() if isinstance(binary, ElfFile) else [])
        with blame(file.path):
            self._tables, self._offsets, self._symbols = _read(file, stubs)

    def functions(self) -> NameTree:
        return self._symbols

    def lines(self) -> NameSource:
        return self._whole or self

    def all_lines(self) -> NameTree:
        with self._lock:
            whole = self._whole or self._decode(np.flatnonzero(self._symbols.tree.values))
            has_grown, self._whole = self._whole is None, whole
        if has_grown:
            self._grew()
        return whole

    def lookup(self, addresses: U64, bias: int) -> tuple[U32, NameTable]:
        tree, link_addresses = self._symbols.tree, addresses - np.uint64(bias & LAST)
        count = len(tree.values)
        self._work += min(len(addresses), count) + _FUNCTIONS_PER_CALL
        if self._work >= count:
            return self.all_lines().lookup(addresses, bias)
        segments = tree.starts[1:count].searchsorted(link_addresses, "right").astype(np.uint32)
        return self._decode(present(segments, count)).lookup(addresses, bias)

    def expect_only(self, link_addresses: U64) -> None:
        """Nothing is decoded ahead, so the hint is of no use."""

    def state(self) -> SourceState:
        memory = self._file.size + _BYTES_PER_FUNCTION * len(self._offsets)
        if self._whole and isinstance(table := self._whole.table, FrameTable):
            memory += _BYTES_PER_ROW * len(table) + len(table.raw_names.blob)
        return SourceState(memory, problems=self._problems)

    def _decode(self, segments: Indexes) -> NameTree:
        """Answers for these ascending segments of the symbols' tree, and for no other address."""
        tree, names = self._symbols.tree, self._symbols.table
        assert isinstance(names, Names)
        segments = segments[tree.values[segments] != 0]
        parts, rows = np.empty(len(segments), PART), tree.values[segments]
        parts["start"], parts["offset"] = names.all_starts[rows], self._offsets[rows - 1]
        parts["first"], parts["end"] = tree.starts[segments], tree.starts[segments + 1]
        edges = np.sort(np.concatenate([tree.starts[:1], parts["first"], parts["end"]]))
        edges = edges[np.append(True, edges[1:] != edges[:-1])]
        pieces = edges.searchsorted(parts["first"]).astype(np.uint32)
        try:
            with (
                DecodedUnits(1) as decoded,
                Joiner(edges, np.zeros(len(edges), np.uint32), tree, names.raw_names) as joiner,
            ):
                self._tables.decode(parts[parts["offset"] != 0], decoded)
                joiner.add(decoded, pieces)
                joined = joiner.finish()
        except FormatError as error:
            log.warning("%s: %s; only function names are given", self._file.path, error)
            self._problems, self._whole = [Attempt(str(self._file.path), str(error))], self._symbols
            return self._symbols
        joined.rows.values[joined.rows.values == NONE] = 0
        return NameTree(joined.rows, FrameTable.of_joined(joined, names))


def _read(file: GsymFile, stubs: FunctionSymbols) -> tuple[GsymTables, U64, NameTree]:
    """The tables, the offset of each function's record or 0, and the functions."""
    data, header, word = file.read(0, file.size, "the file"), file.header, f"{file.order}u4"

    def table(offset: int, size: int, what: str) -> U8:
        if offset + size > len(data):
            raise FileError(file.path, f"cut short or damaged: {what} lies past the end")
        return data[offset : offset + size]

    count, address_size = header.function_count, header.address_size
    offsets_at = HEADER_SIZE + count * address_size + -(count * address_size) % 4
    files_at = offsets_at + 4 * count + 4
    addresses = table(HEADER_SIZE, count * address_size, "its table of addresses")
    words = table(offsets_at, files_at - offsets_at, "its table of functions").view(word)
    offsets, file_count = words[:-1].astype(np.uint64), int(words[-1])
    tables = GsymTables(
        file=data,
        strings=table(header.strings_offset, header.strings_size, "its table of strings"),
        files=table(files_at, 8 * file_count, "its table of files"),
        big_endian=file.order == ">",
    )
    table(int(offsets.max(initial=0)), 8, "a function")
    records = np.lib.stride_tricks.sliding_window_view(data, 8)[offsets]
    sizes, name_offsets = records.view(word).T
    starts = addresses.view(f"{file.order}u{address_size}") + np.uint64(header.base_address)
    names = Strings.terminated(tables.strings, name_offsets)
    if len(added := np.flatnonzero(~np.isin(stubs.start, starts))):
        stubs, offsets = stubs.take(added), np.append(offsets, np.zeros(len(added), np.uint64))
        starts, sizes = np.append(starts, stubs.start), np.append(sizes, stubs.size)
        names = Strings.concatenate([names, stubs.names])
    # LLVM lets one without a size reach to the next, though a PLT or stripped code may lie between.
    lasts = last_addresses(starts, np.maximum(sizes, 1).astype(np.uint64))
    return tables, offsets, NameTree.of_symbols(starts, lasts, names)
