"""The instruction test: in the right file, each sampled address is the start of an instruction.

In code that has moved, only about one in four is. docs/trust.md has the measurements.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U8, U64, Mask
from symbolizer.columns.ids import ascending, groups
from symbolizer.errors import FileError
from symbolizer.model.object_file import Linking, ObjectFile
from symbolizer.modules import x86
from symbolizer.modules.call_sites import Fit
from symbolizer.modules.calls import follows_call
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
        link_addresses = _spread(_outside_sleds(link_addresses), most)
        kinds = _kinds_at(file, link_addresses)
        # Some profilers give a caller as the leaf, and step back into its call.
        inside = np.flatnonzero(kinds == x86.Byte.INSIDE)
        in_call = follows_call(file, link_addresses[inside] + np.uint64(1)) if len(inside) else None
        if in_call is not None:
            kinds[inside[in_call]] = x86.Byte.UNKNOWN
        counts = (kinds == x86.Byte.START) | (kinds == x86.Byte.INSIDE)
        return cls._of_misses(kinds[counts] == x86.Byte.INSIDE)

    @classmethod
    def of_bytes(cls, file: ObjectFile, code: Mapping[int, bytes]) -> "Instructions":
        """From the instructions that ran, by their file offsets."""
        offsets = _spread(np.array(sorted(code), np.uint64), MOST_ADDRESSES).tolist()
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
    return file.processor in x86.BITNESS and file.has_code and file.linking is not Linking.UNLINKED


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
    classified = x86.classify(pieces, x86.BITNESS[file.processor])
    for own, (rows, offsets) in zip(classified, sampled, strict=True):
        own[:_HOOKED][own[:_HOOKED] == x86.Byte.INSIDE] = x86.Byte.UNKNOWN
        kinds[rows] = np.append(own, np.uint8(x86.Byte.UNKNOWN)).take(offsets, mode="clip")
    return kinds


def _function_starts(file: ObjectFile) -> U64:
    """A stripped file still has the index of its unwind rules, or Go's table."""
    starts = [file.function_starts(), *(part.start for part in file.functions())]
    starts.append(np.array([s.address for s in file.sections if s.is_code], np.uint64))
    with suppress(FileError):
        if not file.has_symbol_table and (go := GoProgram.of(file)):
            starts.append(go.functions.firsts)
    return ascending(np.concatenate(starts))
