"""The guest programs that translated addresses lie in, and where each was loaded.

The recording has no mapping of a guest, so its bias is worked out from the addresses that ran.
A function is entered at its start. With the right file and bias, nearly every function in which
something ran was jumped to at its first instruction, and nothing ran in the file's headers or data.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U64, Mask
from symbolizer.columns.ids import count_between
from symbolizer.columns.ragged import Ragged
from symbolizer.compression import read_file
from symbolizer.errors import FileError
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.object_file import FunctionSymbols, Linking, OpenedFile
from symbolizer.model.provenance import Reason
from symbolizer.model.status import Trust
from symbolizer.modules.call_sites import Fit
from symbolizer.modules.instructions import Instructions
from symbolizer.modules.policy import Refusal
from symbolizer.objects import open_object
from symbolizer.runtimes.jit import NO_ORIGIN
from symbolizer.runtimes.jit_search import JitFile, JitSearch

_PAGE_SIZE = np.uint64(4096)
_FEWEST_ENTERED, _FEWEST_ENTERED_SHARE, _FEWEST_BEGUN_SHARE = 3, 0.8, 0.9
_CHANCE_OF_ENTRY = 1 / 3
"""At most this share of the addresses in code that ran were jumped to."""
_CLEAR_LEAD, _FEWEST_TO_CONTRADICT, _LONGEST_INSTRUCTION = 4, 8, 15
_MOST_VOTES, _MOST_BIASES_TRIED, _MOST_ADDRESSES_TRIED = 1 << 24, 1024, 2048
GUEST_SPACE = 1 << 62
"""Added to guest addresses, so that they cannot collide with the mappings of a process."""
_LARGEST_LIST = 1 << 20


class BiasScore(NamedTuple):
    in_code: int
    """How many of the addresses lie in the file's code."""
    in_data: int
    ran: int
    """In how many functions something ran."""
    begun: int
    """Of those, how many ran their first instruction."""
    entered: int
    """Of those, how many were jumped to."""

    def is_good(self, biases_tried: int) -> bool:
        """Better than one of that many wrong biases is likely to be."""
        needed = max(_FEWEST_ENTERED, math.log(biases_tried, 1 / _CHANCE_OF_ENTRY))
        needed = max(needed, _FEWEST_ENTERED_SHARE * self.ran)
        is_begun = self.begun >= _FEWEST_BEGUN_SHARE * self.ran
        return is_begun and self.entered >= needed and not self.in_data

    @property
    def contradiction(self) -> str | None:
        if self.ran >= _FEWEST_TO_CONTRADICT and self.begun < self.ran / 2:
            return f"only {self.begun:,} of {self.ran:,} functions would have run from their start"
        if self.in_data >= _FEWEST_TO_CONTRADICT:
            return f"{self.in_data:,} addresses that ran would lie outside its code"
        return None


class GuestAddresses:
    def __init__(self, in_order_run: U64) -> None:
        self.ascending = np.unique_inverse(in_order_run).values
        is_jump = np.diff(in_order_run, prepend=np.uint64(0)) > _LONGEST_INSTRUCTION
        self.jumped_to = np.unique_inverse(in_order_run[is_jump]).values
        _, firsts = np.unique(in_order_run // _PAGE_SIZE, return_index=True)
        self.first_in_each_page = in_order_run[firsts]


class GuestLayout:
    """A guest program's code and functions, at link-time addresses."""

    def __init__(self, path: Path) -> None:
        self.file = file = open_object(path)
        if not file.code_segments:
            raise FileError(path, "it has no code to load, so it cannot be a guest program")
        self._is_fixed = file.linking is Linking.FIXED
        code = [(s.address, s.size) for s in file.sections if s.is_code]
        code = code or [(s.address, s.memory_size) for s in file.code_segments]
        self._code = np.array([(at, min(at + size, LAST)) for at, size in code], np.uint64)
        ends = (min(s.address + s.memory_size, LAST) for s in file.segments)
        self._image = np.array([min(s.address for s in file.segments), max(ends)], np.uint64)
        symbols = FunctionSymbols.concatenate(file.functions())
        starts, sizes = symbols.start, symbols.size
        if not file.has_symbol_table:
            starts = np.append(starts, unwound := file.function_starts())
            sizes = np.append(sizes, np.zeros_like(unwound))
        self._starts, places = np.unique(starts, return_index=True)
        self._sizes = np.where(sizes[places], sizes[places], np.uint64(LAST))
        self._entries = np.concatenate([self._starts, self._code[:, 0], [np.uint64(file.entry)]])

    def fit(self, ran: GuestAddresses, bias: int) -> BiasScore:
        addresses, shift = ran.ascending, np.uint64(bias & LAST)
        low, high = np.searchsorted(addresses, self._image + shift).tolist()
        in_code = int(np.diff(np.searchsorted(addresses, self._code + shift)).sum())
        step = max(high - low, 0) // _MOST_ADDRESSES_TRIED + 1
        tried = addresses[low:high:step] - shift
        functions = np.searchsorted(self._starts, tried, side="right") - 1
        tried, functions = tried[functions >= 0], functions[functions >= 0]
        is_inside = tried - self._starts[functions] < self._sizes[functions]
        starts = self._starts[np.unique_inverse(functions[is_inside]).values] + shift
        begun = int(count_between(addresses, starts, starts).sum())
        entered = int(count_between(ran.jumped_to, starts, starts).sum())
        return BiasScore(in_code, max(high - low - in_code, 0), len(starts), begun, entered)

    def bias(self, ran: GuestAddresses, given: int | None, *, is_complete: bool) -> int:
        """Raises `Refusal` if the given one does not fit; without one, if none does, or several."""
        if given is not None:
            if not (fit := self.fit(ran, given)).in_code:
                raise Refusal(f"no translated address lies in it with the bias {given:#x}")
            if is_complete and fit.contradiction:
                raise Refusal(f"{fit.contradiction} with the bias {given:#x}")
            return given
        likely = [] if self._is_fixed else self._likely_biases(ran)
        fits = {bias: self.fit(ran, bias) for bias in likely}
        entered = {bias: fit.entered for bias, fit in fits.items() if fit.is_good(len(fits))}
        fitting = [bias for bias in entered if entered[bias] * _CLEAR_LEAD > max(entered.values())]
        if len(fitting) > 1:
            biases = ", ".join(map(hex, fitting[:4]))
            raise Refusal(f"it fits with each of the biases {biases}", Reason.UNPROVEN)
        if fitting:
            return fitting[0]
        if not (as_linked := self.fit(ran, 0)).in_code:
            where = "lies in it" if self._is_fixed else "shows where it was loaded"
            raise Refusal(f"no translated address {where}", Reason.UNPROVEN)
        if as_linked.contradiction:
            raise Refusal(f"it is not the build that ran, as {as_linked.contradiction}")
        return 0

    def trust(self, ran: GuestAddresses, bias: int) -> Trust:
        """A translator starts each block at an instruction. Raises `Refusal` if one does not."""
        links, is_own = ran.ascending - np.uint64(bias), np.zeros(len(ran.ascending), bool)
        for segment in self.file.code_segments:
            is_own |= links - np.uint64(segment.address) < segment.file_size
        if (instructions := Instructions.of(self.file, links[is_own])).misses:
            raise Refusal(f"it is not the build that ran, as {instructions}")
        return Trust.INSTRUCTIONS if instructions.fit is Fit.GOOD else Trust.ASSUMED

    def _likely_biases(self, ran: GuestAddresses) -> list[int]:
        """The first thing to run in a file is one of its entries, and a bias is whole pages."""
        in_page = (self._entries % _PAGE_SIZE).astype(np.intp)
        counts = np.bincount(in_page, minlength=int(_PAGE_SIZE))
        entries_at = Ragged.of_lengths(counts, np.argsort(in_page))
        voters = ran.first_in_each_page
        offsets = (voters % _PAGE_SIZE).astype(np.intp)
        step = int(counts[offsets].sum()) // _MOST_VOTES + 1
        pairs = entries_at.take(offsets[::step])
        votes = np.repeat(voters[::step], pairs.lengths) - self._entries[pairs.items]
        biases, counts = np.unique(votes, return_counts=True)
        return list(biases[np.argsort(-counts, kind="stable")[:_MOST_BIASES_TRIED]].tolist())


class _Guest(NamedTuple):
    layout: GuestLayout
    path: str
    """Where it lay when the user gave it."""
    bias: int | None
    trust: Trust = Trust.ASSUMED


class GuestPrograms:
    def __init__(self, search: JitSearch) -> None:
        self._search, self._notes = search, search.notes
        self._given = [
            _Guest(GuestLayout(path), str(path), bias) for path, bias in search.settings.origins
        ]
        self._unplaced = {
            guest.path: "no map of QEMU or file of translations was found" for guest in self._given
        }
        self._placed: dict[int, dict[str, _Guest]] = defaultdict(dict)
        self._recorded: dict[str, RecordedFile] = {}

    def place(self, pid: int, origins: U64, *, is_complete: bool = False) -> None:
        """Find those that ran in a process. `origins` are in the order in which they first ran.

        `is_complete` says that they are the starts of all the code that ran, as QEMU lists them.
        """
        guests = {guest.path: guest for guest in (*self._archived(pid), *self._given)}
        if not guests or not len(origins):
            return
        ran = GuestAddresses(origins)
        for path, guest in guests.items():
            try:
                bias = guest.layout.bias(ran, guest.bias, is_complete=is_complete) & LAST
                trust = guest.layout.trust(ran, bias) if is_complete else Trust.ASSUMED
                self._placed[pid][path] = guest._replace(bias=bias, trust=trust)
                self._unplaced.pop(path, None)
            except Refusal as refusal:
                self._notes.tried[pid].append(refusal.attempt_at(path))
                if path in self._unplaced:
                    is_unplaced = refusal.reason is Reason.UNPROVEN
                    cure = "; if you know its bias, write FILE@BIAS" if is_unplaced else ""
                    self._unplaced[path] = f"{refusal}{cure}"

    def move(self, pid: int, origins: U64) -> tuple[U64, Mask]:
        """The origins, with those that lie in a guest moved to its mapping; and which those are."""
        moved, in_guest = origins + np.uint64(GUEST_SPACE), np.zeros(len(origins), bool)
        for mapping in self._mappings_of(pid):
            in_guest |= (moved >= mapping.start) & (moved < mapping.end) & (origins != NO_ORIGIN)
        return np.where(in_guest, moved, origins), in_guest

    def finish(self) -> list[Mapping]:
        """The mappings of all that were placed. An archive gets their files and biases."""
        for path, why in self._unplaced.items():
            self._notes.warnings.append(f"--origin {path} is unused: {why}")
        for pid, guests in self._placed.items():
            for guest in guests.values():
                self._search.use("binary", pid, JitFile(guest.layout.file.path))
            listing = json.dumps([(path, hex(guest.bias or 0)) for path, guest in guests.items()])
            self._search.use("origins", pid, JitFile(Path("origins.json")), listing.encode())
        return [mapping for pid in self._placed for mapping in self._mappings_of(pid)]

    def _mappings_of(self, pid: int) -> Iterator[Mapping]:
        birth = self._search.birth(pid)
        for layout, path, own_bias, trust in self._placed.get(pid, {}).values():
            opened = OpenedFile(layout.file, trust)
            recorded = self._recorded.setdefault(path, RecordedFile(path, opened=opened))
            bias = ((own_bias or 0) + GUEST_SPACE) & LAST
            for segment in layout.file.code_segments:
                start = (segment.address + bias) & LAST
                if start < (end := min(start + segment.memory_size, LAST)):
                    yield Mapping(birth, pid, start, end, recorded, segment.offset, bias)

    def _archived(self, pid: int) -> list[_Guest]:
        if (listing := next(self._search.archived("origins", pid), None)) is None:
            return []
        try:
            entries = json.loads(read_file(listing.path, _LARGEST_LIST))
            pairs = zip(self._search.archived("binary", pid), entries, strict=False)
            return [_Guest(GuestLayout(f.path), str(at), int(bias, 16)) for f, (at, bias) in pairs]
        except (FileError, ValueError, TypeError, RecursionError) as error:
            self._notes.warnings.append(f"the archive's guest programs cannot be used: {error}")
            return []
