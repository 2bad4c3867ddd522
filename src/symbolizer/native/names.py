"""Copies rows out of many tables of names in one call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import U32, U64
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer
from symbolizer.native.loops import lend_strings


class NameColumns(NamedTuple):
    """The fields of `Names`."""

    chains: Ragged
    function: U32
    file: U32
    line: U32
    raw_names: Strings
    files: Strings
    starts: U64 | None
    aliases: Strings | None
    sizes: U64 | None
    column: U32 | None
    start_line: U32 | None


class LentNames:
    """A table as C reads it. It keeps the columns alive."""

    def __init__(self, columns: NameColumns) -> None:
        chains, function, file, line, raw_names, files = columns[:6]
        self._fields = (
            (pointer(chains.starts), pointer(chains.items), len(chains)),
            _lend_column(function, np.uint32, len(line)),
            _lend_column(file, np.uint32, len(line)),
            _lend_column(line, np.uint32, len(line)),
            len(line),
            lend_strings(raw_names),
            lend_strings(files),
            _lend_column(columns.starts, np.uint64, len(chains)),
            _lend_column(columns.sizes, np.uint64, len(chains)),
            _lend_column(columns.column, np.uint32, len(line)),
            _lend_column(columns.start_line, np.uint32, len(line)),
            lend_strings(columns.aliases) if columns.aliases else {},
        )
        self.c = ffi.new("sym_names *", self._fields)


def _lend_column(values: U32 | U64 | None, dtype: type, length: int) -> Any:
    if values is None:
        return ffi.NULL
    if len(values) != length:
        raise IndexError("a column of names lacks a value for each row or frame")
    return pointer(np.ascontiguousarray(values, dtype))


def gather_names(tables: Sequence[LentNames], table_ids: U32, rows: U32) -> NameColumns:
    """Row `rows[i]` of `tables[table_ids[i]]` for each i, with each string and frame kept once."""
    if len(table_ids) != len(rows):
        raise IndexError("every row needs a table")
    lengths = np.empty(len(rows), np.uint32)
    starts, sizes = np.empty(len(rows), np.uint64), np.empty(len(rows), np.uint64)
    out = ffi.gc(ffi.new("sym_gathered_names *"), lib.sym_gathered_names_free)
    error = lib.sym_names_gather(
        [table.c for table in tables],
        len(tables),
        pointer(table_ids),
        pointer(rows),
        len(rows),
        pointer(lengths),
        pointer(starts),
        pointer(sizes),
        out,
    )
    check(error, "a table of names")
    raw_names, name_ids = _adopt_strings(out.raw_names).distinct()
    files, file_ids = _adopt_strings(out.files).distinct()
    function, file, line, column, start_line = adopt(out.frames, np.uint32).reshape(-1, 5).T
    function, file = name_ids[function], file_ids[file]
    kept, frame_ids = distinct_rows(function, file, line, column, start_line)
    aliases = None
    if out.aliases.sizes.length:
        aliases = _adopt_strings(out.aliases).after_empty().take(adopt(out.alias_runs, np.uint32))
    return NameColumns(
        chains=Ragged.of_lengths(lengths, frame_ids.take(adopt(out.items, np.uint32))),
        function=function[kept],
        file=file[kept],
        line=line[kept],
        raw_names=raw_names,
        files=files,
        starts=starts,
        sizes=sizes,
        column=column[kept],
        start_line=start_line[kept],
        aliases=aliases,
    )


def _adopt_strings(strings: Any) -> Strings:
    return Strings.packed_in(adopt(strings.bytes, np.uint8), adopt(strings.sizes, np.uint32))
