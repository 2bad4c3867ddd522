"""Feeds one file's records to the C scan, and deals with those that change how it goes on."""

import struct
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from symbolizer import compression
from symbolizer.errors import FormatError
from symbolizer.native.perf import PerfScan
from symbolizer.readers.input import CHUNK_SIZE, most_expanded
from symbolizer.readers.perf.header import Header

MOST_SAMPLES, MOST_CHANGES = 1 << 30, 1 << 23
_ATTR, _TRACING_DATA, _AUXTRACE, _COMPRESSED, _COMPRESSED2 = 64, 66, 71, 81, 83
_PERF_MESSAGE = b"[ perf record"


class _EndOfRecordsError(Exception):
    """What follows is no record. The argument, unless it is empty, is a warning."""


class RecordStream:
    def __init__(self, header: Header, scan: PerfScan, *, is_inner: bool = False) -> None:
        self._header, self._scan, self._is_inner = header, scan, is_inner
        self._pending = b""
        self._payload_left = self._packed_size = self._unpacked_size = 0
        self._inner: RecordStream | None = None
        self._describe()

    def scan(self, chunks: Iterable[bytes]) -> list[str]:
        """Scan a whole stream, and return what is wrong with its end."""
        try:
            for chunk in chunks:
                self._feed(chunk)
        except _EndOfRecordsError as end:
            return [warning for warning in end.args if warning]
        unfinished = self._pending or self._payload_left or (self._inner and self._inner._pending)
        if unfinished and not self._header.is_cut:
            self._header.is_cut = True
            return ["cut short: its last record is incomplete"]
        return []

    def _describe(self) -> None:
        self._scan.describe([attr.layout for attr in self._header.attrs], self._header.ids)
        self._described = len(self._header.attrs)

    def _feed(self, chunk: bytes) -> None:
        data = memoryview(self._pending + chunk)
        while True:
            skipped = min(self._payload_left, len(data))
            self._payload_left -= skipped
            data = data[skipped:]
            if len(data) < 8:
                break
            kind, size = struct.unpack_from(self._header.order + "I2xH", data)
            if kind != _ATTR and self._described != len(self._header.attrs):
                self._describe()
            if used := self._scan.scan(data):
                data = data[used:]
            elif size < 8 or not 0 < kind < 256:
                # With `2>&1`, perf's closing message ends up in a piped recording.
                is_message = _PERF_MESSAGE in bytes(data[:32])
                raise _EndOfRecordsError("" if is_message else self._damage("a record"))
            elif size > len(data):
                break
            else:
                self._take(kind, bytes(data[:size]))
                data = data[size:]
        self._pending = bytes(data)
        if self._scan.sample_count > MOST_SAMPLES or self._scan.side_count > MOST_CHANGES:
            raise FormatError(f"has over {MOST_SAMPLES:,} samples or {MOST_CHANGES:,} mappings")

    def _damage(self, what: str) -> str:
        self._header.is_cut = True
        return (
            f"{what} is damaged; only the {self._scan.sample_count:,} samples before it were read"
        )

    def _take(self, kind: int, record: bytes) -> None:
        unpack = self._header.unpack
        try:
            if kind == _ATTR:
                end = 8 + (unpack("I", record, 12)[0] or 64)
                self._header.add_attr(record[8:end], record[end:])
            elif kind == _TRACING_DATA:
                self._payload_left = unpack("I", record, 8)[0]
            elif kind == _AUXTRACE:
                self._payload_left = unpack("Q", record, 8)[0]
            elif self._is_inner:
                raise _EndOfRecordsError(self._damage("a compressed record"))
            elif kind == _COMPRESSED2:
                self._decompress(record[16 : 16 + unpack("Q", record, 8)[0]])
            elif kind == _COMPRESSED:
                self._decompress(record[8:])
        except struct.error as error:
            raise _EndOfRecordsError(self._damage("a record")) from error

    @cached_property
    def _decompressor(self) -> Any:
        return compression.zstd().ZstdDecompressor()

    def _decompress(self, packed: bytes) -> None:
        """All compressed records of a file form one zstd stream, and records span them."""
        self._inner = self._inner or RecordStream(self._header, self._scan, is_inner=True)
        self._packed_size += len(packed)
        while packed or not self._decompressor.needs_input:
            try:
                chunk = self._decompressor.decompress(packed, CHUNK_SIZE)
            except compression.zstd().ZstdError as error:
                raise _EndOfRecordsError(self._damage("the compressed data")) from error
            packed = b""
            if self._decompressor.eof:
                packed = self._decompressor.unused_data
                del self._decompressor
            self._unpacked_size += len(chunk)
            if self._unpacked_size > most_expanded(self._packed_size):
                raise FormatError("its compressed records expand past the limit")
            self._inner._feed(chunk)
