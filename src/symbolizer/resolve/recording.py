"""From a `Profile` to its names."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from symbolizer.columns.arrays import NONE, U32, Indexes
from symbolizer.columns.ids import groups, present, renumber
from symbolizer.model.changes import Kind
from symbolizer.model.locations import LocationList, Mark, Part
from symbolizer.model.names import Names
from symbolizer.model.profile import Profile
from symbolizer.model.provenance import Attempt
from symbolizer.model.resolved import ModuleRecord, Region, Resolved
from symbolizer.model.status import Status
from symbolizer.resolve.binary_cache import BinaryCache
from symbolizer.resolve.generated_code import Generated
from symbolizer.resolve.kernel import Kernel
from symbolizer.resolve.loads import place_loads
from symbolizer.resolve.modules import UNMAPPED, OpenModule, open_file
from symbolizer.resolve.placement import Layers, Placed, place_sites
from symbolizer.resolve.regions import Regions, mapping_timeline
from symbolizer.resolve.routing import Naming, Target, function_offsets, one_piece_each
from symbolizer.resolve.search import Wanted
from symbolizer.sources.recorded_names import unused_maps
from symbolizer.trust.callers import reliable_callers
from symbolizer.unwind.driver import cut_after, unwind_profile

_log = logging.getLogger(__name__)


def resolve(profile: Profile, library: BinaryCache, *, lines: bool) -> Resolved:
    return _Pipeline(place_loads(profile, library), library, lines).run()


class _Pipeline:
    def __init__(self, profile: Profile, library: BinaryCache, lines: bool) -> None:
        self._profile, self._library, self._lines = profile, library, lines
        self._regions = Regions()
        self._kernel = Kernel(profile, library, lines=lines)
        self._generated = Generated(profile, library, lines=lines)
        self._opened = {0: UNMAPPED}
        self._opened_early: dict[int, OpenModule] = {}

    def run(self) -> Resolved:
        placed = self._place()
        # From here on, regions and modules are only those that hold a site, after region 0.
        numbers, site_region = renumber(
            np.append(placed.region, np.uint32(0)), len(self._regions.regions)
        )
        regions, site_region = (
            [self._regions.regions[n] for n in numbers.tolist()],
            site_region[:-1],
        )
        numbers, region_module = renumber(
            np.array([r.module for r in regions], np.uint32), len(self._regions.modules)
        )
        regions = [
            r._replace(module=m) for r, m in zip(regions, region_module.tolist(), strict=True)
        ]
        modules = [self._opened[number] for number in numbers.tolist()]
        site_module = region_module[site_region]

        target_ids = 2 * site_region + placed.translated
        targets = one_piece_each(
            self._targets(regions, modules, target_ids), target_ids, placed.address
        )
        offsets = function_offsets(targets, target_ids, placed.address)
        offsets[placed.generated != 0] = NONE
        naming = Naming(targets, target_ids, placed.address)
        self._name_generated_code(naming, regions, modules, site_region, placed)
        if (rows := self._profile.sites.name) is not None:
            named = np.flatnonzero(rows)
            offsets[named] = NONE
            for module, positions in groups(site_module[named]):
                part = modules[module].part()._replace(trust=None)
                _rename(
                    naming,
                    named[positions],
                    part,
                    self._profile.recorded_names,
                    rows[named[positions]],
                )
        site_location, locations = LocationList(*naming.answer).columns()
        warnings = [*self._kernel.warnings, *self._generated.warnings]
        warnings += unused_maps(self._library.settings.maps, regions)
        for warning in warnings:
            _log.warning("%s", warning)
        return Resolved(
            self._profile,
            site_location,
            site_region,
            offsets,
            locations,
            regions,
            self._records(modules),
            self._lines,
            [*self._profile.warnings, *warnings],
        )

    def _place(self) -> Placed:
        profile, regions, generated = self._profile, self._regions, self._generated
        pinned = np.array([regions.number(mapping) for mapping in profile.pinned], np.uint32)
        mappings = mapping_timeline(profile.changes, regions)
        layers = Layers(
            mappings, pinned, generated.timeline, generated.translations, generated.origins
        )
        if profile.stack_copies is not None:
            profile = unwind_profile(profile, regions, layers, self._open_for_unwinding)
        self._profile, placed = place_sites(profile, layers)
        site_module = np.array([region.module for region in regions.regions], np.uint32)[
            placed.region
        ]
        self._open_all(site_module, placed)
        # Only the unwound return addresses can show that a file was the wrong one to unwind with.
        misleading = [
            number
            for number, module in self._opened_early.items()
            if module.binary
            and number in self._opened
            and (
                (final := self._opened[number]).binary is None
                or final.record.file != module.record.file
            )
        ]
        if misleading:
            self._profile, placed = place_sites(
                cut_after(self._profile, np.isin(site_module, misleading)), layers
            )
        return placed

    def _open_for_unwinding(self, region_number: int) -> OpenModule:
        module, mapping, _ = self._regions.regions[region_number]
        wanted = Wanted(mapping.file, [mapping], system=self._profile.system, is_provisional=True)
        opened = self._open(module, wanted)
        self._opened_early[module] = opened
        return opened

    def _open_all(self, site_module: U32, placed: Placed) -> None:
        sites, by_module = self._profile.sites, groups(site_module)
        # The origin of translated code is the start of a block, which follows no call.
        is_evidence = sites.is_return & ~placed.translated
        firm = cache(partial(reliable_callers, self._profile, site_module))
        for done, (number, rows) in enumerate(by_module):
            self._library.settings.progress("Reading symbols", done, len(by_module))
            regions, mapping_ids = np.unique_inverse(placed.region[rows])
            wanted = Wanted(
                self._regions.modules[number][0],
                [self._regions.regions[region].mapping for region in regions.tolist()],
                sites.address[rows[is_evidence[rows]]],
                mapping_ids[is_evidence[rows]].astype(np.uint32),
                self._profile.system,
                partial(lambda returns: firm()[returns], rows[is_evidence[rows]]),
            )
            self._opened[number] = self._open(number, wanted)
        self._library.settings.progress("Reading symbols", len(by_module), len(by_module))

    def _open(self, module: int, wanted: Wanted) -> OpenModule:
        recorded, pid = self._regions.modules[module]
        if module == 0:
            return UNMAPPED
        if recorded.refusal:
            status, attempts = recorded.refusal
            return OpenModule(
                ModuleRecord(recorded, status, tried=list(map(Attempt._make, attempts)))
            )
        if recorded.kind is Kind.FILE:
            return open_file(self._library, wanted, lines=self._lines)
        if recorded.kind is not Kind.ANONYMOUS:
            return self._kernel.open(wanted)
        if (
            recorded.may_be_binary
            and (binary := open_file(self._library, wanted, lines=self._lines)).binary
        ):
            return binary
        tried = self._generated.tried.get(pid or 0, [])
        return OpenModule(ModuleRecord(recorded, Status.NO_JIT_MAP, tried=tried, pid=pid))

    def _targets(
        self, regions: Sequence[Region], modules: Sequence[OpenModule], target_ids: U32
    ) -> dict[int, Target]:
        """An id is twice a region's number, plus 1 where a translation leads there."""
        targets = {}
        for number in present(target_ids, 2 * len(regions)).tolist():
            region = regions[number // 2]
            module, marks = (
                modules[region.module],
                region.marks | Mark(Mark.TRANSLATED * (number % 2)),
            )
            withheld = self._library.settings.strict and Mark.MOVED_TEXT in marks
            pieces = () if withheld else module.pieces(region.mapping)
            targets[number] = Target(module.part(marks), module.source, pieces, module.symbols)
        return targets

    def _name_generated_code(
        self,
        naming: Naming,
        regions: Sequence[Region],
        modules: list[OpenModule],
        site_region: U32,
        placed: Placed,
    ) -> None:
        """A JIT's name holds wherever no binary is mapped; a BPF program's holds anywhere."""
        if not placed.generated.any():
            return
        is_free = np.array([modules[r.module].binary is None or bool(r.marks) for r in regions])
        sites = np.flatnonzero(
            (placed.generated != 0) & (is_free[site_region] | self._profile.sites.in_kernel)
        )
        site_module = np.array([region.module for region in regions])[site_region]
        for batch, positions in self._generated.by_batch(placed.generated[sites]):
            rows = sites[positions]
            ambiguous = batch.ambiguous(placed.address[rows])
            if batch.used and ambiguous.any():
                self._generated.warnings.append(
                    f"{batch.used.path}: {np.count_nonzero(ambiguous):,} sampled addresses were "
                    "reused for other code; each has its last name"
                )
            marks = (
                placed.translated[rows] * Mark.TRANSLATED.value | ambiguous * Mark.AMBIGUOUS.value
            )
            for key, chosen in groups(site_module[rows] * 8 + marks):
                module = modules[key // 8]
                part = module.part(Mark(key % 8))._replace(trust=batch.trust)
                _rename(
                    naming,
                    rows[chosen],
                    part,
                    batch.names,
                    placed.generated[rows[chosen]] - np.uint32(batch.base),
                )
                if batch.used and module.record.recorded.kind is Kind.ANONYMOUS:
                    record = replace(module.record, file=batch.used.path, trust=batch.trust)
                    modules[key // 8] = replace(module, record=record)

    def _records(self, modules: Sequence[OpenModule]) -> list[ModuleRecord]:
        """JIT and translation files go with their process's anonymous code, or else module 0."""
        records = [module.final_record(lines=self._lines) for module in modules]
        homes = {record.pid: index for index, record in enumerate(records)}
        for pid, used in self._generated.used.items():
            home = homes.get(pid, 0)
            records[home] = replace(records[home], used=[*records[home].used, *used])
        return records


def _rename(naming: Naming, sites: Indexes, part: Part, names: Names, rows: U32) -> None:
    distinct, ids = np.unique_inverse(rows)
    table = names.take(np.append(0, distinct))
    naming.rename(sites, part._replace(table=table), ids.astype(np.uint32) + np.uint32(1))
