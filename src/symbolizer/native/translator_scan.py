"""The C scans of DynamoRIO's and QEMU's logs."""

from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U64, Records
from symbolizer.columns.strings import Strings
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.loops import lend_strings

_TRANSLATION = record_type("sym_translation")
_CACHE_SAMPLE = record_type("sym_cache_sample")


class TraceDump(NamedTuple):
    ranges: Records
    """With the fields of `sym_translation`."""
    whole: int
    """How many traces were read."""
    damaged: int
    without_origins: int
    is_foreign: bool


def trace_dump(text: bytes) -> TraceDump:
    found, counts = ffi.new("sym_vec *"), ffi.new("sym_trace_counts *")
    error = lib.sym_trace_dump_scan(pointer(text), len(text), found, counts)
    ranges = adopt(found, _TRANSLATION)
    check(error, "the trace dump")
    return TraceDump(
        ranges, counts.whole, counts.damaged, counts.without_origins, counts.is_foreign
    )


def pc_samples(text: bytes) -> tuple[Records, int]:
    """Rows with the fields of `sym_cache_sample`, and how many lines are damaged."""
    found, damaged = ffi.new("sym_vec *"), ffi.new("size_t *")
    error = lib.sym_pc_samples_scan(pointer(text), len(text), found, damaged)
    samples = adopt(found, _CACHE_SAMPLE)
    check(error, "the samples")
    return samples, damaged[0]


def guest_addresses(names: Strings) -> U64:
    """The address in each name of the form `guest-0x4005d0`, and `LAST` for any other."""
    addresses = np.empty(len(names), np.uint64)
    lib.sym_guest_addresses([lend_strings(names)], pointer(addresses))
    return addresses
