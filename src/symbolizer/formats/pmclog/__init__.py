"""FreeBSD's hwpmc logs: builds a profile from the records of either form, binary or text."""

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import I32, U64
from symbolizer.columns.strings import decode, distinct_rows
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input
from symbolizer.formats.pmclog.loader import Launch, LoggedLoads, MapIn
from symbolizer.formats.thread_names import ThreadNames
from symbolizer.model.changes import Change, Fork, RecordedFile, Unmap
from symbolizer.model.profile import Event, Profile, Samples, Sites, System
from symbolizer.native.recorder import KERNEL_PID, Scanned
from symbolizer.native.scan import SideRecord

FREEBSD_10, FREEBSD_12, FREEBSD_14 = 3, 9, 10
"""The major version of the log that each release began to write."""
_CALL_CHAINS = 0x80
_LONGEST_COMM = 19
_FIRST_THREAD_KEY = 1 << 30
"""Above any pid or tid."""


class _Counter(NamedTuple):
    event: Event
    period: int = 1


class ProfileBuilder:
    """Takes records in order of time."""

    def __init__(self) -> None:
        self.major = FREEBSD_14
        self.lost = 0
        self.warnings: list[str] = []
        self._now = 0
        self._changes: list[Change | MapIn | Launch] = []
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
        self._changes.append(MapIn(self._now, pid, start, _file(path), self._page_size))

    def map_out(self, pid: int, start: int, end: int) -> None:
        self._changes.append(Unmap(self._now, pid, start, end))

    def launch(self, pid: int, address: int, bias: int | None, path: bytes) -> None:
        self.name_process(pid, _comm(path))
        for key in self._thread_keys.get(pid, {}).values():
            self._threads.rename(self._now, key, decode(_comm(path)))
        self._changes.append(Launch(self._now, pid, address, _file(path), bias, self._page_size))

    def fork(self, parent: int, child: int) -> None:
        if parent in self._named:
            self._named.add(child)
            for key in (child, *self._thread_keys.get(child, {}).values()):
                self._threads.spawn(self._now, key, parent)
        self._changes.append(Fork(self._now, child, parent))

    def replay(
        self, scanned: Scanned, side_records: Sequence[SideRecord], apply: Callable[[bytes], None]
    ) -> Samples:
        """Apply each record, and return the samples in order, with the log's own times.

        Each CPU has its own buffer, so file order is the order of time only where the log has no
        cycle counter. The clock of a record or sample is its place in that order.
        """
        samples = Samples.of_scan(scanned)
        places = np.array([record.samples_before for record in side_records], np.int64)
        is_sample = np.insert(np.ones(len(samples), bool), places, False)
        if not samples.time.any():  # text, where only other records are sure to part two batches
            self._batches = np.cumsum(~is_sample, dtype=np.uint64)[is_sample]
        elif self.major == FREEBSD_10:
            self._batches = (samples.time << np.uint64(32)) | scanned.samples["tag"]
        else:
            times = np.insert(
                samples.time, places, np.array([a.time for a in side_records], np.uint64)
            )
            order = np.argsort(times, kind="stable")
            rows = np.cumsum(is_sample) - 1
            is_sample = is_sample[order]
            samples, others = samples.take(rows[order[is_sample]]), order[~is_sample]
            side_records = [side_records[row] for row in (others - rows[others] - 1).tolist()]
        for clock, record in zip(np.flatnonzero(~is_sample).tolist(), side_records, strict=True):
            self._now = clock
            apply(record.data)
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
