"""All that some address spaces hold, in layers, and where an address lies in them.

Generated code lies apart from the mappings, so that remapping anonymous memory does not erase it.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from symbolizer.columns.arrays import I32, LAST, NONE, U32, U64, Indexes, Mask
from symbolizer.columns.ids import highest
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackBuilder, StackTree
from symbolizer.columns.strings import distinct_rows
from symbolizer.model.changes import Kind, Mapping, RecordedFile
from symbolizer.model.locations import NO_MARKS, Mark
from symbolizer.model.profile import Profile, Sites
from symbolizer.model.resolved import Region
from symbolizer.native.timeline import NO_WRITES, Timeline
from symbolizer.runtimes.jit_table import AnnouncedCode, JitTable

T = TypeVar("T")

KERNEL_START = 0xFF00_0000_0000_0000
"""No 64-bit process has code of its own up here, but for the vsyscall page."""
NOWHERE = Mapping(0, 0, 0, 0, RecordedFile("[unknown]", Kind.ANONYMOUS))

_ANONYMOUS = Kind.ANONYMOUS  # a member is slow to get from its enum
_FRAMES_AT_ONCE = 1 << 21


class Regions:
    """Numbers the distinct mappings and their modules. Region 0 is `NOWHERE`."""

    def __init__(self) -> None:
        self.items = [Region(0, NOWHERE)]
        self._numbers: dict[Hashable, int] = {}
        self._modules: dict[Hashable, int] = {None: 0}

    def number(self, mapping: Mapping, marks: Mark = NO_MARKS) -> int:
        file, modules = mapping.file, self._modules
        # Anonymous code is a module of its own in each process; a file is one in all.
        owner = mapping.pid if file.kind is _ANONYMOUS else None
        module = modules.setdefault((file, owner, mapping.offset_in_zip), len(modules))
        # Anonymous memory is announced again whenever it grows, and means the same each time.
        key: Hashable = module, marks
        if owner is None or file.may_be_binary:
            key = module, marks, mapping.start, mapping.end, mapping.offset, mapping.bias
        if (number := self._numbers.get(key)) is None:
            self.items.append(Region(module, mapping, marks))
            number = self._numbers[key] = len(self.items) - 1
        return number

    def number_over(self, beneath: int, anonymous: int, first: int, last: int) -> int:
        """The region of anonymous memory at `first` to `last` that replaces the region `beneath`.

        If it lies wholly within a file's mapping, it is that file's text, moved as to huge pages.
        """
        mapping = self.items[beneath].mapping
        if mapping.file.kind is Kind.FILE and mapping.start <= first and last < mapping.end:
            return self.number(mapping, Mark.MOVED_TEXT)
        return anonymous

    def copy(self) -> "Regions":
        twin = Regions()
        twin.items, twin._numbers = self.items.copy(), self._numbers.copy()
        twin._modules = self._modules.copy()
        return twin

    def keeping(self, numbers: U32) -> tuple["Regions", U32]:
        """A table of only these, and the number that each has there."""
        kept, old = Regions(), map(self.items.__getitem__, numbers.tolist())
        new = (kept.number(one.mapping, one.marks) if one.module else 0 for one in old)
        return kept, np.fromiter(new, np.uint32, len(numbers))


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

    def place_with(self, ask: Callable[[Any, Any], Any], address: Any) -> tuple[Any, ...]:
        """The rule of placing. It takes one run-time address or a column, and so does `ask`.

        `ask(layer, address)` gives a layer's value. Returns the fields of `Placed`.
        """
        copy = ask(self.translations, address)
        if self.translations.is_used:
            address = _origin_or_own(self.translations.table, copy, address)
        region = ask(self.mappings, address)
        if self.kernel_region:
            region = _where((region == 0) & is_in_kernel(address), self.kernel_region, region)
        return address, region, ask(self.announced, address), ask(self.jit, address), copy != 0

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

        def ask(layer: Layer[Any], asked: U64) -> U32:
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

        placed = Placed._make(self.place_with(ask, addresses))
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
    translated, named = np.flatnonzero(copy), address.copy()
    distinct, places = np.unique_inverse(copy[translated])
    named[translated] = np.fromiter(map(origins.__getitem__, distinct.tolist()), np.uint64)[places]
    return named


def is_in_kernel(addresses: U64) -> Mask:
    """The last address stands for one that does not fit in 64 bits, and so lies nowhere."""
    inside: Mask = (addresses >= KERNEL_START) & (addresses != LAST)
    return inside


def place_sites(profile: Profile, layers: Layers) -> tuple[Profile, Placed]:
    """The profile, with its changing sites split, and where each site lies.

    Most addresses mean the same throughout a recording and are placed once. Only those whose
    meaning changed while they were being sampled are placed sample by sample, and split.
    """
    histories = layers.mappings, layers.announced, layers.jit, layers.translations
    last_change = max(layer.timeline().last_time for layer in histories)
    if profile.samples.clock.min(initial=LAST) >= max(last_change, layers.horizon):
        return profile, _place(layers, profile.sites, None)  # as where nothing has a time
    # The lowest value is the complement of the highest complement.
    first = ~_highest_of_samples(profile, ~profile.samples.clock)
    last = _highest_of_samples(profile, profile.samples.clock)
    steady_until = np.full(len(first), LAST, np.uint64)
    placed = _place(layers, profile.sites, first, steady_until)
    changing = steady_until < last
    return _split(profile, layers, placed, changing) if changing.any() else (profile, placed)


def _highest_of_samples(profile: Profile, sample_values: U64) -> U64:
    """For each site, the highest value of the samples whose stacks hold it."""
    node_values = profile.stacks.highest(profile.samples.stack, sample_values)
    return highest(profile.stacks.site[1:], node_values[1:], len(profile.sites))


def _place(
    layers: Layers, sites: Sites, times: U64 | None, steady_until: U64 | None = None
) -> Placed:
    addresses = sites.address - sites.is_return
    return layers.place(sites.pid, addresses, times, sites.pinned, steady_until)


def _split(
    profile: Profile, layers: Layers, placed: Placed, changing: Mask
) -> tuple[Profile, Placed]:
    samples, stacks, sites = profile.samples, profile.stacks, profile.sites
    # Each stack's changing sites alone: placing those is all that a sample needs.
    changing_tree, changing_stack = stacks.take(samples.stack, Ragged.where(changing))
    depths = changing_tree.lengths[changing_stack]
    affected = np.flatnonzero(depths)
    limits = np.arange(_FRAMES_AT_ONCE, int(depths.sum()), _FRAMES_AT_ONCE)
    # A version is a site with one of its places. The old sites are the first versions.
    origins, places, sample_versions = [np.arange(len(sites), dtype=np.uint32)], [placed], []
    for rows in np.split(affected, np.searchsorted(np.cumsum(depths[affected]), limits)):
        frames = changing_tree.rows(changing_stack[rows])
        times = np.repeat(samples.clock[rows], frames.lengths)
        found = _place(layers, sites.take(frames.items), times)
        firsts, ids = distinct_rows(frames.items, *found)
        sample_versions.append(replace(frames, items=ids + np.uint32(sum(map(len, origins)))))
        origins.append(frames.items[firsts])
        places.append(found.take(firsts))
    origin = np.concatenate(origins)
    placed = Placed._make(np.concatenate(column) for column in zip(*places, strict=True))
    kept, site_of_version = distinct_rows(origin, *placed)
    versions = Ragged.concatenate(sample_versions)
    new_sites = replace(versions, items=site_of_version[versions.items])

    builder, stack = StackBuilder(), np.empty_like(samples.stack)
    stack[depths == 0] = builder.add(stacks, samples.stack[depths == 0])
    variants, variant = _variants(stacks, samples.stack[affected], changing, new_sites)
    stack[affected] = builder.add_rows(variants)[variant]
    samples, sites = replace(samples, stack=stack), sites.take(origin[kept])
    split = replace(profile, samples=samples, stacks=builder.finish(), sites=sites)
    return split, placed.take(kept)


def _variants(
    tree: StackTree, stacks: U32, changing: Mask, new_sites: Ragged
) -> tuple[Ragged, U32]:
    """The distinct stacks once each has its new sites for its changing ones; and which each is."""
    firsts, variant = distinct_rows(stacks, new_sites.numbers())
    variants = tree.rows(stacks[firsts])
    variants.items[changing[variants.items]] = new_sites.take(firsts).items
    return variants, variant
