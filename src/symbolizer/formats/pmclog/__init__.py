"""FreeBSD's hwpmc logs: binary, of either width and byte order, or as `pmcstat -R` prints them."""

import os
import re
import struct
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import I32, U64
from symbolizer.columns.strings import decode, distinct_rows
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input, not_understood, scan_records, scan_text
from symbolizer.formats.pmclog.loader import Launch, Load, LoggedLoads
from symbolizer.formats.processes import ThreadNames
from symbolizer.model.changes import Change, Fork, RecordedFile, Unmap
from symbolizer.model.profile import Event, Profile, Samples, Sites, System
from symbolizer.native.recorder import KERNEL_PID, Scanned
from symbolizer.native.scan import Scan, SideRecords

FREEBSD_10, FREEBSD_12, FREEBSD_14 = 3, 9, 10
"""The major version of the log that each release began to write."""
_CALL_CHAINS = 0x80
_LONGEST_COMM = 19
_FIRST_THREAD_KEY = 1 << 30
"""Above any pid or tid."""
_DROP_NOTIFY, _ALLOCATE, _ATTACH, _EXEC, _FORK = 2, 5, 6, 9, 11
_MAP_IN, _MAP_OUT, _ALLOCATE_BY_NAME, _THREAD_CREATE, _PROCESS_CREATE = 14, 15, 17, 18, 20
_SHORT_INITIALIZE, _I386_INITIALIZE_SIZE = 2, 104
_MOST_RECORDS_FOR_WIDTH = 1 << 20
_PATH = re.compile(rb"[ -~][^\0]*\0.{0,3}", re.DOTALL)
_LAST_SECOND = 1 << 33
_NUMBER = re.compile(rb"0[xX][0-9a-fA-F]{1,16}|-1|0|[1-9]\d{0,8}")
_SOFTWARE_EVENT = re.compile(rb"\w{2,}\.[\w.]{2,}")
_WITHOUT_EFFECT = b"detach exit exitval userdata drop closelog thr-create thr-exit".split()


class _Counter(NamedTuple):
    event: Event
    period: int = 1


class _ProfileBuilder:
    """Takes records in order of time."""

    def __init__(self) -> None:
        self.major = FREEBSD_14
        self.lost = 0
        self.warnings: list[str] = []
        self._now = 0
        self._changes: list[Change | Load] = []
        self._threads = ThreadNames()
        self._thread_keys: dict[int, dict[int, int]] = {}
        """By pid and tid, what `_threads` knows a thread by: other processes reuse its tid."""
        self._thread_count = 0
        self._named: set[int] = set()
        self._counters: dict[int, _Counter] = {}
        self._allocations: Counter[tuple[str, int]] = Counter()
        self._page_size = 4096
        self._batches: U64 | None = None

    def begin(self, version: int) -> None:
        self.major = version >> 24
        if self.major not in (FREEBSD_10, FREEBSD_12, FREEBSD_14):
            raise FormatError(
                f"a hwpmc log of version {version:#010x}; those of FreeBSD 10 to 15 can be read"
            )

    def allocate(self, pmcid: int, name: str, flags: int, period: int = 0) -> None:
        """A system-wide event has a counter on each CPU. Two on one CPU differ in some option."""
        if pmcid not in self._counters:
            key = name, pmcid >> (24 if self.major == FREEBSD_10 else 20)
            self._allocations[key] += 1
            if self._allocations[key] > 1:
                name += f"#{self._allocations[key]}"
            event = Event(name, has_chains=bool(flags & _CALL_CHAINS), weighs_by_count=not period)
            self._counters[pmcid] = _Counter(event, period or 1)

    def name_process(self, pid: int, name: bytes) -> None:
        self._named.add(pid)
        self._threads.rename(self._now, pid, decode(name))

    def name_thread(self, tid: int, pid: int, name: bytes) -> None:
        if name:
            self._thread_count += 1
            keys = self._thread_keys.setdefault(pid, {})
            key = keys.setdefault(tid, _FIRST_THREAD_KEY + self._thread_count)
            self._threads.rename(self._now, key, decode(name))

    def attach(self, pid: int, path: bytes) -> None:
        if pid not in self._named:
            self.name_process(pid, _comm(path))

    def map_in(self, pid: int, start: int, path: bytes, page_bits: int = 0) -> None:
        if 12 <= page_bits <= 16:
            self._page_size = 1 << page_bits
        # Old logs name no process, but list its program first.
        if pid != KERNEL_PID and b".so" not in path:
            self.attach(pid, path)
        self._changes.append(Load(self._now, pid, start, _file(path), self._page_size))

    def map_out(self, pid: int, start: int, end: int) -> None:
        self._changes.append(Unmap(self._now, pid, start, end))

    def launch(self, pid: int, address: int, bias: int | None, path: bytes) -> None:
        self.name_process(pid, _comm(path))
        for key in self._thread_keys.get(pid, {}).values():
            self._threads.rename(self._now, key, decode(_comm(path)))
        self._changes.append(Launch(self._now, pid, address, _file(path), self._page_size, bias))

    def fork(self, parent: int, child: int) -> None:
        if parent in self._named:
            self._named.add(child)
            for key in (child, *self._thread_keys.get(child, {}).values()):
                self._threads.spawn(self._now, key, parent)
        self._changes.append(Fork(self._now, child, parent))

    def replay(
        self, scanned: Scanned, side: SideRecords, apply: Callable[[bytes], None]
    ) -> Samples:
        """Apply each record, and return the samples in order, with the log's own times.

        Each CPU has its own buffer, so file order is the order of time only where the log has no
        cycle counter. The clock of a record or sample is its place in that order.
        """
        samples, records = Samples.of_scan(scanned), side.data
        places = side.samples_before.astype(np.int64)
        is_sample = np.insert(np.ones(len(samples), bool), places, False)
        if not samples.time.any():  # text, where only other records are sure to part two batches
            self._batches = np.cumsum(~is_sample, dtype=np.uint64)[is_sample]
        elif self.major == FREEBSD_10:
            self._batches = (samples.time << np.uint64(32)) | scanned.samples["tag"]
        else:
            order = np.argsort(np.insert(samples.time, places, side.time), kind="stable")
            rows = np.cumsum(is_sample) - 1
            is_sample = is_sample[order]
            samples, others = samples.take(rows[order[is_sample]]), order[~is_sample]
            records = [records[row] for row in (others - rows[others] - 1).tolist()]
        for clock, record in zip(np.flatnonzero(~is_sample).tolist(), records, strict=True):
            self._now = clock
            apply(record)
        return replace(samples, clock=np.flatnonzero(is_sample).astype(np.uint64))

    def profile(
        self, source: Input, format: str, scanned: Scanned, samples: Samples, ended: float = 0
    ) -> Profile:
        firsts, rows = distinct_rows(samples.event)
        counters = [
            self._counters.get(pmcid) or _Counter(Event(f"pmcid-{pmcid:#x}"))
            for pmcid in samples.event[firsts].tolist()
        ]
        events = list(dict.fromkeys(c.event for c in (*self._counters.values(), *counters)))
        numbers = {event: number for number, event in enumerate(events)}
        named, comms = self._threads.apply(replace(samples, tid=self._keys_of_threads(samples)))
        samples = replace(
            samples,
            comm=named.comm,
            event=np.array([numbers[counter.event] for counter in counters], np.uint32)[rows],
            period=np.array([counter.period for counter in counters], np.uint64)[rows],
        )
        if self.lost:
            self.warnings.append(f"hwpmc dropped {self.lost:,} samples")
        return Profile(
            path=source.path,
            format=format,
            events=events or [Event("samples")],
            samples=samples,
            stacks=scanned.stacks,
            sites=Sites.of_scan(scanned),
            comms=comms,
            hooks=LoggedLoads(self._changes, self._batches),
            system=System("freebsd", recorded_at=ended or source.modified or time.time()),
            lost=self.lost,
            warnings=self.warnings,
        )

    def _keys_of_threads(self, samples: Samples) -> I32:
        if not self._thread_keys:
            return np.where(samples.tid < 0, samples.pid, samples.tid)
        firsts, rows = distinct_rows(samples.pid, samples.tid)
        threads = zip(samples.pid[firsts].tolist(), samples.tid[firsts].tolist(), strict=True)
        keys = [
            self._thread_keys.get(pid, {}).get(tid, pid if tid < 0 else tid) for pid, tid in threads
        ]
        return np.array(keys, np.int32)[rows]


def _file(path: bytes) -> RecordedFile:
    return RecordedFile(os.fsdecode(path))


def _comm(path: bytes) -> bytes:
    return path.rpartition(b"/")[2][:_LONGEST_COMM]


def read(source: Input) -> Profile:
    builder = _ProfileBuilder()
    try:
        log = _BinaryLog(source, builder)
    except struct.error as error:
        raise FormatError("cut short within its first record") from error
    layout = {
        "is_short": log.is_short,
        # Only big-endian PowerPC has had a 64-bit kernel at low addresses.
        "has_high_kernel": log.width == 8 and log.order == "<",
        "wanted": sum(1 << kind for kind in log.wanted),
    }
    scan = Scan("pmclog", big_endian=log.order == ">", word_size=log.width, pmclog=layout)
    is_whole = scan_records(source, scan) == source.size
    scanned = scan.recorder.finish()
    if not (is_whole or len(scanned.samples)):
        raise FormatError("cut short or damaged before its first sample")
    if scan.has_stopped:
        builder.warnings.append(
            f"a record is damaged; only the {len(scanned.samples):,} samples before it were read"
        )
    elif not is_whole:
        builder.warnings.append("cut short: its last record is incomplete")
    samples = builder.replay(scanned, scan.side_records(), log.apply)
    if damaged := scan.skipped + log.damaged:
        builder.warnings.append(f"{damaged:,} damaged records were left out")
    samples = replace(samples, time=log.nanoseconds(samples.time))
    ended = int(samples.time.max(initial=log.started)) / 1e9
    return builder.profile(source, "pmclog", scanned, samples, ended)


class _BinaryLog:
    """One log's layout. Before FreeBSD 12, headers are short and fields come in other orders."""

    def __init__(self, source: Input, builder: _ProfileBuilder) -> None:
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
        self.wanted = [_ALLOCATE, _ALLOCATE_BY_NAME, _ATTACH, _EXEC, _FORK, _MAP_IN, _MAP_OUT]
        if not self.is_short:
            self.wanted += [_DROP_NOTIFY, _THREAD_CREATE, _PROCESS_CREATE]

    def _kind_and_size(self, record: bytes) -> tuple[int, int]:
        (word,) = struct.unpack_from(self.order + "I", record)
        return word >> 16 & 0xFF, word & 0xFFFF

    def _width(self, source: Input) -> int:
        """No field gives the width of an address. The right one makes a path end its record."""
        at = 0
        for _ in range(_MOST_RECORDS_FOR_WIDTH):
            kind, size = self._kind_and_size(source.read(at, 4).ljust(4, b"\0"))
            if size < self._header_size:
                break
            if kind in (_MAP_IN, _EXEC):
                addresses = 2 if kind == _EXEC and self._builder.major == FREEBSD_14 else 1
                start = self._header_size + (4 if self.is_short and kind == _MAP_IN else 8)
                for width in (4, 8):
                    if _PATH.fullmatch(source.read(at, size), start + addresses * width):
                        return width
            at += size
        return 8

    def apply(self, record: bytes) -> None:
        builder, (kind, _) = self._builder, self._kind_and_size(record)
        try:
            if kind in (_ALLOCATE, _ALLOCATE_BY_NAME):
                layout = "III" if self.is_short else "III4xQ"
                pmcid, event, flags, *period, name = self._fields(layout, record)
                title = decode(name) if kind == _ALLOCATE_BY_NAME and name else f"event-{event:#x}"
                builder.allocate(pmcid, title, flags, *period)
            elif kind == _ATTACH:
                builder.attach(*self._fields("4xi", record))
            elif kind == _EXEC and builder.major == FREEBSD_14:
                builder.launch(*self._fields("i4xWW", record))
            elif kind == _EXEC:
                pid, entry, path = self._fields("iW4x" if self.is_short else "i4xW", record)
                builder.launch(pid, entry, None, path)
            elif kind == _FORK:
                builder.fork(*self._fields("ii", record)[:2])
            elif kind == _MAP_IN and self.is_short:
                builder.map_in(*self._fields("iW", record))
            elif kind == _MAP_IN:
                pid, page_bits, start, path = self._fields("iB3xW", record)
                builder.map_in(pid, start, path, page_bits)
            elif kind == _MAP_OUT:
                builder.map_out(*self._fields("iWW" if self.is_short else "i4xWW", record)[:3])
            elif kind == _THREAD_CREATE:
                builder.name_thread(*self._fields("ii8x", record))
            elif kind == _PROCESS_CREATE:
                builder.name_process(*self._fields("i4x", record))
            elif kind == _DROP_NOTIFY:
                with suppress(struct.error):  # it had no fields at first
                    builder.lost += self._fields("12xI", record)[0]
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


def read_text(source: Input) -> Profile:
    scan, builder = Scan("pmcstat_text"), _ProfileBuilder()
    builder.warnings += scan_text(source, scan)
    scanned = scan.recorder.finish()
    if scan.is_cut and not len(scanned.samples):
        raise FormatError("cut short before its first sample")
    strange: list[bytes] = []
    unclosed: list[bytes] = []

    def apply(line: bytes) -> None:
        if unclosed:
            line = unclosed.pop() + b"\n" + line
        elif line.startswith(b"allocatedyn") and line.count(b'"') == 1:
            unclosed.append(line)  # its "name" holds a newline
            return
        if not _apply_line(builder, line):
            strange.append(line)

    samples = builder.replay(scanned, scan.side_records(), apply)
    if strange:
        builder.warnings.append(not_understood(len(strange), repr(decode(strange[0][:60]))))
    samples = replace(samples, time=np.zeros_like(samples.time))
    return builder.profile(source, "pmcstat-text", scanned, samples)


def _apply_line(builder: _ProfileBuilder, line: bytes) -> bool:
    # Strings are not escaped, so one reaches from the first quote of its line to the last.
    fields, quote, rest = line.partition(b'"')
    text, closing, after = rest.rpartition(b'"')
    keyword, *words = fields.split() or [b""]
    if keyword in _WITHOUT_EFFECT:
        return True
    if keyword == b"create":
        del words[-1:]  # flags, in hex without 0x
    elif keyword.startswith(b"allocate"):
        words += after.split()
    if quote != closing or not all(map(_NUMBER.fullmatch, words)):
        return False
    match keyword, [int(word, 0) for word in words]:
        case b"initlog", [version]:
            builder.begin(version)
        case b"allocate", [pmcid, flags]:
            builder.allocate(pmcid, decode(text), flags)
        case b"allocatedyn", [pmcid, flags]:
            # Since FreeBSD 12, pmcstat prints the bytes of the period in the place of the name.
            is_name = _SOFTWARE_EVENT.fullmatch(text)
            builder.allocate(pmcid, decode(text) if is_name else "software-event", flags)
        case b"attach", [_, pid] if _are_ids(pid):
            builder.attach(pid, text)
        case b"map-in", [pid, start] if _are_ids(pid) and start >= 0 and quote:
            builder.map_in(pid, start, text)
        case b"map-out", [pid, start, end] if _are_ids(pid) and start >= 0:
            builder.map_out(pid, start, end)
        case b"exec", [_, pid, entry] if _are_ids(pid) and entry >= 0 and quote:
            builder.launch(pid, entry, None, text)
        case b"exec", [_, pid, base, bias] if _are_ids(pid) and min(base, bias) >= 0 and quote:
            builder.launch(pid, base, bias, text)
        case b"fork", [parent, child] if _are_ids(parent, child):
            builder.fork(parent, child)
        case b"create", [pid] if _are_ids(pid):
            builder.name_process(pid, text)
        case _:
            return False
    return True


def _are_ids(*numbers: int) -> bool:
    return max(numbers) < 1 << 31
