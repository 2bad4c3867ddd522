"""The name that each sample's thread had at the time."""

from dataclasses import replace

import numpy as np

from symbolizer.columns.numbering import Numbering
from symbolizer.model.profile import Samples
from symbolizer.native.timeline import INHERIT, WRITE, Timeline, inherited_from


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
