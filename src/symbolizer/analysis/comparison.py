"""How each function's share of the samples changed between two recordings."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from symbolizer.analysis.function_names import Fold, folding
from symbolizer.analysis.labels import Frames
from symbolizer.analysis.module_names import common_names
from symbolizer.analysis.selection import Weight
from symbolizer.analysis.top import NO_STACK, By, FrameGroups
from symbolizer.columns.arrays import U32, U64, Mask
from symbolizer.columns.numbering import Numbering
from symbolizer.model.resolved import Resolved

FALSE_ALARMS = 0.05
"""The chance that two runs which differ only by sampling noise have any row that is not noise."""

_Function = tuple[str, str | None]
_Floats = NDArray[np.float64]


class Share(StrEnum):
    SELF = "self"
    TOTAL = "total"


@dataclass(frozen=True, slots=True)
class DiffRow:
    """One function's share of each recording, in percent: first its self share, then its total."""

    function: str
    """Without compilers' suffixes and JITs' addresses."""
    module: str | None
    before_percent: float
    after_percent: float
    delta_percent: float
    noise: bool
    """Sampling noise could explain the change."""
    before_total_percent: float
    after_total_percent: float
    delta_total_percent: float
    total_noise: bool


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two recordings of one event each, in which a module has one name."""

    before: Resolved
    after: Resolved
    weight: Weight
    fold: Fold

    @classmethod
    def of(cls, before: Resolved, after: Resolved, weight: Weight) -> Self:
        both = before.locations, after.locations
        called = common_names(part.module for locations in both for part in locations.parts)

        def renamed(one: Resolved) -> Resolved:
            parts = [part._replace(module=called[part.module]) for part in one.locations.parts]
            return replace(one, locations=replace(one.locations, parts=parts))

        fold = folding({name for locations in both for name in locations.names.functions})
        return cls(renamed(before), renamed(after), weight, fold)

    def rows(self, order: Share, count: int | None) -> tuple[list[DiffRow], int]:
        """The `count` largest changes in one share, and how many functions there are."""
        functions = Numbering[_Function]()
        before, after = (self._measure(one, functions) for one in (self.before, self.after))
        own, total = (
            _Changes.of(before.of(share, len(functions)), after.of(share, len(functions)))
            for share in Share
        )
        used = np.flatnonzero(total.before + total.after)
        first, second = (own, total) if order is Share.SELF else (total, own)
        ranked = used[np.lexsort((-abs(second.delta[used]), -abs(first.delta[used])))][:count]
        columns = (column[ranked].tolist() for column in (*own, *total))
        rows = zip(ranked.tolist(), *columns, strict=True)
        return [DiffRow(*functions.items[number], *values) for number, *values in rows], len(used)

    def _measure(self, one: Resolved, functions: Numbering[_Function]) -> "_Measured":
        frames = Frames.of(one.locations)
        labels = Numbering[str]()
        label = labels.numbers(map(self.fold, frames.labels))[frames.label]
        groups = FrameGroups(one, replace(frames, label=label), By.FUNCTION)
        names = map(labels.items.__getitem__, label[groups.firsts].tolist())
        modules = map(frames.modules.__getitem__, frames.module[groups.firsts].tolist())
        numbers = functions.numbers([*zip(names, modules, strict=True), (NO_STACK, None)])
        samples = one.profile.samples
        weights = self.weight.of(samples)
        own, total, _ = groups.sum_up(one.profile, weights)
        return _Measured(numbers, own, total, _effective_count(weights, samples.counts))


class _Shares(NamedTuple):
    """Of each function, from 0 to 1, and the number of samples that they rest on."""

    shares: _Floats
    sample_count: float


class _Measured(NamedTuple):
    functions: U32
    own: U64
    total: U64
    sample_count: float

    def of(self, share: Share, function_count: int) -> _Shares:
        weights = self.own if share is Share.SELF else self.total
        shares = np.zeros(function_count)
        shares[self.functions] = weights / max(self.own.sum(), 1)
        return _Shares(shares, self.sample_count)


def _effective_count(weights: U64, counts: U64) -> float:
    """Kish's: how many samples of equal weight would tell as much as these."""
    squares = float((weights.astype(float) ** 2 / counts.clip(1)).sum())
    return float(weights.sum()) ** 2 / squares if squares else 1.0


class _Changes(NamedTuple):
    before: _Floats
    after: _Floats
    delta: _Floats
    noise: Mask

    @classmethod
    def of(cls, before: _Shares, after: _Shares) -> Self:
        """By the z-test for two proportions, with Bonferroni's correction for their number."""
        (old, old_count), (new, new_count) = before, after
        pooled = ((old * old_count + new * new_count) / (old_count + new_count)).clip(0, 1)
        if_equal = pooled * (1 - pooled) * (1 / old_count + 1 / new_count)
        as_seen = old * (1 - old) / old_count + new * (1 - new) / new_count
        error = np.sqrt(np.maximum(if_equal, as_seen))
        # Half a sample on each side keeps the test from trusting a handful of them.
        change = abs(new - old) - (1 / old_count + 1 / new_count) / 2
        limit = _standard_errors(FALSE_ALARMS / max(int(np.count_nonzero(pooled)), 1))
        return cls(100 * old, 100 * new, 100 * (new - old), change <= limit * error)


def _standard_errors(chance: float) -> float:
    """How many of them a normal variable strays from its mean, to either side, with this chance."""
    from statistics import NormalDist

    return -NormalDist().inv_cdf(chance / 2)
