"""Intervals with lifetimes: which value did an address of a process have at a time?"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from symbolizer.columns.arrays import I32, LAST, U32, U64
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.tree import IntervalTree

WRITE = record_type("sym_write", space=("pid", "i4"))
Writes: TypeAlias = NDArray[np.void]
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
    writes: U32
    """The rows of `Timeline.writes` that gave them, or `NONE`."""
    steady_until: U64
    """Up to this time, inclusive, the value is sure to stay."""


class Timeline:
    """A log of writes. Each gives a range of one process a value, until a later one covers it.

    Among writes of one time, the later in the array wins. Value 0 means that nothing is there.
    """

    def __init__(self, writes: Writes) -> None:
        self.writes = writes[np.argsort(writes["time"], kind="stable")]
        self.values = np.append(self.writes["value"], np.uint32(0))
        self._pids = np.unique_inverse(self.writes["pid"]).values
        numbered = self.writes.copy()
        numbered["pid"] = self.spaces(self.writes["pid"])
        forks = np.flatnonzero(numbered["value"] & INHERIT)
        parents = (numbered["value"][forks] ^ INHERIT).astype(np.int32)
        numbered["value"][forks] = self.spaces(parents) | INHERIT
        self._lent = ffi.from_buffer("sym_write[]", numbered)
        out = ffi.new("sym_timeline **")
        error = lib.sym_timeline_build(self._lent, len(numbered), len(self._pids), out)
        check(error, "the history of mappings")
        self.c: Any = ffi.gc(out[0], lib.sym_timeline_free)

    def __len__(self) -> int:
        return len(self.writes)

    def spaces(self, pids: I32) -> U32:
        """The number that C has for each process; one past the last for a stranger."""
        spaces = np.searchsorted(self._pids, pids).astype(np.uint32)
        if len(self._pids):
            spaces[self._pids.take(spaces, mode="clip") != pids] = len(self._pids)
        return spaces

    def query(self, pids: I32, addresses: U64, times: U64) -> Answers:
        """What each address of each process held at each time."""
        count = len(addresses)
        if not len(pids) == len(times) == count:
            raise IndexError("every address needs a process and a time")
        rows, steady_until = np.empty(count, np.uint32), np.empty(count, np.uint64)
        lib.sym_timeline_query(
            self.c,
            *(pointer(self.spaces(pids)), pointer(addresses), pointer(times)),
            count,
            pointer(rows),
            pointer(steady_until),
        )
        return Answers(self.values[np.minimum(rows, len(self))], rows, steady_until)

    def latest(self) -> IntervalTree:
        """The values after the last write, for a timeline of one process."""
        if not len(self):
            return IntervalTree.of_segments(np.zeros(1, np.uint64), self.values)
        starts, owners = ffi.new("sym_vec *"), ffi.new("sym_vec *")
        error = lib.sym_timeline_latest(self.c, 0, starts, owners)
        segments = adopt(starts, np.uint64), adopt(owners, np.uint32)
        check(error, "the history of mappings")
        return IntervalTree.of_owners(*segments, self.values[:-1])
