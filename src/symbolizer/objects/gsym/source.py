"""The names in a GSYM file."""

import logging

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U8, U32, U64, Indexes, last_addresses
from symbolizer.columns.ids import ascending, present
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError, FormatError, blame
from symbolizer.locks import ForkSafeLock
from symbolizer.model.names import NameSource, NameTable, NameTree
from symbolizer.model.object_file import Binding, FunctionSymbols
from symbolizer.model.provenance import Attempt
from symbolizer.native.gsym import PART, GsymTables
from symbolizer.native.inlines import Joiner
from symbolizer.objects.binary import Binary, BinaryFiles, names_of
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.frame_table import FrameTable
from symbolizer.objects.gsym import HEADER_SIZE, GsymFile

log = logging.getLogger(__name__)

_FUNCTIONS_PER_CALL = 32
"""What a call costs beside decoding, in functions that could be decoded for that."""
_BYTES_PER_FUNCTION, _BYTES_PER_ROW = 80, 40


def read_tables(file: GsymFile) -> tuple[GsymTables, FunctionSymbols, U64]:
    """What decoding needs, the functions, and where each one's record lies."""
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
    files = table(files_at, 8 * file_count, "its table of files")
    strings = table(header.strings_offset, header.strings_size, "its table of strings")
    # A record starts with the function's size and name.
    table(int(offsets.max(initial=0)), 8, "a function")
    sizes, names = np.lib.stride_tricks.sliding_window_view(data, 8)[offsets].view(word).T
    starts = addresses.view(f"{file.order}u{address_size}") + np.uint64(header.base_address)
    with blame(file.path):
        functions = FunctionSymbols(
            start=starts,
            size=sizes.astype(np.uint64),
            reach=starts,
            binding=np.full(count, Binding.LOCAL, np.uint8),
            names=Strings.terminated(strings, names),
        )
    return GsymTables(data, strings, files, big_endian=file.order == ">"), functions, offsets


class GsymBinary(Binary):
    """Each call decodes its own functions, until that has cost as much as all."""

    def __init__(self, files: BinaryFiles) -> None:
        super().__init__(files)
        file = (files.debug or files.binary).file
        assert isinstance(file, GsymFile)
        self._gsym, self._lock = file, ForkSafeLock()
        self._whole: NameTree | None = None
        self._problems: list[Attempt] = []
        self._work = 0
        self._tables, functions, offsets = read_tables(file)
        # A debug file lacks the PLT, and so does a GSYM file that was made from one.
        if isinstance(binary := files.binary.file, ElfFile):
            stubs = FunctionSymbols.concatenate(binary.stubs())
            added = stubs.take(np.flatnonzero(~np.isin(stubs.start, functions.start)))
            names = Strings.concatenate([functions.names])  # without the inlined functions'
            functions = FunctionSymbols.concatenate([functions._replace(names=names), added])
        self._offsets = np.zeros(len(functions.start), np.uint64)
        """Where each function's record lies, or 0."""
        self._offsets[: len(offsets)] = offsets
        # LLVM lets one without a size reach to the next, though stripped code may lie between.
        lasts = last_addresses(functions.start, functions.size.clip(min=1))
        with blame(file.path):
            self._symbols = NameTree.of_symbols(functions.start, lasts, functions.names)

    @property
    def symbols(self) -> NameTree:
        return self._symbols

    def source(self, *, lines: bool) -> NameSource:
        return (self._whole or self) if lines else self._symbols

    def all_lines(self) -> NameTree:
        with self._lock:
            whole = self._whole or self._decode(np.flatnonzero(self._symbols.tree.values))
            has_grown, self._whole = self._whole is None, whole
        if has_grown:
            self._files.grew()
        return whole

    def lookup(self, addresses: U64, bias: int) -> tuple[U32, NameTable]:
        tree, link_addresses = self._symbols.tree, addresses - np.uint64(bias & LAST)
        count = len(tree.values)
        self._work += min(len(addresses), count) + _FUNCTIONS_PER_CALL
        if self._work >= count:
            return self.all_lines().lookup(addresses, bias)
        segments = tree.starts[1:count].searchsorted(link_addresses, "right").astype(np.uint32)
        return self._decode(present(segments, count)).lookup(addresses, bias)

    @property
    def memory(self) -> int:
        memory = self._gsym.size + _BYTES_PER_FUNCTION * len(self._offsets)
        if self._whole and isinstance(table := self._whole.table, FrameTable):
            memory += _BYTES_PER_ROW * len(table) + len(table.raw_names.blob)
        return memory

    def problems(self) -> list[Attempt]:
        return super().problems() + self._problems

    def _decode(self, segments: Indexes) -> NameTree:
        """Answers for these ascending segments of the symbols' tree, and for no other address."""
        tree, names = self._symbols.tree, names_of(self._symbols)
        segments = segments[tree.values[segments] != 0]
        parts, rows = np.empty(len(segments), PART), tree.values[segments]
        parts["start"], parts["offset"] = names.all_starts[rows], self._offsets[rows - 1]
        parts["first"], parts["end"] = tree.starts[segments], tree.starts[segments + 1]
        edges = ascending(np.concatenate([tree.starts[:1], parts["first"], parts["end"]]))
        pieces = edges.searchsorted(parts["first"]).astype(np.uint32)
        try:
            with Joiner(edges, np.zeros(len(edges), np.uint32), tree, names.raw_names) as joiner:
                self._tables.decode(parts[parts["offset"] != 0], joiner)
                joiner.add(pieces)
                joined = joiner.finish()
        except FormatError as error:
            log.warning("%s: %s; only function names are given", self._gsym.path, error)
            self._problems, self._whole = [Attempt(str(self._gsym.path), str(error))], self._symbols
            return self._symbols
        joined.rows.values[joined.rows.values == NONE] = 0
        return NameTree(joined.rows, FrameTable.of_joined(joined, names))
