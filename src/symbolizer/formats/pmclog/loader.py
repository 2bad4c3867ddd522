"""Replays FreeBSD's loaders. A hwpmc log gives one address for each file, and no length.

Before FreeBSD 14 it also lacks the load bias of a PIE. That is a whole number of pages, and only
under the right one do return addresses follow calls.
"""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from sortedcontainers import SortedKeyList

from symbolizer.columns.arrays import LAST, U64
from symbolizer.columns.ids import ascending, groups
from symbolizer.errors import FileError
from symbolizer.formats.placing_files import contradicted, in_code, unreadable
from symbolizer.formats.pmclog.late_samples import with_late_samples_placed
from symbolizer.model.changes import Change, CodeSymbol, Exec, Fork, Mapping, RecordedFile, Unmap
from symbolizer.model.object_file import FileFinder, Linking, ObjectFile, Processor
from symbolizer.model.profile import FormatHooks, Profile, RecoveredBiases, Sites
from symbolizer.modules.call_sites import Fit, follows_call
from symbolizer.modules.instructions import Instructions
from symbolizer.native.recorder import KERNEL_PID

LONGEST_GUESS = 256 << 20
"""How far a missing file is taken to reach, if nothing is loaded sooner."""
_LOWEST_PROGRAM = 0x8000
MOST_PAGES = 1 << 18
_PIVOTS, _MOST_SITES, _LEAST_SHARE = 8, 96, 0.8
_BIAS_WITHOUT_ASLR = {Processor.X86_64: 0x1021000, Processor.X86: 0x1001000}
_LINKER_SIZE = 256 << 10
"""How far below its entry point a missing run-time linker is taken to start."""
_SHARED_PAGE, _RETURN_FROM_HANDLER = 0x7FFF_FFFF_F000, 0x2D3
_NEAR, _MOST_TRAMPOLINES = 256 << 10, 1024
_NO_PATH = "unknown"
"""What the kernel logs for a file that has been deleted."""


@dataclass(frozen=True, slots=True)
class Load:
    """An executable segment of a file, or the kernel or a module, starts at a run-time address."""

    time: int
    pid: int
    address: int
    file: RecordedFile
    page_size: int


@dataclass(frozen=True, slots=True)
class Launch(Load):
    """A process runs a new program, which the kernel loads along with its run-time linker.

    With a `bias`, `address` is where the linker's image starts. Without, it is the first
    instruction to run.
    """

    bias: int | None
    """The program's. Before FreeBSD 14 it was not logged."""


@dataclass(frozen=True)
class LoggedLoads(FormatHooks):
    changes: Sequence[Change | Load]
    """In order of time."""
    batches: U64 | None
    """Where samples lack their times; see `late_samples`."""

    def place_files(self, profile: Profile, finder: FileFinder) -> Profile:
        loader = _Loader(finder, profile.sites)
        for change in self.changes:
            loader.apply(change)
        changes = [*loader.changes, *_signal_trampolines(profile.sites, loader.changes)]
        profile = replace(profile, changes=changes, hooks=_LostBiases(loader.lost))
        if self.batches is None or not loader.removals:
            return profile
        return with_late_samples_placed(profile, self.batches, loader.removals, loader.files)


def _signal_trampolines(sites: Sites, changes: Sequence[Change]) -> list[CodeSymbol]:
    """amd64's kernel shares a page with each process, whose only call is that of a handler."""
    is_in_page = sites.is_return & (sites.address // 4096 == _SHARED_PAGE // 4096)
    rows = [*np.flatnonzero(is_in_page).tolist(), *_moved_trampolines(sites, changes)]
    addresses = dict(zip(sites.pid[rows].tolist(), sites.address[rows].tolist(), strict=True))
    starts = [(0, pid) for pid in addresses]
    starts += [(c.time, c.pid) for c in changes if isinstance(c, Exec | Fork)]
    return [
        CodeSymbol(time, pid, addresses[pid] - 1, addresses[pid], "sigcode")
        for time, pid in starts
        if pid in addresses
    ]


def _moved_trampolines(sites: Sites, changes: Sequence[Change]) -> Iterator[int]:
    """ASLR moves that page, but not the call in it. Generated code would have more frames near."""
    mappings = [c for c in changes if isinstance(c, Mapping) and not c.has_lost_bias]
    spans = np.array([(m.start, m.end - 1) for m in mappings], np.uint64).reshape(-1, 2)
    rows = np.flatnonzero(sites.is_return & (sites.address % 4096 == _RETURN_FROM_HANDLER))
    for row in rows[:_MOST_TRAMPOLINES].tolist():
        address = sites.address[row]
        if not ((spans[:, 0] <= address) & (address <= spans[:, 1])).any():
            own = sites.address[sites.pid == sites.pid[row]]
            if np.count_nonzero(abs((own - address).view(np.int64)) < _NEAR) == 1:
                yield row


class _Loader:
    def __init__(self, finder: FileFinder, sites: Sites) -> None:
        self.changes: list[Change] = []
        self.lost: dict[Mapping, tuple[Launch, ObjectFile]] = {}
        self.files: dict[tuple[RecordedFile, int | None], ObjectFile] = {}
        """Those that were placed, by path and bias."""
        self.removals: dict[int, list[int]] = defaultdict(list)
        """When each process lost code."""
        self._finder = finder
        self._addresses = {pid: sites.address[rows] for pid, rows in groups(sites.pid)}
        self._images: dict[int, SortedKeyList[Mapping, int]] = defaultdict(_by_start)
        """For each process, a mapping that spans the code of each loaded file."""

    def apply(self, change: Load | Change) -> None:
        if isinstance(change, Launch):
            self._launch(change)
        elif isinstance(change, Load):
            self._map_in(change)
        else:
            self.changes.append(change)
            if isinstance(change, Fork):
                self._images[change.pid] = self._images[change.parent].copy()
            elif isinstance(change, Unmap):
                self._forget(change, change.start, change.end)

    def _map_in(self, load: Load) -> None:
        file = self._finder.find(load.file, load.address)
        if isinstance(file, RecordedFile) and file.path == _NO_PATH and load.pid != KERNEL_PID:
            # It is sought by its code, once its samples are known.
            nameless = RecordedFile(_NO_PATH, inode=(load.pid, load.address))
            return self._guess(load, load.address, nameless)
        if isinstance(file, RecordedFile):
            return self._guess(load, load.address, file)
        code = _code_mappings(load, load.file, file, 0)
        if file.linking is Linking.FIXED:
            # The kernel's record has the start of its image, and not of its code.
            fits = load.pid == KERNEL_PID or any(m.start <= load.address < m.end for m in code)
            return self._add(load, load.file, file, 0 if fits else None, load.address)
        if load.pid == KERNEL_PID or not code:
            return self._add(load, load.file, file, load.address - _base(file, load), load.address)
        # Each executable segment, or piece of one, has a record that does not say which it is.
        images = self._images[load.pid]
        at = images.bisect_key_left(load.address)
        if at and (below := images[at - 1]).file == load.file:
            known = _code_mappings(load, load.file, file, below.bias or 0)
            if any(mapping.start <= load.address < mapping.end for mapping in known):
                self.changes += [
                    m._replace(start=max(m.start, load.address))
                    for m in known
                    if m.end > load.address
                ]
                return None
        return self._add(load, load.file, file, load.address - code[0].start, load.address)

    def _launch(self, load: Launch) -> None:
        self.changes.append(Exec(load.time, load.pid))
        if self._images[load.pid]:
            self.removals[load.pid].append(load.time)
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
            self._add_program(load, file, load.bias, start)
        elif not linker:
            self._add(load, load.file, file, load.address - file.entry, start)
        elif file.linking is Linking.FIXED:
            self._add_program(load, file, 0, start)
        else:
            # A mapping beneath all others collects what the process and its children run outside
            # those. Its offset only tells it from that of the program's next run.
            beneath = Mapping(
                load.time, load.pid, 0, LAST + 1, load.file, len(self.lost), has_lost_bias=True
            )
            self.changes.append(beneath)
            self.lost[beneath] = load, file
        return self._add_linker(load, RecordedFile(linker)) if linker else None

    def _add_program(self, load: Launch, file: ObjectFile, bias: int, start: int) -> None:
        """Nothing else lies near a program, so samples that all miss its code refute the file."""
        links = self._addresses.get(load.pid, np.empty(0, np.uint64)) - np.uint64(bias)
        if not in_code(file, links).any():
            refused = contradicted(load.file, file, "its process ran code where it has none")
            end = min(start + LONGEST_GUESS, LAST + 1)
            self.changes.append(Mapping(load.time, load.pid, start, end, refused, bias=start))
        self._add(load, load.file, file, bias, start)

    def _add_linker(self, load: Launch, linker: RecordedFile) -> None:
        start = load.address // load.page_size * load.page_size
        file = self._finder.find(linker, start)
        if isinstance(file, RecordedFile):
            is_entry = load.bias is None
            self._guess(load, max(start - _LINKER_SIZE, 0) if is_entry else start, file)
        else:
            link_address = file.entry if load.bias is None else _base(file, load)
            self._add(load, linker, file, load.address - link_address, start)

    def _add(
        self,
        load: Load,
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
        self.files[recorded, code[0].bias] = file
        return self._insert(load, code)

    def _guess(self, load: Load, start: int, file: RecordedFile, limit: int = LAST + 1) -> None:
        images = self._images[load.pid]
        above = islice(images.irange_key(start + 1), 1)
        end = min(start + LONGEST_GUESS, limit, *(image.start for image in above))
        bias = start if file.refusal else None
        self._insert(load, [Mapping(load.time, load.pid, start, end, file, bias=bias)])

    def _insert(self, load: Load, code: Sequence[Mapping]) -> None:
        start, end, images = code[0].start, code[-1].end, self._images[load.pid]
        image = Mapping(0, 0, start, end, code[0].file, bias=code[0].bias or 0)
        at = self._forget(load, start, end, successor=image)
        if at and (below := images[at - 1]).end > start:
            if _is_guess(below):
                self.changes.append(Unmap(load.time, load.pid, start, below.end))
                images.remove(below)
                images.add(below._replace(end=start))
            else:
                self.removals[load.pid].append(load.time)
        images.add(image)
        self.changes += code

    def _forget(
        self, change: Load | Unmap, start: int, end: int, successor: Mapping | None = None
    ) -> int:
        """Drop the images that start in a range, and return their place."""
        images = self._images[change.pid]
        first, last = images.bisect_key_left(start), images.bisect_key_left(end)
        for image in images[first:last]:
            if image != successor:
                self.removals[change.pid].append(change.time)
            if _is_guess(image):
                self.changes.append(Unmap(change.time, change.pid, image.start, image.end))
        del images[first:last]
        return first


def _is_guess(image: Mapping) -> bool:
    """Whether its end is, for want of the file."""
    return bool(image.file.refusal or image.file.inode)


def _by_start() -> "SortedKeyList[Mapping, int]":
    return SortedKeyList(key=operator.attrgetter("start"))


def _base(file: ObjectFile, load: Load) -> int:
    """The link-time address of the first page of a file's image."""
    return file.segments[0].address // load.page_size * load.page_size if file.segments else 0


def _code_mappings(
    load: Load, recorded: RecordedFile, file: ObjectFile, bias: int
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
        doubts: Counter[str] = Counter()
        for beneath, sites in sampled.items():
            launch, file = self.lost[beneath]
            bias = _by_call_sites(file, sites.address[sites.is_return], launch.page_size)
            if bias is None:
                bias = _without_aslr(file, sites)
            if bias is None:
                doubts[launch.file.path] += 1
            found[beneath] = [] if bias is None else _code_mappings(launch, launch.file, file, bias)
        warnings = [
            f"{path}: the log lacks its load address, and for {count:,} of its runs the call sites "
            "do not tell it; its samples have no names. Record call chains, and pass the build "
            "that ran"
            for path, count in doubts.items()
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


def _without_aslr(file: ObjectFile, sites: Sites) -> int | None:
    """The one bias that a PIE has unless ASLR chose it, if the sites rule out that ASLR did.

    On amd64 ASLR chooses among billions of pages, so sites in the code are enough. On i386 it
    has so few that it might have chosen a neighbour, and the instructions must prove the bias.
    """
    bias = _BIAS_WITHOUT_ASLR.get(file.processor)
    if bias is None or not file.segments or file.segments[0].address:
        return None
    links: U64 = sites.address - np.uint64(bias)
    fits = in_code(file, links)
    with suppress(FileError):
        if (follows := follows_call(file, links)) is not None:
            fits &= follows | ~sites.is_return
        if fits.mean() < 0.5:
            return None
        leaves = ascending(links[fits & ~sites.is_return])
        if file.processor is Processor.X86_64 or Instructions.of(file, leaves).fit is Fit.GOOD:
            return bias
    return None
