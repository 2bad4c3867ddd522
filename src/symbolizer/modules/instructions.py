"""The instruction test: in the right file, each sampled address is the start of an instruction.

In code that has moved, only about one in four is. docs/trust.md has the measurements.
"""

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

FEWEST_STARTS = 24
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

    @classmethod
    def of(
        cls, file: ObjectFile, link_addresses: U64, most: int = MOST_ADDRESSES
    ) -> "Instructions":
        """From distinct ascending addresses, of which at most `most` are looked at."""
        if not can_decode(file) or len(link_addresses) * _MISS_WEIGHT < _REFUTING_WEIGHT:
            return cls()
        link_addresses = _spread(_outside_sleds(link_addresses), most)
        kinds = _kinds_at(file, link_addresses)
        # Some profilers give a caller as the leaf, and step back into its call.
        inside = np.flatnonzero(kinds == x86.Byte.INSIDE)
        in_call = follows_call(file, link_addresses[inside] + np.uint64(1)) if len(inside) else None
        if in_call is not None:
            kinds[inside[in_call]] = x86.Byte.UNKNOWN
        is_miss = kinds[kinds != x86.Byte.UNKNOWN] == x86.Byte.INSIDE
        hits, misses = int((~is_miss).sum()), int(is_miss.sum())
        if _worst_stretch(is_miss) >= _REFUTING_WEIGHT:
            return cls(Fit.NONE, hits, misses)
        is_proven = (
            hits >= FEWEST_STARTS and misses <= hits // 200 and not is_miss[-FEWEST_STARTS:].any()
        )
        return cls(Fit.GOOD if is_proven else Fit.UNCLEAR, hits, misses)

    def __str__(self) -> str:
        is_refuted = self.fit is Fit.NONE
        count, verb = (self.misses, "lie within") if is_refuted else (self.hits, "start")
        total = self.hits + self.misses
        return f"{count:,} of {total:,} sampled addresses {verb} an instruction in it"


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
    for number, rows in reversed(groups(function)):
        start = int(starts[number]) if number >= 0 else LAST
        rows = rows[link_addresses[rows] - np.uint64(start) < _FURTHEST]
        if number < 0 or not len(rows) or budget <= 0:
            continue
        offsets = (link_addresses[rows] - np.uint64(start)).astype(np.int64)
        code = file.bytes_at(start, int(offsets.max()) + _LONGEST_INSTRUCTION).tobytes()
        own = np.append(x86.classify(code, x86.BITNESS[file.processor]), x86.Byte.UNKNOWN)
        own[:_HOOKED][own[:_HOOKED] == x86.Byte.INSIDE] = x86.Byte.UNKNOWN
        kinds[rows], budget = own.take(offsets, mode="clip"), budget - len(code)
    return kinds


def _function_starts(file: ObjectFile) -> U64:
    """A stripped file still has the index of its unwind rules, or Go's table."""
    starts = [file.function_starts(), *(part.start for part in file.functions())]
    starts.append(np.array([s.address for s in file.sections if s.is_code], np.uint64))
    with suppress(FileError):
        if not file.has_symbol_table and (go := GoProgram.of(file)):
            starts.append(go.functions.firsts)
    return ascending(np.concatenate(starts))
