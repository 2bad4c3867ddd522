"""The C scans of every format of recording but perf.data, and what they share with that."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from symbolizer.columns.arrays import U64, Buffer, Indexes, Records
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import Member, adopt, check, pointer, record_type
from symbolizer.native.loops import adopt_strings
from symbolizer.native.recorder import Recorder

MOST_SAMPLES, MOST_SIDE_RECORDS = 1 << 30, 1 << 22
FOLDED_UNKNOWN: int = lib.SYM_FOLDED_UNKNOWN
FOLDED_OFFSET: int = lib.SYM_FOLDED_OFFSET
FRAME_FILE_OFFSET: int = lib.SYM_FRAME_FILE_OFFSET

_SIDE_RECORD, _FOLDED_FRAME = record_type("sym_side_record"), record_type("sym_folded_frame")
_SCRIPT_FRAME, _ENTRY = record_type("sym_script_frame"), record_type("sym_script_entry")


class SideRecord(NamedTuple):
    """A record or line that C leaves to Python."""

    time: int
    samples_before: int
    data: bytes


@dataclass(frozen=True, eq=False)
class SideRecords:
    """Side records as columns, in file order."""

    rows: Records
    starts: U64
    data: bytes

    @classmethod
    def adopt(cls, side_records: Any) -> Self:
        """Take over the content of a `sym_side_records`."""
        rows, data = adopt(side_records.rows, _SIDE_RECORD), adopt(side_records.bytes, np.uint8)
        return cls(rows, np.append(np.uint64(0), rows["end"])[:-1], data.tobytes())

    def __iter__(self) -> Iterator[SideRecord]:
        starts = self.starts.tolist()
        for (time, before, end), start in zip(self.rows.tolist(), starts, strict=True):
            yield SideRecord(time, before, self.data[start:end])

    def without(self, places: Indexes) -> "SideRecords":
        return SideRecords(np.delete(self.rows, places), np.delete(self.starts, places), self.data)


def check_counts(sample_count: int, side_records: Any) -> None:
    if sample_count > MOST_SAMPLES or side_records.rows.length > MOST_SIDE_RECORDS:
        limits = f"{MOST_SAMPLES:,} samples or {MOST_SIDE_RECORDS:,} mappings and other records"
        raise FormatError(f"has over {limits}")


class Scan:
    """Owns the C struct `sym_NAME_scan`, and calls the functions that start with its name."""

    is_cut = Member[bool]()
    skipped = Member[int]()
    """How many lines or records could not be read."""
    first_skipped_line = Member[int]()

    def __init__(self, name: str) -> None:
        self.recorder = Recorder()
        self._name = f"sym_{name}_scan"
        self._c: Any = ffi.gc(ffi.new(f"{self._name} *"), getattr(lib, f"{self._name}_free"))

    def _call(self, function: str, data: Buffer, *more: Any) -> None:
        scan = getattr(lib, f"{self._name}_{function}")
        check(scan(self._c, self.recorder.c, pointer(data), len(data), *more), "a stack")
        self.recorder.flush()
        check_counts(len(self.recorder), self._c.side_records)

    def lines(self, whole_lines: Buffer) -> None:
        self._call("lines", whole_lines)

    def end(self, last_line: bytes) -> None:
        """End a text, with what follows its last newline."""
        self._call("end", last_line)

    @property
    def record_count(self) -> int:
        side_records = int(self._c.side_records.rows.length)
        return len(self.recorder) + self.recorder.other_count + side_records

    def side_records(self) -> SideRecords:
        return SideRecords.adopt(self._c.side_records)


class FoldedFrames(NamedTuple):
    """The distinct frames. `core/scan/folded.h` describes the records."""

    texts: Strings
    records: Records
    bases: Strings


class FoldedScan(Scan):
    rounded = Member[int]()
    """How many counts had a fraction."""

    def __init__(self) -> None:
        super().__init__("folded")

    def frames(self) -> FoldedFrames:
        """Hand them over. This ends the scan."""
        texts, bases = (
            Strings.packed_in(*adopt_strings(table)) for table in (self._c.texts, self._c.bases)
        )
        return FoldedFrames(texts, adopt(self._c.frames, _FOLDED_FRAME), bases)


class GperftoolsScan(Scan):
    in_map = Member[bool]()
    """The stacks have ended."""

    def __init__(self, counts_per_stack: int) -> None:
        super().__init__("gperftools")
        self._c.counts_per_stack = counts_per_stack

    def words(self, data: Buffer, word_size: int, *, big_endian: bool) -> int:
        """Scan the whole records of a CPU profile, and return how many bytes they took."""
        self._call("words", data, word_size, big_endian)
        return int(self._c.used)

    def counts(self) -> U64:
        """Hand over a row of counts for each sample."""
        return adopt(self._c.counts, np.uint64).reshape(-1, self._c.counts_per_stack)


class PmclogScan(Scan):
    is_damaged = Member[bool]()
    """The scan has met something that is no record."""

    def __init__(self) -> None:
        super().__init__("pmclog")

    def describe(
        self, *, big_endian: bool, is_short: bool, width: int, wanted: Iterable[int]
    ) -> None:
        """Set a binary log's layout, and the types of record to set aside."""
        self._c.big_endian, self._c.is_short, self._c.width = big_endian, is_short, width
        # Only big-endian PowerPC has had a 64-bit kernel at low addresses.
        self._c.has_high_kernel = width == 8 and not big_endian
        self._c.wanted = sum(1 << kind for kind in wanted)

    def records(self, data: bytes) -> int:
        """Scan whole records; return how many bytes they took."""
        used = ffi.new("size_t *")
        self._call("records", data, used)
        return int(used[0])


class ScriptTables(NamedTuple):
    """What the tags of samples and sites index. `core/scan/perf_script.h` describes the records."""

    comms: Strings
    events: Strings
    names: Strings
    modules: Strings
    files: Strings
    frames: Records
    entries: Records
    group_lengths: Indexes
    """How many of `entries`, in order, each group has."""


class ScriptScan(Scan):
    has_times = Member[bool]()
    has_periods = Member[bool]()

    def __init__(self) -> None:
        super().__init__("script")

    def tables(self) -> ScriptTables:
        """Hand them over. This ends the scan."""
        c = self._c
        comms, events, names, modules, files, groups = (
            Strings.packed_in(*adopt_strings(table))
            for table in (c.comms, c.events, c.names, c.modules, c.files, c.groups)
        )
        frames, entries = adopt(c.frames, _SCRIPT_FRAME), groups.blob.view(_ENTRY)
        lengths = groups.sizes // _ENTRY.itemsize
        return ScriptTables(comms, events, names, modules, files, frames, entries, lengths)
