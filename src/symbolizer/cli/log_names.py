"""Puts names to the frames of a log, for `symbolizer filter`."""

import os
import platform
import time
from collections import Counter
from functools import lru_cache
from typing import IO

import numpy as np

from symbolizer.analysis.summary import Coverage
from symbolizer.api.lookup_result import Locations
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.columns import text
from symbolizer.columns.arrays import LAST, U32, U64, Indexes, Mask, Records
from symbolizer.columns.ids import groups
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.engine.routing import name_in_modules
from symbolizer.errors import skipping
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.demangle import demangle
from symbolizer.model.locations import LocationColumns
from symbolizer.model.names import Names
from symbolizer.model.object_file import FunctionSymbols, ObjectFile, Processor
from symbolizer.model.printable import printable
from symbolizer.model.profile import System
from symbolizer.model.provenance import Attempt
from symbolizer.model.status import STATUSES, Status
from symbolizer.modules.call_sites import follows_call, may_be_pointer
from symbolizer.modules.evidence import Evidence
from symbolizer.native.scan import KINDS_OF_FRAME, LogScan

_PAGE_SIZE = 4096
_SHORT_ID_SIZES = (8, 16)
_HITS_FOR_A_MISS = 8
"""A sanitizer's quick unwinder can give junk."""
_MOST_LISTED, _MOST_REMEMBERED = 3, 1 << 16
_JOINT = b" inlined in "
_IDENTITY = ("address", "path", "build_id", "symbol", "page_offset", *KINDS_OF_FRAME)


class LogNamer:
    """Each batch of lines is named afresh, as the files of a running log may be rebuilt."""

    def __init__(self, symbolizer: Symbolizer, *, lines: bool) -> None:
        self._table, self._lines, self._scan = symbolizer._table, lines, LogScan()
        self._statuses = Counter[Status]()
        self._withheld, self._lacking = dict[str, Attempt](), dict[str | None, None]()
        self.logged_at: float | None = None
        """When the log was last written, in Unix seconds. None for one that is arriving."""

    def write(self, whole_lines: bytes, out: IO[bytes]) -> None:
        """Copy the next lines of the log, with names."""
        records, words = self._scan.frames_in(whole_lines)
        if not len(records):
            out.write(whole_lines)
            return
        firsts, frame = distinct_rows(*(records[name] for name in _IDENTITY))
        distinct, uses = records.take(firsts), np.bincount(frame)
        distinct["is_caller"][frame[records["is_caller"]]] = True  # if any of its uses is
        kinds = [rows for _, rows in groups(distinct["is_file_offset"])]
        names = Strings.concatenate([self._names(distinct.take(r), uses[r], words) for r in kinds])
        _splice(whole_lines, records, names.take(np.argsort(np.concatenate(kinds))), frame, out)

    def summary(self) -> str | None:
        line = Coverage(self._statuses, withheld=list(self._withheld.values())).line()
        listed = ", ".join(map(str, list(self._lacking)[:_MOST_LISTED]))
        more = " and others" if len(self._lacking) > _MOST_LISTED else ""
        return f"{line}; --search can give the files for {listed}{more}" if listed else line

    def _names(self, frames: Records, uses: Indexes, words: Strings) -> Strings:
        """What to add to each frame. They are all of bpftrace, or none is."""
        location, locations = self._lookup(frames, words).columns()
        descriptions, has_line = _described(locations.names)
        is_named = (locations.status == STATUSES.index(Status.OK))[location]
        gains = is_named & (has_line[location] | ~frames["has_name"])
        self._count(locations, location, uses * (gains | ~frames["has_name"]))
        before = text.only(~frames["is_bare"], text.repeated(b" in ", len(frames)))
        return text.only(gains, text.paste(before, descriptions.take(location)))

    def _lookup(self, frames: Records, words: Strings) -> Locations:
        addresses, modules = np.empty(len(frames), np.uint64), []
        _, places = distinct_rows(frames["path"], frames["build_id"])
        for _, rows in groups(places):
            evidence, addresses[rows] = self._of_one_file(frames.take(rows), words)
            modules.append(evidence)
        answer = name_in_modules(
            self._table,
            modules,
            places.copy,
            addresses,
            file_offsets=bool(frames["is_file_offset"][0]),
            lines=self._lines,
        )
        withheld = {part.module for part in answer.parts if part.unnamed is Status.UNVERIFIED}
        for evidence in modules:
            if (path := evidence.recorded.path) in withheld and path not in self._withheld:
                self._withheld[path] = self._table.choose(evidence).tried[0]
        return Locations(*answer)

    def _of_one_file(self, frames: Records, words: Strings) -> tuple[Evidence, U64]:
        """What these frames say of their file, and the address to name for each, or `LAST`."""
        recorded, file = _recorded_file(frames[0], words), None
        addresses, is_return = frames["address"].copy(), frames["is_return"]
        from_start = frames["is_from_start"]
        evidence = Evidence(recorded, is_path_given=not recorded.build_id)
        if from_start.any() or not recorded.build_id:
            file = self._table.choose(evidence).file
        with skipping(recorded.path):
            if from_start.any() and file and file.segments:
                addresses[from_start] += file.segments[0].address // _PAGE_SIZE * _PAGE_SIZE
        if recorded.build_id:
            return evidence, addresses - is_return

        # The file at a path may have been rebuilt, so it is judged by the log's age and callers.
        evidence.system = System(
            platform.system().lower(), recorded_at=self.logged_at or time.time()
        )
        by_symbol = frames["has_name"] & is_return & ~from_start
        addresses[by_symbol], is_call = LAST, None
        with skipping(recorded.path):
            if file and by_symbol.any():
                addresses[by_symbol] = _after_symbols(file, frames[by_symbol], words)
            if file:
                is_call = _add_callers(evidence, file, frames, addresses)
        # A signal's trampoline, and the frame that the signal stopped, follow no call.
        is_return = is_return & ((addresses != LAST) if is_call is None else is_call)
        return evidence, addresses - is_return

    def _count(self, locations: LocationColumns, location: Indexes, uses: Indexes) -> None:
        pairs = locations.part[location].astype(np.int64) * len(STATUSES)
        counts = np.bincount(pairs + locations.status[location], uses).astype(np.int64)
        for pair in np.flatnonzero(counts).tolist():
            part, status = locations.parts[pair // len(STATUSES)], STATUSES[pair % len(STATUSES)]
            self._statuses[status] += counts.item(pair)
            is_lacking = status not in (Status.OK, Status.UNVERIFIED)
            if is_lacking and len(self._lacking) <= _MOST_LISTED:
                self._lacking[part.module] = None


def _recorded_file(frame: np.void, words: Strings) -> RecordedFile:
    path = os.fsdecode(words.join(np.array([frame["path"]])).tobytes())
    build_id = bytes.fromhex(words[frame["build_id"]])
    if frame["is_file_offset"]:  # The kernel, which bpftrace asks, pads an id with zeros.
        sizes = (size for size in _SHORT_ID_SIZES if not any(build_id[size:]))
        build_id = build_id[: next(sizes, None)]
    return RecordedFile(path, build_id=build_id or None)


def _after_symbols(file: ObjectFile, frames: Records, words: Strings) -> U64:
    """The link-time address of each `SYMBOL+OFFSET`, if the run-time address bears it out."""
    symbols = FunctionSymbols.concatenate(file.functions())
    numbers = Strings.concatenate([symbols.names, words]).numbers()
    starts = np.zeros(len(numbers), np.uint64)
    starts[numbers[: len(symbols.start)]] = symbols.start
    start = starts[numbers[len(symbols.start) :][frames["symbol"]]]
    addresses = start + frames["address"]
    fits = (start > 0) & (addresses % np.uint64(_PAGE_SIZE) == frames["page_offset"])
    return np.where(fits, addresses, np.uint64(LAST))


def _add_callers(
    evidence: Evidence, file: ObjectFile, frames: Records, link_addresses: U64
) -> Mask | None:
    """Add the frames' return addresses, and return which follow a call, if the file can tell."""
    # A sanitizer has stepped back into the call: by a byte, or by an instruction of arm64.
    last_bytes = link_addresses | np.uint64(3 if file.processor is Processor.AARCH64 else 0)
    returns = np.where(frames["is_return"], link_addresses, last_bytes + np.uint64(1))
    if (is_call := follows_call(file, returns)) is None:
        return None
    is_miss = ~is_call & frames["is_caller"] & (link_addresses != LAST)
    # A log has too few callers for the usual tests, so a single miss casts doubt on the path.
    misses = np.count_nonzero(~may_be_pointer(file, returns[is_miss]))
    # libc holds the trampoline, so what a signal stopped there comes straight after it.
    is_excused = misses == 1 and "/libc." in str(file.path)
    evidence.is_path_given = bool(is_excused or misses * _HITS_FOR_A_MISS <= is_call.sum())
    evidence.mappings = [Mapping(0, 0, 0, LAST, evidence.recorded, bias=0)]
    evidence.return_addresses = returns[is_call | is_miss]
    evidence.return_mappings = np.zeros(len(evidence.return_addresses), np.uint32)
    return is_call


def _described(names: Names) -> tuple[Strings, Mask]:
    """For each row, `inner a.h:3 inlined in outer a.c:9`, and whether it has a line."""
    functions = Strings.of_bytes(list(map(_shown_function, names.raw_names.decoded())))
    files = Strings.of(map(printable, names.files.decoded()))
    source = text.paste(b" ", files.take(names.file), b":", text.numbers(names.line))
    frames = text.paste(_JOINT, functions.take(names.function), text.only(names.line > 0, source))
    joined = text.join_rows(names.chains, frames)
    first_joint = (joined.sizes > 0) * np.uint32(len(_JOINT))
    innermost = np.append(names.line[names.chains.items], np.uint32(0))[names.chains.starts[:-1]]
    descriptions = Strings(joined.blob, joined.starts + first_joint, joined.sizes - first_joint)
    return descriptions, (innermost > 0) & (joined.sizes > 0)


@lru_cache(_MOST_REMEMBERED)
def _shown_function(raw_name: str) -> bytes:
    return printable(demangle(raw_name) or "??").encode()


def _splice(
    whole_lines: bytes, frames: Records, names: Strings, picks: U32, out: IO[bytes]
) -> None:
    """Write the text with name `picks[i]` in the place of frame i."""
    resumes = frames["place"] + frames["replaced"] * (names.sizes[picks] > 0)
    starts = np.append(np.uint64(0), resumes[:-1])
    sizes = (frames["place"] - starts).astype(np.uint32)
    before = Strings(np.frombuffer(whole_lines, np.uint8), starts, sizes)
    each_name = Ragged.of_columns(np.arange(len(names)))
    text.write_records(out, before, each_name, picks, names, text.repeated(b"", len(picks)))
    out.write(whole_lines[resumes.item(-1) :])
