"""The files that describe generated code: perf maps, jitdumps, and plain lists of translations.

Addresses are run-time ones.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U8, U32, U64, Indexes, Records, last_addresses
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.compression import read_file
from symbolizer.errors import FileError, FormatError, blame, skipping
from symbolizer.files import StrPath, open_regular
from symbolizer.model.names import Names
from symbolizer.native.jit_scan import JitRecords, Translations, hex_lines, jitdump_records
from symbolizer.native.timeline import Timeline, Writes, writes_of

LARGEST_JIT_FILE = 2 << 30
LARGEST_TRANSLATION_FILE = 1 << 30
NO_ORIGIN = np.uint64(LAST)
"""The origin of a range that covers an earlier one, and is itself unknown."""
MOST_LINE_RANGES = 1 << 25
_ORDERS = {b"DTiJ": "<", b"JiTD": ">"}
_HEADER_SIZE, _COUNTS_CYCLES = 40, 1
_ELF_HEADER_SIZE = 0x40
_HOTSPOT_LINE = re.compile(rb"0x[0-9a-f]{16} 0x[0-9a-f]{16} ")


@dataclass(frozen=True, eq=False)
class JitRules:
    """The unwind rules of a jitdump, by function.

    CPython loads the same trampoline for every function, so equal bodies of code are kept once.
    """

    texts: Strings
    """Each body's instructions."""
    frames: Strings
    """Each body's .eh_frame, which lay after its instructions at a multiple of 8 bytes."""
    big_endian: bool
    functions: U32
    """For each load that has rules, the number of its name. They ascend, and then `addresses`."""
    addresses: U64
    bodies: U32

    @classmethod
    def of_loads(
        cls, blob: U8, codes: Records, load: Indexes, ranges: Writes, *, big_endian: bool
    ) -> Self | None:
        """From some rows of `sym_jit_code`, and for each the range where it came to lie."""
        ruled = np.flatnonzero(codes["rules_size"][load])
        if not len(ruled):
            return None
        addresses, functions = ranges["first"][ruled], ranges["value"][ruled] - np.uint32(1)
        once, load_ids = np.unique_inverse(load[ruled])  # a load may be moved many times
        texts = Strings(blob, codes["text_start"][once], codes["size"][once].astype(np.uint32))
        frames = Strings(blob, codes["rules_start"][once], codes["rules_size"][once])
        kept, body_ids = distinct_rows(texts.numbers(), frames.numbers())
        bodies = body_ids[load_ids]
        rows, _ = distinct_rows(functions, addresses, bodies)
        rows = rows[np.lexsort((addresses[rows], functions[rows]))]
        texts, frames = (Strings.concatenate([column.take(kept)]) for column in (texts, frames))
        return cls(texts, frames, big_endian, functions[rows], addresses[rows], bodies[rows])

    def loads_of(self, function: int) -> Iterator[tuple[int, int]]:
        """Each address and body. Loads that overlap are left out, as either may have run."""
        start, end = np.searchsorted(self.functions, np.array([function, function + 1], np.uint32))
        addresses, bodies = self.addresses[start:end], self.bodies[start:end]
        ends = addresses + self.texts.sizes[bodies]
        is_alone = ends > addresses
        is_alone[1:] &= addresses[1:] >= np.maximum.accumulate(ends)[:-1]
        is_alone[:-1] &= ends[:-1] <= addresses[1:]
        return zip(addresses[is_alone].tolist(), bodies[is_alone].tolist(), strict=True)


@dataclass(frozen=True, eq=False)
class JitCode:
    """Ranges of code in the order written. A later one covers an earlier; row 0 removes code."""

    first: U64
    last: U64
    row: U32
    names: Names
    time: U64 | None = None
    """None for a perf map."""
    counts_cycles: bool = False
    """The file says that its times are the CPU's cycle counter."""
    pid: int | None = None
    """The writer's pid, as seen inside its container."""
    warning: str | None = None
    rules: JitRules | None = None
    """Its functions are numbered as in `names`."""
    is_snapshot: bool = False
    """It is a dump of HotSpot's, which lacks the code that was freed before."""


def is_jitdump(path: StrPath) -> bool:
    with skipping(path), open_regular(path) as file:
        return file.read(4) in _ORDERS
    return False


def read_jit_file(path: StrPath, *, lines: bool) -> JitCode:
    data = read_file(path, LARGEST_JIT_FILE)
    with blame(path):
        return _jitdump(data, lines) if data[:4] in _ORDERS else _perf_map(data)


def read_translations(path: StrPath) -> Translations:
    """Any line that is not `START SIZE ORIGIN` is an error: a guess could give a wrong name."""
    text = read_file(path, LARGEST_TRANSLATION_FILE)
    with blame(path):
        parsed = hex_lines(text, 3)
    has_more = (parsed.rest.sizes > 0) & (parsed.rest.leading(b"#") == 0)
    if len(bad := np.concatenate([parsed.rejected, parsed.line[has_more]])):
        raise FileError(
            path,
            f"line {bad.min()} is not `START SIZE ORIGIN` in hex, in UTF-8, "
            "and this is no log of DynamoRIO or QEMU",
        )
    first, size, origin = parsed.numbers[:, parsed.numbers[1] > 0]
    return Translations(first, last_addresses(first, size), origin)


def _perf_map(text: bytes) -> JitCode:
    parsed = hex_lines(text, 2)
    has_name = parsed.rest.sizes > 0
    rejected = np.sort(np.concatenate([parsed.rejected, parsed.line[~has_name]]))
    if len(rejected) and not has_name.any():
        raise FormatError(
            f"neither a jitdump nor a perf map: line {rejected[0]} is not `START SIZE NAME`"
        )
    warnings = []
    if len(rejected):
        warnings.append(
            f"left out {len(rejected):,} malformed lines, of which line {rejected[0]} is first"
        )
    # A runtime that is killed, or still writing, leaves its map at any byte.
    if has_name.any() and ord("\n") not in parsed.rest.blob[parsed.rest.starts[-1] :]:
        has_name[-1] = False
        warnings.append("left out its last line, which has no line end and so may be cut short")
    rows = np.flatnonzero(has_name & (parsed.numbers[1] > 0))
    first, size = parsed.numbers.take(rows, axis=1)
    names, ids = parsed.rest.take(rows).distinct()
    return JitCode(
        first=first,
        last=last_addresses(first, size),
        row=ids + np.uint32(1),
        names=Names.of_functions(names),
        warning="; ".join(warnings) or None,
        is_snapshot=len(rows) > 0 and _HOTSPOT_LINE.search(text[:64]) is not None,
    )


def _jitdump(data: bytes, lines: bool) -> JitCode:
    byte_order = _ORDERS[data[:4]]
    big_endian = byte_order == ">"
    if len(data) < _HEADER_SIZE:
        raise FormatError("the jitdump is cut short within its header")
    header_size, pid, flags = struct.unpack_from(f"{byte_order}8xI8xi8xQ", data)
    records = jitdump_records(data, max(header_size, _HEADER_SIZE), big_endian=big_endian)
    blob, codes = np.frombuffer(data, np.uint8), records.codes
    every_name = Strings(blob, codes["name_start"].copy(), codes["name_size"].copy())
    names, name_ids = every_name.distinct()
    # A load is its own load. That of a move has its index; without one, the row is too high.
    load, is_move = np.arange(len(codes)), codes["is_move"] != 0
    if is_move.any():
        loads, index, time = load[~is_move], codes["index"], codes["time"]
        load[is_move] = _latest(loads, index[loads], time[loads], index[is_move], time[is_move])
    live = np.flatnonzero((load < len(codes)) & (codes["size"] > 0))

    def ranges_at(field: str, rows: Indexes, value: U32 | int) -> Writes:
        """Their `time` is the row of their record, until all are in order."""
        first = codes[field][rows]
        last = last_addresses(first, codes["size"][rows])
        return writes_of(time=rows, pid=0, first=first, last=last, value=value)

    load = load[live]
    placed = ranges_at("address", live, name_ids[load] + np.uint32(1))
    parts = [ranges_at("old_address", live[is_move[live]], 0), placed]
    table = Names.of_functions(Strings.concatenate([names]))
    if lines and len(records.lines):
        table, line_ranges = _with_lines(table, records, blob, load, placed)
        parts.append(line_ranges)
    ranges = np.concatenate(parts)
    order = np.argsort(ranges["time"], kind="stable")
    warning = None
    if data[records.end :].strip(b"\0"):
        warning = f"cut short or damaged after {len(codes):,} loads of code"
    elif lines and records.damaged_lines:
        warning = f"the lines of {records.damaged_lines:,} functions are damaged, and were left out"
    return JitCode(
        first=ranges["first"][order],
        last=ranges["last"][order],
        row=ranges["value"][order],
        names=table,
        time=codes["time"][ranges["time"][order]],
        counts_cycles=bool(flags & _COUNTS_CYCLES),
        pid=pid,
        warning=warning,
        rules=JitRules.of_loads(blob, codes, load, placed, big_endian=big_endian),
    )


def _latest(rows: Indexes, keys: U64, times: U64, wanted_keys: U64, until: U64) -> U32:
    """For each wanted key, the last of these rows that had it by then; or `NONE`."""
    history = Timeline(writes_of(time=times, pid=0, first=keys, last=keys, value=rows + 1))
    return history.values(np.zeros(len(until), np.int32), wanted_keys, until) - np.uint32(1)


def _with_lines(
    functions: Names, records: JitRecords, blob: U8, load: Indexes, placed: Writes
) -> tuple[Names, Writes]:
    """Add a row for each function, file and line, and a range from each line to the next."""
    codes, lines, first, last = records.codes, records.lines, placed["first"], placed["last"]
    # A record of lines is for the next load at its address, which need not be the next record.
    # So time runs backwards here.
    loads = np.flatnonzero(codes["is_move"] == 0)[::-1]
    load_times = ~codes["lines_before"][loads]
    line_times = ~np.arange(1, len(lines) + 1, dtype=np.uint64)
    addresses = lines["code_address"].copy()
    line_load = _latest(loads, codes["address"][loads], load_times, addresses, line_times)
    lines, line_load = lines[line_load != NONE], line_load[line_load != NONE]
    offset = lines["address"] - lines["code_address"]
    # V8 and LLVM add the size of the ELF header that `perf inject` puts before the code.
    lowest = offset.min(initial=_ELF_HEADER_SIZE + 1)
    if lowest == _ELF_HEADER_SIZE or (
        lowest > _ELF_HEADER_SIZE and (offset > codes["size"][line_load]).any()
    ):
        offset -= np.uint64(_ELF_HEADER_SIZE)
    counts = np.bincount(line_load, minlength=len(codes))
    if counts[load].sum() > MOST_LINE_RANGES:
        raise FormatError(f"has more than {MOST_LINE_RANGES:,} ranges of lines")
    of_code = Ragged.of_lengths(counts, np.lexsort((offset, line_load))).take(load)
    owner, entry = np.repeat(np.arange(len(load)), of_code.lengths), of_code.items
    inside = offset[entry] <= (last - first)[owner]
    owner, entry = owner[inside], entry[inside]
    start, end = first[owner] + offset[entry], last[owner]
    followed = np.flatnonzero(owner[:-1] == owner[1:])
    end[followed] = np.maximum(start[followed + 1] - np.uint64(1), start[followed])

    paths = Strings(blob, lines["file_start"].copy(), lines["file_size"].copy())
    files, file_ids = Strings.concatenate([functions.files, paths]).distinct()
    columns = (
        np.concatenate([functions.function, placed["value"][owner] - np.uint32(1)]),
        np.concatenate([functions.file, file_ids[1:][entry]]),
        np.concatenate([functions.line, lines["line"][entry]]),
    )
    kept, frame = distinct_rows(*columns)
    lengths = np.minimum(np.arange(len(kept) + 1), 1)
    table = replace(
        functions,
        chains=Ragged.of_lengths(lengths, np.arange(len(kept))),
        function=columns[0][kept],
        file=columns[1][kept],
        line=columns[2][kept],
        files=files,
    )
    rows = frame[len(functions.function) :] + np.uint32(1)
    return table, writes_of(time=placed["time"][owner], pid=0, first=start, last=end, value=rows)
