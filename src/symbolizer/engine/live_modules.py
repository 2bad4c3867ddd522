"""The modules that a live address space has opened. Each is opened at the first lookup in it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from symbolizer.engine.engine import target_in
from symbolizer.engine.opener import Opener
from symbolizer.engine.regions import Regions
from symbolizer.engine.routing import Target
from symbolizer.errors import TransientErrors, skipping
from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.model.resolved import Region
from symbolizer.model.status import Trust
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.geometry import shows_code
from symbolizer.modules.modules import Boot, OpenModule
from symbolizer.modules.table import ModuleTable
from symbolizer.sources.recorded_names import mapped_by_hand

MOST_KEPT = 4096

_log = logging.getLogger(__name__)
K = TypeVar("K")
V = TypeVar("V")


class LiveModules:
    """Holds the modules of one space, so that names outlast their files. Any thread may call."""

    def __init__(self, table: ModuleTable, boot: Boot) -> None:
        self.table, self.boot = table, boot
        self.by_file: dict[tuple[RecordedFile, Path | None, int, bool], OpenModule] = {}
        self._by_region: dict[tuple[int, bool], tuple[Region, Target]] = {}

    def copy(self, boot: Boot | None = None) -> "LiveModules":
        """With a `boot`, each region is opened again, as the kernel's names may differ."""
        twin = LiveModules(self.table, boot or self.boot)
        twin.by_file = self.by_file.copy()
        if boot is None:
            twin._by_region = self._by_region.copy()
        return twin

    def keeping(self, regions: Regions) -> "LiveModules":
        """With only the files that these regions show."""
        kept, files = LiveModules(self.table, self.boot), {r.mapping.file for r in regions.items}
        kept.by_file = {key: one for key, one in self.by_file.copy().items() if key[0] in files}
        return kept

    def target_at(self, regions: Regions, number: int, *, lines: bool) -> Target:
        region = regions.items[number]
        known_region, target = self._by_region.get((number, lines), (None, None))
        if target and known_region is region:
            return target
        transient, opener = TransientErrors(), LiveOpener(self, lines=lines)
        module = opener.open(Evidence(region.mapping.file, [region.mapping], self.boot.system))
        for warning in opener.warnings:
            _log.warning("%s", warning)
        target = target_in(region, module, self.table.settings)
        if not transient.occurred:
            _keep(self._by_region, (number, lines), (region, target))
        return target


class LiveOpener(Opener):
    """Judges files as a recording's are judged, unless the space already holds them."""

    def __init__(self, modules: LiveModules, *, lines: bool) -> None:
        super().__init__(modules.table, modules.boot, lines=lines)
        self._held = modules.by_file

    def open(self, evidence: Evidence) -> OpenModule:
        recorded, mappings = evidence.recorded, evidence.mappings
        by_hand = mapped_by_hand(self.settings.maps, recorded, mappings)
        key = recorded, by_hand, mappings[0].offset_in_zip, self.lines
        if (held := self._held.get(key)) and _serves(held, evidence):
            return held
        transient = TransientErrors()
        # A profiler may add the mappings of a file's data too.
        module = super().open(replace(evidence, maps_only_code=False, is_path_given=True))
        if module.binary and recorded.kind is Kind.FILE and not transient.occurred:
            _keep(self._held, key, module)
        return module


def _serves(held: OpenModule, evidence: Evidence) -> bool:
    """A file that was only assumed is judged again by new samples, while it can still be read."""
    if held.binary is None or held.record.trust is not Trust.ASSUMED:
        return True
    file = held.binary.file
    if not shows_code(file, evidence.mappings):
        return False
    if len(evidence.return_addresses) or len(evidence.sampled_addresses):
        with skipping(file.path):
            file.read(0, 1)
            return False
    return True


def _keep(kept: dict[K, V], key: K, value: V) -> None:
    if len(kept) >= MOST_KEPT:
        for oldest in list(kept)[: MOST_KEPT // 4]:
            kept.pop(oldest, None)
    kept[key] = value
