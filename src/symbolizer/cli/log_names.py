"""Puts names to the frames of a log, for `symbolizer filter`."""

import os
from collections import Counter
from functools import lru_cache
from typing import IO

import numpy as np

from symbolizer.analysis.summary import Coverage
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.terminal import say
from symbolizer.columns import text
from symbolizer.columns.arrays import LAST, U32, U64, Indexes, Mask, Records
from symbolizer.columns.ids import groups, present
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.errors import skipping
from symbolizer.model.changes import RecordedFile
from symbolizer.model.demangle import demangle
from symbolizer.model.locations import LocationColumns
from symbolizer.model.names import Names
from symbolizer.model.object_file import FunctionSymbols, ObjectFile
from symbolizer.model.printable import printable
from symbolizer.model.status import STATUSES, Status, Trust
from symbolizer.modules.calls import follows_call
from symbolizer.modules.evidence import Evidence
from symbolizer.native.log_scan import LOG_BARE, LOG_FILE_OFFSET, LOG_NAMED, LOG_RETURN, LogScan

_PAGE_SIZE = 4096
_SHORT_ID_SIZES = (8, 16)
_MOST_LISTED, _MOST_REMEMBERED = 3, 1 << 16
_JOINT = b" inlined in "
_IDENTITY = ("address", "path", "build_id", "symbol", "page_offset", "flags")


class LogNamer:
    """Each batch of lines is named afresh, as the files of a running log may be rebuilt."""

    def __init__(self, symbolizer: Symbolizer, *, lines: bool) -> None:
        self._symbolizer, self._lines, self._scan = symbolizer, lines, LogScan()
        self._statuses = Counter[Status]()
        self._doubted, self._lacking = set[str | None](), dict[str | None, None]()

    def write(self, whole_lines: bytes, out: IO[bytes]) -> None:
        """Copy the next lines of the log, with names."""
        records, words = self._scan.frames_in(whole_lines)
        if not len(records):
            out.write(whole_lines)
            return
        firsts, frame = distinct_rows(*(records[name] for name in _IDENTITY))
        distinct, uses = records[firsts], np.bincount(frame)
        in_bpftrace = _has(distinct, LOG_FILE_OFFSET)
        kinds = [rows for _, rows in groups(in_bpftrace.view(np.uint8))]
        names = Strings.concatenate([self._names(distinct[r], uses[r], words) for r in kinds])
        _splice(whole_lines, records, names.take(np.argsort(np.concatenate(kinds))), frame, out)

    def summary(self) -> str | None:
        line = Coverage(self._statuses).line()
        listed = ", ".join(map(str, list(self._lacking)[:_MOST_LISTED]))
        more = " and others" if len(self._lacking) > _MOST_LISTED else ""
        return f"{line}; --search can give the files for {listed}{more}" if listed else line

    def _names(self, frames: Records, uses: Indexes, words: Strings) -> Strings:
        """What to add to each frame. They are all of bpftrace, or none is."""
        are_offsets = bool(frames["flags"][0] & LOG_FILE_OFFSET)
        paths = np.array([os.fsdecode(path) for path in _used(words, frames["path"])], object)
        build_ids = np.array(_build_ids(words, frames["build_id"], padded=are_offsets), object)
        is_return = _has(frames, LOG_RETURN)
        addresses = frames["address"] - is_return
        if not are_offsets:
            returns = np.flatnonzero(is_return)
            for path, among in groups(frames["path"][returns]):
                rows = returns[among]
                addresses[rows] = self._glibc_addresses(paths[path], frames[rows], words)
        found = self._symbolizer.lookup(
            build_ids[frames["build_id"]],
            addresses,
            file_offsets=are_offsets,
            lines=self._lines,
            paths=paths[frames["path"]],
        )
        location, locations = found.columns()
        descriptions, has_line = _described(locations.names)
        is_named = (locations.status == STATUSES.index(Status.OK))[location]
        had_name = _has(frames, LOG_NAMED)
        gains = is_named & (has_line[location] | ~had_name)
        self._count(locations, location, uses * (gains | ~had_name))
        before = text.only(~_has(frames, LOG_BARE), text.repeated(b" in ", len(frames)))
        return text.only(gains, text.paste(before, descriptions.take(location)))

    def _glibc_addresses(self, path: str, frames: Records, words: Strings) -> U64:
        """The link-time address to name for each frame; `LAST` where that is not known."""
        addresses, is_call = frames["address"].copy(), None
        by_symbol = _has(frames, LOG_NAMED)
        addresses[by_symbol] = LAST
        evidence = Evidence(RecordedFile(path), is_path_given=True)
        module = self._symbolizer._table.open(evidence, lines=self._lines)
        if binary := module.binary:
            with skipping(path):
                if by_symbol.any():
                    addresses[by_symbol] = _after_symbols(binary.file, frames[by_symbol], words)
                # A signal's trampoline, and the frame that the signal stopped, follow no call.
                is_call = follows_call(binary.file, addresses)
        is_return = addresses != LAST
        if is_call is not None:
            is_return &= is_call
        addresses[is_return] -= np.uint64(1)
        return addresses

    def _count(self, locations: LocationColumns, location: Indexes, uses: Indexes) -> None:
        pairs = locations.part[location].astype(np.int64) * len(STATUSES)
        counts = np.bincount(pairs + locations.status[location], uses).astype(np.int64)
        for pair in np.flatnonzero(counts).tolist():
            part, status = locations.parts[pair // len(STATUSES)], STATUSES[pair % len(STATUSES)]
            self._statuses[status] += counts.item(pair)
            if status is not Status.OK and len(self._lacking) <= _MOST_LISTED:
                self._lacking[part.module] = None
            is_assumed = status is Status.OK and part.trust is Trust.ASSUMED
            if is_assumed and part.module not in self._doubted:
                self._doubted.add(part.module)  # said now, as a log may never end
                say(f"warning: {part.module}: no build-id shows that it is the file that ran")


def _has(frames: Records, flag: int) -> Mask:
    is_set: Mask = (frames["flags"] & flag) != 0
    return is_set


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


def _described(names: Names) -> tuple[Strings, Mask]:
    """For each row, `inner a.h:3 inlined in outer a.c:9`, and whether it has a line."""
    functions = Strings.of_bytes(list(map(_shown_function, names.raw_names.decoded())))
    files = Strings.of(map(printable, names.files.decoded()))
    source = text.paste(b" ", files.take(names.file), b":", text.numbers(names.line))
    frames = text.paste(_JOINT, functions.take(names.function), text.only(names.line > 0, source))
    joined = text.join_rows(names.chains, frames)
    first_joint = (joined.sizes > 0) * np.uint32(len(_JOINT))
    innermost = np.append(names.line[names.chains.items], 0)[names.chains.starts[:-1]]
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
