"""Several named recordings as one."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from symbolizer.analysis.kinds import is_jit
from symbolizer.analysis.labels import base_name
from symbolizer.analysis.module_names import ModuleMatcher, with_module_names, without_process
from symbolizer.analysis.namesakes import ScriptMatcher
from symbolizer.columns.arrays import LAST, U32, U64, Indexes
from symbolizer.columns.ids import Numbering, add_up, renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackBuilder
from symbolizer.columns.strings import distinct_rows
from symbolizer.files import Inputs
from symbolizer.model.changes import Kind, Mapping
from symbolizer.model.locations import LocationColumns, Mark
from symbolizer.model.names import NO_NAMES, Names
from symbolizer.model.profile import NO_HOOKS, Event, Profile, Recording, Samples, Sites, System
from symbolizer.model.resolved import ModuleRecord, Region, Resolved

_FORMAT, _NO_UNIT = "merged", "count"
_LEAST_BYTES_TO_JOIN = 8 << 20
_log = logging.getLogger(__name__)


class _MergedEvents:
    """Events are one if they have the same name, unless their units contradict each other."""

    def __init__(self) -> None:
        self.items: list[Event] = []
        self._keys = Numbering[tuple[str, int]]()
        self._first: dict[str, Event] = {}
        self.without_periods: set[int] = set()
        """The events that some recording has no periods of, so that only their samples add up."""
        self._warned: set[str] = set()

    def numbers(self, events: Sequence[Event]) -> U32:
        """For the events of one recording, which stay apart whatever they are called."""
        numbers, namesakes = [], Counter[str]()
        for event in events:
            if not _may_be_one(self._first.setdefault(event.name, event), event):
                event = replace(event, name=f"{event.name} ({event.unit})")
            numbers.append(self._keys.number((event.name, namesakes[event.name])))
            namesakes[event.name] += 1
            self._add(numbers[-1], event)
        return np.array(numbers, np.uint32)

    def _add(self, number: int, event: Event) -> None:
        if number == len(self.items):
            self.items.append(event)
        elif (known := self.items[number]).unit != event.unit:
            if number not in self.without_periods:
                _log.warning(
                    "%s: some recordings lack its periods, so each sample's is 1", event.name
                )
            self.without_periods.add(number)
            self.items[number] = replace(known, unit=_NO_UNIT, weighs_by_count=True)
        else:
            if known.weighs_by_count != event.weighs_by_count and event.name not in self._warned:
                self._warned.add(event.name)
                _log.warning("%s: some recordings go by counts, so all are counted", event.name)
            self.items[number] = replace(
                known,
                weighs_by_period=known.weighs_by_period or event.weighs_by_period,
                weighs_by_count=known.weighs_by_count or event.weighs_by_count,
            )


def _may_be_one(first: Event, other: Event) -> bool:
    """`perf script` text without periods gives a clock's samples no unit."""
    is_counted = not (first.weighs_by_period or other.weighs_by_period)
    return first.unit == other.unit or (is_counted and _NO_UNIT in (first.unit, other.unit))


class Merge:
    """Recordings that are being added up. Without `keep_samples`, so are the samples of a stack.

    Recordings wait until they are as large as all before them, and are then joined to those. So
    the time follows the size of the input, and the memory that of the result.
    """

    def __init__(self, *, keep_samples: bool) -> None:
        self._keep_samples, self._held = keep_samples, list[Resolved]()
        self._events = _MergedEvents()
        self._modules, self._scripts = ModuleMatcher(), ScriptMatcher()
        self._joined_bytes = self._waiting_bytes = self._count = self._with_lines = 0

    def add(self, recording: Resolved) -> None:
        self._count += 1
        self._with_lines += recording.has_lines
        self._modules.add(recording)
        self._scripts.add(recording)
        self._hold(recording)

    def add_part(self, part: "Merge") -> None:
        """As if its recordings were added one by one. It must come from `partial_merges`."""
        self._count += part._count
        self._with_lines += part._with_lines
        self._modules.update(part._modules)
        self._scripts.update(part._scripts)
        for recording in part._held:
            self._hold(recording)

    def _hold(self, recording: Resolved) -> None:
        self._held.append(recording)
        self._waiting_bytes += _rough_size(recording)
        if self._waiting_bytes >= max(self._joined_bytes, _LEAST_BYTES_TO_JOIN):
            self.join_held()

    def join_held(self) -> None:
        is_large = self._waiting_bytes >= _LEAST_BYTES_TO_JOIN
        if len(self._held) > 1 or (is_large and not self._keep_samples):
            self._held = [_join(self._held, self._events, keep_samples=self._keep_samples)]
            self._joined_bytes, self._waiting_bytes = _rough_size(self._held[0]), 0

    def finish(self) -> Resolved | None:
        """None if there are no recordings."""
        count, held = self._count, self._held
        if 0 < self._with_lines < count:
            _log.warning(
                "only some recordings have lines, so inlined functions differ; pass --lines"
            )
        if not held or (count == 1 and self._keep_samples):
            return held[0] if held else None
        # Only now is it known which modules and functions some recording tells apart.
        names = self._modules.names()
        held[:] = [with_module_names(one, names) for one in self._scripts.with_common_places(held)]
        whole = _join(held, self._events, keep_samples=self._keep_samples)
        path = Path(f"<{count:,} recordings>") if count > 1 else whole.profile.path
        return replace(whole, profile=replace(whole.profile, path=path))


def merge_all(recordings: Iterable[Resolved], *, keep_samples: bool) -> Resolved | None:
    merge = Merge(keep_samples=keep_samples)
    for recording in recordings:
        merge.add(recording)
    return merge.finish()


def partial_merges(recordings: Iterable[Resolved], *, keep_samples: bool) -> Iterator[Merge]:
    """What a worker can join by itself, so that it has less to send.

    Only the whole merge can reconcile events, so a part has recordings whose events are equal.
    """
    for _, alike in groupby(recordings, key=lambda one: list(one.profile.events)):
        part = Merge(keep_samples=keep_samples)
        for recording in alike:
            profile = replace(recording.profile, changes=(), pinned=(), hooks=NO_HOOKS)
            part.add(replace(recording, profile=profile.without_naming_data()))
        part.join_held()
        yield part


def _rough_size(recording: Resolved) -> int:
    profile = recording.profile
    rows = len(profile.samples) + len(profile.sites)
    return 8 * len(profile.stacks) + 64 * rows + 1024 * len(recording.modules)


def _join(recordings: Sequence[Resolved], events: _MergedEvents, *, keep_samples: bool) -> Resolved:
    """With each location, site and stack once, and only those that samples have."""
    profiles = [recording.profile for recording in recordings]
    locations, site_location = _all_locations(recordings)
    regions = _AllRegions(recordings, keep_samples=keep_samples)
    sites = Sites(
        np.concatenate([profile.sites.address for profile in profiles]),
        np.concatenate([profile.sites.pid for profile in profiles]),
        np.concatenate([profile.sites.flags for profile in profiles]),
    )
    site_offset = np.concatenate([recording.site_offset for recording in recordings])
    # An instruction is one site, wherever it was loaded. It keeps the address that it had first.
    module, place = regions.places(sites.address)
    firsts, site_ids = distinct_rows(module, place, site_location, site_offset, sites.flags)
    own_ids = np.split(site_ids, np.cumsum([len(profile.sites) for profile in profiles]))
    builder = StackBuilder()
    sample_stacks = [
        builder.add(profile.stacks, profile.samples.stack, Ragged.of_columns(ids))
        for profile, ids in zip(profiles, own_ids, strict=False)
    ]
    stacks, used_sites = builder.finish().renumber_sites(len(firsts))
    kept = firsts[used_sites]

    comms = Numbering[str]()
    samples = _joined_samples(profiles, events, comms, np.concatenate(sample_stacks))
    origins = Numbering[Recording]()
    if keep_samples:
        numbers = [origins.numbers(p.all_recordings)[p.samples.recordings] for p in profiles]
        samples = replace(samples, recording=np.concatenate(numbers))
    profile = Profile(
        path=profiles[0].path,
        format=_FORMAT,
        events=list(events.items),
        samples=samples if keep_samples else _added_up(samples),
        stacks=stacks,
        sites=sites.take(kept),
        comms=comms.items,
        system=System.common([profile.system for profile in profiles]),
        recordings=origins.items,
        lost=sum(profile.lost for profile in profiles),
        inputs=Inputs().joined(*(recording.inputs for recording in recordings)),
    )
    used_locations, site_location = renumber(site_location[kept], len(locations))
    used_parts, part = renumber(locations.part[used_locations], len(locations.parts))
    site_region, kept_regions, modules = regions.keeping(kept)
    return Resolved(
        profile=profile,
        site_location=site_location,
        site_region=site_region,
        site_offset=site_offset[kept],
        locations=LocationColumns(
            names=locations.names.take(used_locations),
            part=part,
            status=locations.status[used_locations],
            parts=[locations.parts[number] for number in used_parts.tolist()],
        ),
        regions=kept_regions,
        modules=modules,
        lines=any(recording.lines for recording in recordings),
        warnings=[line for one in recordings if keep_samples for line in _warnings(one)],
    )


def _end_to_end(columns: Sequence[U32], table_sizes: Iterable[int]) -> U32:
    """Indexes into a table each, as indexes into all of those tables."""
    bases = np.cumsum([0, *table_sizes], dtype=np.uint32)
    return np.concatenate([column + base for column, base in zip(columns, bases, strict=False)])


def _all_locations(recordings: Sequence[Resolved]) -> tuple[LocationColumns, U32]:
    """Every recording's locations, and for each site the first of those that equals its own."""
    tables = [recording.locations for recording in recordings]
    parts = Numbering[Any]()

    def part_numbers(table: LocationColumns) -> U32:
        renamed = (
            p._replace(module=without_process(p.module), table=NO_NAMES) for p in table.parts
        )
        return parts.numbers(renamed)[table.part]

    part = np.concatenate([part_numbers(table) for table in tables])
    status = np.concatenate([table.status for table in tables])
    names = Names.concatenate([table.names for table in tables])
    firsts, ids = distinct_rows(names.chains.numbers(), names.all_starts, part, status)
    rows = _end_to_end([recording.site_location for recording in recordings], map(len, tables))
    return LocationColumns(names, part, status, parts.items), firsts.astype(np.uint32)[ids[rows]]


class _AllRegions:
    """The regions of every recording, end to end, over one table of modules."""

    def __init__(self, recordings: Sequence[Resolved], *, keep_samples: bool) -> None:
        keys = Numbering[Hashable]([None])
        modules, regions = [recordings[0].modules[0]], list[Region]()
        for recording in recordings:
            numbers = [0]
            for record in recording.modules[1:]:
                numbers.append(keys.number(_build_of(record, by_process=keep_samples)))
                if numbers[-1] == len(modules):
                    modules.append(record)
            regions += [Region(numbers[r.module], r.mapping, r.marks) for r in recording.regions]
        self.regions, self.modules, self._keep_samples = regions, modules, keep_samples
        self.site_region = _end_to_end(
            [one.site_region for one in recordings], (len(one.regions) for one in recordings)
        )

    def places(self, run_time_addresses: U64) -> tuple[U32, U64]:
        """Each site's module, and a place in that which is the same in every run."""
        module = np.array([region.module for region in self.regions], np.uint32)
        shift = np.array([_shift(region.mapping) for region in self.regions], np.uint64)
        place = run_time_addresses - shift.take(self.site_region)
        if not self._keep_samples:
            # Generated code lies elsewhere in each run, which would make every stack new.
            place[np.array(list(map(_is_generated, self.regions))).take(self.site_region)] = 0
        return module.take(self.site_region), place

    def keeping(self, sites: Indexes) -> tuple[U32, list[Region], list[ModuleRecord]]:
        """The region of each of these sites, among the regions and modules that they have."""
        used, places = renumber(self.site_region[sites], len(self.regions))
        modules, regions = Numbering([0]), Numbering([self.regions[0]])

        def number(region: Region) -> int:
            if not region.module:
                return 0
            mapping = region.mapping._replace(time=0, pid=0)
            return regions.number(Region(modules.number(region.module), mapping, region.marks))

        numbers = np.array([number(self.regions[row]) for row in used.tolist()], np.uint32)
        return numbers[places], regions.items, [self.modules[m] for m in modules.items]


def _build_of(record: ModuleRecord, *, by_process: bool) -> Hashable:
    """Equal for the records of one build that were named, or left unnamed, in the same way."""
    file, outcome = record.recorded, (record.unnamed, record.trust)
    if is_jit(file) and by_process:
        return file.path, record.pid, outcome
    path = without_process(file.path) or ""
    name = base_name(path) if file.build_id or is_jit(file) else path
    return name, file.kind, file.build_id, outcome


def _is_generated(region: Region) -> bool:
    is_file = region.module and not is_jit(region.mapping.file)
    return not is_file or Mark.TRANSLATED in region.marks


def _shift(mapping: Mapping) -> int:
    if mapping.bias is not None:
        return mapping.bias & LAST
    if mapping.file.kind in (Kind.KERNEL, Kind.KERNEL_MODULE):
        return mapping.start
    return 0 if mapping.file.kind is Kind.ANONYMOUS else (mapping.start - mapping.offset) & LAST


def _joined_samples(
    profiles: Sequence[Profile], events: _MergedEvents, comms: Numbering[str], stack: U32
) -> Samples:
    tables = [profile.samples for profile in profiles]

    def joined(name: str) -> Any:
        """A table that lacks a column of flags has none set."""
        columns = [getattr(table, name) for table in tables]
        if all(column is None for column in columns):
            return None
        pairs = zip(tables, columns, strict=True)
        return np.concatenate([np.zeros(len(t), np.uint8) if c is None else c for t, c in pairs])

    time, has_counts = joined("time"), any(table.count is not None for table in tables)
    samples = Samples(
        time=time,
        clock=time,
        pid=joined("pid"),
        tid=joined("tid"),
        cpu=joined("cpu"),
        event=np.concatenate([events.numbers(p.events).take(p.samples.event) for p in profiles]),
        period=joined("period"),
        stack=stack,
        comm=np.concatenate([comms.numbers(p.comms).take(p.samples.comm) for p in profiles]),
        count=joined("counts") if has_counts else None,
        cut=joined("cut"),
        negative=joined("negative"),
    )
    if events.without_periods:
        is_counted = np.isin(samples.event, list(events.without_periods))
        samples.period[is_counted] = samples.counts[is_counted]
    return samples


def _added_up(samples: Samples) -> Samples:
    """A row for each event, thread name and stack."""
    flags = [column for column in (samples.cut, samples.negative) if column is not None]
    firsts, row = distinct_rows(samples.event, samples.comm, samples.stack, *flags)
    never, unknown = np.zeros(len(firsts), np.uint64), np.full(len(firsts), -1, np.int32)
    return replace(
        samples.take(firsts),
        time=never,
        clock=never,
        pid=unknown,
        tid=unknown,
        cpu=unknown,
        count=add_up(row, samples.counts, len(firsts)),
        period=add_up(row, samples.period, len(firsts)),
    )


def _warnings(recording: Resolved) -> Sequence[str]:
    if recording.profile.format == _FORMAT:
        return recording.warnings
    return [f"{recording.profile.path}: {warning}" for warning in recording.warnings]
