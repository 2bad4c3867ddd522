"""From a profile and its layers to names, in steps that each run once."""

import logging
from collections import defaultdict
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import U32
from symbolizer.columns.ids import groups, present, renumber
from symbolizer.engine.engine import target_in
from symbolizer.engine.evidence import evidence_by_module, is_other_code
from symbolizer.engine.exact_frames import SitesInModule, with_exact_frames
from symbolizer.engine.layers import Layers, Placed
from symbolizer.engine.opener import Opener
from symbolizer.engine.placement import place_sites
from symbolizer.engine.results import name_sites
from symbolizer.engine.routing import Target, link_addresses
from symbolizer.model.locations import Mark, Part
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import ModuleRecord, Resolved
from symbolizer.model.status import Status
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.modules import UNMAPPED, OpenModule
from symbolizer.runtimes.jit_search import ProcessNotes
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

    placed: Placed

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
        self.profile, self.placed = place_sites(self.profile, self.layers)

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

    def open_modules(self) -> None:
        """Each is judged by all that was sampled in it, unless the recording names all of that."""
        by_module = evidence_by_module(self.profile, self.placed, self.regions)
        progress, names = self.opener.settings.progress, self.profile.sites.name
        wanted = by_module.keys() - self.modules.keys()
        if names is not None and not self.opener.lines:
            wanted &= set(np.unique_inverse(self._site_modules()[names == 0]).values.tolist())
        opened = self.opener.open_each([one for n, one in by_module.items() if n in wanted])
        for done, (number, evidence) in enumerate(by_module.items()):
            if number in wanted:
                progress("Reading symbols", done, len(by_module))
                self.modules[number] = next(opened)
            elif number not in self.modules:
                record = ModuleRecord(evidence.recorded, Status.NO_SYMBOLS)
                self.modules[number] = OpenModule(record)
        progress("Reading symbols", len(by_module), len(by_module))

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

            self.profile, left = cut_after(self.profile, np.isin(self._site_modules(), misleading))
            self.placed = self.placed.take(left)

    def place_exact_frames(self) -> None:
        """Only the names of their callees show that some callers' addresses follow no call."""
        placed = self.placed
        if not self.profile.sites.is_return.any():
            return
        links = link_addresses(self._targets(), placed.region.copy(), placed.address)
        modules = [
            SitesInModule(self.modules[number], rows, links[rows])
            for number, rows in groups(np.where(placed.translated, 0, self._site_modules()))
        ]
        if (exact := with_exact_frames(self.profile, modules)) is None:
            return
        self.profile, self.placed = exact.profile, placed.take(exact.origins)
        made = np.arange(len(exact.origins))[-len(exact.times) :]
        sites = self.profile.sites.take(made)
        anew = self.layers.place(sites.pid, sites.address, exact.times, sites.pinned)
        self.placed.put(made, anew)
        if any(self.regions[n].module not in self.modules for n in set(anew.region.tolist())):
            self.open_modules()

    def name(self) -> Resolved:
        resolved = name_sites(
            profile=self.profile,
            layers=self.layers,
            placed=self.placed,
            modules=self.modules,
            targets=self._targets(),
            notes=self.notes,
            lines=self.opener.lines,
        )
        unused = unused_maps(self.opener.settings.maps, resolved.regions)
        warnings = [*self.opener.warnings, *self.notes.warnings, *unused]
        for warning in warnings:
            _log.warning("%s", warning)
        return replace(resolved, warnings=[*self.profile.warnings, *warnings])

    def _targets(self) -> dict[int, Target]:
        """For each region that holds a site. Each is worked out once."""
        for number in present(self.placed.region, len(self.regions)).tolist():
            if number not in self.targets:
                self.targets[number] = self._target(number)
        return self.targets

    def _target(self, number: int) -> Target:
        region = self.regions[number]
        target = target_in(region, self.modules[region.module], self.opener.settings)
        if region.marks is not Mark.MOVED_TEXT or target.binary is None:
            return target
        # A recording has no unmaps, so this may be a JIT's memory where a closed library lay.
        if is_other_code(target.binary.file, self.profile, self.placed, self.regions, number):
            return target._replace(part=Part("//anon", Status.NO_JIT_MAP), pieces=())
        return target

    def _site_modules(self) -> U32:
        numbers, places = renumber(self.placed.region, len(self.regions))
        return np.array([self.regions[n].module for n in numbers.tolist()], np.uint32)[places]
