"""Intervals with lifetimes: which value did an address of a process have at a time?"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from symbolizer.columns.arrays import I32, LAST, NONE, U32, U64
from symbolizer.locks import lazy_property
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.tree import IntervalTree

WRITE = record_type("sym_write", space=("pid", "i4"))
Writes: TypeAlias = NDArray[np.void]
_SUBJECT = "the history of mappings"
INHERIT: int = lib.SYM_INHERIT
"""The value `INHERIT | pid` stands for what that process had just before the write."""


def inherited_from(pid: int) -> int:
    """The value for what a process had. No real one has a negative pid, so that gives nothing."""
    return INHERIT | pid if 0 <= pid < INHERIT else 0


def writes_of(
    *,
    time: ArrayLike,
    pid: ArrayLike,
    value: ArrayLike,
    first: ArrayLike = 0,
    last: ArrayLike = LAST,
) -> Writes:
    """Writes from columns, of which all but one may be single numbers."""
    writes = np.empty(np.broadcast(time, pid, value, first, last).size, WRITE)
    for name, column in zip(WRITE.names or (), (time, first, last, pid, value), strict=True):
        writes[name] = column
    return writes


class Answers(NamedTuple):
    values: U32
    """0 where nothing was written."""
    steady_until: U64
    """Up to this time, inclusive, the value is sure to stay."""


class Level:
    """Writes, sorted by time and compiled for lookup. It never changes."""

    def __init__(self, writes: Writes) -> None:
        self.writes = writes[np.argsort(writes["time"], kind="stable")]
        self.pids, numbered = np.zeros(1, np.int32), self.writes
        if writes["pid"].any() or writes["value"].max(initial=0) >= INHERIT:
            self.pids, numbered = _with_numbered_processes(self.writes)
        self._lent = ffi.from_buffer("sym_write[]", numbered)
        out = ffi.new("sym_timeline **")
        check(lib.sym_timeline_build(self._lent, len(numbered), len(self.pids), out), _SUBJECT)
        self.c: Any = ffi.gc(out[0], lib.sym_timeline_free)

    def __len__(self) -> int:
        return len(self.writes)

    def visible(self) -> Writes:
        """What is left of each write after the last, by address. For a single process."""
        starts, owners = ffi.new("sym_vec *"), ffi.new("sym_vec *")
        error = lib.sym_timeline_latest(self.c, 0, starts, owners)
        firsts, rows = adopt(starts, np.uint64), adopt(owners, np.uint32)
        check(error, _SUBJECT)
        is_new = np.append(True, rows[1:] != rows[:-1])
        firsts, rows = firsts[is_new], rows[is_new]
        lasts, is_held = np.append(firsts[1:] - np.uint64(1), np.uint64(LAST)), rows != NONE
        left: Writes = self.writes[rows[is_held]]
        left["first"], left["last"] = firsts[is_held], lasts[is_held]
        return left

    @lazy_property
    def tree(self) -> IntervalTree:
        """The values of `visible`."""
        left = self.visible()
        firsts, lasts, values = (left[name].copy() for name in ("first", "last", "value"))
        return IntervalTree.of_intervals(firsts, lasts, values)


def _with_numbered_processes(writes: Writes) -> tuple[I32, Writes]:
    """The distinct pids, and the writes with each pid's place among those instead."""
    forks = np.flatnonzero(writes["value"] & INHERIT)
    parents = (writes["value"][forks] ^ INHERIT).astype(np.int32)
    pids, places = np.unique_inverse(np.append(writes["pid"], parents))
    numbered = writes.copy()
    numbered["pid"] = places[: len(writes)]
    numbered["value"][forks] = places[len(writes) :] | INHERIT
    return pids, numbered


class Timeline:
    """A log of writes. Each gives a range of one process a value, until a later one covers it.

    Among writes of one time, the later in the log wins. Value 0 means that nothing is there.
    """

    def __init__(self, writes: Writes | Sequence[Level]) -> None:
        """From the writes of any processes; or from levels, oldest first, that hold for all."""
        if isinstance(writes, np.ndarray):
            self.levels: Sequence[Level] = [Level(writes)]
            pids = pointer(self.levels[0].pids), len(self.levels[0].pids)
        else:
            self.levels, pids = writes, (ffi.NULL, 0)
        self._is_for_all = not pids[1]
        levels = ffi.new("sym_timeline *[]", [level.c for level in self.levels])
        self.fields = levels, len(self.levels), *pids
        self._c = ffi.new("sym_history *", self.fields)

    @property
    def last_time(self) -> int:
        """From this time on, every address has its last value."""
        return max((int(level.writes["time"][-1]) for level in self.levels if level), default=0)

    def query(self, pids: I32 | None, addresses: U64, times: U64 | None) -> Answers:
        """What each address of each process held at each time, and for how long."""
        steady_until = np.empty(len(addresses), np.uint64)
        return Answers(self._values(pids, addresses, times, pointer(steady_until)), steady_until)

    def values(self, pids: I32 | None, addresses: U64, times: U64 | None) -> U32:
        """Only the values. Without `times`, those after the last write."""
        is_flat = times is None and self._is_for_all and len(self.levels) == 1
        if is_flat and len(addresses) >= len(self.levels[0]):
            return self.levels[0].tree.lookup(addresses)
        return self._values(pids, addresses, times, ffi.NULL)

    def _values(self, pids: I32 | None, addresses: U64, times: U64 | None, steady: Any) -> U32:
        count, given = len(addresses), [column for column in (pids, times) if column is not None]
        if any(len(column) != count for column in given) or (pids is None and not self._is_for_all):
            raise IndexError("every address needs a process and a time")
        values = np.empty(count, np.uint32)
        lent_pids, lent_times = (ffi.NULL if c is None else pointer(c) for c in (pids, times))
        lib.sym_history_query(
            self._c, lent_pids, pointer(addresses), lent_times, count, pointer(values), steady
        )
        return values


NO_WRITES = Timeline(())


def without_conflicts(first: U64, last: U64, value: U32) -> tuple[U64, U64, U32]:
    """The same addresses as disjoint ranges. One that has several values gets the value 0.

    No `value` may be 0. Each new range lies wholly inside or outside each of the old.
    """
    is_ascending = (first[1:] > first[:-1]).all()
    order = slice(None) if is_ascending else np.argsort(first, kind="stable")
    if (first[order][1:] > last[order][:-1]).all():
        return first, last, value
    rising = writes_of(time=value, pid=0, first=first, last=last, value=value)
    falling = writes_of(time=~value, pid=0, first=first, last=last, value=value)
    starts = np.unique_inverse(np.append(first, last + np.uint64(1))).values
    ends = np.append(starts[1:] - np.uint64(1), np.uint64(LAST))
    highest, lowest = (Level(writes).tree.lookup(starts) for writes in (rising, falling))
    is_claimed = highest != 0
    sole_value = np.where(highest == lowest, highest, 0)
    return starts[is_claimed], ends[is_claimed], sole_value[is_claimed]
