"""Puts names to the frames of a log, for `symbolizer filter`."""

import os
import time
from collections import Counter
from functools import lru_cache
from typing import IO

import numpy as np

from symbolizer.analysis.summary import Coverage
from symbolizer.api.lookup_result import Locations
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.log_evidence import as_linked, has_flag, sure_callers, weigh_frames
from symbolizer.columns import text
from symbolizer.columns.arrays import U32, Indexes, Mask, Records
from symbolizer.columns.ids import groups, present
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.engine.rows import name_in_modules
from symbolizer.model.changes import RecordedFile
from symbolizer.model.demangle import demangle
from symbolizer.model.locations import LocationColumns
from symbolizer.model.names import Names
from symbolizer.model.printable import printable
from symbolizer.model.provenance import Attempt
from symbolizer.model.status import STATUSES, Status
from symbolizer.modules.evidence import Evidence
from symbolizer.native.log_scan import LOG_BARE, LOG_FILE_OFFSET, LOG_NAMED, LOG_RETURN, LogScan

_SHORT_ID_SIZES = (8, 16)
_MOST_LISTED, _MOST_REMEMBERED = 3, 1 << 16
_JOINT = b" inlined in "
_IDENTITY = ("address", "path", "build_id", "symbol", "page_offset", "flags")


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
        distinct, uses = records[firsts], np.bincount(frame)
        in_bpftrace = has_flag(distinct, LOG_FILE_OFFSET)
        kinds = [rows for _, rows in groups(in_bpftrace.view(np.uint8))]
        is_caller = np.zeros(len(distinct), bool)
        if not words.sizes[distinct["build_id"]].all():
            is_caller[frame[sure_callers(whole_lines, records)]] = True
        names = Strings.concatenate(
            [self._names(distinct[r], uses[r], is_caller[r], words) for r in kinds]
        )
        _splice(whole_lines, records, names.take(np.argsort(np.concatenate(kinds))), frame, out)

    def summary(self) -> str | None:
        line = Coverage(self._statuses, withheld=list(self._withheld.values())).line()
        listed = ", ".join(map(str, list(self._lacking)[:_MOST_LISTED]))
        more = " and others" if len(self._lacking) > _MOST_LISTED else ""
        return f"{line}; --search can give the files for {listed}{more}" if listed else line

    def _lookup(self, frames: Records, is_caller: Mask, words: Strings) -> Locations:
        """They are all of bpftrace, or none is."""
        are_offsets = bool(frames["flags"][0] & LOG_FILE_OFFSET)
        paths = _used(words, frames["path"])
        build_ids = _build_ids(words, frames["build_id"], padded=are_offsets)
        addresses = np.empty(len(frames), np.uint64)
        firsts, places = distinct_rows(frames["path"], frames["build_id"])
        modules, logged_at = [], self.logged_at or time.time()
        for place, rows in groups(places):
            first = frames[firsts[place]]
            path, build_id = os.fsdecode(paths[first["path"]]), build_ids[first["build_id"]]
            evidence = Evidence(RecordedFile(path, build_id=build_id))
            own = as_linked(self._table, evidence.recorded, frames[rows])
            addresses[rows] = own["address"] - has_flag(own, LOG_RETURN)
            if path and not build_id:
                evidence, addresses[rows] = weigh_frames(
                    self._table, path, own, is_caller[rows], words, logged_at
                )
            modules.append(evidence)
        answer = name_in_modules(
            self._table,
            modules,
            places.copy,
            addresses,
            file_offsets=are_offsets,
            lines=self._lines,
        )
        withheld = {part.module for part in answer.parts if part.unnamed is Status.UNVERIFIED}
        for evidence in modules:
            if (path := evidence.recorded.path) in withheld and path not in self._withheld:
                self._withheld[path] = self._table.choose(evidence).tried[0]
        return Locations(*answer)

    def _names(self, frames: Records, uses: Indexes, is_caller: Mask, words: Strings) -> Strings:
        """What to add to each frame."""
        found = self._lookup(frames, is_caller, words)
        location, locations = found.columns()
        descriptions, has_line = _described(locations.names)
        is_named = (locations.status == STATUSES.index(Status.OK))[location]
        had_name = has_flag(frames, LOG_NAMED)
        gains = is_named & (has_line[location] | ~had_name)
        self._count(locations, location, uses * (gains | ~had_name))
        before = text.only(~has_flag(frames, LOG_BARE), text.repeated(b" in ", len(frames)))
        return text.only(gains, text.paste(before, descriptions.take(location)))

    def _count(self, locations: LocationColumns, location: Indexes, uses: Indexes) -> None:
        pairs = locations.part[location].astype(np.int64) * len(STATUSES)
        counts = np.bincount(pairs + locations.status[location], uses).astype(np.int64)
        for pair in np.flatnonzero(counts).tolist():
            part, status = locations.parts[pair // len(STATUSES)], STATUSES[pair % len(STATUSES)]
            self._statuses[status] += counts.item(pair)
            is_lacking = status not in (Status.OK, Status.UNVERIFIED)
            if is_lacking and len(self._lacking) <= _MOST_LISTED:
                self._lacking[part.module] = None


def _used(words: Strings, ids: Indexes) -> list[bytes]:
    """Each word at its place if it is among these, and else empty."""
    listed = [b""] * len(words)
    for number in present(ids.astype(np.uint32), len(words)).tolist():
        listed[number] = words.blob[words.starts[number] :][: words.sizes[number]].tobytes()
    return listed


def _build_ids(words: Strings, ids: Indexes, *, padded: bool) -> list[bytes | None]:
    """The kernel, which bpftrace has them from, pads a short id with zeros."""

    def unpadded(build_id: bytes) -> bytes:
        sizes = (size for size in _SHORT_ID_SIZES if padded and not any(build_id[size:]))
        return build_id[: next(sizes, None)]

    return [unpadded(bytes.fromhex(word.decode())) or None for word in _used(words, ids)]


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
