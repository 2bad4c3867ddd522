"""Places the addresses of `perf script` text, where it says enough to be sure of their kind.

An address is a file offset or a run-time one, depending on the version of perf and the place on the
line. Each reading that the text allows is checked against the file and the printed names.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import I32, LAST, NONE, U32, U64, Indexes, Mask
from symbolizer.columns.ids import ascending, groups
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.errors import FileError
from symbolizer.formats.placing_files import contradicted, in_code, unplaced, unreadable
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.object_file import FileFinder, FunctionSymbols, Linking, ObjectFile
from symbolizer.model.profile import NO_HOOKS, FormatHooks, Profile, Sites
from symbolizer.modules.call_sites import follows_call
from symbolizer.modules.geometry import pieces_of
from symbolizer.modules.instructions import Instructions

_PAGE = np.uint64(4096)
_NOWHERE, _SEVERAL = -1, -2
_RANDOM_ABOVE = 1 << 32
"""Up there, two processes are all but sure not to have one file at overlapping addresses."""


@dataclass(frozen=True, eq=False)
class Printed:
    """Text puts addresses in a file, but not whether they are file offsets or run-time ones.

    Until that is known, their sites are tied to one mapping, which shows the file from address 0.
    """

    pinned: int
    """That mapping's place in `Profile.pinned`."""
    are_offsets: bool | None
    """None unless the text leaves no doubt."""
    named: Sites
    """Those to which the text gives a name."""
    names: Strings
    name_offsets: U32
    """How far into its function each of them lies, or `NONE`."""
    mappings: tuple[Mapping, ...]
    """Those of this file that the text lists."""


@dataclass(frozen=True)
class _Reading:
    """One way to read a file's addresses."""

    mappings: Sequence[Mapping]
    shared: Sequence[int] = (0,)
    """Those that hold for any process."""
    by_process: dict[int, int] = field(default_factory=dict)

    def choose(self, sites: Sites) -> Indexes:
        """Each site's place in `mappings`, or `_NOWHERE` or `_SEVERAL`."""
        chosen, order = np.full(len(sites), _NOWHERE), np.argsort(sites.address)
        ordered = sites.address[order]
        for index in self.shared:
            mapping = self.mappings[index]
            first = np.searchsorted(ordered, np.uint64(mapping.start))
            held = order[first : np.searchsorted(ordered, np.uint64(mapping.end - 1), "right")]
            chosen[held] = np.where(chosen[held] == _NOWHERE, index, _SEVERAL)
        if self.by_process:
            for pid, rows in groups(sites.pid):
                chosen[rows] = self.by_process.get(pid, chosen[rows])
        return chosen

    def link(self, file: ObjectFile, sites: Sites) -> tuple[U64, Mask]:
        """The link-time addresses, and which of them lie in the file's code."""
        links, is_shown = sites.address.copy(), np.zeros(len(sites), bool)
        for index, rows in groups(self.choose(sites)):
            if index < 0:
                continue
            for piece in pieces_of(file, self.mappings[index]):
                link = sites.address[rows] - np.uint64(piece.bias)
                inside = (link >= piece.first) & (link <= piece.last)
                links[rows[inside]], is_shown[rows[inside]] = link[inside], True
        return links, is_shown & in_code(file, links)


_NO_READING = _Reading((), ())


@dataclass(frozen=True)
class PrintedFiles(FormatHooks):
    loads: Sequence[Printed]

    def place_files(self, profile: Profile, finder: FileFinder) -> Profile:
        sites, pinned = profile.sites, list(profile.pinned)
        assert sites.pinned is not None
        pins, address = sites.pinned.copy(), sites.address.copy()
        rows_of = dict(groups(sites.pinned))
        for load in self.loads:
            own = sites.take(rows := rows_of[load.pinned])
            placer = _Placer(load, pinned[load.pinned], own)
            reading, rest = placer.place(finder)
            chosen = reading.choose(own)
            pins[rows] = len(pinned) + np.where(chosen >= 0, chosen, len(reading.mappings))
            if load.mappings:
                pins[rows[chosen == _SEVERAL]] = NONE  # the history of mappings will tell
            pinned += [*reading.mappings, pinned[load.pinned]._replace(file=rest)]
            address[rows] += own.is_return & placer.are_callers_early
        sites = replace(sites, address=address, pinned=pins)
        return replace(profile, sites=sites, pinned=pinned, hooks=NO_HOOKS)


class _Agreement(NamedTuple):
    agreeing: int
    contradicting: int

    @property
    def is_refuted(self) -> bool:
        # perf itself misnames a few addresses, such as those of PLT stubs.
        return self.contradicting * 50 > self.agreeing


class _NameCheck:
    """A text's named addresses, each paired with the file's only function of that name, if any."""

    def __init__(self, load: Printed, files: Sequence[ObjectFile]) -> None:
        """`files` are a binary and its debug file. Raises `FileError` if one cannot be read."""
        self._load, self._named = load, load.named
        tables = [table for file in files if len(load.named) for table in file.functions()]
        symbols = FunctionSymbols.concatenate(tables)
        starts, sizes, names = symbols.start, symbols.size, symbols.names
        numbers = Strings.concatenate([names, load.names]).numbers()
        own, given = numbers[: len(names)], numbers[len(names) :]
        rows, _ = distinct_rows(own, starts)
        function = np.zeros(len(numbers), np.int64)
        function[own[rows]] = rows
        self._is_paired = np.bincount(own[rows], minlength=len(numbers))[given] == 1
        self._start, self._size = (
            np.append(a, np.uint64(0))[function[given]] for a in (starts, sizes)
        )
        self._has_offset = load.name_offsets != NONE
        order = np.lexsort((sizes, starts))
        self._starts, self._sizes = (np.append(np.uint64(0), a[order]) for a in (starts, sizes))

    def score(self, reading: _Reading, file: ObjectFile) -> _Agreement:
        """Count the names that agree with this reading, and those that do not."""
        link_addresses, is_shown = reading.link(file, self._named)
        is_outside_code = (reading.choose(self._named) >= 0) & ~is_shown
        start = link_addresses - self._load.name_offsets
        agrees = np.where(
            self._has_offset, start == self._start, link_addresses - self._start <= self._size
        )
        counts = self._is_paired & (self._has_offset | (self._size > 0))
        # perf demangles in its own way. Such a name still says where some function starts.
        below = np.searchsorted(self._starts, start, "right") - 1
        into = start - self._starts[below]
        unpaired = ~self._is_paired & self._has_offset & (into < self._sizes[below])
        agrees = np.where(unpaired, into == 0, agrees)
        counts = (counts | unpaired) & is_shown
        contradicts = (counts & ~agrees) | is_outside_code
        return _Agreement(int((counts & agrees).sum()), int(contradicts.sum()))

    def biases(self) -> tuple[I32, U64]:
        """The distinct pairs of a process and a load bias that the names allow.

        A bias is a whole number of pages, so a name fixes it even without an offset, provided that
        the function is smaller than a page.
        """
        rows = np.flatnonzero(self._is_paired & (self._has_offset | (self._size < _PAGE)))
        offset = np.where(self._has_offset, self._load.name_offsets, np.uint32(0))
        bias = (self._named.address - offset - self._start)[rows] // _PAGE * _PAGE
        firsts, _ = distinct_rows(self._named.pid[rows], bias)
        return self._named.pid[rows[firsts]], bias[firsts]


class _Placer:
    def __init__(self, load: Printed, by_offset: Mapping, sites: Sites) -> None:
        self._load, self._sites, self._recorded = load, sites, by_offset.file
        self._offsets = _Reading([by_offset])
        distinct = {(m.start, m.end, m.offset): m for m in load.mappings if m.start < m.end}
        self._listed = _Reading(list(distinct.values()), range(len(distinct)))
        self._are_offsets = load.are_offsets
        if load.are_offsets is None and distinct:
            if (self._listed.choose(sites) == _NOWHERE).any():
                self._are_offsets = True
            elif int(sites.address.max()) >= max(m.offset + m.end - m.start for m in load.mappings):
                self._are_offsets = False
        self.are_callers_early = False
        """perf's DWARF unwinder prints each return address less 1."""

    def place(self, finder: FileFinder) -> tuple[_Reading, RecordedFile]:
        """The reading, and the file with the reason for what that leaves without a mapping."""
        file = finder.find(self._recorded, fits=lambda build: self._fits(build, finder))
        if isinstance(file, RecordedFile):
            # A reading that needs no file stands, so that call sites may yet find one.
            sure = {True: self._offsets, False: self._listed, None: _NO_READING}[self._are_offsets]
            return sure, file
        return self._place_in(file, finder)

    def _fits(self, file: ObjectFile, finder: FileFinder) -> bool:
        reading, _ = self._place_in(file, finder)
        links, is_shown = reading.link(file, self._sites)
        leaves = ascending(links[is_shown & ~self._sites.is_return])
        return bool(is_shown.any()) and not Instructions.of(file, leaves).misses

    def _place_in(self, file: ObjectFile, finder: FileFinder) -> tuple[_Reading, RecordedFile]:
        recorded, self.are_callers_early = self._recorded, False
        not_placed = unplaced(recorded, str(file.path))
        try:
            debug_file = finder.debug_file(file, recorded)
            check = _NameCheck(self._load, [file, debug_file] if debug_file else [file])
            scored = [(r, check.score(r, file)) for r in self._readings(file, check)]
            viable = [(r, score) for r, score in scored if self._is_viable(r, score, file)]
            confirmed = [(reading, score) for reading, score in viable if score.agreeing]
            if len(best := confirmed or viable) == 1:
                self._test_callers(best[0][0], file)
                return best[0][0], not_placed
        except FileError as error:
            return _NO_READING, unreadable(recorded, error)
        if viable or not any(score.is_refuted for _, score in scored):
            return _NO_READING, not_placed
        why = "the functions that the text names lie elsewhere in it"
        return _NO_READING, contradicted(recorded, file, why)

    def _readings(self, file: ObjectFile, check: _NameCheck) -> list[_Reading]:
        # A separate debug file has lost its offsets, but the names can stand in for them.
        offsets = self._by_offset(file)
        if self._are_offsets:
            return [offsets if file.has_code else self._by_names(file, check)]
        if self._listed.mappings:
            run_time = self._listed
        elif file.linking is Linking.FIXED and not self._sites.in_kernel.any():
            run_time = _Reading([self._at(file, 0)])
        else:
            run_time = self._by_names(file, check)
        if self._are_offsets is False or not file.has_code:
            return [run_time]
        # Names that fit file offsets also fit a load at a low address, which says the same.
        if run_time.by_process and check.score(offsets, file).agreeing:
            return [offsets]
        return [offsets, run_time]

    def _by_offset(self, file: ObjectFile) -> _Reading:
        """A program with fixed addresses is believed elsewhere only if its bias is stated."""
        if file.linking is not Linking.FIXED:
            return self._offsets
        mappings = [
            Mapping(0, 0, s.offset, end, self._recorded, s.offset, (s.offset - s.address) & LAST)
            for s in file.code_segments
            if s.offset < (end := s.offset + s.file_size) <= LAST
        ]
        return _Reading(mappings, range(len(mappings)))

    def _by_names(self, file: ObjectFile, check: _NameCheck) -> _Reading:
        pids, biases = check.biases()
        distinct, index = np.unique_inverse(biases)
        return _Reading(
            [self._at(file, bias) for bias in distinct.tolist()],
            np.flatnonzero(distinct >= _RANDOM_ABOVE).tolist(),
            {pid: int(index[rows[0]]) for pid, rows in groups(pids) if len(rows) == 1},
        )

    def _at(self, file: ObjectFile, bias: int) -> Mapping:
        code = file.code_segments
        start = min((segment.address for segment in code), default=0)
        size = max((s.address + s.memory_size for s in code), default=start) - start
        start = (start + bias) & LAST
        return Mapping(0, 0, start, min(start + size + 1, LAST + 1), self._recorded, bias=bias)

    def _is_viable(self, reading: _Reading, score: _Agreement, file: ObjectFile) -> bool:
        if score.is_refuted or not reading.mappings:
            return False
        is_sure = self._are_offsets is not None or score.agreeing > 0
        return is_sure or bool(reading.link(file, self._sites)[1].all())

    def _test_callers(self, reading: _Reading, file: ObjectFile) -> None:
        links, is_shown = reading.link(file, self._sites)
        callers = links[is_shown & self._sites.is_return]
        as_printed, later = (follows_call(file, callers + np.uint64(step)) for step in (0, 1))
        if as_printed is not None and later is not None:
            self.are_callers_early = bool(later.sum() > max(len(callers) / 2, as_printed.sum()))
