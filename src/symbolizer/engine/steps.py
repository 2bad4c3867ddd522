"""From a profile and its layers to names, in steps that each run once."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from symbolizer.columns.arrays import U32, U64, Indexes, Mask
from symbolizer.columns.ids import Numbering, ascending, groups, is_among, renumber
from symbolizer.columns.strings import distinct_rows
from symbolizer.engine.exact_frames import find_exact_frames, made_exact
from symbolizer.engine.layers import Layers, Placed, place_sites
from symbolizer.engine.naming import name_all, target_in
from symbolizer.engine.opener import Opener
from symbolizer.engine.routing import Target, link_addresses
from symbolizer.errors import skipping
from symbolizer.model.changes import Kind, Mapping
from symbolizer.model.locations import LocationColumns, LocationTable, Mark, Part
from symbolizer.model.names import NO_SYMBOLS
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import ModuleRecord, Region, Resolved
from symbolizer.model.status import STATUSES, Status, Trust
from symbolizer.modules.call_sites import Fit
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.modules import UNMAPPED, OpenModule
from symbolizer.runtimes.jit_search import ProcessNotes
from symbolizer.runtimes.jit_table import CodeNames
from symbolizer.runtimes.perf_inject import open_injected
from symbolizer.sources.recorded_names import unused_maps

_USER_SPACE_END = 1 << 56
_log = logging.getLogger(__name__)


def resolve_in_layers(
    profile: Profile, layers: Layers, opener: Opener, notes: ProcessNotes
) -> Resolved:
    run = _Run(profile, layers, opener, notes)
    run.unwind()
    run.place()
    run.recover_biases()
    run.open_modules()
    run.take_back_misled_frames()
    run.place_exact_frames()
    return run.name()


class _Run:
    """Modules go by the numbers that `Regions` gave them, until the result keeps only its own."""

    def __init__(
        self, profile: Profile, layers: Layers, opener: Opener, notes: ProcessNotes
    ) -> None:
        self.profile, self.layers, self.opener, self.notes = profile, layers, opener, notes
        self.regions = layers.mappings.table.items
        self.modules = {0: UNMAPPED}
        self.targets: dict[int, Target] = {}
        self.unwound_with: dict[int, OpenModule] = {}

    def unwind(self) -> None:
        """Files are taken on their geometry, as only the stacks will bring their call sites."""
        if self.profile.stack_copies is None:
            return
        from symbolizer.engine.code_finder import code_finder
        from symbolizer.unwind.driver import unwind_profile

        mappings = defaultdict(list)
        for region in self.regions:
            mappings[region.module].append(region.mapping)

        def target_of(region: int) -> Target:
            if (number := self.regions[region].module) not in self.unwound_with:
                own, system = mappings[number], self.profile.system
                evidence = Evidence(
                    own[0].file, own, system=system, is_provisional=True, maps_only_code=True
                )
                self.unwound_with[number] = self.opener.open(evidence)
            return target_in(self.regions[region], self.unwound_with[number], self.opener.settings)

        ends = (region.mapping.end for region in self.regions)
        highest = max((end - 1 for end in ends if 0 < end <= _USER_SPACE_END), default=0)
        finder = code_finder(self.layers, target_of, is_complete=True)
        self.profile = unwind_profile(self.profile, finder, highest)

    def place(self) -> None:
        self._update(*place_sites(self.profile, self.layers))

    def _update(self, profile: Profile, placed: Placed) -> None:
        """For each step that changes the sites, or where they lie."""
        self.profile, self.placed = profile, placed
        self._known_links: U64 | None = None
        numbers, places = renumber(np.append(placed.region, np.uint32(0)), len(self.regions))
        self.sampled = {number: self.regions[number] for number in numbers.tolist()}
        """Region 0, and those that hold a site."""
        self.site_region = places[:-1]
        """Each site's place in `sampled`."""
        self.site_module = self._of_sites([region.module for region in self.sampled.values()])

    def _of_sites(self, region_values: list[int]) -> U32:
        return np.array(region_values, np.uint32)[self.site_region]

    def recover_biases(self) -> None:
        if not any(region.mapping.has_lost_bias for region in self.regions):
            return
        sampled = ((self.regions[n].mapping, rows) for n, rows in groups(self.placed.region))
        lost = {mapping: rows for mapping, rows in sampled if mapping.has_lost_bias}
        sites = {mapping: self.profile.sites.take(rows) for mapping, rows in lost.items()}
        found = self.profile.hooks.recover_biases(sites)
        for beneath, rows in lost.items():
            addresses, self.placed.region[rows] = self.placed.address[rows], 0
            for mapping in found.mappings[beneath]:
                inside = (addresses >= mapping.start) & (addresses <= mapping.end - 1)
                self.placed.region[rows[inside]] = self.layers.mappings.table.number(mapping)
        self.notes.warnings += found.warnings
        self._update(self.profile, self.placed)

    def open_modules(self) -> None:
        """Each is judged by all that was sampled in it, unless the recording names all of that."""
        mappings: dict[int, list[Mapping]] = {}
        places = []
        for region in self.sampled.values():
            own = mappings.setdefault(region.module, [])
            places.append(len(own))
            own.append(region.mapping)
        wanted = {number: own for number, own in mappings.items() if number not in self.modules}
        opener, names = self.opener, self.profile.sites.name
        if names is not None and not opener.lines:
            for number in wanted.keys() - ascending(self.site_module[names == 0]).tolist():
                record = ModuleRecord(wanted.pop(number)[0].file, Status.NO_SYMBOLS)
                self.modules[number] = OpenModule(record)
        if opener.is_for_recording and not self.unwound_with:
            self.modules |= open_injected(opener.table, wanted, lines=opener.lines)
            wanted = {number: own for number, own in wanted.items() if number not in self.modules}
        by_module = _evidence_by_module(
            self.profile, wanted, self.site_module, self._of_sites(places), self.placed.translated
        )
        opened = opener.table.open_each(opener.open, list(by_module.values()))
        for done, number in enumerate(by_module):
            opener.settings.progress("Reading symbols", done, len(by_module))
            self.modules[number] = next(opened)
        opener.settings.progress("Reading symbols", len(by_module), len(by_module))

    def take_back_misled_frames(self) -> None:
        """Only the unwound return addresses can show that a file was wrong to unwind with."""
        misleading = [
            number
            for number, early in self.unwound_with.items()
            if early.binary
            and (final := self.modules.get(number))
            and (final.binary is None or final.record.file != early.record.file)
        ]
        if misleading:
            from symbolizer.unwind.driver import cut_after

            profile, left = cut_after(self.profile, np.isin(self.site_module, misleading))
            self._update(profile, self.placed.take(left))

    def place_exact_frames(self) -> None:
        """Only the names of their callees show that some callers' addresses follow no call."""
        placed = self.placed
        if not self.profile.sites.is_return.any():
            return
        links, site_module = self._links(), self.site_module * ~placed.translated
        nodes, interrupters = find_exact_frames(self.profile, self.modules, site_module, links)
        if len(nodes) or len(interrupters):
            self._update(*made_exact(self.profile, self.layers, placed, nodes, interrupters))
            if any(region.module not in self.modules for region in self.sampled.values()):
                self.open_modules()

    def name(self) -> Resolved:
        """The last step, which uses up `placed`."""
        profile, placed, lines = self.profile, self.placed, self.opener.lines
        kept = Numbering[int]()
        old_numbers, mappings, marks = zip(*self.sampled.values(), strict=True)
        region_module = kept.numbers(old_numbers)
        regions = list(map(Region, region_module.tolist(), mappings, marks))
        modules = [self.modules[number] for number in kept.items]
        site_module = region_module[self.site_region]

        links, targets, table = self._links(), self._targets(), LocationTable()
        ids, generated = name_all(self.layers, placed, targets.__getitem__, table, lines=lines)
        if profile.hooks.has_symbol_tables:
            self._use_symbol_tables(regions, table, ids, links)
        site_location, locations = _locations(profile, table, ids, modules, site_module)

        records = [module.final_record(lines=lines) for module in modules]
        _note_jit_files(generated, site_module, records, self.notes)
        _add_process_notes(records, self.notes)
        unused = unused_maps(self.opener.settings.maps, regions)
        warnings = [*self.opener.warnings, *self.notes.warnings, *unused]
        for warning in warnings:
            _log.warning("%s", warning)
        return Resolved(
            profile=profile,
            site_location=site_location,
            site_region=self.site_region,
            site_offset=locations.offsets(site_location, links),
            locations=locations,
            regions=regions,
            modules=records,
            lines=lines,
            warnings=[*profile.warnings, *warnings],
        )

    def _links(self) -> U64:
        """Each site's link-time address."""
        if self._known_links is None:
            placed = self.placed
            self._known_links = link_addresses(
                self._targets(), placed.region.copy(), placed.address
            )
        return self._known_links

    def _targets(self) -> dict[int, Target]:
        """For each region that holds a site. Each is worked out once."""
        targets, settings = self.targets, self.opener.settings
        for number, region in self.sampled.items():
            if number not in targets:
                targets[number] = target_in(region, self.modules[region.module], settings)
                # A recording has no unmaps, so a JIT's memory may lie where a closed library lay.
                if region.marks and self._is_other_code(number):
                    targets[number] = Target(Part("//anon", Status.NO_JIT_MAP), NO_SYMBOLS, ())
        return targets

    def _is_other_code(self, number: int) -> bool:
        """Whether the sites in a region speak against the code that its file has there."""
        region, placed = self.regions[number], self.placed
        if binary := self.modules[region.module].binary:
            inside = placed.region == number
            evidence = evidence_in(self.profile, region.mapping, inside, placed.translated)
            with skipping(binary.file.path):
                tests = evidence.instructions(binary.file), evidence.call_sites(binary.file)
                return any(test.fit in (Fit.POOR, Fit.NONE) for test in tests)
        return False

    def _use_symbol_tables(
        self, regions: Sequence[Region], table: LocationTable, ids: U32, links: U64
    ) -> None:
        """The recording's own tables name what no verified file does. Updates `ids` and `links`."""
        rows, locations = table.columns(ids)
        is_assumed = np.array([part.trust is Trust.ASSUMED for part in locations.parts], bool)
        is_open = (locations.status != STATUSES.index(Status.OK)) | is_assumed[locations.part]
        open_sites = np.flatnonzero(is_open[rows] & (self.site_region != 0))
        addresses = self.placed.address
        for region, among in groups(self.site_region[open_sites]):
            sites = open_sites[among]
            part = locations.parts[locations.part.item(rows[sites[0]])]
            for symbols, bias in self.profile.hooks.symbol_tables(regions[region].mapping):
                found, names = symbols.lookup(addresses[sites], bias)
                hits, sites = sites[found != 0], sites[found == 0]
                ids[hits] = found[found != 0] + table.add(part._replace(trust=None, table=names))
                links[hits] = addresses[hits] - np.uint64(bias)
                if not len(sites):
                    break


# The evidence.


def _evidence_by_module(
    profile: Profile,
    mappings: dict[int, list[Mapping]],
    site_module: U32,
    site_mapping: U32,
    is_translated: Mask,
) -> dict[int, Evidence]:
    """What was sampled in each module of `mappings`, by which its file is judged.

    `site_mapping` is each site's place among the mappings of its own module.
    """
    sites, used = profile.sites, sorted(mappings)
    if not any(own[0].file.may_be_binary for own in mappings.values()):
        return {module: Evidence(mappings[module][0].file, mappings[module]) for module in used}
    # The origin of translated code is the start of a block, which follows no call.
    returns, own_returns = _by_module(sites.is_return & ~is_translated, site_module, used)
    sampled, own_sampled = _by_module(_was_running(profile) & ~is_translated, site_module, used)
    return_addresses, return_mappings = sites.address[returns], site_mapping[returns]
    sampled_addresses, sampled_mappings = sites.address[sampled], site_mapping[sampled]
    reliable = cache(lambda: _reliable_callers(profile, site_module)[returns])
    uptime = int(profile.samples.time.max(initial=0)) / 1e9

    def reliable_among(rows: slice) -> Mask:
        return reliable()[rows]

    return {
        module: Evidence(
            recorded=mappings[module][0].file,
            mappings=mappings[module],
            system=profile.system,
            return_addresses=return_addresses[its_returns],
            return_mappings=return_mappings[its_returns],
            is_reliable=partial(reliable_among, its_returns),
            sampled_addresses=sampled_addresses[its_sampled],
            sampled_mappings=sampled_mappings[its_sampled],
            uptime=uptime,
            maps_only_code=True,
        )
        for module, its_returns, its_sampled in zip(used, own_returns, own_sampled, strict=True)
    }


def evidence_in(profile: Profile, mapping: Mapping, inside: Mask, is_translated: Mask) -> Evidence:
    """Of only the sites that are inside one mapping."""
    site_module, site_mapping = inside.astype(np.uint32), np.zeros(len(inside), np.uint32)
    return _evidence_by_module(profile, {1: [mapping]}, site_module, site_mapping, is_translated)[1]


def _by_module(chosen: Mask, site_module: U32, modules: list[int]) -> tuple[Indexes, list[slice]]:
    """The chosen sites in order of module, and those of each of these ascending modules."""
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(site_module[rows], kind="stable")]
    starts = np.searchsorted(site_module[rows], modules).tolist()
    ends = np.searchsorted(site_module[rows], modules, side="right").tolist()
    return rows, list(map(slice, starts, ends))


def _reliable_callers(profile: Profile, site_module: U32) -> Mask:
    """The sites that have a mapped caller, in modules where most do. Module 0 is unmapped.

    In code without frame pointers the kernel follows whatever the register holds, and records data
    as callers. A small integer is a valid address in a program that is not position-independent.
    """
    if profile.samples.cut is not None:  # unwound by rules
        return np.ones(len(site_module), bool)
    stacks = profile.stacks
    has_mapped_caller = stacks.at_leaves(site_module != 0).take(stacks.parent)
    is_link = has_mapped_caller & (stacks.site.take(stacks.parent) != stacks.site)
    has_caller = np.zeros(len(site_module), bool)
    has_caller[stacks.site[is_link]] = True
    keeps_chains = 2 * np.bincount(site_module, has_caller) > np.bincount(site_module)
    # Go's preemption, and an interrupt in the kernel, make any running instruction a "caller".
    address = profile.sites.address
    has_run = is_among(address, address[~profile.sites.is_return])
    reliable: Mask = has_caller & keeps_chains[site_module] & ~has_run
    return reliable


def _was_running(profile: Profile) -> Mask:
    """The sites at which a sample found a process. Linux rewrites its own code as it boots."""
    stacks, sites = profile.stacks, profile.sites
    is_leaf = np.zeros(len(sites), bool)
    # AMD's samples of instruction fetches give the block that was fetched.
    if not any(event.name.startswith("ibs_fetch") for event in profile.events):
        sampled = profile.samples.stack
        is_leaf[stacks.site[sampled[sampled != 0]]] = True
    running: Mask = is_leaf & ~sites.is_return & ~sites.in_kernel
    return running


# The result.


def _locations(
    profile: Profile,
    table: LocationTable,
    ids: U32,
    modules: Sequence[OpenModule],
    site_module: U32,
) -> tuple[U32, LocationColumns]:
    """Each site's row among the distinct locations, and those.

    A name that the recording has for a site comes before its id in `table`. Such names get no ids,
    as each module would need a range of them as long as the recording's whole list.
    """
    if profile.sites.name is None:
        return table.columns(ids)
    parts: Numbering[Any] = Numbering(table.parts)
    site_part, site_row = table.split(ids)
    sites = np.flatnonzero(profile.sites.name)
    named_modules, places = renumber(site_module[sites], len(modules))
    named_parts = parts.numbers(
        modules[number].part._replace(trust=None, table=profile.recorded_names)
        for number in named_modules.tolist()
    )
    site_part[sites], site_row[sites] = named_parts[places], profile.sites.name[sites]
    firsts, locations = distinct_rows(site_part, site_row)
    order = np.argsort(site_part[firsts], kind="stable")  # C reads one table after another
    places, firsts = np.empty(len(order), np.uint32), firsts[order]
    places[order] = np.arange(len(order))
    columns = LocationColumns.gather(parts.items, site_part[firsts], site_row[firsts])
    return places.take(locations), columns


def _note_jit_files(
    generated: Sequence[tuple[CodeNames, Indexes]],
    site_module: U32,
    records: list[ModuleRecord],
    notes: ProcessNotes,
) -> None:
    """Anonymous code is said to come from the JIT file that names it."""
    reused: Counter[Path | str] = Counter()
    for code, sites in generated:
        if code.used is None:
            continue
        if Mark.AMBIGUOUS in code.marks:
            reused[code.used.path] += len(sites)
        for number in ascending(site_module[sites]).tolist():
            if records[number].recorded.kind is Kind.ANONYMOUS:
                records[number] = records[number]._replace(file=code.used.path, trust=code.trust)
    notes.warnings += [
        f"{path}: {count:,} sampled addresses were reused for other code; each has all its names"
        for path, count in reused.items()
    ]


def _add_process_notes(records: list[ModuleRecord], notes: ProcessNotes) -> None:
    """JIT and translation files go with their process's anonymous code, or else module 0."""
    homes = {}
    for number, record in enumerate(records):
        if record.pid is not None:
            records[number] = record._replace(tried=notes.tried.get(record.pid, ()))
            homes[record.pid] = number
    for pid, used in notes.used.items():
        home = homes.get(pid, 0)
        records[home] = records[home]._replace(used=[*records[home].used, *used])
