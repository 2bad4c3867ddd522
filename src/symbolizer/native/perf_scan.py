"""The C scans of perf.data's records, and of the symbols that simpleperf embeds in it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import NONE, Records
from symbolizer.columns.strings import Strings
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import Member, adopt, check, pointer, record_type
from symbolizer.native.captures import Captures, Machine
from symbolizer.native.recorder import Recorder, Scanned
from symbolizer.native.scan import SideRecords, check_counts
from symbolizer.native.tree import IntervalTree
from symbolizer.threads import cores

_SYMBOL = record_type("sym_embedded_symbol")
_ENTRY, _FILE = record_type("sym_embedded_entry"), record_type("sym_embedded_file")


class SampleLayout(NamedTuple):
    """The fields of `sym_perf_attr`."""

    sample_type: int
    read_format: int
    branch_sample_type: int
    user_registers: int
    period: int
    sample_id_all: bool
    inherit: bool
    may_be_off_cpu: bool


class PerfScan:
    payload_left = Member[int]()
    """How many bytes that are no records the next scan must skip."""
    sample_count = Member[int]()
    copy_count = Member[int]()
    """How many samples have a copy of their stack."""
    link_count = Member[int]()
    """How many have a call chain and register 30, which on aarch64 is the link register."""
    unknown_records = Member[int]()
    """How many records have a type that we do not know."""
    first_unknown_type = Member[int]()
    unreadable_samples = Member[int]()

    def __init__(self, *, big_endian: bool, captures_of: Machine | None = None) -> None:
        """With `captures_of`, it records nothing, and finds the samples' captures instead."""
        self._recorder = Recorder()
        self._output = self._recorder.c if captures_of is None else ffi.NULL
        self._data = memoryview(b"")
        self._c: Any = ffi.gc(ffi.new("sym_perf_scan *"), lib.sym_perf_scan_free)
        self._c.big_endian, self._c.machine = big_endian, captures_of or Machine.OTHER
        self._c.may_use_thread = cores() > 1

    def keep_data_mappings(self) -> None:
        self._c.keeps_data_mappings = True

    def describe(self, layouts: Sequence[SampleLayout], ids: Mapping[int, int]) -> None:
        """Set the events' layouts, and which of them each event id has."""
        keys = np.fromiter(ids, np.uint64, len(ids))
        events = np.fromiter(ids.values(), np.uint32, len(ids))
        self._ids = IntervalTree.of_intervals(keys, keys, events, NONE)
        self._layouts = ffi.new("sym_perf_attr[]", list(layouts))
        self._c.attrs, self._c.attr_count, self._c.ids = self._layouts, len(layouts), self._ids.c

    def scan(self, data: memoryview) -> int:
        """Scan records up to one that C leaves to Python; return how many bytes they took."""
        used, self._data = ffi.new("size_t *"), data
        error = lib.sym_perf_scan_records(self._c, self._output, pointer(data), len(data), used)
        check(error, "the recording")
        check_counts(self.sample_count, self._c.side_records)
        return int(used[0])

    def take_packed(self) -> bytes:
        """Hand over the content of the compressed records scanned since the last call."""
        return adopt(self._c.packed, np.uint8).tobytes() if self._c.packed.length else b""

    @property
    def captures(self) -> Captures:
        """Those in the data last scanned. The next scan overwrites them."""
        found = self._c.captures
        return Captures(ffi.cast("sym_capture *", found.data), found.length, (self, self._data))

    @property
    def record_count(self) -> int:
        return (
            self._recorder.other_count + self.sample_count + int(self._c.side_records.rows.length)
        )

    @property
    def lost(self) -> int:
        # perf 6.1 and later repeat the total of the LOST records in LOST_SAMPLES records.
        return int(max(self._c.lost_records, self._c.lost_samples))

    def side_records(self) -> SideRecords:
        return SideRecords.adopt(self._c.side_records)

    def finish(self) -> Scanned:
        """Hand over the samples, each joined to a user chain that had a record of its own."""
        return self._recorder.finish(cookies_are_times=self._c.cookies_are_times)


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
