"""All that some address spaces hold, in layers, and where an address lies in them.

Generated code lies apart from the mappings, so that remapping anonymous memory does not erase it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import I32, LAST, NONE, U32, U64, Indexes, Mask
from symbolizer.engine.regions import Regions
from symbolizer.model.names import NameTable
from symbolizer.native.timeline import NO_WRITES, Timeline
from symbolizer.runtimes.jit_table import JitTable

KERNEL_START = 0xFF00_0000_0000_0000
"""No 64-bit process has code of its own up here, but for the vsyscall page."""


class Placed(NamedTuple):
    """Columns that say where addresses lie. A value of 0 means that a layer has nothing there."""

    address: U64
    """The run-time address to name: minus 1 for a caller, and the origin of translated code."""
    region: U32
    announced: U32
    jit: U32
    translated: Mask

    def take(self, rows: Indexes) -> "Placed":
        return Placed._make(column[rows] for column in self)

    def put(self, rows: Indexes, other: "Placed") -> None:
        for name in self._fields:
            getattr(self, name)[rows] = getattr(other, name)


class Layers(NamedTuple):
    """A layer that has nothing is `NO_WRITES`."""

    mappings: Timeline
    regions: Regions
    announced: Timeline
    """Code that the profiler itself names, as perf does BPF programs."""
    announced_names: NameTable
    jit: Timeline
    """Code that JIT files name."""
    jit_names: JitTable
    translations: Timeline
    origins_of: Callable[[U32], U64]
    """For values of `translations`, the addresses that their code was made from."""
    pinned_regions: U32 = np.empty(0, np.uint32)
    """The region of each of `Profile.pinned`."""
    kernel_region: int = 0
    """What lies from `KERNEL_START` up, where no mapping does."""
    horizon: int = 0
    """Nothing is known of earlier times."""

    def place(
        self,
        pids: I32 | None,
        addresses: U64,
        times: U64 | None,
        pinned: U32 | None = None,
        steady_until: U64 | None = None,
    ) -> Placed:
        """Where each run-time address lay at its time; without `times`, in the end.

        Each time in `steady_until` is lowered to one up to which that is sure to hold.
        """
        is_forgotten = times < self.horizon if self.horizon and times is not None else None

        def ask(layer: Timeline, ignored: Mask | None = None) -> U32:
            if layer is NO_WRITES:
                return np.zeros(len(addresses), np.uint32)
            if steady_until is None:
                values = layer.values(pids, addresses, times)
            else:
                values, until = layer.query(pids, addresses, times)
                counts = True if ignored is None else ~ignored
                np.minimum(steady_until, until, out=steady_until, where=counts)
            if is_forgotten is not None:
                values[is_forgotten] = 0
            return values

        if steady_until is not None and is_forgotten is not None:
            steady_until[is_forgotten] = 0
        translated = np.zeros(len(addresses), bool)
        if self.translations is not NO_WRITES:
            translated = (copies := ask(self.translations)) != 0
            addresses = addresses.copy()
            addresses[translated] = self.origins_of(copies[translated])
        is_pinned = None if pinned is None else (pinned != NONE) & ~translated
        region = ask(self.mappings, ignored=is_pinned)
        if pinned is not None:
            region[is_pinned] = self.pinned_regions[pinned[is_pinned]]
        if self.kernel_region:
            region[(region == 0) & is_in_kernel(addresses)] = self.kernel_region
        return Placed(addresses, region, ask(self.announced), ask(self.jit), translated)


def is_in_kernel(addresses: U64) -> Mask:
    """The last address stands for one that does not fit in 64 bits, and so lies nowhere."""
    inside: Mask = (addresses >= KERNEL_START) & (addresses != LAST)
    return inside
