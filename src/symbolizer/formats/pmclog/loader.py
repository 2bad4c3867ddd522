"""Replays FreeBSD's loaders. A hwpmc log gives one address for each file, and no length.

Before FreeBSD 14 it also lacks the load bias of a PIE. That is a whole number of pages, and only
under the right one do return addresses follow calls.
"""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from sortedcontainers import SortedKeyList

from symbolizer.columns.arrays import LAST, U64
from symbolizer.errors import FileError
from symbolizer.formats.placing_files import contradicted, in_code, unreadable
from symbolizer.model.changes import Change, Exec, Fork, Mapping, RecordedFile, Unmap
from symbolizer.model.object_file import FileFinder, Linking, ObjectFile, Processor
from symbolizer.model.profile import FormatHooks, Profile, RecoveredBiases, Sites
from symbolizer.modules.calls import follows_call
from symbolizer.native.recorder import KERNEL_PID

LONGEST_GUESS = 256 << 20
"""How far a missing file is taken to reach, if nothing is loaded sooner."""
_LOWEST_PROGRAM = 0x8000
MOST_PAGES = 1 << 18
_PIVOTS, _MOST_SITES, _LEAST_SHARE = 8, 96, 0.8
_BIAS_WITHOUT_ASLR = {Processor.X86_64: 0x1021000, Processor.X86: 0x1001000}
_GUESSED = "its names are a guess, from the address that it has without ASLR (%#x)"
_UNKNOWN = "its samples have no names. Check that the file is the build that ran"


@dataclass(frozen=True, slots=True)
class MapIn:
    """An executable segment of a file, or the kernel or a module, starts at a run-time address."""

    time: int
    pid: int
    start: int
    file: RecordedFile
    page_size: int = 4096


@dataclass(frozen=True, slots=True)
class Launch:
    """A process runs a new program, which the kernel loads along with its run-time linker."""

    time: int
    pid: int
    address: int
    """With a `bias`, where the linker's image starts. Without, the first instruction to run."""
    file: RecordedFile
    bias: int | None = None
    """The program's. Before FreeBSD 14 it was not logged."""
    page_size: int = 4096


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
        return replace(profile, changes=loader.changes, hooks=_LostBiases(loader.lost))


class _Loader:
    def __init__(self, finder: FileFinder) -> None:
        self.changes: list[Change] = []
        self.lost: dict[Mapping, tuple[Launch, ObjectFile]] = {}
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
        code = _code_mappings(load, load.file, file, 0)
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
            known = _code_mappings(load, load.file, file, below.bias)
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
            linker = None if isinstance(file, RecordedFile) else file.interpreter
        except FileError as error:
            file, linker = unreadable(load.file, error), None
        if isinstance(file, RecordedFile):
            # Without the program, nothing says what its run-time linker is called.
            is_linker_above = load.bias is not None and load.address > start
            return self._guess(load, start, file, load.address if is_linker_above else LAST + 1)
        if load.bias is not None:
            self._add(load, load.file, file, load.bias, start)
        elif not linker:
            self._add(load, load.file, file, load.address - file.entry, start)
        elif file.linking is Linking.FIXED:
            self._add(load, load.file, file, 0, start)
        else:
            # A mapping beneath all others collects what the process and its children run outside
            # those. Its offset only tells it from that of the program's next run.
            beneath = Mapping(
                load.time, load.pid, 0, LAST + 1, load.file, len(self.lost), has_lost_bias=True
            )
            self.changes.append(beneath)
            self.lost[beneath] = load, file
        return self._add_linker(load, RecordedFile(linker)) if linker else None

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
        code = _code_mappings(load, recorded, file, bias or 0)
        is_possible = bias == 0 if file.linking is Linking.FIXED else bias is not None
        if not (code and is_possible) or (file.linking is Linking.MOVABLE and (bias or 0) % 4096):
            why = "it cannot have been loaded at the recorded address"
            return self._guess(load, start, contradicted(recorded, file, why))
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


def _code_mappings(
    load: MapIn | Launch, recorded: RecordedFile, file: ObjectFile, bias: int
) -> list[Mapping]:
    """The pages of each executable segment, ascending."""
    page, mappings = load.page_size, []
    for segment in file.code_segments:
        start, end = segment.address, segment.address + segment.memory_size
        if file.linking is not Linking.UNLINKED:  # the boot loader packs those more tightly
            start, end = start // page * page, -(-end // page) * page
        first = (bias + start) & LAST
        last = min(first + end - start, LAST + 1)
        mappings.append(Mapping(load.time, load.pid, first, last, recorded, bias=bias & LAST))
    return sorted(mappings, key=lambda mapping: mapping.start)


@dataclass(frozen=True)
class _LostBiases(FormatHooks):
    lost: dict[Mapping, tuple[Launch, ObjectFile]]

    def recover_biases(self, sampled: dict[Mapping, Sites]) -> RecoveredBiases:
        found: dict[Mapping, list[Mapping]] = {}
        doubts: Counter[tuple[str, str]] = Counter()
        for beneath, sites in sampled.items():
            launch, file = self.lost[beneath]
            bias = _by_call_sites(file, sites.address[sites.is_return], launch.page_size)
            if bias is None:
                bias = _by_default(file, sites.address)
                doubts[launch.file.path, _UNKNOWN if bias is None else _GUESSED % bias] += 1
            found[beneath] = [] if bias is None else _code_mappings(launch, launch.file, file, bias)
        warnings = [
            f"{path}: the log lacks its load address, and for {count:,} of its runs the call sites "
            f"do not tell it; {outcome}"
            for (path, outcome), count in doubts.items()
        ]
        return RecoveredBiases(found, warnings)


def _spread(addresses: U64, most: int) -> U64:
    return addresses.take(np.linspace(0, len(addresses) - 1, min(most, len(addresses)), dtype=int))


def _by_call_sites(file: ObjectFile, return_addresses: U64, page: int) -> int | None:
    """Some of the addresses may be junk, or lie in generated code."""
    sites = _spread(np.unique(return_addresses), _MOST_SITES)
    spans = [(s.address // page, (s.address + s.file_size) // page + 1) for s in file.code_segments]
    page_count = sum(end - start for start, end in spans)
    if not 0 < page_count <= MOST_PAGES:
        return None
    # One address in 10 to 30 follows a call by chance, and each page is another chance.
    if len(sites) < (needed := 3 + int(math.log10(page_count))):
        return None
    pages = np.concatenate([np.arange(*span, dtype=np.uint64) for span in spans]) * np.uint64(page)
    pivots = _spread(sites, _PIVOTS)[:, None]
    links = pages + pivots % np.uint64(page)
    with suppress(FileError):
        if (fits := follows_call(file, links.ravel())) is None or not fits.any():
            return None
        biases = np.unique((pivots - links).ravel()[fits])
        links = sites - biases[:, None]
        if (fits := follows_call(file, links.ravel())) is None:
            return None
        hits = fits.reshape(links.shape).sum(axis=1)
        hits[(hits < needed) | (hits < _LEAST_SHARE * in_code(file, links).sum(axis=1))] = 0
        if np.count_nonzero(2 * hits > hits.max()) == 1:
            return int(biases[hits.argmax()])
    return None


def _by_default(file: ObjectFile, addresses: U64) -> int | None:
    bias = _BIAS_WITHOUT_ASLR.get(file.processor)
    if bias is None or not file.segments or file.segments[0].address:
        return None
    return bias if in_code(file, addresses - np.uint64(bias)).mean() >= 0.5 else None
