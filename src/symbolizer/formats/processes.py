"""What a recording says of its processes and threads: their changes, the name that each thread had
at the time of a sample, and its time off the processor, from `perf record --switch-events`.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U32
from symbolizer.columns.ids import Numbering
from symbolizer.model.changes import Change, Exec, Fork, Mapping, RecordedFile, kernel_anchor
from symbolizer.model.profile import Event, Profile, Samples, System
from symbolizer.native.recorder import KERNEL_PID, SWITCH_IN, SWITCH_TO_SLEEP, Scanned
from symbolizer.native.timeline import INHERIT, WRITE, Timeline, inherited_from

WAITS = Event("offcpu-time", "nanoseconds", has_chains=True, weighs_by_period=True)
"""It is what `perf record --off-cpu` calls them."""
_AT_SWITCH = re.compile(r"(context-switches|cs|sched:sched_switch)\b")
_TRACES = ("intel_pt", "cs_etm", "arm_spe")
"""For these, perf asks for the switches by itself."""
_NO_STACKS = (
    "its switches of threads are not shown as waits, since no stack was sampled at them; "
    "record with `-e context-switches -c 1 -g` too"
)


class ThreadNames:
    def __init__(self) -> None:
        self._names: Numbering[str] = Numbering()
        self._writes: list[tuple[int, int, int, int, int]] = []

    def rename(self, time: int, tid: int, name: str) -> None:
        self._writes.append((time, 0, 0, tid, self._names.number(name) + 1))

    def spawn(self, time: int, tid: int, parent_tid: int) -> None:
        self._writes.append((time, 0, 0, tid, inherited_from(parent_tid)))

    def apply(self, samples: Samples) -> tuple[Samples, list[str]]:
        """The samples with their `comm` set, and the names that it indexes.

        As in perf, a thread's first name also holds before it was recorded; a thread that has
        none takes its process's, or else is called `:TID`.
        """
        writes = np.array(self._writes, WRITE)
        early = writes[(writes["value"] > 0) & (writes["value"] < INHERIT)]
        early = early[np.argsort(early["time"], kind="stable")[::-1]]
        early["time"] = 0
        timeline = Timeline(np.concatenate([early, writes]))
        zeros = np.zeros(len(samples), np.uint64)
        comm = timeline.query(samples.tid, zeros, samples.clock).values
        rows = np.flatnonzero(comm == 0)
        comm[rows] = timeline.query(samples.pid[rows], zeros[rows], samples.clock[rows]).values
        rows = np.flatnonzero(comm == 0)
        tids, positions = np.unique_inverse(samples.tid[rows])
        comm[rows] = len(self._names) + 1 + positions
        names = [*self._names.items, *(f":{tid}" for tid in tids.tolist())]
        return replace(samples, comm=comm - np.uint32(1)), names


class Processes:
    """Takes in perf's records, which a subclass reads from perf.data or from text."""

    def __init__(self, system: System, kernel: RecordedFile) -> None:
        self.system, self.threads, self.changes = system, ThreadNames(), list[Change]()
        # Recorded bounds of the kernel are unreliable, so it has all that no module claims.
        self.kernel = Mapping(0, KERNEL_PID, 0, LAST + 1, kernel)

    def rename(self, time: int, pid: int, tid: int, name: str, *, is_exec: bool) -> None:
        self.threads.rename(time, tid, name)
        if is_exec:
            self.changes.append(Exec(time, pid))

    def fork(self, time: int, pid: int, tid: int, parent: int, parent_tid: int) -> None:
        self.threads.spawn(time, tid, parent_tid)
        if pid != parent:
            self.changes.append(Fork(time, pid, parent))

    def map_kernel(self, file: RecordedFile, name: str, text: range, offset: int) -> None:
        self.kernel = self.kernel._replace(file=file)
        if anchor := kernel_anchor(name, offset):
            self.system = self.system._replace(kernel_anchor=anchor, kernel_text=text)


class Waits(NamedTuple):
    """The last samples of `scanned` are waits, of the event after the recorded ones."""

    scanned: Scanned
    sources: U32 = np.empty(0, np.uint32)
    """For each wait, the sample whose stack it has, or `NONE`."""
    warnings: Sequence[str] = ()

    def with_recorded_fingerprint(self, profile: Profile) -> Profile:
        if not len(self.sources):
            return profile
        recorded = profile.samples.take(np.arange(len(profile.samples) - len(self.sources)))
        return replace(profile, recorded_fingerprint=replace(profile, samples=recorded).fingerprint)


def add_waits(scanned: Scanned, event_names: Sequence[str]) -> Waits:
    """A wait lasts from a thread's switch to sleep until it runs again, as for `--off-cpu`.

    Its stack is that of the sample which the same switch caused, just before its record.
    """
    samples, switches = scanned.samples, scanned.switches
    if not len(switches) or WAITS.name in event_names:
        return Waits(scanned)
    # Thread 0 is the idle loop of every processor.
    switches = switches[(switches["tid"] > 0) & (switches["time"] > 0)]
    events = [number for number, name in enumerate(event_names) if _AT_SWITCH.match(name)]
    if not events:
        is_trace = any(name.startswith(_TRACES) for name in event_names)
        return Waits(scanned, warnings=[] if is_trace else [_NO_STACKS])

    rows = np.flatnonzero(np.isin(samples["event"], events))
    steps = np.concatenate([switches, samples[rows]])
    place_in_file = np.append(switches["stack"], rows)
    order = np.lexsort((place_in_file, steps["time"], steps["tid"]))
    steps = steps[order]
    source = np.append(np.full(len(switches), NONE), rows).astype(np.uint32)[order]
    is_switch, has_same_thread_next = source == NONE, steps["tid"][:-1] == steps["tid"][1:]
    sleeps, wakes = (is_switch & (steps["event"] == kind) for kind in (SWITCH_TO_SLEEP, SWITCH_IN))
    starts = np.flatnonzero(sleeps[:-1] & wakes[1:] & has_same_thread_next)

    follows_own_step = np.append(False, has_same_thread_next)[starts]
    sources = np.where(follows_own_step, source[starts - 1], np.uint32(NONE))
    waits = steps[starts]
    waits["period"] = steps["time"][starts + 1] - waits["time"]
    waits["event"] = len(event_names)
    waits["stack"] = np.where(sources == NONE, 0, steps["stack"][starts - 1])
    by_time = np.argsort(waits["time"], kind="stable")
    samples = np.concatenate([samples, waits[by_time]])
    return Waits(scanned._replace(samples=samples), sources[by_time])
