"""The perf map that HotSpot dumps, which lists only the code that is alive at that moment.

Samples of a method that was freed earlier would get the name of its successor. Some of them fall
between the listed methods, and so show where and until when there was other code.
`benchmarks/measure_jvm_map.py` measures the thresholds.
"""

import re
from functools import partial

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Mask
from symbolizer.columns.ids import highest
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.model.profile import Profile
from symbolizer.native.tree import IntervalTree
from symbolizer.runtimes.jit import JitCode

_NEARBY_BYTES, _ADJACENT_BYTES, _LINGERING_NS = 4 << 20, 8 << 10, 1_000_000_000
"""How far and how long a stray casts doubt. Calls within a class lift it, unless adjacent."""
_FEWEST_STRAYS = 3
"""Fewer may be junk from a broken chain of frame pointers."""
_BLOCKS_IN_REACH = 8
"""Distances are rounded to blocks, so that Python runs for each block and not for each site."""
_SAME_CLASS_SHARE = 1 / 3
_CLASS = re.compile(r" ([\w.]+)(?:\$\S*)?\.[^.(]+\(")


class FreedCode:
    """Which of a map's methods lie where other code was freed, and which sites are sound there."""

    def __init__(self, code: JitCode, profile: Profile, pid: int) -> None:
        self._code, self._profile = code, profile
        self._address = profile.sites.address - profile.sites.is_return
        methods = IntervalTree.of_intervals(code.first, code.last, code.row)
        is_own = profile.sites.pid == pid
        self._row = methods.lookup(self._address) * is_own
        lowest, last = int(code.first.min()) - _NEARBY_BYTES, int(code.last.max()) + _NEARBY_BYTES
        is_stray = is_own & (self._row == 0) & (self._address >= lowest) & (self._address <= last)
        strays = np.flatnonzero(is_stray)  # the sites between the listed methods
        self._strays = strays[np.argsort(self._address[strays])]

    def corrections(self) -> tuple[U64, U64, U32] | None:
        """Ranges and rows to lay over the map, in order. None if no code seems to be freed."""
        if len(self._strays) < _FEWEST_STRAYS:
            return None
        code, stacks, samples = self._code, self._profile.stacks, self._profile.samples
        node_times = stacks.highest(samples.stack, samples.time)
        last_sampled = highest(stacks.site[1:], node_times[1:], len(self._address))
        stray_times = last_sampled[self._strays]
        nearby = partial(self._freed_until, stray_times, _NEARBY_BYTES, _FEWEST_STRAYS)
        adjacent = partial(self._freed_until, stray_times, _ADJACENT_BYTES, 1)
        is_doubtful = (nearby(code.first) > 0) | (nearby(code.last) > 0)
        is_sound = last_sampled > nearby(self._address)
        is_sound |= self._is_beside_own_class() & (last_sampled > adjacent(self._address))
        if is_sound[self._row > 0].all():
            return None
        sound = np.flatnonzero(is_sound & (self._row > 0))
        return (
            np.append(code.first[is_doubtful], self._address[sound]),
            np.append(code.last[is_doubtful], self._address[sound]),
            np.append(np.zeros_like(code.row[is_doubtful]), self._row[sound]),
        )

    def _freed_until(self, stray_times: U64, reach: int, fewest: int, addresses: U64) -> U64:
        """For each address, until when so many strays within reach show other code; or 0."""
        block_size = reach // _BLOCKS_IN_REACH
        blocks, block = np.unique_inverse(addresses // block_size)
        stray_blocks = self._address[self._strays] // block_size
        firsts = np.searchsorted(stray_blocks + _BLOCKS_IN_REACH, blocks)
        ends = np.searchsorted(stray_blocks, blocks + _BLOCKS_IN_REACH, side="right")
        until = np.zeros(len(blocks), np.uint64)
        for near in np.flatnonzero(ends - firsts >= fewest).tolist():
            latest = int(stray_times[firsts[near] : ends[near]].max())
            until[near] = min(latest + _LINGERING_NS, LAST)
        return until[block]

    def _is_beside_own_class(self) -> Mask:
        """Methods mostly call, or are called by, their own class. A successor seldom seems to."""
        stacks, row = self._profile.stacks, self._row
        nodes = np.flatnonzero(stacks.parent)
        callees, callers = stacks.site[nodes], stacks.site[stacks.parent[nodes]]
        calls, _ = distinct_rows(callees, callers)
        callees, callers = callees[calls], callers[calls]
        is_listed = (row[callees] > 0) & (row[callers] > 0) & (row[callees] != row[callers])
        callees, callers = callees[is_listed], callers[is_listed]
        names = ["", *self._code.names.raw_names.decoded()]
        classes = Strings.of(map(_class_of, names)).numbers()
        is_same = classes[row[callees]] == classes[row[callers]]

        def mostly_same(sites: U32) -> Mask:
            same, every = np.bincount(sites, is_same, len(row)), np.bincount(sites, None, len(row))
            is_enough: Mask = same > _SAME_CLASS_SHARE * every
            return is_enough

        return mostly_same(callees) | mostly_same(callers)


def _class_of(method: str) -> str:
    """The outermost class in `int a.B$C.size()`. A stub has its whole name."""
    found = _CLASS.search(method)
    return found[1] if found else method
