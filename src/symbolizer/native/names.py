"""Copies rows out of many tables of names in one call."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from symbolizer.columns.arrays import U32, U64
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer
from symbolizer.native.loops import lend_strings

if TYPE_CHECKING:
    from symbolizer.model.names import Names

_lent: "WeakKeyDictionary[Names, tuple[Any, Any]]" = WeakKeyDictionary()
"""Each table's `sym_names`, with the fields that keep its columns alive. Neither can be pickled."""


def _lend(names: "Names") -> Any:
    if (lent := _lent.get(names)) is None:
        chains, frame_count = names.chains, len(names.line)
        fields = {
            "chains": (pointer(chains.starts), pointer(chains.items), len(chains)),
            "function": _lend_column(names.function, np.uint32, frame_count),
            "file": _lend_column(names.file, np.uint32, frame_count),
            "line": _lend_column(names.line, np.uint32, frame_count),
            "frame_count": frame_count,
            "raw_names": lend_strings(names.raw_names),
            "files": lend_strings(names.files),
            "starts": _lend_column(names.starts, np.uint64, len(chains)),
            "sizes": _lend_column(names.sizes, np.uint64, len(chains)),
            "column": _lend_column(names.column, np.uint32, frame_count),
            "start_line": _lend_column(names.start_line, np.uint32, frame_count),
            "aliases": lend_strings(names.aliases) if names.aliases else {},
        }
        lent = _lent.setdefault(names, (ffi.new("sym_names *", fields), fields))
    return lent[0]


def _lend_column(values: U32 | U64 | None, dtype: type, length: int) -> Any:
    if values is None:
        return ffi.NULL
    if len(values) != length:
        raise IndexError("a column of names lacks a value for each row or frame")
    return pointer(np.ascontiguousarray(values, dtype))


def gather_names(tables: Sequence["Names"], table_ids: U32, rows: U32) -> dict[str, Any]:
    """The fields of what `Names.gather` returns."""
    if len(table_ids) != len(rows):
        raise IndexError("every row needs a table")
    lengths = np.empty(len(rows), np.uint32)
    starts, sizes = np.empty(len(rows), np.uint64), np.empty(len(rows), np.uint64)
    out = ffi.gc(ffi.new("sym_gathered_names *"), lib.sym_gathered_names_free)
    error = lib.sym_names_gather(
        [_lend(table) for table in tables],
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
    frames = adopt(out.frames.bytes, np.uint8).view(np.uint32).reshape(-1, 5)
    function, file, line, column, start_line = frames.T.copy()
    aliases = None
    if out.aliases.ends.length:
        aliases = Strings.adopt(out.aliases).after_empty().take(adopt(out.row_aliases, np.uint32))
    return {
        "chains": Ragged.of_lengths(lengths, adopt(out.items, np.uint32)),
        "function": function,
        "file": file,
        "line": line,
        "raw_names": Strings.adopt(out.raw_names),
        "files": Strings.adopt(out.files),
        "starts": starts,
        "sizes": sizes,
        "column": column,
        "start_line": start_line,
        "aliases": aliases,
    }
