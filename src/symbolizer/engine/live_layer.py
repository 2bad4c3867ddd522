"""One layer of a live address space: a log that grows without being rebuilt whole."""

from array import array
from bisect import bisect_right
from collections.abc import Sequence
from typing import Protocol, Self, TypeVar

import numpy as np
from sortedcontainers import SortedDict

from symbolizer.columns.arrays import U32
from symbolizer.engine.layers import Layer
from symbolizer.native.timeline import NO_WRITES, Level, Timeline, Writes, writes_of

SPARE_WRITES = 1 << 12
"""How many writes that no lookup can reach may be kept, beyond as many as are live."""

_SMALLEST_LEVEL, _LARGEST_MERGE, _GROWTH = 128, 1 << 15, 4
_ADDRESSES_WORTH_A_WRITE = 8
_WRITES_WORTH_A_SLOW_LOOKUP = 16


class ValueTable(Protocol):
    """What the values of a layer stand for."""

    def copy(self) -> Self: ...
    def keeping(self, values: U32, /) -> tuple[Self, U32]: ...


T = TypeVar("T", bound=ValueTable)


class CurrentRanges:
    """What the newest write gave each address, kept up to date write by write."""

    def __init__(self, visible: Writes) -> None:
        ranges = visible[["last", "value", "time"]].tolist()
        self._ranges = SortedDict(zip(visible["first"].tolist(), ranges, strict=True))
        """By its first address, each range's last address, value and time."""
        self._recent: tuple[int, int, int, int] | None = None
        """The range that was last found or written, where the next address often lies."""

    def at(self, address: int) -> tuple[int, int, int, int] | None:
        """The range that holds an address: its first and last address, value and time."""
        if (recent := self._recent) and recent[0] <= address <= recent[1]:
            return recent
        first = next(self._ranges.irange(None, address, reverse=True), None)
        if first is None or (found := self._ranges[first])[0] < address:
            return None
        recent = self._recent = first, *found
        return recent

    def write(self, time: int, first: int, last: int, value: int) -> None:
        ranges, newer = self._ranges, []
        if (same := ranges.get(first)) and same[0] == last and same[2] <= time and (value or time):
            ranges[first], self._recent = (last, value, time), (first, last, value, time)
            return
        touched, self._recent = [], None
        for start in ranges.irange(None, last, reverse=True):
            if ranges[start][0] < first:
                break
            touched.append(start)
        for start in reversed(touched):
            end, old_value, old_time = old = ranges[start]
            if old_time > time:
                newer.append((start, end))
                continue
            if start < first:
                ranges[start] = first - 1, old_value, old_time
            else:
                del ranges[start]
            if end > last:
                ranges[last + 1] = old
        # A removal is kept too, as a change from before it may yet arrive. None is before time 0.
        if not (value or time):
            return
        for start, end in newer:
            if first < start:
                ranges[first] = start - 1, value, time
            first = end + 1
        if first <= last:
            ranges[first], self._recent = (last, value, time), (first, last, value, time)


class LiveLayer(Layer[T]):
    """A log of writes. The caller must hold a lock.

    `CurrentRanges` is a cache of the log, built once there have been enough single lookups. It is
    detached while it is updated, so that a forked child never sees half of a change.
    """

    def __init__(self, table: T, levels: Sequence[Level] = ()) -> None:
        super().__init__(table)
        self.is_used, self._owns_table = bool(levels), True
        self._log = Timeline(levels), array("Q")
        """The compiled levels, and each newer write's time, first and last address, and value."""
        self._current: CurrentRanges | None = None
        self._slow_lookups = 0
        self._horizon = 0
        self._old_writes, self._most_old_writes = 0, SPARE_WRITES
        """Old writes are those up to the horizon. A lookup can reach only their last state."""

    def __len__(self) -> int:
        return sum(map(len, self._log[0].levels)) + len(self._log[1]) // 4

    def own_table(self) -> T:
        """The table, to add to."""
        if not self._owns_table:
            self.table, self._owns_table = self.table.copy(), True
        return self.table

    def write(self, time: int, first: int, last: int, value: int) -> None:
        current, self._current = self._current, None
        if value:
            self.is_used = True
        self._log[1].extend((time, first, last, value))
        if time <= self._horizon:
            self._old_writes += 1
        if current:
            current.write(time, first, last, value)
            self._current = current

    def extend(self, writes: Writes) -> None:
        self._current, self._slow_lookups, self.is_used = None, 0, True
        columns = [writes[name] for name in ("time", "first", "last", "value")]
        self._log[1].frombytes(np.stack(columns, axis=1, dtype=np.uint64).tobytes())
        self._old_writes += int(np.count_nonzero(writes["time"] <= self._horizon))

    def value_at(self, address: int, time: int) -> int:
        if not self.is_used:
            return 0
        if self._current or self._slow_lookups * _WRITES_WORTH_A_SLOW_LOOKUP >= len(self):
            current = self._current or self.current()
            if (found := current.at(address)) is None:
                return 0
            _, _, value, since = found
            if since <= time:
                return value
        self._slow_lookups += 1
        addresses, times = np.array([[address], [time]], np.uint64)
        return int(self.timeline(1).values(None, addresses, times)[0])

    def current(self) -> CurrentRanges:
        if self._current is None:
            self._current = CurrentRanges(Level(self._writes()).visible())
        return self._current

    def timeline(self, address_count: int = 0) -> Timeline:
        """An unchanging timeline, for looking up this many addresses.

        Only small levels are merged, so that no lookup pauses. A large batch merges them all.
        """
        return self._compiled(address_count) if self.is_used else NO_WRITES

    def snapshot(self, address_count: int) -> Layer[T]:
        """The layer as it is now, which later writes leave as it is."""
        return Layer(self.table, self.timeline(address_count))

    def _compiled(self, address_count: int = 0) -> Timeline:
        timeline, pending = self._log
        merges_all = address_count >= _ADDRESSES_WORTH_A_WRITE * len(self)
        if pending or (merges_all and len(timeline.levels) > 1):
            levels, parts = list(timeline.levels), [_unpacked(pending)]
            while levels and (merges_all or _is_worth_merging(levels[-1], sum(map(len, parts)))):
                parts.insert(0, levels.pop().writes)
            self._log = Timeline([*levels, Level(np.concatenate(parts))]), array("Q")
        return self._log[0]

    def copy(self) -> "LiveLayer[T]":
        """It shares the levels, and the table until it adds to that."""
        twin = LiveLayer(self.table, self._compiled().levels)
        twin.is_used, twin._owns_table, twin._horizon = self.is_used, False, self._horizon
        twin._old_writes, twin._most_old_writes = self._old_writes, self._most_old_writes
        return twin

    def forget(self, before: int) -> None:
        self._horizon, horizon = before, np.uint64(before)
        times = (level.writes["time"] for level in self._compiled().levels)
        self._old_writes = sum(bisect_right(column, horizon) for column in times)

    @property
    def is_wasteful(self) -> bool:
        return self._old_writes > self._most_old_writes and 4 * self._old_writes > len(self)

    def compacted(self) -> "LiveLayer[T]":
        """A copy with only the writes that a lookup can reach. Its values are renumbered."""
        writes = self._writes()
        is_old = writes["time"] <= self._horizon
        left = Level(writes[is_old]).visible()
        left = left[left["value"] != 0]
        writes = np.append(left, writes[~is_old])
        values, places = np.unique_inverse(writes["value"])
        table, new_values = self.table.keeping(values)
        writes["value"] = new_values[places]
        layer = LiveLayer(table, [Level(writes)] if len(writes) else [])
        layer.is_used, layer._horizon = bool(writes["value"].any()), self._horizon
        layer._old_writes, layer._most_old_writes = len(left), SPARE_WRITES + 2 * len(left)
        return layer

    def _writes(self) -> Writes:
        timeline, pending = self._log
        return np.concatenate([*(level.writes for level in timeline.levels), _unpacked(pending)])


def _is_worth_merging(level: Level, newer_count: int) -> bool:
    is_small = len(level) < max(_SMALLEST_LEVEL, _GROWTH * newer_count)
    return is_small and len(level) + newer_count <= _LARGEST_MERGE


def _unpacked(pending: "array[int]") -> Writes:
    time, first, last, value = np.frombuffer(pending.tobytes(), np.uint64).reshape(-1, 4).T
    return writes_of(time=time, pid=0, first=first, last=last, value=value)
