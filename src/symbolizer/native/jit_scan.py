"""The C scans of perf maps, kallsyms and jitdumps, and of the logs of binary translators."""

from codecs import BOM_UTF8
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U32, U64, Records
from symbolizer.columns.strings import Strings
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.loops import lend_strings

_HEX_LINE = record_type("sym_hex_line")
_JIT_CODE = record_type("sym_jit_code")
_JIT_LINE = record_type("sym_jit_line")


class HexLines(NamedTuple):
    numbers: U64
    """A row for each of the leading numbers, with a column for each line."""
    rest: Strings
    line: U32
    rejected: U32
    """The numbers of the lines that have another form."""


def hex_lines(text: bytes, count: int) -> HexLines:
    """The lines that start with `count` hex numbers. Blank lines and `#` comments are skipped."""
    text = text.removeprefix(BOM_UTF8)
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines, others = ffi.new("sym_vec *"), ffi.new("sym_vec *")
    error = lib.sym_hex_lines(pointer(text), len(text), count, lines, others)
    rows, rejected = adopt(lines, _HEX_LINE), adopt(others, np.uint32)
    check(error, "the text")
    rest = Strings(
        np.frombuffer(text, np.uint8), rows["rest_start"].copy(), rows["rest_size"].copy()
    )
    return HexLines(rows["numbers"].T[:count].copy(), rest, rows["line"].copy(), rejected)


class JitRecords(NamedTuple):
    """`codes` and `lines` have the fields of `sym_jit_code` and `sym_jit_line`."""

    codes: Records
    lines: Records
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


class Translations(NamedTuple):
    """Run-time addresses `first` to `last` are named as `origin` is."""

    first: U64
    last: U64
    origin: U64


class DynamoRioScan(NamedTuple):
    """The fields of `sym_dynamorio_log`."""

    ranges: Translations
    sampled_traces: Translations
    listings: U64
    whole: int
    damaged: int
    without_origins: int
    is_foreign: bool


def scan_dynamorio(text: bytes, *, has_samples: bool) -> DynamoRioScan:
    """The samples of `-prof_pcs`, or else a dump of traces."""
    log = ffi.new("sym_dynamorio_log *")
    scan = lib.sym_pc_samples_scan if has_samples else lib.sym_trace_dump_scan
    error = scan(pointer(text), len(text), log)
    ranges, traces = (
        Translations._make(adopt(vec, (np.uint64, 3)).T.copy())
        for vec in (log.ranges, log.sampled_traces)
    )
    listings = adopt(log.listings, np.uint64)
    check(error, "the log")
    return DynamoRioScan(
        ranges, traces, listings, log.whole, log.damaged, log.without_origins, log.is_foreign
    )


def guest_addresses(names: Strings) -> U64:
    """The address in each name of the form `guest-0x4005d0`, and `LAST` for any other."""
    addresses = np.empty(len(names), np.uint64)
    lib.sym_guest_addresses([lend_strings(names)], pointer(addresses))
    return addresses
