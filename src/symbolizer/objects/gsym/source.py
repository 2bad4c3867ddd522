"""The names in a GSYM file."""

import logging
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U32, U64, Indexes, last_addresses
from symbolizer.columns.ids import present
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError, blame
from symbolizer.locks import ForkSafeLock
from symbolizer.model.names import Names, NameSource, NameTable, NameTree
from symbolizer.model.object_file import FunctionSymbols
from symbolizer.model.provenance import Attempt
from symbolizer.native.gsym import PART, GsymTables
from symbolizer.native.inlines import DecodedUnits, Joiner
from symbolizer.objects.binary import Binary, BinaryFiles
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.frame_table import FrameTable
from symbolizer.objects.gsym.file import GsymFile

log = logging.getLogger(__name__)

_FUNCTIONS_PER_CALL = 32
"""What a call costs beside decoding, in functions that could be decoded for that."""
_BYTES_PER_FUNCTION, _BYTES_PER_ROW = 80, 40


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
        tables = file.read_tables()
        self._tables = GsymTables(tables.data, tables.strings, tables.files, file.order == ">")
        functions = tables.functions
        # A debug file lacks the PLT, and so does a GSYM file that was made from one.
        if isinstance(binary := files.binary.file, ElfFile):
            stubs = FunctionSymbols.concatenate(binary.stubs())
            added = stubs.take(np.flatnonzero(~np.isin(stubs.start, functions.start)))
            names = Strings.concatenate([functions.names])  # without the inlined functions'
            functions = FunctionSymbols.concatenate([replace(functions, names=names), added])
        self._offsets = np.zeros(len(functions.start), np.uint64)
        """Where each function's record lies, or 0."""
        self._offsets[: len(tables.offsets)] = tables.offsets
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
            log.warning("%s: %s; only function names are given", self._gsym.path, error)
            self._problems, self._whole = [Attempt(str(self._gsym.path), str(error))], self._symbols
            return self._symbols
        joined.rows.values[joined.rows.values == NONE] = 0
        return NameTree(joined.rows, FrameTable.of_joined(joined, names))
