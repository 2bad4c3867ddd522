"""How a recording's return addresses fare in a file. docs/trust.md has the measurements."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U64, Mask
from symbolizer.model.object_file import ObjectFile
from symbolizer.modules.calls import follows_call, may_be_pointer

FEWEST_HITS = 8
FEWEST_MISSES = 4
CLEAR_MISSES = 8
MOST_JUNK = 0.05
"""Code without frame pointers leaves junk in chains, so this share may miss in the right file."""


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
