"""The instruction test: in the right file, each sampled address is the start of an instruction.

In code that has moved, only about one in four is. docs/trust.md has the measurements.
Only x86 is tested. capstone decodes it, and is imported on use.
"""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U8, U64, Indexes, Mask
from symbolizer.columns.ids import ascending, groups
from symbolizer.errors import FileError
from symbolizer.model.object_file import Linking, ObjectFile, Processor
from symbolizer.modules.call_sites import Fit, follows_call
from symbolizer.objects.golang import GoProgram

FEWEST_STARTS = 8
"""So many prove a file that has the recorded name."""
CLEAR_STARTS = 24
"""So many prove one of many with other names, or one that was written after the recording."""
MOST_ADDRESSES = 4096
MOST_DECODED = 4 << 20

_MISS_WEIGHT, _REFUTING_WEIGHT = 3, 12
_LONGEST_INSTRUCTION = 15
_LONGEST_RUN = 8
_HOOKED = 14
"""So many of a function's first bytes may have become a jump at run time."""
_FURTHEST = 1 << 18
"""From its function's start, for an address that is decoded."""

BITNESS = {Processor.X86: 32, Processor.X86_64: 64}

_SEPARATOR = b"\xcc" * 14
"""Traps, which the longest instruction cannot reach across."""
_BYTES_PER_RUN = 4096
_WORK_PER_RUN, _SPARE_WORK = 256, 1 << 18
"""In bytes decoded. Code that has decoding start afresh all the time is left partly unknown."""


class Byte(IntEnum):
    """What a byte of code is to a sample that lies on it."""

    UNKNOWN = 0
    """It may be data, or code that is patched at run time."""
    START = 1
    INSIDE = 2
    PADDING = 3
    """The start of a nop, which code may run through, though not for long."""


class Instructions(NamedTuple):
    """How a recording's distinct sampled addresses fare in one file."""

    fit: Fit = Fit.UNCLEAR
    hits: int = 0
    misses: int = 0
    has_bytes: bool = False
    """The recording has the bytes of the instructions, and those were compared."""

    @classmethod
    def of(
        cls, file: ObjectFile, link_addresses: U64, most: int = MOST_ADDRESSES
    ) -> "Instructions":
        """From distinct ascending addresses, of which at most `most` are looked at."""
        if not can_decode(file) or not len(link_addresses):
            return cls()
        _held = file.hold()  # or it would be opened for each function
        link_addresses = _spread(_outside_sleds(link_addresses), most)
        kinds = _kinds_at(file, link_addresses)
        # Some profilers give a caller as the leaf, and step back into its call.
        inside = np.flatnonzero(kinds == Byte.INSIDE)
        in_call = follows_call(file, link_addresses[inside] + np.uint64(1)) if len(inside) else None
        if in_call is not None:
            kinds[inside[in_call]] = Byte.UNKNOWN
        counts = (kinds == Byte.START) | (kinds == Byte.INSIDE)
        return cls._of_misses(kinds[counts] == Byte.INSIDE)

    @classmethod
    def of_bytes(cls, file: ObjectFile, code: Mapping[int, bytes]) -> "Instructions":
        """From the instructions that ran, by their file offsets."""
        offsets = _spread(np.array(sorted(code), np.uint64), MOST_ADDRESSES).tolist()
        _held = file.hold()  # or it would be opened for each instruction
        is_miss = [
            at + len(code[at]) > file.size or file.read(at, len(code[at])).tobytes() != code[at]
            for at in offsets
        ]
        return cls._of_misses(np.array(is_miss, bool))._replace(has_bytes=True)

    @classmethod
    def _of_misses(cls, is_miss: Mask) -> "Instructions":
        """In order of address."""
        hits, misses = int((~is_miss).sum()), int(is_miss.sum())
        if misses:
            is_refuted = _worst_stretch(is_miss) >= _REFUTING_WEIGHT
            return cls(Fit.NONE if is_refuted else Fit.POOR, hits, misses)
        return cls(Fit.GOOD if hits >= FEWEST_STARTS else Fit.UNCLEAR, hits)

    def __str__(self) -> str:
        share = f"{self.misses or self.hits:,} of {self.hits + self.misses:,}"
        if self.has_bytes:
            return f"{share} instructions that ran {'are not' if self.misses else 'are'} in it"
        verb = "lie within" if self.misses else "start"
        return f"{share} sampled addresses {verb} an instruction in it"


def can_decode(file: ObjectFile) -> bool:
    """Linux rewrites much of a module's code as it loads it."""
    return file.processor in BITNESS and file.has_code and file.linking is not Linking.UNLINKED


def _worst_stretch(is_miss: Mask) -> int:
    """The most that any run of addresses weighs. Code that moved lies together."""
    sums = np.append(0, np.cumsum(np.where(is_miss, _MISS_WEIGHT, -1)))
    return int((sums - np.minimum.accumulate(sums)).max())


def _outside_sleds(ascending: U64) -> U64:
    """Only a sled of nops has samples on byte after byte, and that tells nothing of a build."""
    run = np.cumsum(np.diff(ascending, prepend=np.uint64(0)) != 1)
    return ascending.compress(np.bincount(run)[run] <= _LONGEST_RUN)


def _spread(ascending: U64, most: int) -> U64:
    """The highest are all kept, since added code moves all that follows it."""
    if len(ascending) <= most:
        return ascending
    lower, highest = ascending[: -most // 4], ascending[-most // 4 :]
    return np.append(lower[np.linspace(0, len(lower) - 1, most - len(highest), dtype=int)], highest)


def _kinds_at(file: ObjectFile, link_addresses: U64) -> U8:
    """Each address's `Byte`, decoding from the start of its function."""
    starts, kinds = _function_starts(file), np.zeros(len(link_addresses), np.uint8)
    function, budget = np.searchsorted(starts, link_addresses, side="right") - 1, MOST_DECODED
    pieces, sampled = [], []
    for number, rows in reversed(groups(function)):
        start = int(starts[number]) if number >= 0 else LAST
        rows = rows[link_addresses[rows] - np.uint64(start) < _FURTHEST]
        if number < 0 or not len(rows) or budget <= 0:
            continue
        offsets = (link_addresses[rows] - np.uint64(start)).astype(np.int64)
        pieces.append(file.bytes_at(start, int(offsets.max()) + _LONGEST_INSTRUCTION).tobytes())
        sampled.append((rows, offsets))
        budget -= len(pieces[-1])
    classified = classify(pieces, BITNESS[file.processor])
    for own, (rows, offsets) in zip(classified, sampled, strict=True):
        own[:_HOOKED][own[:_HOOKED] == Byte.INSIDE] = Byte.UNKNOWN
        kinds[rows] = np.append(own, np.uint8(Byte.UNKNOWN)).take(offsets, mode="clip")
    return kinds


def _function_starts(file: ObjectFile) -> U64:
    """A stripped file still has the index of its unwind rules, or Go's table."""
    starts = [file.function_starts(), *(part.start for part in file.functions())]
    starts.append(np.array([s.address for s in file.sections if s.is_code], np.uint64))
    with suppress(FileError):
        if not file.has_symbol_table and (go := GoProgram.of(file)):
            starts.append(go.functions.firsts)
    return ascending(np.concatenate(starts))


class _Run(NamedTuple):
    """Instructions that follow each other."""

    starts: Indexes
    ends: Indexes
    is_nop: Mask
    is_filler: Mask
    """Neither runs: a trap between functions, or zeros."""


def classify(pieces: Sequence[bytes], bitness: int) -> list[U8]:
    """A `Byte` for each byte of some pieces of code, each of which starts with an instruction."""
    joined = b"".join(piece + _SEPARATOR for piece in pieces)
    ends = np.cumsum([len(piece) + len(_SEPARATOR) for piece in pieces], dtype=np.int64)
    kinds = _classify_joined(np.frombuffer(joined, np.uint8), ends, bitness)
    return [own[: -len(_SEPARATOR)] for own in np.split(kinds, ends)[:-1]]


def _classify_joined(data: U8, piece_ends: Indexes, bitness: int) -> U8:
    """Data within code is jumped over. So decoding starts afresh at each target of a jump, and
    after an invalid instruction nothing is known up to the next target.
    """
    kinds, at, targets = np.zeros(len(data), np.uint8), 0, piece_ends
    work_left = 4 * len(data) + _SPARE_WORK
    while at < len(data) and work_left > 0:
        run = _decode(data, at, bitness)
        work_left -= _WORK_PER_RUN + int((run.ends - run.starts).sum())
        if not len(run.starts):
            at = int(targets[targets > at].min())
            continue
        own_targets = _forward_targets(data, run, piece_ends)
        landings = np.append(targets, own_targets)
        landings = landings[(landings > at) & (landings < run.ends[-1])]
        within = landings[
            run.starts.take(run.starts.searchsorted(landings), mode="clip") != landings
        ]
        end = int(within.min(initial=run.ends[-1]))
        is_kept = run.ends <= end
        # Tracers and the kernel patch code in where the nops are.
        later_bytes = np.where(run.is_nop | run.is_filler, Byte.UNKNOWN, Byte.INSIDE)
        known = np.repeat(later_bytes[is_kept], (run.ends - run.starts)[is_kept])
        kinds[at : at + len(known)] = known
        kinds[run.starts[is_kept & ~run.is_filler]] = Byte.START
        kinds[run.starts[is_kept & run.is_nop]] = Byte.PADDING
        targets = np.append(targets, own_targets[is_kept])
        at, targets = end, targets[targets > end]
    return kinds


def _decode(data: U8, at: int, bitness: int) -> _Run:
    """Up to the first invalid instruction.

    It calls capstone's C function, as the Python wrapper takes ten times as long over each one.
    """
    import capstone

    mode = capstone.CS_MODE_64 if bitness == 64 else capstone.CS_MODE_32
    decoder, code = capstone.Cs(capstone.CS_ARCH_X86, mode), data[at : at + _BYTES_PER_RUN]
    library, record = capstone._cs, capstone._cs_insn
    first = ctypes.POINTER(record)()
    count = library.cs_disasm(decoder.csh, code.tobytes(), len(code), at, 0, ctypes.byref(first))
    raw = ctypes.string_at(first, count * ctypes.sizeof(record))
    library.cs_free(first, count)
    records = np.frombuffer(raw, np.uint8).reshape(count, ctypes.sizeof(record))
    ids = records[:, record.id.offset :][:, :4].view(np.uint32)[:, 0]
    sizes = records[:, record.size.offset :][:, :2].view(np.uint16)[:, 0]
    ends = at + np.cumsum(sizes, dtype=np.int64)
    starts = ends - sizes
    is_zeros = (data[starts] == 0) & (data[ends - 1] == 0) & (sizes == 2)
    return _Run(
        starts=starts,
        ends=ends,
        is_nop=ids == capstone.x86.X86_INS_NOP,
        is_filler=(ids == capstone.x86.X86_INS_INT3) | is_zeros,
    )


def _forward_targets(data: U8, run: _Run, piece_ends: Indexes) -> Indexes:
    """Where each direct jump or call leads, if that is further on in its piece. Otherwise 0."""
    sizes, opcode = run.ends - run.starts, data[run.starts]
    last_bytes = data.take(run.ends[:, None] + np.arange(-4, 0), mode="clip")
    is_short = (sizes == 2) & ((opcode >> 4 == 0x7) | (opcode == 0xEB))
    is_long = (sizes == 5) & ((opcode == 0xE8) | (opcode == 0xE9))
    is_long |= (
        (sizes == 6) & (opcode == 0x0F) & (data.take(run.starts + 1, mode="clip") >> 4 == 0x8)
    )
    distance = is_short * last_bytes[:, -1].view(np.int8) + is_long * last_bytes.view("<i4")[:, 0]
    targets = run.ends + distance
    limits = piece_ends[piece_ends.searchsorted(run.starts, side="right")]
    return np.where((distance > 0) & (targets < limits), targets, 0)
