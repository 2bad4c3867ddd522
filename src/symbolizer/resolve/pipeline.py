"""From a `Profile` to its names."""

import numpy as np

from symbolizer.locate.locator import Wanted
from symbolizer.model.changes import Kind
from symbolizer.model.locations import Found, Mark
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import ModuleRecord, Resolved
from symbolizer.model.status import Status
from symbolizer.native.arrays import U32, Indexes, groups, present, renumber
from symbolizer.resolve.library import Library
from symbolizer.resolve.loads import place_loads
from symbolizer.resolve.modules import OpenModule, open_file
from symbolizer.resolve.routing import Naming, Target
from symbolizer.resolve.unwinding import unwind_profile
from symbolizer.spaces.history import Regions, mapping_timeline
from symbolizer.spaces.placement import Layers, Placed, place_sites


def resolve(profile: Profile, library: Library, *, lines: bool) -> Resolved:
    return _Pipeline(place_loads(profile, library), library, lines).run()


class _Pipeline:
    def __init__(self, profile: Profile, library: Library, lines: bool) -> None:
        self._profile, self._library, self._lines = profile, library, lines
        self._regions = Regions()

    def run(self) -> Resolved:
        profile, regions = self._profile, self._regions
        pinned = np.array([regions.number(mapping) for mapping in profile.pinned], np.uint32)
        layers = Layers(mapping_timeline(profile.changes, regions), pinned)
        if profile.stack_copies is not None:
            profile = unwind_profile(profile, regions, layers, self._open_for_unwinding)
        self._profile, placed = place_sites(profile, layers)

        used_regions, site_region = renumber(
            np.append(placed.region, np.uint32(0)), len(regions.regions)
        )
        used = [regions.regions[number] for number in used_regions.tolist()]
        region_module = np.array([region.module for region in used], np.uint32)
        used_modules, region_module = renumber(region_module, len(regions.modules))
        site_region = site_region[:-1]
        sites_of = dict(groups(region_module[site_region]))
        modules = []
        for index, number in enumerate(used_modules.tolist()):
            self._library.settings.progress("Reading symbols", index, len(used_modules))
            modules.append(self._open(number, sites_of.get(index, np.empty(0, int)), placed))
        self._library.settings.progress("Reading symbols", len(modules), len(modules))
        used = [r._replace(module=m) for r, m in zip(used, region_module.tolist(), strict=True)]

        target_ids = 2 * site_region + placed.translated
        targets = {}
        for number in present(target_ids, 2 * len(used)).tolist():
            region = used[number // 2]
            module, marks = modules[region.module], region.marks | Mark(number % 2)
            withheld = self._library.settings.strict and Mark.MOVED_TEXT in marks
            pieces = () if withheld else module.pieces(region.mapping)
            targets[number] = Target(module.part(marks), module.source, pieces)
        naming = Naming(targets, target_ids, placed.address)
        self._keep_recorded_names(naming, modules, region_module[site_region])
        site_location, locations = Found(*naming.answer).columns()
        records = [module.final_record(lines=self._lines) for module in modules]
        return Resolved(
            self._profile,
            site_location,
            site_region,
            locations,
            used,
            records,
            self._lines,
            profile.warnings,
        )

    def _open_for_unwinding(self, region_number: int) -> OpenModule:
        module, mapping, _ = self._regions.regions[region_number]
        return self._open_wanted(
            module, Wanted(mapping.file, [mapping], system=self._profile.system)
        )

    def _open(self, module: int, sites: Indexes, placed: Placed) -> OpenModule:
        numbers, mapping_ids = np.unique_inverse(placed.region[sites])
        # The origin of translated code is the start of a block, which follows no call.
        returns = self._profile.sites.is_return[sites] & ~placed.translated[sites]
        wanted = Wanted(
            self._regions.modules[module][0],
            [self._regions.regions[number].mapping for number in numbers.tolist()],
            self._profile.sites.address[sites[returns]],
            mapping_ids[returns].astype(np.uint32),
            self._profile.system,
        )
        return self._open_wanted(module, wanted)

    def _open_wanted(self, module: int, wanted: Wanted) -> OpenModule:
        recorded, pid = self._regions.modules[module]
        if module == 0:
            return OpenModule(ModuleRecord(recorded, Status.UNMAPPED))
        if recorded.kind is Kind.ANONYMOUS:
            return OpenModule(ModuleRecord(recorded, Status.NO_JIT_MAP, pid=pid))
        if recorded.kind in (Kind.KERNEL, Kind.KERNEL_MODULE):
            return OpenModule(ModuleRecord(recorded, Status.NO_KERNEL_SYMBOLS))
        return open_file(self._library, wanted, lines=self._lines)

    def _keep_recorded_names(
        self, naming: Naming, modules: list[OpenModule], site_module: U32
    ) -> None:
        if (rows := self._profile.sites.name) is None:
            return
        named = np.flatnonzero(rows)
        for module, positions in groups(site_module[named]):
            distinct, ids = np.unique_inverse(rows[named[positions]])
            table = self._profile.recorded_names.take(np.append(0, distinct))
            part = modules[module].part()._replace(table=table, trust=None)
            naming.rename(named[positions], part, ids.astype(np.uint32) + np.uint32(1))
