"""A recording after naming: the data that every writer takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from symbolizer.columns.arrays import U32, Indexes, Mask
from symbolizer.files import Inputs
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.locations import NO_MARKS, LocationColumns, Mark
from symbolizer.model.profile import Profile
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.model.status import Status, Trust


class ModuleRecord(NamedTuple):
    """What was found for one recorded file, or for the anonymous code of one process."""

    recorded: RecordedFile
    unnamed: Status
    """The status of its addresses that have no name."""
    trust: Trust | None = None
    file: Path | str | None = None
    """The file that was chosen; it is set too where `strict` withholds its names."""
    tried: Sequence[Attempt] = ()
    used: Sequence[UsedFile] = ()
    pid: int | None = None
    """The process, for anonymous code."""
    soname: str | None = None


class Region(NamedTuple):
    """A mapping, standing for all that are the same in any process and at any time."""

    module: int
    mapping: Mapping
    marks: Mark = NO_MARKS


@dataclass(frozen=True, eq=False, repr=False)
class Resolved:
    profile: Profile
    """With its stacks unwound, and a site of its own for each meaning that an address had."""
    site_location: U32
    """Each site's row in `locations`."""
    site_region: U32
    """Each site's place in `regions`. A translated site has its origin's."""
    site_offset: U32
    """How far into its function each site lies, where a symbol table tells; else `NONE`."""
    locations: LocationColumns
    regions: Sequence[Region]
    """Region 0, of module 0, holds the addresses that nothing was mapped at."""
    modules: Sequence[ModuleRecord]
    lines: bool
    warnings: Sequence[str] = ()
    """The profile's own, and those that naming added."""

    @property
    def inputs(self) -> Inputs:
        """The profile's, and each file that was tried or gave names."""
        tried = (attempt.place for module in self.modules for attempt in module.tried)
        used = (file.path for module in self.modules for file in module.used)
        return self.profile.inputs.with_files([*tried, *used])

    @property
    def has_lines(self) -> bool:
        """They were asked for, or came with the recording's own names."""
        return self.lines or bool(self.locations.names.line.any())

    def with_samples(self, rows: Indexes | Mask) -> "Resolved":
        """With only these."""
        return replace(self, profile=replace(self.profile, samples=self.profile.samples.take(rows)))
