"""One layer of a live address space: a timeline that grows without being rebuilt whole."""

from collections.abc import Sequence
from itertools import groupby
from typing import Self

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U32, U64
from symbolizer.locks import lazy_property
from symbolizer.native.timeline import WRITE, Timeline, Writes, writes_of
from symbolizer.native.tree import IntervalTree

_SMALLEST_LEVEL, _GROWTH = 128, 4
_ADDRESSES_WORTH_A_WRITE = 8


class Snapshot:
    """A layer at one moment: timelines of falling size, the oldest first. It never changes."""

    def __init__(self, levels: Sequence[Timeline]) -> None:
        self.levels = levels

    @lazy_property
    def latest(self) -> IntervalTree:
        return self.levels[0].latest()

    def values(self, addresses: U64, times: U64 | None) -> U32:
        """The value at each address at its time, or after the last write."""
        if len(self.levels) == 1 and times is None:
            return self.latest.lookup(addresses)
        count = len(addresses)
        times = np.full(count, LAST, np.uint64) if times is None else times
        pids = np.zeros(count, np.int32)
        values, written = np.zeros(count, np.uint32), np.zeros(count, np.uint64)
        for level in self.levels:
            found = level.query(pids, addresses, times)
            when = level.writes["time"].take(found.writes, mode="clip")
            is_newer = (found.writes != NONE) & (when >= written)
            values[is_newer], written[is_newer] = found.values[is_newer], when[is_newer]
        return values


class Layer:
    """Each write is rebuilt O(log n) times. The caller keeps other threads out."""

    def __init__(self) -> None:
        self._snapshot = Snapshot(())
        self._pending: list[Writes | tuple[int, int, int, int, int]] = []
        self.size = 0
        """How many writes it holds."""
        self.is_used = False
        """Whether any write had a value other than 0."""

    def write(self, time: int, first: int, last: int, value: int) -> None:
        self._pending.append((time, first, last, 0, value))
        self.size += 1
        self.is_used |= value != 0

    def extend(self, writes: Writes) -> None:
        if len(writes):
            self._pending.append(writes)
            self.size += len(writes)
            self.is_used = True

    @classmethod
    def of(cls, writes: Writes) -> Self:
        layer = cls()
        layer.extend(writes)
        return layer

    def uncovered(self) -> Writes:
        """The fewest writes, all at time 0, that give the values after the last write."""
        if not self.is_used:
            return np.empty(0, WRITE)
        tree = self.snapshot(LAST).latest
        firsts, values = tree.starts[: len(tree.values)], tree.values
        lasts = np.append(firsts[1:] - np.uint64(1), np.uint64(LAST))
        held = values != 0
        return writes_of(time=0, pid=0, first=firsts[held], last=lasts[held], value=values[held])

    def snapshot(self, address_count: int) -> Snapshot:
        """For looking up this many addresses. A large batch pays for merging every level."""
        levels = list(self._snapshot.levels)
        merge_all = address_count >= _ADDRESSES_WORTH_A_WRITE * sum(map(len, levels))
        if not self._pending and not (merge_all and len(levels) > 1):
            return self._snapshot
        parts = [
            np.array(list(run), WRITE) if is_single else np.concatenate(list(run))
            for is_single, run in groupby(self._pending, lambda write: isinstance(write, tuple))
        ]
        while levels and (
            merge_all or len(levels[-1]) < max(_SMALLEST_LEVEL, _GROWTH * sum(map(len, parts)))
        ):
            parts.insert(0, levels.pop().writes)
        self._snapshot, self._pending = Snapshot((*levels, Timeline(np.concatenate(parts)))), []
        return self._snapshot
