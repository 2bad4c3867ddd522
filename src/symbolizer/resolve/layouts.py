"""Finds a file before its addresses are known, because only its layout can tell them."""

import math
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import U64, Mask
from symbolizer.elf.file import ElfFile
from symbolizer.errors import FileError
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.profile import System
from symbolizer.model.status import Status
from symbolizer.resolve.binary_cache import BinaryCache
from symbolizer.resolve.search import Wanted


class Layouts:
    """A file found here is not yet believed: it is judged later, by its call sites too."""

    def __init__(self, library: BinaryCache, system: System) -> None:
        self._locator, self._system = library.locator, system
        self._chosen_starts = {name.lower().removeprefix("0x") for name, _ in library.settings.maps}
        self._found: dict[tuple[RecordedFile, int | None], ElfFile | RecordedFile] = {}

    def find(self, recorded: RecordedFile, start: int | None = None) -> ElfFile | RecordedFile:
        """The file, or else `recorded` with the reason why there is none.

        `start` is a run-time address by which the user may have chosen it.
        """
        key = recorded, start if start and f"{start:x}" in self._chosen_starts else None
        if key not in self._found:
            self._found[key] = self._locate(*key)
        return self._found[key]

    def _locate(self, recorded: RecordedFile, start: int | None) -> ElfFile | RecordedFile:
        mappings = [Mapping(0, 0, start, start + 1, recorded, bias=start)] if start else []
        located = self._locator.locate(Wanted(recorded, mappings, system=self._system))
        file = located.file
        if file is None and located.status is Status.WRONG_BUILD:
            # One that is newer than the recording may yet be proven by its call sites.
            timeless = replace(self._system, recorded_at=math.inf)
            file = self._locator.locate(Wanted(recorded, mappings, system=timeless)).file
        if file is None:
            return recorded._replace(refusal=(located.status, tuple(located.tried)))
        try:
            _ = file.code_segments, file.has_code  # parsed now, so that placing it cannot fail
        except FileError as error:
            return unreadable(recorded, error)
        return file


def in_code(file: ElfFile, link_addresses: U64) -> Mask:
    """Which lie in an executable segment, or just at its end, as a return address may."""
    inside = np.zeros(link_addresses.shape, bool)
    for segment in file.code_segments:
        inside |= link_addresses - np.uint64(segment.address) <= segment.memory_size
    return inside


def refused(recorded: RecordedFile, status: Status, file: ElfFile, why: str) -> RecordedFile:
    return recorded._replace(refusal=(status, ((str(file.path), why),)))


def unreadable(recorded: RecordedFile, error: FileError) -> RecordedFile:
    return recorded._replace(refusal=(Status.BAD_FILE, ((error.path, error.cause),)))
