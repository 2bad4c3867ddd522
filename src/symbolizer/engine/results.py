"""Names the placed sites of a profile, and makes a `Resolved` of them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from symbolizer.columns.arrays import U32, U64, Indexes
from symbolizer.columns.ids import ascending, groups, renumber
from symbolizer.columns.numbering import Numbering
from symbolizer.engine.engine import name_all
from symbolizer.engine.layers import Layers, Placed
from symbolizer.engine.routing import Target, link_addresses
from symbolizer.model.changes import Kind
from symbolizer.model.locations import LocationColumns, LocationTable, Mark
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import ModuleRecord, Region, Resolved
from symbolizer.model.status import STATUSES, Status, Trust
from symbolizer.modules.modules import OpenModule
from symbolizer.runtimes.jit_search import ProcessNotes
from symbolizer.runtimes.jit_table import CodeNames


def name_sites(
    profile: Profile,
    layers: Layers,
    placed: Placed,
    modules: Mapping[int, OpenModule],
    targets: Mapping[int, Target],
    notes: ProcessNotes,
    *,
    lines: bool,
) -> Resolved:
    """`modules` and `targets` go by the numbers that `Regions` gave. `placed` is used up.

    The result has only the regions and modules that hold a site, and has no warnings yet.
    """
    all_regions = layers.mappings.table.items
    numbers, site_region = renumber(np.append(placed.region, np.uint32(0)), len(all_regions))
    site_region, kept_modules, regions = site_region[:-1], Numbering[int](), []
    for number in numbers.tolist():
        module, mapping, marks = all_regions[number]
        regions.append(Region(kept_modules.number(module), mapping, marks))
    opened = [modules[number] for number in kept_modules.items]
    site_module = np.array([region.module for region in regions], np.uint32)[site_region]

    links, table = link_addresses(targets, placed.region.copy(), placed.address), LocationTable()
    ids, generated = name_all(layers, placed, targets.__getitem__, table, lines=lines)
    if profile.sites.name is None and not profile.hooks.has_symbol_tables:
        site_location, locations = table.columns(ids)
    else:
        names = _SiteNames(table, ids)
        names.use_recorded_names(profile, opened, site_module)
        names.use_symbol_tables(profile, regions, site_region, placed.address, links)
        site_location, locations = names.columns()

    records = [module.final_record(lines=lines) for module in opened]
    _note_jit_files(generated, site_module, records, notes)
    _add_process_notes(records, notes)
    return Resolved(
        profile=profile,
        site_location=site_location,
        site_region=site_region,
        site_offset=locations.offsets(site_location, links),
        locations=locations,
        regions=regions,
        modules=records,
        lines=lines,
    )


class _SiteNames:
    """Each site's part and its row there, which names from the recording itself may replace."""

    def __init__(self, table: LocationTable, ids: U32) -> None:
        self._parts: Numbering[Any] = Numbering(table.parts)
        self._part, self._row = table.split(ids)

    def use_recorded_names(
        self, profile: Profile, modules: Sequence[OpenModule], site_module: U32
    ) -> None:
        """A name that the recording has for a site comes before any other."""
        if profile.sites.name is None:
            return
        sites = np.flatnonzero(profile.sites.name)
        named_modules, places = renumber(site_module[sites], len(modules))
        parts = self._parts.numbers(
            modules[number].part()._replace(trust=None, table=profile.recorded_names)
            for number in named_modules.tolist()
        )
        self._part[sites], self._row[sites] = parts[places], profile.sites.name[sites]

    def use_symbol_tables(
        self,
        profile: Profile,
        regions: Sequence[Region],
        site_region: U32,
        addresses: U64,
        links: U64,
    ) -> None:
        """The recording's own tables name what no verified file does. It updates `links`."""
        if not profile.hooks.has_symbol_tables:
            return
        rows, locations = self.columns()
        is_assumed = np.array([part.trust is Trust.ASSUMED for part in locations.parts], bool)
        is_open = (locations.status != STATUSES.index(Status.OK)) | is_assumed[locations.part]
        open_sites = np.flatnonzero(is_open[rows] & (site_region != 0))
        for region, among in groups(site_region[open_sites]):
            sites = open_sites[among]
            part = self._parts.items[self._part.item(sites[0])]
            for symbols, bias in profile.hooks.symbol_tables(regions[region].mapping):
                found, table = symbols.lookup(addresses[sites], bias)
                hits, sites = sites[found != 0], sites[found == 0]
                self._part[hits] = self._parts.number(part._replace(trust=None, table=table))
                self._row[hits] = found[found != 0]
                links[hits] = addresses[hits] - np.uint64(bias)
                if not len(sites):
                    break

    def columns(self) -> tuple[U32, LocationColumns]:
        """Each site's row among the distinct locations, and those."""
        keys, places = np.unique_inverse((self._part.astype(np.uint64) << 32) | self._row)
        part_ids, rows = (keys >> 32).astype(np.uint32), keys.astype(np.uint32)
        return places.astype(np.uint32), LocationColumns.gather(self._parts.items, part_ids, rows)


def _note_jit_files(
    generated: Sequence[tuple[CodeNames, Indexes]],
    site_module: U32,
    records: list[ModuleRecord],
    notes: ProcessNotes,
) -> None:
    """Anonymous code is said to come from the JIT file that names it."""
    reused: Counter[Path] = Counter()
    for code, sites in generated:
        if code.used is None:
            continue
        if Mark.AMBIGUOUS in code.marks:
            reused[code.used.path] += len(sites)
        for number in ascending(site_module[sites]).tolist():
            if records[number].recorded.kind is Kind.ANONYMOUS:
                records[number] = replace(records[number], file=code.used.path, trust=code.trust)
    notes.warnings += [
        f"{path}: {count:,} sampled addresses were reused for other code; each has all its names"
        for path, count in reused.items()
    ]


def _add_process_notes(records: list[ModuleRecord], notes: ProcessNotes) -> None:
    """JIT and translation files go with their process's anonymous code, or else module 0."""
    homes = {}
    for number, record in enumerate(records):
        if record.pid is not None:
            records[number] = replace(record, tried=notes.tried.get(record.pid, ()))
            homes[record.pid] = number
    for pid, used in notes.used.items():
        home = homes.get(pid, 0)
        records[home] = replace(records[home], used=[*records[home].used, *used])
