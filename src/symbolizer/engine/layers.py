"""All that some address spaces hold, in layers, and where an address lies in them.

Generated code lies apart from the mappings, so that remapping anonymous memory does not erase it.
"""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from symbolizer.columns.arrays import I32, LAST, NONE, U32, U64, Indexes, Mask
from symbolizer.engine.regions import Regions
from symbolizer.native.timeline import NO_WRITES, Timeline
from symbolizer.runtimes.jit_table import AnnouncedCode, JitTable

T = TypeVar("T")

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


class Layer(Generic[T]):
    """Which value each address had at each time, and a table of what those values stand for."""

    def __init__(self, table: T, timeline: Timeline = NO_WRITES) -> None:
        self.table, self._timeline = table, timeline
        self.is_used = timeline is not NO_WRITES
        """Whether any address ever had a value other than 0."""

    def timeline(self) -> Timeline:
        return self._timeline


class Layers(NamedTuple):
    mappings: Layer[Regions]
    announced: Layer[AnnouncedCode]
    """Code that the profiler itself names, as perf does BPF programs."""
    jit: Layer[JitTable]
    """Code that JIT files name."""
    translations: Layer[Any]
    """Its table is a sequence of the addresses that code was made from."""
    kernel_region: int = 0
    """What lies from `KERNEL_START` up, where no mapping does."""
    horizon: int = 0
    """Nothing is known of earlier times."""
    pinned_regions: U32 = np.empty(0, np.uint32)
    """The region of each of `Profile.pinned`."""

    def place_with(self, ask: Callable[..., Any], address: Any, time: Any) -> tuple[Any, ...]:
        """The rule of placing. It takes one run-time address or a column, and so does `ask`.

        `ask(layer, address, time)` gives a layer's value. Returns the address to name, and its
        value in the mappings, the announced code, the JIT files and the translations.
        """
        copy = ask(self.translations, address, time)
        if self.translations.is_used:
            address = _origin_or_own(self.translations.table, copy, address)
        region = ask(self.mappings, address, time)
        if self.kernel_region:
            region = _where((region == 0) & is_in_kernel(address), self.kernel_region, region)
        announced, jit = ask(self.announced, address, time), ask(self.jit, address, time)
        return address, region, announced, jit, copy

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

        def ask(layer: Layer[Any], asked: U64, times: U64 | None) -> U32:
            if not layer.is_used and (pinned is None or layer is not self.mappings):
                return np.zeros(len(asked), np.uint32)
            if steady_until is None:
                values, until = layer.timeline().values(pids, asked, times), None
            else:
                values, until = layer.timeline().query(pids, asked, times)
            if pinned is not None and layer is self.mappings:
                is_pinned = (pinned != NONE) & (asked == addresses)  # an origin is not pinned
                values[is_pinned] = self.pinned_regions[pinned[is_pinned]]
                if until is not None:
                    until[is_pinned] = LAST
            if until is not None and steady_until is not None:
                np.minimum(steady_until, until, out=steady_until)
            return values

        address, region, announced, jit, copy = self.place_with(ask, addresses, times)
        translated = copy != 0 if self.translations.is_used else np.zeros(len(copy), bool)
        placed = Placed(address, region, announced, jit, translated)
        if self.horizon and times is not None:
            is_forgotten = times < self.horizon
            for values in placed[1:]:
                values[is_forgotten] = 0
            if steady_until is not None:
                steady_until[is_forgotten] = 0
        return placed


def _where(condition: bool | Mask, chosen: int, other: Any) -> Any:
    if isinstance(condition, bool):
        return chosen if condition else other
    return np.where(condition, chosen, other)


def _origin_or_own(origins: Any, copy: int | U32, address: Any) -> Any:
    """The address that translated code was made from. Other code keeps its own."""
    if isinstance(copy, int):
        return origins[copy] if copy else address
    translated, address = np.flatnonzero(copy), address.copy()
    distinct, places = np.unique_inverse(copy[translated])
    address[translated] = np.fromiter(map(origins.__getitem__, distinct.tolist()), np.uint64)[
        places
    ]
    return address


def is_in_kernel(addresses: U64) -> Mask:
    """The last address stands for one that does not fit in 64 bits, and so lies nowhere."""
    inside: Mask = (addresses >= KERNEL_START) & (addresses != LAST)
    return inside
