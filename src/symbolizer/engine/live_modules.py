"""The modules that a live address space has opened. Each is opened at the first lookup in it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from symbolizer.engine.engine import target_in
from symbolizer.engine.opener import Opener
from symbolizer.engine.regions import Regions
from symbolizer.engine.routing import Target
from symbolizer.errors import TransientErrors, skipping
from symbolizer.model.changes import Kind, Mapping, RecordedFile
from symbolizer.model.resolved import Region
from symbolizer.model.status import PROVEN
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.geometry import shows_code
from symbolizer.modules.modules import Boot, OpenModule
from symbolizer.modules.table import ModuleTable
from symbolizer.sources.recorded_names import mapped_by_hand

MOST_KEPT = 4096

_log = logging.getLogger(__name__)
K = TypeVar("K")
V = TypeVar("V")
_FileKey = tuple[RecordedFile, Path | None, int, bool]


class LiveModules:
    """Holds the modules of one space, so that names outlast their files. Any thread may call."""

    def __init__(self, table: ModuleTable, boot: Boot) -> None:
        self.table, self.boot = table, boot
        self._by_file: dict[_FileKey, OpenModule] = {}
        self._by_region: dict[tuple[int, bool], tuple[Region, Target]] = {}

    def copy(self, boot: Boot | None = None) -> "LiveModules":
        """With a `boot`, each region is opened again, as the kernel's names may differ."""
        twin = LiveModules(self.table, boot or self.boot)
        twin._by_file = self._by_file.copy()
        if boot is None:
            twin._by_region = self._by_region.copy()
        return twin

    def keeping(self, regions: Regions) -> "LiveModules":
        """With only the files that these regions show."""
        kept, files = LiveModules(self.table, self.boot), {r.mapping.file for r in regions.items}
        kept._by_file = {key: one for key, one in self._by_file.copy().items() if key[0] in files}
        return kept

    def target_at(self, regions: Regions, number: int, *, lines: bool) -> Target:
        region = regions.items[number]
        known_region, target = self._by_region.get((number, lines), (None, None))
        if target and known_region is region:
            return target
        mappings, is_transient = [region.mapping], False
        if (module := self.held(mappings, lines=lines)) is None:
            transient, opener = TransientErrors(), LiveOpener(self, lines=lines)
            module = opener.open(Evidence(region.mapping.file, mappings, self.boot.system))
            for warning in opener.warnings:
                _log.warning("%s", warning)
            is_transient = transient.occurred
        target = target_in(region, module, self.table.settings)
        if not is_transient:
            _keep(self._by_region, (number, lines), (region, target))
        return target

    def held(self, mappings: Sequence[Mapping], *, lines: bool) -> OpenModule | None:
        """For mappings of one file. One that is not proven must fit them too."""
        module = self._by_file.get(self._key(mappings, lines))
        if module and module.binary and module.record.trust not in PROVEN:
            return module if shows_code(module.binary.file, mappings) else None
        return module

    def hold(self, mappings: Sequence[Mapping], module: OpenModule, *, lines: bool) -> None:
        _keep(self._by_file, self._key(mappings, lines), module)

    def _key(self, mappings: Sequence[Mapping], lines: bool) -> _FileKey:
        recorded = mappings[0].file
        by_hand = mapped_by_hand(self.table.settings.maps, recorded, mappings)
        return recorded, by_hand, mappings[0].offset_in_zip, lines


class LiveOpener(Opener):
    """Judges files as a recording's are judged, unless the space already holds them."""

    def __init__(self, modules: LiveModules, *, lines: bool) -> None:
        super().__init__(modules.table, modules.boot, lines=lines)
        self._modules = modules

    def open(self, evidence: Evidence) -> OpenModule:
        held = self._modules.held(evidence.mappings, lines=self.lines)
        if held and not _is_to_be_judged_again(held, evidence):
            return held
        transient = TransientErrors()
        # A profiler may add the mappings of a file's data too.
        module = super().open(replace(evidence, maps_only_code=False, is_path_given=True))
        if module.binary and evidence.recorded.kind is Kind.FILE and not transient.occurred:
            self._modules.hold(evidence.mappings, module, lines=self.lines)
        return module


def _is_to_be_judged_again(held: OpenModule, evidence: Evidence) -> bool:
    """A file that is not proven is judged by new samples, as long as it can still be read."""
    has_samples = len(evidence.return_addresses) or len(evidence.sampled_addresses)
    if has_samples and held.binary and held.record.trust not in PROVEN:
        with skipping(held.binary.file.path):
            held.binary.file.read(0, 1)
            return True
    return False


def _keep(kept: dict[K, V], key: K, value: V) -> None:
    if len(kept) >= MOST_KEPT:
        for oldest in list(kept)[: MOST_KEPT // 4]:
            kept.pop(oldest, None)
    kept[key] = value
