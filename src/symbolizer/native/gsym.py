"""Decodes and encodes the functions of a GSYM file."""

from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U8, U32, U64, Records
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.inlines import Joiner, lend_frames
from symbolizer.native.symbols import section
from symbolizer.native.tree import IntervalTree

PART = record_type("sym_gsym_part")
"""Addresses `first` up to `end` of the function at `start`, whose record is at `offset`."""


class GsymTables(NamedTuple):
    """A whole file, and two of its tables."""

    file: U8
    strings: U8
    files: U8
    big_endian: bool

    def decode(self, parts: Records, joiner: Joiner) -> None:
        """Fill unit 0 with the lines and inlined calls of ascending parts of functions."""
        tables = section(self.file), section(self.strings), section(self.files), self.big_endian
        lent = ffi.from_buffer("sym_gsym_part[]", parts)
        error = lib.sym_gsym_decode(ffi.new("sym_gsym *", tables), lent, len(parts), joiner.units)
        check(error, "a function's table of lines")


def encode_functions(
    rows: IntervalTree, symbols: IntervalTree, frames: Records, name_offsets: U32
) -> tuple[U64, U64, U8]:
    """The functions' addresses, the offset of each one's record, and those records.

    `rows` gives each address's row in `frames`. File f of a frame becomes file f + 1.
    """
    lent_frames, frame_count = lend_frames(frames)
    fields = rows.c, symbols.c, lent_frames, frame_count, pointer(name_offsets), len(name_offsets)
    out = ffi.new("sym_gsym_functions *")
    error = lib.sym_gsym_encode(ffi.new("sym_gsym_input *", fields), out)
    starts, offsets = adopt(out.starts, np.uint64), adopt(out.offsets, np.uint64)
    records = adopt(out.records, np.uint8)
    check(error, "a function")
    return starts, offsets, records
