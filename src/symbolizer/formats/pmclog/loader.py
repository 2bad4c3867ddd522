"""Replays FreeBSD's loaders. A hwpmc log gives one address for each file, and no length."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from sortedcontainers import SortedKeyList

from symbolizer.columns.arrays import LAST
from symbolizer.errors import FileError
from symbolizer.formats.placing_files import refused, unreadable
from symbolizer.formats.pmclog.loads import Launch, MapIn
from symbolizer.formats.pmclog.lost_bias import LostBias, LostBiases, code_mappings
from symbolizer.model.changes import Change, Exec, Fork, Mapping, RecordedFile, Unmap
from symbolizer.model.object_file import FileFinder, Linking, ObjectFile
from symbolizer.model.profile import FormatHooks, Profile
from symbolizer.model.status import Status
from symbolizer.native.recorder import KERNEL_PID

LONGEST_GUESS = 256 << 20
"""How far a missing file is taken to reach, if nothing is loaded sooner."""
_LOWEST_PROGRAM = 0x8000


class _Image(NamedTuple):
    """The code of one loaded file. If the file has a refusal, its end is a guess."""

    start: int
    end: int
    file: RecordedFile
    bias: int


@dataclass(frozen=True)
class LoggedLoads(FormatHooks):
    changes: Sequence[Change | MapIn | Launch]
    """In order of time."""

    def place_files(self, profile: Profile, finder: FileFinder) -> Profile:
        loader = _Loader(finder)
        for change in self.changes:
            loader.apply(change)
        return replace(profile, changes=loader.changes, hooks=LostBiases(loader.lost))


class _Loader:
    def __init__(self, finder: FileFinder) -> None:
        self.changes: list[Change] = []
        self.lost: dict[Mapping, LostBias] = {}
        self._finder = finder
        self._images: dict[int, SortedKeyList[_Image, int]] = defaultdict(_by_start)
        """Each process's."""

    def apply(self, change: MapIn | Launch | Change) -> None:
        if isinstance(change, MapIn):
            self._map_in(change)
        elif isinstance(change, Launch):
            self._launch(change)
        else:
            self.changes.append(change)
            if isinstance(change, Fork):
                self._images[change.pid] = self._images[change.parent].copy()
            elif isinstance(change, Unmap):
                self._forget(change, change.start, change.end)

    def _map_in(self, load: MapIn) -> None:
        file = self._finder.find(load.file, load.start)
        if isinstance(file, RecordedFile):
            return self._guess(load, load.start, file)
        code = code_mappings(load, load.file, file, 0)
        if file.linking is Linking.FIXED:
            # The kernel's record has the start of its image, and not of its code.
            fits = load.pid == KERNEL_PID or any(m.start <= load.start < m.end for m in code)
            return self._add(load, load.file, file, 0 if fits else None, load.start)
        if load.pid == KERNEL_PID or not code:
            return self._add(load, load.file, file, load.start - _base(file, load), load.start)
        # Each executable segment, or piece of one, has a record that does not say which it is.
        images = self._images[load.pid]
        at = images.bisect_key_left(load.start)
        if at and (below := images[at - 1]).file == load.file:
            known = code_mappings(load, load.file, file, below.bias)
            if any(mapping.start <= load.start < mapping.end for mapping in known):
                self.changes += [
                    replace(m, start=max(m.start, load.start)) for m in known if m.end > load.start
                ]
                return None
        return self._add(load, load.file, file, load.start - code[0].start, load.start)

    def _launch(self, load: Launch) -> None:
        self.changes.append(Exec(load.time, load.pid))
        self._images[load.pid] = _by_start()
        start = load.bias or _LOWEST_PROGRAM
        file = self._finder.find(load.file, load.bias)
        try:
            linker = None if isinstance(file, RecordedFile) else _interpreter(file)
        except FileError as error:
            file, linker = unreadable(load.file, error), None
        if isinstance(file, RecordedFile):
            # Without the program, nothing says what its run-time linker is called.
            is_linker_above = load.bias is not None and load.address > start
            return self._guess(load, start, file, load.address if is_linker_above else LAST + 1)
        if load.bias is not None:
            self._add(load, load.file, file, load.bias, start)
        elif linker is None:
            self._add(load, load.file, file, load.address - file.entry, start)
        elif file.linking is Linking.FIXED:
            self._add(load, load.file, file, 0, start)
        else:
            # A mapping beneath all others collects what the process and its children run outside
            # those. Its offset only tells it from that of the program's next run.
            beneath = Mapping(
                load.time, load.pid, 0, LAST + 1, load.file, len(self.lost), None, True
            )
            self.changes.append(beneath)
            self.lost[beneath] = LostBias(load, file)
        return self._add_linker(load, linker) if linker else None

    def _add_linker(self, load: Launch, linker: RecordedFile) -> None:
        start = load.address // load.page_size * load.page_size
        file = self._finder.find(linker, start)
        if isinstance(file, RecordedFile):
            self._guess(load, start, file)
        else:
            link_address = file.entry if load.bias is None else _base(file, load)
            self._add(load, linker, file, load.address - link_address, start)

    def _add(
        self,
        load: MapIn | Launch,
        recorded: RecordedFile,
        file: ObjectFile,
        bias: int | None,
        start: int,
    ) -> None:
        """Map a file's code or, if it cannot have had this bias, refuse it from `start` on."""
        code = code_mappings(load, recorded, file, bias or 0)
        is_possible = bias == 0 if file.linking is Linking.FIXED else bias is not None
        if not (code and is_possible) or (file.linking is Linking.MOVABLE and (bias or 0) % 4096):
            why = "refused: it cannot have been loaded at the recorded address"
            return self._guess(load, start, refused(recorded, Status.WRONG_BUILD, file, why))
        return self._insert(load, code)

    def _guess(
        self, load: MapIn | Launch, start: int, file: RecordedFile, limit: int = LAST + 1
    ) -> None:
        images = self._images[load.pid]
        above = islice(images.irange_key(start + 1), 1)
        end = min(start + LONGEST_GUESS, limit, *(image.start for image in above))
        self._insert(load, [Mapping(load.time, load.pid, start, end, file, bias=start)])

    def _insert(self, load: MapIn | Launch, code: Sequence[Mapping]) -> None:
        start, end, images = code[0].start, code[-1].end, self._images[load.pid]
        at = self._forget(load, start, end)
        if at and (below := images[at - 1]).file.refusal and below.end > start:
            self.changes.append(Unmap(load.time, load.pid, start, below.end))
            images.remove(below)
            images.add(below._replace(end=start))
        images.add(_Image(start, end, code[0].file, code[0].bias or 0))
        self.changes += code

    def _forget(self, change: MapIn | Launch | Unmap, start: int, end: int) -> int:
        """Drop the images that start in a range, and return their place."""
        images = self._images[change.pid]
        first, last = images.bisect_key_left(start), images.bisect_key_left(end)
        for image in images[first:last]:
            if image.file.refusal:
                self.changes.append(Unmap(change.time, change.pid, image.start, image.end))
        del images[first:last]
        return first


def _by_start() -> "SortedKeyList[_Image, int]":
    return SortedKeyList(key=operator.attrgetter("start"))


def _base(file: ObjectFile, load: MapIn | Launch) -> int:
    """The link-time address of the first page of a file's image."""
    return file.segments[0].address // load.page_size * load.page_size if file.segments else 0


def _interpreter(file: ObjectFile) -> RecordedFile | None:
    return RecordedFile(file.interpreter) if file.interpreter else None
