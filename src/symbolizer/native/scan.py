"""The C scans of recordings and logs."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import NONE, U64, Buffer, Indexes, Records
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import Member, adopt, check, pointer, record_type
from symbolizer.native.captures import Captures, Machine
from symbolizer.native.recorder import Recorder, Scanned
from symbolizer.native.tree import IntervalTree

MOST_SAMPLES, MOST_SIDE_RECORDS = 1 << 30, 1 << 22
FRAME_OFFSET: int = lib.SYM_FRAME_OFFSET

_SIDE_RECORD, _BUILD_ID = record_type("sym_side_record"), record_type("sym_perf_build_id")
_FRAME, _ENTRY = record_type("sym_text_frame"), record_type("sym_script_entry")


class SideRecords(NamedTuple):
    """The records or lines that C leaves to Python, in file order."""

    time: U64
    samples_before: U64
    data: list[bytes]

    def clocks(self, *, timed: bool) -> U64:
        """What compares with `Samples.clock`."""
        return self.time if timed else self.samples_before


class _Scan:
    """Owns a C struct that has side records, and the recorder that it fills."""

    def __init__(self, struct: str, members: Mapping[str, Any]) -> None:
        self.recorder = Recorder()
        self._c: Any = ffi.gc(ffi.new(f"{struct} *", members), getattr(lib, f"{struct}_free"))

    @property
    def sample_count(self) -> int:
        return len(self.recorder)

    @property
    def record_count(self) -> int:
        return self.sample_count + self.recorder.other_count + int(self._c.side_records.rows.length)

    def side_records(self) -> SideRecords:
        """Hand them over."""
        rows = adopt(self._c.side_records.rows, _SIDE_RECORD)
        data, ends = adopt(self._c.side_records.bytes, np.uint8).tobytes(), rows["end"].tolist()
        records = [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        return SideRecords(rows["time"], rows["samples_before"], records)

    def _check_counts(self) -> None:
        if self.sample_count > MOST_SAMPLES or self._c.side_records.rows.length > MOST_SIDE_RECORDS:
            limits = f"{MOST_SAMPLES:,} samples or {MOST_SIDE_RECORDS:,} mappings and other records"
            raise FormatError(f"has over {limits}")


class TextTables(NamedTuple):
    """What the tags of samples and sites index."""

    comms: Strings
    events: Strings
    names: Strings
    modules: Strings
    files: Strings
    frames: Records
    entries: Records
    group_lengths: Indexes
    """How many of `entries`, in order, each group has."""


class Scan(_Scan):
    """A scan by the C function `sym_scan_FORMAT`. `core/scan/scan.h` describes its members."""

    is_cut = Member[bool]()
    has_stopped = Member[bool]()
    skipped = Member[int]()
    first_skipped_line = Member[int]()
    rounded = Member[int]()
    in_memory_map = Member[bool]()
    has_times = Member[bool]()
    has_periods = Member[bool]()

    def __init__(self, format: str, **members: Any) -> None:
        super().__init__("sym_scan", members)
        self._c.recorder, self._function = self.recorder.c, getattr(lib, f"sym_scan_{format}")

    def scan(self, data: Buffer, *, is_last_line: bool = False) -> int:
        """Scan whole lines or records, and return how many bytes they took."""
        self._c.is_last_line = is_last_line
        check(self._function(self._c, pointer(data), len(data)), "a stack")
        self._check_counts()
        return int(self._c.used)

    def tables(self) -> TextTables:
        """Hand them over. This ends the scan."""
        c = self._c
        comms, events, names, modules, files, groups = (
            Strings.adopt(table)
            for table in (c.comms, c.events, c.names, c.modules, c.files, c.groups)
        )
        frames, entries = adopt(c.frames, _FRAME), groups.blob.view(_ENTRY)
        lengths = groups.sizes // _ENTRY.itemsize
        return TextTables(comms, events, names, modules, files, frames, entries, lengths)

    def counts(self) -> U64:
        """Hand over those of gperftools' samples, one sample's after another's."""
        return adopt(self._c.gperftools.counts, np.uint64)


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


class PerfScan(_Scan):
    """The scan of perf.data's records."""

    keeps_data_mappings = Member[bool]()
    payload_left = Member[int]()
    """How many bytes that are no records the next scan must skip."""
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
        super().__init__("sym_perf_scan", {"big_endian": big_endian})
        self._output = self.recorder.c if captures_of is None else ffi.NULL
        self._c.machine, self._data = captures_of or Machine.OTHER, memoryview(b"")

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
        self._check_counts()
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
    def sample_count(self) -> int:
        return int(self._c.sample_count)

    @property
    def lost(self) -> int:
        # perf 6.1 and later repeat the total of the LOST records in LOST_SAMPLES records.
        return int(max(self._c.lost_records, self._c.lost_samples))

    def finish(self) -> Scanned:
        """Hand over the samples, each joined to a user chain that had a record of its own."""
        return self.recorder.finish(cookies_are_times=self._c.cookies_are_times)


class BuildIdTable(NamedTuple):
    paths: list[str]
    build_ids: list[bytes]
    is_padded: list[bool]
    in_kernel: list[bool]
    is_damaged: bool


def perf_build_ids(table: bytes, *, big_endian: bool) -> BuildIdTable:
    entry_vec, path_vec = ffi.new("sym_vec *"), ffi.new("sym_vec *")
    error = lib.sym_perf_build_ids(pointer(table), len(table), big_endian, entry_vec, path_vec)
    entries, paths = adopt(entry_vec, _BUILD_ID), adopt(path_vec, np.uint8)
    if error != lib.SYM_MALFORMED:
        check(error, "the table of build-ids")
    spans = zip(entries["id_start"].tolist(), entries["id_end"].tolist(), strict=True)
    return BuildIdTable(
        paths=os.fsdecode(paths.tobytes()).split("\0")[:-1],
        build_ids=[table[start:end] for start, end in spans],
        is_padded=entries["is_padded"].astype(bool).tolist(),
        in_kernel=entries["in_kernel"].astype(bool).tolist(),
        is_damaged=error == lib.SYM_MALFORMED,
    )


class SimpleperfEntries(NamedTuple):
    entries: Records
    files: Records
    symbols: Records
    """As `files`, it is empty unless the entries are packed C structures."""
    is_damaged: bool


def simpleperf_entries(feature: bytes, *, is_packed: bool) -> SimpleperfEntries:
    entries, files, symbols = (ffi.new("sym_vec *") for _ in range(3))
    wanted = files if is_packed else ffi.NULL
    error = lib.sym_simpleperf_files(pointer(feature), len(feature), entries, wanted, symbols)
    found = SimpleperfEntries(
        entries=adopt(entries, record_type("sym_embedded_entry")),
        files=adopt(files, record_type("sym_embedded_file")),
        symbols=adopt(symbols, record_type("sym_embedded_symbol")),
        is_damaged=error == lib.SYM_MALFORMED,
    )
    if not found.is_damaged:
        check(error, "the table")
    return found


KINDS_OF_FRAME = "is_return", "is_file_offset", "is_from_start", "has_name", "is_bare"
_LOG_FRAME = record_type(
    "sym_log_frame", **{flag: (flag, "?") for flag in (*KINDS_OF_FRAME, "is_caller")}
)


class LogScan:
    def __init__(self) -> None:
        self._c = ffi.gc(ffi.new("sym_log_scan *"), lib.sym_log_scan_free)

    def frames_in(self, whole_lines: bytes) -> tuple[Records, Strings]:
        """For the next lines of the log: the records of `core/scan/log_frames.h`, and words."""
        scan = self._c
        check(lib.sym_log_scan_lines(scan, pointer(whole_lines), len(whole_lines)), "a line")
        return adopt(scan.frames, _LOG_FRAME), Strings.adopt(scan.words)
