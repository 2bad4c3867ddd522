"""FreeBSD's hwpmc logs: builds a profile from the records of either form, binary or text."""

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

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
        self._tids: dict[int, list[int]] = {}
        self._named: set[int] = set()
        self._counters: dict[int, _Counter] = {}
        self._allocations: Counter[tuple[str, int]] = Counter()
        self._page_size = 4096

    def begin(self, version: int) -> None:
        self.major = version >> 24
        if self.major not in (FREEBSD_10, FREEBSD_12, FREEBSD_14):
            raise FormatError(
                f"a hwpmc log of version {version:#010x}; those of FreeBSD 10 to 15 can be read"
            )

    def allocate(self, pmcid: int, name: str, flags: int, period: int = 1) -> None:
        """A system-wide event has a counter on each CPU. Two on one CPU differ in some option."""
        if pmcid not in self._counters:
            key = name, pmcid >> (24 if self.major == FREEBSD_10 else 20)
            self._allocations[key] += 1
            if self._allocations[key] > 1:
                name += f"#{self._allocations[key]}"
            event = Event(name, has_chains=bool(flags & _CALL_CHAINS))
            self._counters[pmcid] = _Counter(event, period or 1)

    def name_process(self, pid: int, name: bytes) -> None:
        self._named.add(pid)
        self._threads.rename(self._now, pid, decode(name))

    def name_thread(self, tid: int, pid: int, name: bytes) -> None:
        self._tids.setdefault(pid, []).append(tid)
        if name:
            self._threads.rename(self._now, tid, decode(name))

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
        for tid in self._tids.pop(pid, []):
            self._threads.rename(self._now, tid, decode(_comm(path)))
        self._changes.append(Launch(self._now, pid, address, _file(path), bias, self._page_size))

    def fork(self, parent: int, child: int) -> None:
        if parent in self._named:
            self._named.add(child)
            self._threads.spawn(self._now, child, parent)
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
        if self.major != FREEBSD_10:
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
        named, comms = self._threads.apply(
            replace(samples, tid=np.where(samples.tid < 0, samples.pid, samples.tid))
        )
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
            hooks=LoggedLoads(self._changes),
            system=System("freebsd", recorded_at=ended or source.modified or time.time()),
            lost=self.lost,
            warnings=self.warnings,
        )


def _file(path: bytes) -> RecordedFile:
    return RecordedFile(os.fsdecode(path))


def _comm(path: bytes) -> bytes:
    return path.rpartition(b"/")[2][:_LONGEST_COMM]
