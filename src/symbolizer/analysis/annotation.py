"""A function's samples, by source line and by address."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from symbolizer.analysis.function_names import frames_called, own_name
from symbolizer.analysis.selection import Weight
from symbolizer.analysis.source_files import Build, SourceFinder, function_lines, instructions_at
from symbolizer.analysis.top import By, FrameGroups, Sums, percent
from symbolizer.columns.arrays import LAST, NONE, U64, Indexes, Mask
from symbolizer.columns.ids import add_up, groups
from symbolizer.columns.strings import distinct_rows
from symbolizer.model.resolved import Resolved

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class SourceLine:
    """One line of source, with the weights that a `Row` has."""

    line: int | None
    """None for the code that has no line."""
    text: str | None
    self: int = 0
    total: int = 0
    self_percent: float = 0.0
    total_percent: float = 0.0


@dataclass(frozen=True)
class SourceListing:
    """The lines that one function has in one source file."""

    function: str
    module: str | None
    file: str | None
    """As recorded."""
    source: Path | None
    """The file that was read."""
    self: int
    total: int
    self_percent: float
    total_percent: float
    lines: Sequence[SourceLine]


@dataclass(frozen=True, slots=True)
class HotAddress:
    """An instruction of the function, or of what was inlined into it."""

    address: int
    """The link-time one where `offset` is known, and else the run-time one."""
    symbol: str
    """The function that holds its code."""
    offset: int | None
    function: str
    """Its innermost frame's, as are `file` and `line`."""
    file: str | None
    line: int | None
    self: int
    self_percent: float
    instruction: str | None = None
    """In Intel's syntax, or Arm's. None without the binary."""


class Annotator:
    """For a recording of one event."""

    def __init__(self, resolved: Resolved, name: str, weight: Weight) -> None:
        self._frames, self._wanted = frames_called(resolved.locations, name, with_parts=True)
        self._resolved, self._weights = resolved, weight.of(resolved.profile.samples)
        self.whole = int(weight.magnitudes(resolved.profile.samples).sum())
        self.warnings: list[str] = []

    def listings(self, finder: SourceFinder) -> list[SourceListing]:
        """The heaviest first."""
        resolved, frames = self._resolved, self._frames
        places = FrameGroups(resolved, frames, ("function", "module", "file"))
        all_lines = FrameGroups(resolved, frames, By.LINE.fields)
        by_place, place_sums = places.of_frame, places.sum_up(resolved.profile, self._weights)
        by_line, line_sums = all_lines.of_frame, all_lines.sum_up(resolved.profile, self._weights)
        wanted = np.flatnonzero(self._wanted & (line_sums.total[by_line] != 0))
        listings = []
        for number, among in groups(by_place[wanted]):
            own, first = wanted[among], wanted[among[0]]
            lines, firsts = np.unique(frames.line[own], return_index=True)
            sampled = {
                line: self._sums(line_sums, group)
                for line, group in zip(lines.tolist(), by_line[own[firsts]].tolist(), strict=True)
            }
            function, file = frames.labels[frames.label[first]], frames.files[frames.file[first]]
            source, texts = self._source(finder, function, file, own, [n for n in sampled if n])
            listed = [
                SourceLine(line or None, texts.get(line), *sampled.get(line, ()))
                for line in sorted({*texts, *sampled})
            ]
            module, sums = frames.modules[frames.module[first]], self._sums(place_sums, number)
            listings.append(SourceListing(function, module, file or None, source, *sums, listed))
        return sorted(listings, key=lambda listing: -abs(listing.total))

    def hottest_addresses(self, count: int | None) -> list[HotAddress]:
        resolved, frames, profile = self._resolved, self._frames, self._resolved.profile
        own = profile.stacks.leading(profile.samples.stack, self._weights, len(profile.sites))
        sites = np.flatnonzero((own != 0) & self._sites_with(self._wanted))
        location, offset = resolved.site_location[sites], resolved.site_offset[sites]
        start = resolved.locations.names.all_starts[location]
        is_placed = (start != LAST) & (offset != NONE)
        address = np.where(is_placed, start + offset, resolved.profile.sites.address[sites])
        firsts, same = distinct_rows(location, address)
        sums = add_up(same, own[sites], len(firsts)).view(np.int64)

        def describe(row: int, weight: int, instruction: str | None) -> HotAddress:
            inner, holder = frames.by_location[location[row]][[0, -1]]
            return HotAddress(
                address=address.item(row),
                symbol=frames.labels[frames.label[holder]],
                offset=offset.item(row) if is_placed[row] else None,
                function=frames.labels[frames.label[inner]],
                file=frames.files[frames.file[inner]] or None,
                line=frames.line.item(inner) or None,
                self=weight,
                self_percent=percent(weight, self.whole),
                instruction=instruction,
            )

        hottest = np.argsort(~abs(sums), kind="stable")[:count]
        rows = firsts[hottest]
        texts = self._instructions(sites[rows], np.where(is_placed, start, LAST)[rows])
        return list(map(describe, rows.tolist(), sums[hottest].tolist(), texts))

    def _instructions(self, sites: Indexes, link_starts: U64) -> list[str | None]:
        """At these sites, whose functions start at those addresses or at `LAST`."""
        resolved, texts = self._resolved, dict[int, str | None]()
        _, function = distinct_rows(resolved.site_region[sites], link_starts)
        for _, rows in groups(function):
            if (start := link_starts.item(rows[0])) != LAST:
                build, offsets = self._build_at(sites[rows[0]]), resolved.site_offset[sites[rows]]
                found = instructions_at(build, start, set(offsets.tolist()))
                texts.update(zip(rows.tolist(), map(found.get, offsets.tolist()), strict=True))
        return list(map(texts.get, range(len(sites))))

    def _sums(self, sums: Sums, group: int) -> tuple[int, int, float, float]:
        own, total = (column.view(np.int64).item(group) for column in (sums.own, sums.total))
        return own, total, percent(own, self.whole), percent(total, self.whole)

    def _sites_with(self, frames: Mask) -> Mask:
        return self._frames.locations_with(frames)[self._resolved.site_location]

    def _source(
        self, finder: SourceFinder, function: str, file: str, frames: Indexes, sampled: list[int]
    ) -> tuple[Path | None, dict[int, str]]:
        """The file that was read, and the text of each line of the function."""
        if not (file and sampled):
            self._warn(
                f"{function} has code without lines; `symbolizer doctor --lines` may say why"
            )
            return None, {}
        builds = list(self._builds(frames))
        if len({build.build_id for build in builds}) > 1:
            self._warn(f"{function} is from several builds, whose lines may differ")
        path, lines, warnings = finder.find(file, builds)
        if path and sampled[-1] > len(lines):
            warnings = [f"{path} has changed since the build: it has no line {sampled[-1]}"]
            path = None
        for warning in warnings:
            self._warn(warning)
        if path is None:
            return None, {}
        numbers = function_lines(lines, sampled, own_name(function))
        return path, {number: lines[number - 1] for number in numbers}

    def _builds(self, frames: Indexes) -> Iterator[Build]:
        resolved, marked = self._resolved, np.zeros(len(self._wanted), bool)
        marked[frames] = True
        sites = np.flatnonzero(self._sites_with(marked))
        module = np.array([r.module for r in resolved.regions])[resolved.site_region[sites]]
        part = resolved.locations.part[resolved.site_location[sites]]
        return map(self._build_at, sites[distinct_rows(module, part)[0]].tolist())

    def _build_at(self, site: int) -> Build:
        resolved, locations = self._resolved, self._resolved.locations
        build_id = locations.parts[locations.part[resolved.site_location[site]]].build_id
        record = resolved.modules[resolved.regions[resolved.site_region[site]].module]
        return Build(
            bytes.fromhex(build_id) if build_id else None,
            record,
            resolved.profile.system.recorded_at,
        )

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
            _log.warning("%s", warning)
