"""Where x86 instructions start. capstone decodes them, and is imported on use."""

import ctypes
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U8, Indexes, Mask
from symbolizer.model.object_file import Processor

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
