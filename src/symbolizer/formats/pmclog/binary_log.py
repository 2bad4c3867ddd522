"""Binary hwpmc logs, of either width and byte order."""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.columns.strings import decode
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input
from symbolizer.formats.pmclog import FREEBSD_10, FREEBSD_14, ProfileBuilder
from symbolizer.model.profile import Profile
from symbolizer.native.scan import PmclogScan

_DROP_NOTIFY, _ALLOCATE, _ATTACH, _EXEC, _FORK = 2, 5, 6, 9, 11
_MAP_IN, _MAP_OUT, _ALLOCATE_BY_NAME, _THREAD_CREATE, _PROCESS_CREATE = 14, 15, 17, 18, 20
_SHORT_INITIALIZE, _I386_INITIALIZE_SIZE = 2, 104
_MOST_RECORDS_FOR_WIDTH = 1 << 20
_PATH = re.compile(rb"[ -~][^\0]*\0.{0,3}", re.DOTALL)
_LAST_SECOND = 1 << 33


def read(source: Input) -> Profile:
    builder = ProfileBuilder()
    try:
        log = _Log(source, builder)
    except struct.error as error:
        raise FormatError("cut short within its first record") from error
    scan = PmclogScan()
    scan.describe(
        big_endian=log.order == ">", is_short=log.is_short, width=log.width, wanted=log.handlers
    )
    pending = b""
    for chunk in source.chunks():
        pending += chunk
        pending = pending[scan.records(pending) :]
        source.check_expansion(scan.record_count)
        if scan.is_damaged:
            break
    scanned = scan.recorder.finish()
    if pending and not len(scanned.samples):
        raise FormatError("cut short or damaged before its first sample")
    if scan.is_damaged:
        builder.warnings.append(
            f"a record is damaged; only the {len(scanned.samples):,} samples before it were read"
        )
    elif pending:
        builder.warnings.append("cut short: its last record is incomplete")
    samples = builder.replay(scanned, list(scan.side_records()), log.apply)
    if damaged := scan.skipped + log.damaged:
        builder.warnings.append(f"{damaged:,} damaged records were left out")
    samples = replace(samples, time=log.nanoseconds(samples.time))
    ended = int(samples.time.max(initial=log.started)) / 1e9
    return builder.profile(source, "pmclog", scanned, samples, ended)


class _Log:
    """One log's layout. Before FreeBSD 12, headers are short and fields come in other orders."""

    def __init__(self, source: Input, builder: ProfileBuilder) -> None:
        head = source.head
        self._builder = builder
        self.order = ">" if head[0] == 0xEE else "<"
        kind, size = self._kind_and_size(head)
        self.is_short, self.damaged = kind == _SHORT_INITIALIZE, 0
        self._header_size = 12 if self.is_short else 16
        builder.begin(struct.unpack_from(self.order + "I", head, self._header_size)[0])
        if self.is_short != (builder.major == FREEBSD_10):
            raise FormatError("damaged: its first record is not of the version that it states")
        is_i386 = size == _I386_INITIALIZE_SIZE
        self.width = 4 if is_i386 else self._width(source)
        self.started = self._first_count = self._frequency = 0
        if not self.is_short:
            layout = "8xQ8xII" + ("II" if is_i386 else "QQ" if self.width == 8 else "QI")
            self._first_count, low, high, seconds, nanoseconds = struct.unpack_from(
                self.order + layout, head
            )
            self._frequency = high << 32 | low
            self.started = seconds % _LAST_SECOND * 10**9 + nanoseconds % 10**9
        self.handlers: dict[int, Callable[[bytes], None]] = {
            _ALLOCATE: self._allocate,
            _ALLOCATE_BY_NAME: partial(self._allocate, by_name=True),
            _ATTACH: lambda record: builder.attach(*self._fields("4xi", record)),
            _EXEC: self._exec,
            _FORK: lambda record: builder.fork(*self._fields("ii", record)[:2]),
            _MAP_IN: self._map_in,
            _MAP_OUT: self._map_out,
        }
        if not self.is_short:
            self.handlers |= {
                _DROP_NOTIFY: self._drop,
                _THREAD_CREATE: lambda record: builder.name_thread(*self._fields("ii8x", record)),
                _PROCESS_CREATE: lambda record: builder.name_process(*self._fields("i4x", record)),
            }

    def _kind_and_size(self, record: bytes) -> tuple[int, int]:
        (word,) = struct.unpack_from(self.order + "I", record)
        return word >> 16 & 0xFF, word & 0xFFFF

    def _records_with_paths(self, source: Input) -> Iterator[tuple[int, bytes]]:
        at = 0
        for _ in range(_MOST_RECORDS_FOR_WIDTH):
            kind, size = self._kind_and_size(source.read(at, 4).ljust(4, b"\0"))
            if size < self._header_size:
                return
            if kind in (_MAP_IN, _EXEC):
                yield kind, source.read(at, size)
            at += size

    def _width(self, source: Input) -> int:
        """No field gives the width of an address. The right one makes a path end its record."""
        for kind, record in self._records_with_paths(source):
            addresses = 2 if kind == _EXEC and self._builder.major == FREEBSD_14 else 1
            start = self._header_size + (4 if self.is_short and kind == _MAP_IN else 8)
            for width in (4, 8):
                if _PATH.fullmatch(record, start + addresses * width):
                    return width
        return 8

    def apply(self, record: bytes) -> None:
        try:
            self.handlers[self._kind_and_size(record)[0]](record)
        except struct.error:
            self.damaged += 1

    def nanoseconds(self, times: U64) -> U64:
        """The headers' times as Unix time, or 0 where the counter's frequency was not logged."""
        if self.is_short:
            return times * np.uint64(10**9)
        if not self._frequency:
            return np.zeros_like(times)
        elapsed = (times - np.uint64(self._first_count)).view(np.int64) * (1e9 / self._frequency)
        whole: U64 = np.clip(elapsed, -self.started, 2.0**62).astype(np.int64).view(np.uint64)
        return whole + np.uint64(self.started)

    def _fields(self, layout: str, record: bytes) -> list[Any]:
        """The fields after the header, then the text that follows them.

        `Q` is two words with the low one first in either byte order, and `W` is an address.
        """
        layout = layout.replace("W", "Q" if self.width == 8 else "I")
        values = list(struct.unpack_from(self.order + layout, record, self._header_size))
        if self.order == ">":
            for index, code in enumerate(re.sub(r"\d*x", "", layout)):
                if code == "Q":
                    values[index] = values[index] >> 32 | (values[index] & 0xFFFF_FFFF) << 32
        end = self._header_size + struct.calcsize(self.order + layout)
        return [*values, record[end:].partition(b"\0")[0]]

    def _allocate(self, record: bytes, *, by_name: bool = False) -> None:
        layout = "III" if self.is_short else "III4xQ"
        pmcid, event, flags, *period, name = self._fields(layout, record)
        title = decode(name) if by_name and name else f"event-{event:#x}"
        self._builder.allocate(pmcid, title, flags, *period)

    def _exec(self, record: bytes) -> None:
        if self._builder.major == FREEBSD_14:
            self._builder.launch(*self._fields("i4xWW", record))
        else:
            pid, entry, path = self._fields("iW4x" if self.is_short else "i4xW", record)
            self._builder.launch(pid, entry, None, path)

    def _map_in(self, record: bytes) -> None:
        if self.is_short:
            self._builder.map_in(*self._fields("iW", record))
        else:
            pid, page_bits, start, path = self._fields("iB3xW", record)
            self._builder.map_in(pid, start, path, page_bits)

    def _map_out(self, record: bytes) -> None:
        self._builder.map_out(*self._fields("iWW" if self.is_short else "i4xWW", record)[:3])

    def _drop(self, record: bytes) -> None:
        with suppress(struct.error):  # it had no fields at first
            self._builder.lost += self._fields("12xI", record)[0]
