"""The modules that a live address space has opened. Each is opened at the first lookup in it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from symbolizer.engine.engine import target_in
from symbolizer.engine.regions import Regions
from symbolizer.engine.routing import Target
from symbolizer.errors import PassingErrors
from symbolizer.model.changes import Kind, Mapping, RecordedFile
from symbolizer.model.resolved import Region
from symbolizer.model.status import Trust
from symbolizer.modules.binary_cache import BinaryCache
from symbolizer.modules.geometry import shows_code
from symbolizer.modules.modules import Boot, OpenModule
from symbolizer.modules.opener import Opener
from symbolizer.modules.policy import Evidence
from symbolizer.modules.search import Searches
from symbolizer.settings import Settings
from symbolizer.sources.recorded_names import mapped_by_hand

MOST_KEPT = 4096

_log = logging.getLogger(__name__)
K = TypeVar("K")
V = TypeVar("V")


class LiveModules:
    """Any thread may call. Two that race for one module may both open it."""

    def __init__(self, cache: BinaryCache, boot: Boot) -> None:
        self.cache, self.boot = cache, boot
        self._by_file: dict[tuple[RecordedFile, Path | None, int, bool], OpenModule] = {}
        self._by_region: dict[tuple[int, bool], tuple[Region, OpenModule, Target]] = {}

    def copy(self) -> "LiveModules":
        twin = LiveModules(self.cache, self.boot)
        twin._by_file, twin._by_region = self._by_file.copy(), self._by_region.copy()
        return twin

    def in_boot(self, boot: Boot) -> "LiveModules":
        twin = LiveModules(self.cache, boot)
        twin._by_file = self._by_file.copy()
        return twin

    def keeping(self, regions: Regions) -> "LiveModules":
        """With only the files that these regions show."""
        kept, files = LiveModules(self.cache, self.boot), {r.mapping.file for r in regions.items}
        kept._by_file = {key: one for key, one in self._by_file.copy().items() if key[0] in files}
        return kept

    def module_at(self, regions: Regions, number: int, *, lines: bool) -> OpenModule:
        return self._opened(regions, number, lines)[1]

    def target_at(self, regions: Regions, number: int, *, lines: bool) -> Target:
        return self._opened(regions, number, lines)[2]

    def _opened(
        self, regions: Regions, number: int, lines: bool
    ) -> tuple[Region, OpenModule, Target]:
        region = regions.items[number]
        if (opened := self._by_region.get((number, lines))) and opened[0] is region:
            return opened
        passing = PassingErrors()
        module = self.module_in([region.mapping], lines=lines)
        opened = region, module, target_in(region, module, strict=self.cache.settings.strict)
        if not passing:
            _keep(self._by_region, (number, lines), opened)
        return opened

    def module_in(self, mappings: Sequence[Mapping], *, lines: bool) -> OpenModule:
        """For mappings of one file. One that was taken serves any others that its code fits."""
        recorded, settings = mappings[0].file, self.cache.settings
        by_hand = mapped_by_hand(settings.maps, recorded, mappings)
        key = recorded, by_hand, mappings[0].offset_in_zip, lines
        module = self._by_file.get(key)
        if (
            module
            and module.binary
            and (
                module.record.trust is not Trust.ASSUMED or shows_code(module.binary.file, mappings)
            )
        ):
            return module
        passing, searches = PassingErrors(), Searches(settings, self.cache.sources)
        opener = Opener(self.cache, searches, self.boot, lines=lines)
        module = opener.open(Evidence(recorded, mappings, system=self.boot.system))
        for warning in opener.warnings:
            _log.warning("%s", warning)
        if module.binary and recorded.kind is Kind.FILE and not passing:
            _keep(self._by_file, key, module)
        return module


class LiveOpener(NamedTuple):
    """For a space's own samples. Files are judged as for its lookups, so that the two agree."""

    modules: LiveModules
    settings: Settings
    lines: bool
    warnings: Sequence[str] = ()

    def open_unjudged(self, recorded: RecordedFile) -> None:
        return None

    def open(self, evidence: Evidence) -> OpenModule:
        return self.modules.module_in(evidence.mappings, lines=self.lines)


def _keep(kept: dict[K, V], key: K, value: V) -> None:
    if len(kept) >= MOST_KEPT:
        for oldest in list(kept)[: MOST_KEPT // 4]:
            kept.pop(oldest, None)
    kept[key] = value
