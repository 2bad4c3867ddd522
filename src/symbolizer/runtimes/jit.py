"""The names and unwind rules that JITs give their code, in perf maps and jitdumps.

Addresses are run-time ones.
"""

import re
import struct
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from symbolizer.columns.arrays import U8, U32, U64, Indexes, Records, last_addresses
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.compression import read_file
from symbolizer.errors import FormatError, blame, skipping
from symbolizer.files import StrPath, open_regular
from symbolizer.model.names import Names
from symbolizer.native.jit_scan import JitRecords, hex_lines, jitdump_records
from symbolizer.native.timeline import Timeline, writes_of

LARGEST_JIT_FILE = 2 << 30
MOST_LINE_RANGES = 1 << 25
_ORDERS = {b"DTiJ": "<", b"JiTD": ">"}
_HEADER_SIZE, _COUNTS_CYCLES = 40, 1
_ELF_HEADER_SIZE = 0x40
_HOTSPOT_LINE = re.compile(rb"0x[0-9a-f]{16} 0x[0-9a-f]{16} ")


class RuledLoads(NamedTuple):
    """Loads of code that have rules, by run-time address."""

    addresses: U64
    bodies: U32
    """Their places in `JitRules.texts` and `JitRules.frames`."""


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
    """For each of `loads`, ascending, the number of its name."""
    loads: RuledLoads

    @classmethod
    def of_loads(
        cls,
        blob: U8,
        codes: Records,
        load_rows: Indexes,
        addresses: U64,
        functions: U32,
        *,
        big_endian: bool,
    ) -> Self | None:
        """From some rows of `sym_jit_code`, where each came to lie, and the number of its name."""
        ruled = np.flatnonzero(codes["rules_size"][load_rows])
        if not len(ruled):
            return None
        addresses, functions = addresses[ruled], functions[ruled]
        once, load_ids = np.unique_inverse(load_rows[ruled])  # a load may be moved many times
        texts = Strings(blob, codes["text_start"][once], codes["size"][once].astype(np.uint32))
        frames = Strings(blob, codes["rules_start"][once], codes["rules_size"][once])
        kept, body_ids = distinct_rows(texts.numbers(), frames.numbers())
        bodies = body_ids[load_ids]
        rows, _ = distinct_rows(functions, addresses, bodies)
        rows = rows[np.lexsort((addresses[rows], functions[rows]))]
        texts, frames = (Strings.concatenate([column.take(kept)]) for column in (texts, frames))
        return cls(
            texts, frames, big_endian, functions[rows], RuledLoads(addresses[rows], bodies[rows])
        )

    def loads_of(self, function: int) -> RuledLoads:
        """A function's loads. Those that overlap are left out, as either may have run."""
        start, end = np.searchsorted(self.functions, np.array([function, function + 1], np.uint32))
        addresses, bodies = self.loads.addresses[start:end], self.loads.bodies[start:end]
        ends = addresses + self.texts.sizes[bodies]
        is_alone = ends > addresses
        is_alone[1:] &= addresses[1:] >= np.maximum.accumulate(ends)[:-1]
        is_alone[:-1] &= ends[:-1] <= addresses[1:]
        return RuledLoads(addresses[is_alone], bodies[is_alone])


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
    if has_name.any() and _lacks_line_end(parsed.rest):
        has_name[-1] = False
        warnings.append("left out its last line, which has no line end and so may be cut short")
    rows = np.flatnonzero(has_name & (parsed.numbers[1] > 0))
    first, size = parsed.numbers.take(rows, axis=1)
    names, ids = parsed.rest.take(rows).distinct()
    row = ids + np.uint32(1)
    return JitCode(
        first=first,
        last=last_addresses(first, size),
        row=row,
        names=Names.of_functions(names),
        warning="; ".join(warnings) or None,
        is_snapshot=len(rows) > 0 and _HOTSPOT_LINE.search(text[:64]) is not None,
    )


def _lacks_line_end(names: Strings) -> bool:
    """A runtime that is killed, or still writing, leaves its map at any byte."""
    return ord("\n") not in names.blob[names.starts[-1] :]


def _jitdump(data: bytes, lines: bool) -> JitCode:
    order = _ORDERS[data[:4]]
    if len(data) < _HEADER_SIZE:
        raise FormatError("the jitdump is cut short within its header")
    header_size, pid, flags = struct.unpack_from(f"{order}8xI8xi8xQ", data)
    records = jitdump_records(data, max(header_size, _HEADER_SIZE), big_endian=order == ">")
    blob, codes = np.frombuffer(data, np.uint8), records.codes
    names, name_ids = Strings(
        blob, codes["name_start"].copy(), codes["name_size"].copy()
    ).distinct()
    load = _load_of_each(records)
    live = np.flatnonzero((load < len(codes)) & (codes["size"] > 0))
    load, code = load[live], codes[live]
    first, last = code["address"], last_addresses(code["address"], code["size"])
    moves = np.flatnonzero(code["is_move"])
    vacated = code["old_address"][moves]
    function = name_ids[load]
    rules = JitRules.of_loads(blob, codes, load, first, function, big_endian=order == ">")
    # For each range: the record that it is of, and its first address, last address and row.
    ranges: list[tuple[Indexes, U64, U64, U32]] = [
        (
            moves,
            vacated,
            last_addresses(vacated, code["size"][moves]),
            np.zeros(len(moves), np.uint32),
        ),
        (np.arange(len(code)), first, last, function + np.uint32(1)),
    ]
    table = Names.of_functions(Strings.concatenate([names]))
    if lines and len(records.lines):
        table, line_ranges = _with_lines(table, records, blob, load, function, first, last)
        ranges.append(line_ranges)
    owner, first, last, row = map(np.concatenate, zip(*ranges, strict=True))
    ordered = np.argsort(owner, kind="stable")
    warning = None
    if data[records.end :].strip(b"\0"):
        warning = f"cut short or damaged after {len(codes):,} loads of code"
    elif lines and records.damaged_lines:
        warning = f"the lines of {records.damaged_lines:,} functions are damaged, and were left out"
    return JitCode(
        first=first[ordered],
        last=last[ordered],
        row=row[ordered],
        names=table,
        time=code["time"][owner[ordered]],
        counts_cycles=bool(flags & _COUNTS_CYCLES),
        pid=pid,
        warning=warning,
        rules=rules,
    )


def _load_of_each(records: JitRecords) -> Indexes:
    """For a load, its own row; for a move, that of the load with its index; else a row too high."""
    codes = records.codes
    load = np.arange(len(codes))
    moves, loads = np.flatnonzero(codes["is_move"]), np.flatnonzero(codes["is_move"] == 0)
    if len(moves):
        index, time = codes["index"][loads], codes["time"][loads]
        history = Timeline(writes_of(time=time, pid=0, first=index, last=index, value=loads + 1))
        pids = np.zeros(len(moves), np.int32)
        load[moves] = history.query(pids, codes["index"][moves], codes["time"][moves]).values - 1
    return load


def _with_lines(
    functions: Names,
    records: JitRecords,
    blob: U8,
    load: Indexes,
    function: U32,
    first: U64,
    last: U64,
) -> tuple[Names, tuple[Indexes, U64, U64, U32]]:
    """Add a row for each function, file and line, and a range from each line to the next."""
    codes, lines = records.codes, records.lines
    # A record of lines is for the next load at its address, which need not be the next record.
    loads = np.flatnonzero(codes["is_move"] == 0)[::-1]
    address = codes["address"][loads]
    backwards = writes_of(
        time=~codes["lines_before"][loads], pid=0, first=address, last=address, value=loads + 1
    )
    before = ~np.arange(1, len(lines) + 1, dtype=np.uint64)
    found = Timeline(backwards).query(
        np.zeros(len(lines), np.int32), lines["code_address"].copy(), before
    )
    lines, line_load = lines[found.values > 0], found.values[found.values > 0] - 1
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
        np.concatenate([functions.function, function[owner]]),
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
    return table, (owner, start, end, frame[len(functions.function) :] + np.uint32(1))
