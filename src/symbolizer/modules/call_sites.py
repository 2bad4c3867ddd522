"""The call-site test: in the right file, a call instruction ends at each return address.

docs/trust.md has the measurements.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U8, U64, Mask
from symbolizer.columns.ids import groups
from symbolizer.model.object_file import Linking, ObjectFile, Processor
from symbolizer.modules.geometry import code_sections

FEWEST_HITS = 8
FEWEST_MISSES = 4
CLEAR_MISSES = 8
MOST_JUNK = 0.05
"""Code without frame pointers leaves junk in chains, so this share may miss in the right file."""

_DECODED = Processor.X86, Processor.X86_64, Processor.AARCH64
_WINDOW = 8
"""Bytes that are read before an address. No call instruction is longer, prefixes aside."""
_NO_CODE = np.zeros(_WINDOW, np.uint8)
_READ_BITS = 18
_MOST_CODE_RUNS = 1 << 16
_A64_RET, _A64_NOP, _A64_B, _A64_BL = 0xD65F03C0, 0xD503201F, 0x05, 0x25


class Fit(Enum):
    GOOD = auto()
    UNCLEAR = auto()
    """The sites are too few, or the misses may be junk."""
    POOR = auto()
    """More miss than junk explains, as when part of the code has moved."""
    NONE = auto()
    """Most miss."""


class Score(NamedTuple):
    hits: int = 0
    misses: int = 0
    last_misses: int = 0
    """Those above the highest hit. Added code moves all that follows it."""

    @classmethod
    def of(cls, hit: Mask) -> "Score":
        """From whether each site, in order of address, follows a call."""
        hits = np.flatnonzero(hit)
        return cls(len(hits), len(hit) - len(hits), len(hit) - 1 - int(hits.max(initial=-1)))

    @property
    def has_few_misses(self) -> bool:
        return self.misses <= MOST_JUNK * (self.hits + self.misses)


class CallSites(NamedTuple):
    """How a recording's distinct return addresses fare in one file."""

    fit: Fit = Fit.UNCLEAR
    score: Score = Score()

    @classmethod
    def of(
        cls, file: ObjectFile, link_addresses: U64, is_reliable: Callable[[], Mask] | None
    ) -> "CallSites":
        """From return addresses, which may repeat, and which of them are reliable."""
        link, ids = np.unique_inverse(link_addresses)
        if (hit := follows_call(file, link)) is None:
            return cls()
        counts = hit.copy()
        counts[~hit] = ~may_be_pointer(file, link[~hit])
        score = Score.of(hit[counts])
        if score.hits >= FEWEST_HITS and score.has_few_misses and not score.last_misses:
            return cls(Fit.GOOD, score)
        if score.misses > score.hits and _are_one_byte_early(file, link):
            return cls(Fit.UNCLEAR, score)
        if score.misses >= FEWEST_MISSES and is_reliable:
            counts &= hit | (np.bincount(ids, is_reliable()) > 0)
        reliable = Score.of(hit[counts])
        if reliable.misses >= CLEAR_MISSES and reliable.misses > reliable.hits:
            return cls(Fit.NONE, score)
        if reliable.last_misses >= FEWEST_MISSES or (
            reliable.misses >= FEWEST_MISSES and not reliable.has_few_misses
        ):
            return cls(Fit.POOR, score)
        return cls(Fit.UNCLEAR, score)

    def __str__(self) -> str:
        hits, total = self.score.hits, self.score.hits + self.score.misses
        if not total:
            return "there is no call site to check it by"
        if self.fit is Fit.UNCLEAR:
            return f"its call sites do not decide ({hits:,} of {total:,} fit)"
        return f"{hits:,} of {total:,} recorded return addresses follow a call in it"


def _are_one_byte_early(file: ObjectFile, link_addresses: U64) -> bool:
    """`perf inject --convert-callchain` writes each return address less 1, and leaves no mark.

    Such an address still lies in its call. It is no proof, as the code could have moved by a byte.
    """
    hit = follows_call(file, link_addresses + np.uint64(1))
    assert hit is not None
    score = Score.of(hit)
    return score.has_few_misses or score.misses < FEWEST_MISSES <= score.hits


def follows_call(file: ObjectFile, link_addresses: U64) -> Mask | None:
    """Whether a call instruction ends at each link-time address.

    None where the file cannot tell: it is of another machine, or holds only debug data.
    Raises `FileError` if the file cannot be read.
    """
    if file.processor not in _DECODED or not file.has_code or not file.code_segments:
        return None
    decode = _aarch64 if file.processor is Processor.AARCH64 else _x86
    return decode(file, link_addresses, _bytes_before(file, link_addresses))


def may_be_pointer(file: ObjectFile, link_addresses: U64) -> Mask:
    """Whether each link-time address is of data, or looks like the start of a function.

    A chain through code without frame pointers picks up such pointers, and a signal handler
    returns to the first instruction of a trampoline.
    """
    before = _bytes_before(file, link_addresses)
    if file.processor is Processor.AARCH64:
        word = before[:, -4:].copy().view("<u4")[:, 0]
        starts = (word == _A64_RET) | (word == _A64_NOP) | ((word >> 26) == _A64_B)
    else:
        after_jump = (before[:, -5] == 0xE9) | (before[:, -2] == 0xEB)
        last = before[:, -1]
        after_padding = (last == 0x00) | (last == 0x90) | (last == 0xCC)
        starts = (last == 0xC3) | ((link_addresses % 16 == 0) & (after_jump | after_padding))
    # Some linkers put constants in the code segment.
    code = [(s.address, s.size) for s in file.sections if s.is_code]
    pointers: Mask = starts | ~_within(code or _code_spans(file), link_addresses)
    return pointers


def _bytes_before(file: ObjectFile, link_addresses: U64) -> U8:
    """A row of `_WINDOW` bytes for each address, with zeros for what is not code."""
    windows = np.zeros((len(link_addresses), _WINDOW), np.uint8)
    runs = code_sections(file) if file.linking is Linking.UNLINKED else file.code_segments
    for run in runs[:_MOST_CODE_RUNS]:
        within = link_addresses - np.uint64(run.address)
        rows = np.flatnonzero((within > 0) & (within <= min(run.file_size, file.size)))
        for _, near in groups(within[rows] >> _READ_BITS):
            ends = within[rows[near]].astype(np.int64)
            start, end = max(int(ends.min()) - _WINDOW, 0), int(ends.max())
            code = np.concatenate([_NO_CODE, file.read(run.offset + start, end - start, "code")])
            windows[rows[near]] = code[(ends - start)[:, None] + np.arange(_WINDOW)]
    return windows


def _code_spans(file: ObjectFile) -> list[tuple[int, int]]:
    return [(segment.address, segment.memory_size) for segment in file.code_segments]


def _within(spans: list[tuple[int, int]], link_addresses: U64) -> Mask:
    """Whether each address lies in, or at the end of, one of these starts and sizes."""
    starts, sizes = np.array(sorted([(0, 0), *spans]), np.uint64).T
    span = np.searchsorted(starts, link_addresses, side="right") - 1
    inside: Mask = (link_addresses - starts[span] <= sizes[span]) & (link_addresses != 0)
    return inside


def _x86(file: ObjectFile, link_addresses: U64, before: U8) -> Mask:
    displacement = before[:, -4:].copy().view("<i4")[:, 0].astype(np.uint64)
    found: Mask = (before[:, -5] == 0xE8) & _within(
        _code_spans(file), link_addresses + displacement
    )
    # An indirect call is FF /2. Its ModRM and SIB bytes say how long it is.
    rows, places = np.nonzero(before[:, :-1] == 0xFF)
    modrm, sib = before[rows, places + 1], before[rows, np.minimum(places + 2, _WINDOW - 1)]
    mode, operand = modrm >> 6, modrm & 7
    has_sib = (mode != 3) & (operand == 4)
    is_absolute = (mode == 0) & (np.where(has_sib, sib & 7, operand) == 5)
    size = 2 + has_sib + (mode == 1) + 4 * ((mode == 2) | is_absolute)
    found[rows[((modrm & 0x38) == 0x10) & (places + size == _WINDOW)]] = True
    return found


def _aarch64(file: ObjectFile, link_addresses: U64, before: U8) -> Mask:
    word = before[:, -4:].copy().view("<u4")[:, 0]  # little-endian, whatever the data's order
    displacement = ((word << 6).view(np.int32) >> 4).astype(np.uint64)
    bl = ((word >> 26) == _A64_BL) & _within(
        _code_spans(file), link_addresses - np.uint64(4) + displacement
    )
    blr = (word & 0xFFFFFC1F) == 0xD63F0000
    authenticated_blr = (word & 0xFEFFF800) == 0xD63F0800
    found: Mask = (bl | blr | authenticated_blr) & (link_addresses % 4 == 0)
    return found
