"""Places the addresses of `perf script` text, where it says enough to be sure of their kind.

By the version of perf and the place on the line, an address is a file offset or a run-time one.
Each way to read them that the text allows is put to the file, and to the names beside them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from symbolizer.columns.arrays import I32, LAST, NONE, U64, Indexes, Mask
from symbolizer.columns.ids import groups
from symbolizer.errors import FileError
from symbolizer.formats.perf_script.name_check import Agreement, NameCheck
from symbolizer.formats.perf_script.printed import Printed
from symbolizer.formats.placing_files import in_code, refused, unreadable
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.object_file import FileFinder, Linking, ObjectFile
from symbolizer.model.profile import NO_HOOKS, FormatHooks, Profile, Sites
from symbolizer.model.status import Status
from symbolizer.modules.calls import follows_call
from symbolizer.modules.geometry import pieces_of

_NOWHERE, _SEVERAL = -1, -2
_RANDOM_ABOVE = 1 << 32
"""Up there, two processes are all but sure not to have one file at overlapping addresses."""
_NOT_PLACED = "the text does not say where it was loaded; `perf script --show-mmap-events` does"


@dataclass(frozen=True)
class _Reading:
    """One way to read a file's addresses."""

    mappings: Sequence[Mapping]
    shared: Sequence[int] = (0,)
    """Those that hold for any process."""
    by_process: dict[int, int] = field(default_factory=dict)

    def choose(self, addresses: U64, pids: I32) -> Indexes:
        """Each address's place in `mappings`, or `_NOWHERE` or `_SEVERAL`."""
        chosen, order = np.full(len(addresses), _NOWHERE), np.argsort(addresses)
        ordered = addresses[order]
        for index in self.shared:
            mapping = self.mappings[index]
            first = np.searchsorted(ordered, np.uint64(mapping.start))
            held = order[first : np.searchsorted(ordered, np.uint64(mapping.end - 1), "right")]
            chosen[held] = np.where(chosen[held] == _NOWHERE, index, _SEVERAL)
        for pid, rows in groups(pids) if self.by_process else ():
            if pid in self.by_process:
                chosen[rows] = self.by_process[pid]
        return chosen

    def link(self, file: ObjectFile, addresses: U64, pids: I32) -> tuple[U64, Mask]:
        """The link-time addresses, and which of them lie in the file's code."""
        links, is_shown = addresses.copy(), np.zeros(len(addresses), bool)
        for index, rows in groups(self.choose(addresses, pids)):
            for piece in pieces_of(file, self.mappings[index]) if index >= 0 else ():
                link = addresses[rows] - np.uint64(piece.bias)
                inside = (link >= piece.first) & (link <= piece.last)
                links[rows[inside]], is_shown[rows[inside]] = link[inside], True
        return links, is_shown & in_code(file, links)


@dataclass(frozen=True)
class PrintedFiles(FormatHooks):
    loads: Sequence[Printed]

    def place_files(self, profile: Profile, finder: FileFinder) -> Profile:
        sites, pinned = profile.sites, list(profile.pinned)
        assert sites.pinned is not None
        pins, address = sites.pinned.copy(), sites.address.copy()
        rows_of = dict(groups(sites.pinned))
        for load in self.loads:
            if (rows := rows_of.get(load.pinned)) is None:
                continue
            own = sites.take(rows)
            placer = _Placer(load, pinned[load.pinned], own)
            reading, rest = placer.place(finder)
            chosen = reading.choose(own.address, own.pid)
            pins[rows] = len(pinned) + np.where(chosen >= 0, chosen, len(reading.mappings))
            if load.mappings:
                pins[rows[chosen == _SEVERAL]] = NONE  # the history of mappings will tell
            pinned += [*reading.mappings, replace(pinned[load.pinned], file=rest)]
            address[rows] += own.is_return & placer.are_callers_early
        sites = replace(sites, address=address, pinned=pins)
        return replace(profile, sites=sites, pinned=pinned, hooks=NO_HOOKS)


class _Placer:
    def __init__(self, load: Printed, by_offset: Mapping, sites: Sites) -> None:
        self._load, self._sites, self._recorded = load, sites, by_offset.file
        self._offsets = _Reading([by_offset])
        distinct = {(m.start, m.end, m.offset): m for m in load.mappings if m.start < m.end}
        self._listed = _Reading(list(distinct.values()), range(len(distinct)))
        self._are_offsets = load.are_offsets
        if load.are_offsets is None and distinct:
            if (self._listed.choose(sites.address, sites.pid) == _NOWHERE).any():
                self._are_offsets = True
            elif int(sites.address.max()) >= max(m.offset + m.end - m.start for m in load.mappings):
                self._are_offsets = False
        self.are_callers_early = False
        """perf's DWARF unwinder prints each return address less 1."""

    def place(self, finder: FileFinder) -> tuple[_Reading, RecordedFile]:
        """The reading, and the file with the reason for what that leaves without a mapping."""
        recorded, nothing = self._recorded, _Reading((), ())
        file = finder.find(recorded)
        if isinstance(file, RecordedFile):
            # A reading that needs no file stands, so that call sites may yet find one.
            sure = {True: self._offsets, False: self._listed, None: nothing}[self._are_offsets]
            return sure, file
        try:
            debug_file = finder.debug_file(file, recorded)
            check = NameCheck(self._load.named, [file, *filter(None, [debug_file])])
            scored = [(r, self._score(r, file, check)) for r in self._readings(file, check)]
            viable = [(r, score) for r, score in scored if self._is_viable(r, score, file)]
            borne_out = [(reading, score) for reading, score in viable if score.agreeing]
            if len(best := borne_out or viable) == 1:
                self._test_callers(best[0][0], file)
                return best[0][0], refused(recorded, Status.UNMAPPED, file, _NOT_PLACED)
        except FileError as error:
            return nothing, unreadable(recorded, error)
        if viable or not any(score.is_refuted for _, score in scored):
            return nothing, refused(recorded, Status.UNMAPPED, file, _NOT_PLACED)
        why = "refused: the functions that the text names lie elsewhere in it"
        return nothing, refused(recorded, Status.WRONG_BUILD, file, why)

    def _readings(self, file: ObjectFile, check: NameCheck) -> list[_Reading]:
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
        if run_time.by_process and self._score(offsets, file, check).agreeing:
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

    def _by_names(self, file: ObjectFile, check: NameCheck) -> _Reading:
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

    def _score(self, reading: _Reading, file: ObjectFile, check: NameCheck) -> Agreement:
        named = check.named
        links, is_shown = reading.link(file, named.address, named.pid)
        agreeing, contradicting = check.score(links, is_shown)
        is_placed = reading.choose(named.address, named.pid) >= 0
        return Agreement(agreeing, contradicting + int((is_placed & ~is_shown).sum()))

    def _is_viable(self, reading: _Reading, score: Agreement, file: ObjectFile) -> bool:
        if score.is_refuted or not reading.mappings:
            return False
        sites = self._sites
        is_sure = self._are_offsets is not None or score.agreeing > 0
        return is_sure or bool(reading.link(file, sites.address, sites.pid)[1].all())

    def _test_callers(self, reading: _Reading, file: ObjectFile) -> None:
        links, is_shown = reading.link(file, self._sites.address, self._sites.pid)
        callers = links[is_shown & self._sites.is_return]
        as_printed, later = (follows_call(file, callers + np.uint64(step)) for step in (0, 1))
        if as_printed is not None and later is not None:
            self.are_callers_early = bool(later.sum() > max(len(callers) / 2, as_printed.sum()))
