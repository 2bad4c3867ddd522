"""Feeds one file's records to the C scan, and deals with those that change how it goes on."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any

from symbolizer import compression
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input, most_expanded, most_records
from symbolizer.formats.perf.header import ATTR_RECORD, MOST_IDS, Header, SimpleperfFeature
from symbolizer.locks import lazy_property
from symbolizer.native.scan import PerfScan

_WINDOW = 1 << 20
"""Larger than any record, and small enough to stay in the processor's cache."""
_COPY_ALLOWANCE = 10
"""The 64 KiB stack copies of a tight loop compress 3,500 times, and cost us no memory."""
_EVENT_IDS_RECORD, _FIRST_UNLIKELY_TYPE = 32774, 1 << 16
_DESCRIPTIONS = (ATTR_RECORD, _EVENT_IDS_RECORD)
_PERF_MESSAGE = b"[ perf record"


def scan_recording(
    header: Header, scan: PerfScan, source: Input, thread_files: Sequence[Input]
) -> Iterator[None]:
    """Scan every record, and pause after each run of them. Warnings go to the header."""
    ranges = [("", source, header.data_start, header.data_end)]
    offset, size = header.simpleperf_features.get(SimpleperfFeature.INIT_MAP, (0, 0))
    if size and offset + size <= source.size:
        ranges.insert(0, ("its first mappings: ", source, offset, offset + size))
    ranges += [(f"{part.path.name}: ", part, 0, None) for part in thread_files]
    for prefix, file, start, end in ranges:
        if warning := (yield from _Stream(header, scan).scan(file, start, end)):
            header.warnings.append(prefix + warning)


class _EndOfRecordsError(Exception):
    """What follows is no record. The argument, unless it is empty, is a warning."""


class _Stream:
    def __init__(self, header: Header, scan: PerfScan) -> None:
        self._header, self._scan = header, scan
        self._unfinished, self._inner_payload = b"", 0
        """What is left of the last record in the compressed data, and of its payload."""
        self._packed_size = self._unpacked_size = self._unpacked_records = self._ids_described = 0
        self._describe()

    def scan(self, source: Input, start: int, end: int | None) -> Generator[None, None, str]:
        """Scan the records of a byte range. Returns a warning about their end, if there is one."""
        before = self._scan.record_count
        is_all_there = end is not None
        end, self._scan.payload_left = source.size if end is None else end, 0
        # Filling fresh memory for each window takes several times as long as the copy itself.
        window = memoryview(bytearray(min(source.size, _WINDOW)))
        try:
            # What is left of one window is read again with the next, which spares copying both.
            while data := source.read_into(window[: max(end - start, 0)], start):
                if not (used := (yield from self._feed(data))):
                    break
                start += used
                source.check_expansion(self._scan.record_count - before - self._unpacked_records)
                yield from self._unpack(self._scan.take_packed())
        except _EndOfRecordsError as stop:
            return str(stop)
        is_overrun = start < end or self._scan.payload_left > 0
        if not (is_overrun or self._unfinished) or self._header.early_end:
            return ""
        rest = (self._unfinished or source.read(start, min(4, end - start))).ljust(4, b"\0")
        (kind,) = self._header.unpack("I", rest)
        if (is_overrun and is_all_there) or kind >= _FIRST_UNLIKELY_TYPE:
            return self._damage("a record")
        self._header.early_end = "cut short"
        return "cut short: its last record is incomplete"

    def _describe(self) -> None:
        # perf lists all events before the first sample, so this runs once or twice.
        self._ids_described += len(self._header.ids) + 16 * len(self._header.attrs)
        if self._ids_described > 4 * MOST_IDS:
            raise FormatError("damaged: it keeps adding events between its samples")
        self._scan.describe([attr.layout for attr in self._header.attrs], self._header.ids)
        self._is_described = True

    def _feed(self, data: memoryview, *, is_whole: bool = False) -> Generator[None, None, int]:
        """Scan a run of records, or with `is_whole` all, and return how many bytes they took."""
        total, header = len(data), self._header
        while data:
            kind, size = header.unpack("I2xH", bytes(data[:8]).ljust(8, b"\0"))
            if kind not in _DESCRIPTIONS and not self._is_described:
                self._describe()
            if used := self._scan.scan(data):
                data = data[used:]
                yield
                if not is_whole:
                    break
            elif self._is_incomplete(data, kind, size):
                break
            else:
                self._add_description(kind, bytes(data[:size]))
                data = data[size:]
        return total - len(data)

    def _is_incomplete(self, data: memoryview, kind: int, size: int) -> bool:
        """For a record at which the C scan stopped. Raises unless it is that, or a description."""
        if len(data) < 8:
            return True
        # With `2>&1`, perf's closing message ends up in a piped recording.
        if kind >= _FIRST_UNLIKELY_TYPE and _PERF_MESSAGE in bytes(data[:32]):
            raise _EndOfRecordsError("")
        if kind and size >= (16 if kind in _DESCRIPTIONS else 8):
            # A record of an unlikely type is believed only if the type of the next one is known.
            if len(data) < size + (4 if kind >= _FIRST_UNLIKELY_TYPE else 0):
                return True
            if kind in _DESCRIPTIONS:
                return False
        raise _EndOfRecordsError(self._damage("a record"))

    def _add_description(self, kind: int, record: bytes) -> None:
        self._is_described = False
        if kind == _EVENT_IDS_RECORD:
            self._header.add_event_ids(record)
        else:
            ids_at = 8 + (self._header.unpack("I", record, 12)[0] or 64)
            self._header.add_attr(record[8:ids_at], record[ids_at:])

    def _damage(self, what: str) -> str:
        self._header.early_end = self._header.early_end or "damaged"
        count = self._scan.sample_count
        return f"{what} is damaged; only the {count:,} samples before it were read"

    @lazy_property
    def _decompressor(self) -> Any:
        return compression.zstd().ZstdDecompressor()

    def _unpack(self, packed: bytes) -> Iterator[None]:
        """All compressed records of a file form one zstd stream, and records span them."""
        if not packed:
            return
        scan = self._scan
        self._packed_size += len(packed)
        outer_payload, scan.payload_left = scan.payload_left, self._inner_payload
        while packed or not self._decompressor.needs_input:
            try:
                chunk = self._decompressor.decompress(packed, _WINDOW)
            except compression.zstd().ZstdError as error:
                raise _EndOfRecordsError(self._damage("the compressed data")) from error
            packed = b""
            if self._decompressor.eof:
                packed = self._decompressor.unused_data
                del self._decompressor
            records, data = scan.record_count, self._unfinished + chunk
            used = yield from self._feed(memoryview(data), is_whole=True)
            self._unfinished = data[used:]
            if scan.take_packed():
                raise _EndOfRecordsError(self._damage("a compressed record"))
            self._unpacked_size += len(chunk)
            self._unpacked_records += scan.record_count - records
            is_too_large = self._unpacked_size > most_expanded(_COPY_ALLOWANCE * self._packed_size)
            if is_too_large or self._unpacked_records > most_records(self._packed_size):
                raise FormatError("its compressed records expand past the limit")
        self._inner_payload, scan.payload_left = scan.payload_left, outer_payload
