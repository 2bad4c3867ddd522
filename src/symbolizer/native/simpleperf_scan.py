"""The C scan of the symbols that simpleperf embeds in a recording."""

from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import Records
from symbolizer.columns.strings import Strings
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type

_ENTRY, _FILE = record_type("sym_embedded_entry"), record_type("sym_embedded_file")
_SYMBOL = record_type("sym_embedded_symbol")


class FileEntries(NamedTuple):
    """The entries of the feature, one for each file."""

    rows: Records
    contents: Strings
    is_damaged: bool


def file_entries(feature: bytes) -> FileEntries:
    out = ffi.new("sym_vec *")
    error = lib.sym_simpleperf_entries(pointer(feature), len(feature), out)
    rows = adopt(out, _ENTRY)
    contents = Strings(np.frombuffer(feature, np.uint8), rows["start"].copy(), rows["size"].copy())
    return FileEntries(rows, contents, _is_damage(error))


def files_and_symbols(entries: FileEntries) -> tuple[Records, Records, bool]:
    """Rows of `sym_embedded_file` and `sym_embedded_symbol`, and whether any were left out."""
    files, symbols, feature = ffi.new("sym_vec *"), ffi.new("sym_vec *"), entries.contents.blob
    rows = ffi.from_buffer("sym_embedded_entry[]", entries.rows)
    error = lib.sym_simpleperf_files(
        pointer(feature), len(feature), rows, len(rows), files, symbols
    )
    return adopt(files, _FILE), adopt(symbols, _SYMBOL), _is_damage(error)


def _is_damage(error: int) -> bool:
    if error != lib.SYM_MALFORMED:
        check(error, "the table")
    return bool(error)
