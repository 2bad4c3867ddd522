"""Chooses the file for a recorded mapping, or says why there is none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from symbolizer.elf.file import ElfFile
from symbolizer.errors import FileError
from symbolizer.locate.places import Places
from symbolizer.model.changes import DELETED, Mapping, RecordedFile
from symbolizer.model.profile import System
from symbolizer.model.resolved import Attempt
from symbolizer.model.status import Status, Trust
from symbolizer.native.arrays import U32, U64
from symbolizer.settings import Settings
from symbolizer.spaces.bias import pieces_of


@dataclass(frozen=True, eq=False)
class Wanted:
    """All that a recording knows of one file."""

    recorded: RecordedFile
    mappings: Sequence[Mapping] = ()
    """Those that hold sampled addresses. None are given where the file is needed to place it."""
    return_addresses: U64 = field(default_factory=lambda: np.empty(0, np.uint64))
    """Run-time addresses, as recorded, that callers in this file were to return to."""
    return_mappings: U32 = field(default_factory=lambda: np.empty(0, np.uint32))
    """Each one's place in `mappings`."""
    system: System = field(default_factory=System)


@dataclass(frozen=True)
class Located:
    status: Status
    """`OK`, or why no names may come from `file`, which `strict` can withhold."""
    file: ElfFile | None = None
    trust: Trust | None = None
    tried: Sequence[Attempt] = ()


class Locator:
    def __init__(self, settings: Settings, places: Places) -> None:
        self._settings, self._places = settings, places

    def locate(self, wanted: Wanted) -> Located:
        """Never raises for a file that is missing or bad."""
        tried: list[Attempt] = []
        status, ids = Status.MISSING_FILE, wanted.recorded.possible_ids
        for path in self._candidates(wanted.recorded):
            try:
                file = ElfFile.open(path)
                fits = all(pieces_of(file, mapping) for mapping in wanted.mappings)
                if file.build_id in ids if ids else fits:
                    trust = Trust.BUILD_ID if ids else Trust.ASSUMED
                    return Located(Status.OK, file, trust, tried)
                tried.append(Attempt(str(path), "another build"))
                status = Status.WRONG_BUILD
            except FileError as error:
                tried.append(Attempt(str(path), error.cause))
                if not isinstance(error.__cause__, FileNotFoundError):
                    status = Status.BAD_FILE
        return Located(status, tried=tried)

    def _candidates(self, recorded: RecordedFile) -> Iterator[Path]:
        if recorded.build_id or not recorded.path.endswith(DELETED):
            yield from self._places.by_path(recorded.path.removesuffix(DELETED))
        for build_id in recorded.possible_ids:
            yield from self._places.by_build_id(build_id, "executable")
            yield from self._places.by_build_id(build_id, "debuginfo")
