"""The programs that translated addresses lie in, where the recording has no mapping of them."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U64, Mask
from symbolizer.compression import read_file
from symbolizer.errors import FileError
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.object_file import ObjectFile, OpenedFile
from symbolizer.modules.guest_bias import GuestAddresses, GuestLayout
from symbolizer.modules.policy import Refusal
from symbolizer.objects.elf import open_object
from symbolizer.runtimes.jit_search import JitFile, JitSearch
from symbolizer.runtimes.translations import NO_ORIGIN
from symbolizer.settings import Settings

GUEST_SPACE = 1 << 62
"""Is added to guest addresses, which so lie where no process has a mapping of its own."""
_LARGEST_LIST = 1 << 20


class _Guest(NamedTuple):
    file: ObjectFile
    path: str
    """Where it lay when the user gave it."""
    bias: int | None


class GuestPrograms:
    def __init__(self, settings: Settings, search: JitSearch) -> None:
        self._search, self._notes = search, search.notes
        self._given = [_Guest(_open(path), str(path), bias) for path, bias in settings.origins]
        self._layouts: dict[ObjectFile, GuestLayout] = {}
        self._unplaced = {
            guest.path: "no map of QEMU or file of translations was found" for guest in self._given
        }
        self._placed: dict[int, dict[str, _Guest]] = defaultdict(dict)
        self._recorded: dict[str, RecordedFile] = {}

    def place(self, pid: int, origins: U64) -> None:
        """Find those that ran in a process. `origins` are in the order in which they first ran."""
        guests = {guest.path: guest for guest in (*self._archived(pid), *self._given)}
        if not guests or not len(origins):
            return
        ran = GuestAddresses(origins)
        for path, guest in guests.items():
            try:
                self._placed[pid][path] = guest._replace(bias=self._bias(guest, ran) & LAST)
                self._unplaced.pop(path, None)
            except Refusal as refusal:
                self._notes.tried[pid].append(refusal.attempt_at(path))
                if path in self._unplaced:
                    self._unplaced[path] = f"{refusal}; to insist, write FILE@BIAS"

    def move(self, pid: int, origins: U64) -> tuple[U64, Mask]:
        """The origins, with those that lie in a guest moved to its mapping; and which those are."""
        moved, in_guest = origins + np.uint64(GUEST_SPACE), np.zeros(len(origins), bool)
        for mapping in self._mappings_of(pid):
            in_guest |= (moved >= mapping.start) & (moved < mapping.end) & (origins != NO_ORIGIN)
        return np.where(in_guest, moved, origins), in_guest

    def finish(self) -> list[Mapping]:
        """The mappings of all that were placed."""
        for path, why in self._unplaced.items():
            self._notes.warnings.append(f"--origin {path} is unused: {why}")
        for pid, guests in self._placed.items():
            self._keep_for_archive(pid, list(guests.values()))
        return [mapping for pid in self._placed for mapping in self._mappings_of(pid)]

    def _bias(self, guest: _Guest, ran: GuestAddresses) -> int:
        if guest.file not in self._layouts:
            self._layouts[guest.file] = GuestLayout(guest.file)
        if guest.bias is None:
            return self._layouts[guest.file].bias(ran)
        if not (fit := self._layouts[guest.file].fit(ran, guest.bias)).in_code:
            raise Refusal(f"no translated address lies in it with the bias {guest.bias:#x}")
        if fit.contradiction:
            self._notes.warnings.append(
                f"{guest.path}: its names may be wrong, as {fit.contradiction} "
                f"with the bias {guest.bias:#x}"
            )
        return guest.bias

    def _mappings_of(self, pid: int) -> Iterator[Mapping]:
        birth = self._search.birth(pid)
        for file, path, own_bias in self._placed.get(pid, {}).values():
            recorded = self._recorded.setdefault(path, RecordedFile(path, opened=OpenedFile(file)))
            bias = (own_bias or 0) + GUEST_SPACE & LAST
            for segment in file.code_segments:
                start = segment.address + bias & LAST
                if start < (end := min(start + segment.memory_size, LAST)):
                    yield Mapping(birth, pid, start, end, recorded, segment.offset, bias)

    def _keep_for_archive(self, pid: int, guests: list[_Guest]) -> None:
        for guest in guests:
            self._search.use("binary", pid, JitFile(guest.file.path, True))
        if guests:
            listing = json.dumps([(guest.path, hex(guest.bias or 0)) for guest in guests])
            self._search.use("origins", pid, JitFile(Path("origins.json"), True), listing.encode())

    def _archived(self, pid: int) -> list[_Guest]:
        if (listing := next(self._search.archived("origins", pid), None)) is None:
            return []
        try:
            entries = json.loads(read_file(listing.path, _LARGEST_LIST))
            return [
                _Guest(_open(file.path), str(path), int(bias, 16))
                for file, (path, bias) in zip(
                    self._search.archived("binary", pid), entries, strict=False
                )
            ]
        except (FileError, ValueError, TypeError, RecursionError) as error:
            self._notes.warnings.append(f"the archive's guest programs cannot be used: {error}")
            return []


def _open(path: Path) -> ObjectFile:
    file = open_object(path)
    if not file.code_segments:
        raise FileError(path, "it has no code to load, so it cannot be a guest program")
    return file
