"""The C scans of perf maps, kallsyms, translation files and jitdumps."""

from codecs import BOM_UTF8
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from symbolizer.native._core import ffi, lib
from symbolizer.native.arrays import U32, U64, adopt, check, pointer
from symbolizer.native.strings import Strings

_HEX_LINE = np.dtype([("numbers", "3u8"), ("start", "u8"), ("size", "u4"), ("line", "u4")])
_JIT_CODE = np.dtype(
    [
        *(
            (name, "u8")
            for name in ("time", "address", "size", "index", "old_address", "name_start")
        ),
        *(("name_size", "u4"), ("is_move", "u4"), ("lines_before", "u8")),
    ]
)
_JIT_LINE = np.dtype(
    [
        *((name, "u8") for name in ("code_address", "address", "file_start")),
        *(("file_size", "u4"), ("line", "u4")),
    ]
)


class HexLines(NamedTuple):
    numbers: U64
    """A row for each of the leading numbers, with a column for each line."""
    rest: Strings
    line: U32
    rejected: U32
    """The numbers of the lines that have another form."""


def hex_lines(text: bytes, count: int) -> HexLines:
    """The lines that start with `count` hex numbers. Blank lines and `#` comments are skipped."""
    text = text.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines, others = ffi.new("sym_vec *"), ffi.new("sym_vec *")
    error = lib.sym_hex_lines(pointer(text), len(text), count, lines, others)
    rows, rejected = adopt(lines, _HEX_LINE), adopt(others, np.uint32)
    check(error, "the text")
    rest = Strings(np.frombuffer(text, np.uint8), rows["start"].copy(), rows["size"].copy())
    return HexLines(rows["numbers"].T[:count].copy(), rest, rows["line"].copy(), rejected)


class JitRecords(NamedTuple):
    """`codes` and `lines` have the fields of `sym_jit_code` and `sym_jit_line`."""

    codes: NDArray[np.void]
    lines: NDArray[np.void]
    end: int
    damaged_lines: int


def jitdump_records(data: bytes, start: int, *, big_endian: bool) -> JitRecords:
    codes, lines = ffi.new("sym_vec *"), ffi.new("sym_vec *")
    end, damaged = ffi.new("size_t *"), ffi.new("size_t *")
    error = lib.sym_jitdump_scan(
        pointer(data), len(data), start, big_endian, codes, lines, end, damaged
    )
    records = JitRecords(adopt(codes, _JIT_CODE), adopt(lines, _JIT_LINE), end[0], damaged[0])
    check(error, "the jitdump")
    return records
