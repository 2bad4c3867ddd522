"""What the scans of text and of hwpmc logs share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from symbolizer.columns.arrays import U64, Buffer, Indexes, Records
from symbolizer.errors import FormatError
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.recorder import Recorder

MOST_SAMPLES, MOST_SIDE_RECORDS = 1 << 30, 1 << 22
_SIDE_RECORD = record_type("sym_side_record")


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
        for (time, before, end), start in zip(
            self.rows.tolist(), self.starts.tolist(), strict=True
        ):
            yield SideRecord(time, before, self.data[start:end])

    def without(self, places: Indexes) -> "SideRecords":
        return SideRecords(np.delete(self.rows, places), np.delete(self.starts, places), self.data)


class Scan:
    """Owns the C struct `sym_NAME_scan`, and calls the functions that start with its name."""

    def __init__(self, name: str) -> None:
        self.recorder = Recorder()
        self._name = f"sym_{name}_scan"
        self._c: Any = ffi.gc(ffi.new(f"{self._name} *"), getattr(lib, f"{self._name}_free"))

    def _call(self, function: str, data: Buffer, *more: Any) -> None:
        scan = getattr(lib, f"{self._name}_{function}")
        check(scan(self._c, self.recorder.c, pointer(data), len(data), *more), "a stack")
        self.recorder.flush()
        if (
            len(self.recorder) > MOST_SAMPLES
            or self._c.side_records.rows.length > MOST_SIDE_RECORDS
        ):
            raise FormatError(
                f"has over {MOST_SAMPLES:,} samples or {MOST_SIDE_RECORDS:,} other records"
            )

    def lines(self, whole_lines: Buffer) -> None:
        self._call("lines", whole_lines)

    def end(self, last_line: bytes) -> None:
        """End a text, with what follows its last newline."""
        self._call("end", last_line)

    @property
    def record_count(self) -> int:
        return len(self.recorder) + int(self._c.side_records.rows.length)

    @property
    def is_cut(self) -> bool:
        return bool(self._c.is_cut)

    @property
    def skipped(self) -> int:
        """How many lines or records could not be read."""
        return int(self._c.skipped)

    @property
    def first_skipped_line(self) -> int:
        return int(self._c.first_skipped_line)

    def side_records(self) -> SideRecords:
        return SideRecords.adopt(self._c.side_records)
