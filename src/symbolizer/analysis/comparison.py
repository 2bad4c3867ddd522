"""How each function's share or weight changed between two sets of runs."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np

from symbolizer.analysis.costs import Costs
from symbolizer.analysis.noise import (
    Floats,
    Runs,
    is_noise_in_shares,
    is_noise_in_weights,
    is_within_spread,
)
from symbolizer.analysis.selection import Weight
from symbolizer.columns.arrays import Mask

_NOTABLE_SHARE, _NOTABLE_SAMPLES = 0.05, 5
"""So many more of one side's stacks must end early before its totals are withheld."""
_SIDES = "before", "after"


class Share(StrEnum):
    SELF = "self"
    TOTAL = "total"


@dataclass(frozen=True, slots=True)
class DiffRow:
    """One function's share of each side, in percent, and its weight for each run.

    The totals of a side whose stacks end early are None, and so is their change.
    """

    function: str
    """Without compilers' suffixes and JITs' addresses."""
    module: str | None
    before_percent: float
    after_percent: float
    delta_percent: float
    noise: bool
    """Noise could explain the change: that in weight if the comparison is absolute."""
    before_total_percent: float | None
    after_total_percent: float | None
    delta_total_percent: float | None
    total_noise: bool
    before_weight: float
    after_weight: float
    delta_weight: float
    before_total_weight: float | None
    after_total_weight: float | None
    delta_total_weight: float | None


class _Changes(NamedTuple):
    before: Floats
    after: Floats
    delta: Floats
    noise: Mask

    @classmethod
    def in_shares(cls, before: Runs, after: Runs, wholes: tuple[Floats, Floats]) -> Self:
        """In percent. `wholes` has the weight of each run of each side."""
        shares, counts, by_run = [], [], []
        for side, whole in zip((before, after), wholes, strict=True):
            shares.append(side.weights.sum(axis=1) / max(whole.sum(), 1))
            counts.append(max(whole.sum(), 1) ** 2 / max((whole * side.sample_weights).sum(), 1))
            scale = whole.clip(1)
            of_runs = Runs(side.weights / scale, side.sample_weights / scale)
            by_run.append(of_runs.take(whole > 0) if whole.any() else of_runs)
        noise = is_noise_in_shares(shares[0], shares[1], counts[0], counts[1])
        old, new = 100 * shares[0], 100 * shares[1]
        return cls(old, new, new - old, noise | is_within_spread(by_run[0], by_run[1]))

    @classmethod
    def in_weights(cls, before: Runs, after: Runs) -> Self:
        noise = is_noise_in_weights(before, after) | is_within_spread(before, after)
        old, new = before.weights.mean(axis=1), after.weights.mean(axis=1)
        return cls(old, new, new - old, noise)


class Comparison:
    """Of the first `before_count` runs with the others. Shares go by `weight`, costs by `cost`."""

    def __init__(
        self, costs: Costs, before_count: int, *, weight: Weight, cost: Weight, absolute: bool
    ) -> None:
        self.costs, self.weight, self.absolute = costs, weight, absolute
        is_before = np.arange(len(costs.runs)) < before_count
        self._sides = before, after = is_before, ~is_before
        tables = {one: costs.own_and_total(one) for one in {weight, cost}}
        own, total = tables[weight]
        wholes = own.weights.sum(axis=0)
        self._shares = [
            _Changes.in_shares(t.take(before), t.take(after), (wholes[before], wholes[after]))
            for t in tables[weight]
        ]
        self._weights = [_Changes.in_weights(t.take(before), t.take(after)) for t in tables[cost]]
        self.broken_sides = self._find_broken_sides(total, wholes)
        """For `before` or `after`, how much more of its weight is in stacks that end early."""

    def _find_broken_sides(self, total: Runs, wholes: Floats) -> dict[str, float]:
        """A stack ends early if it was cut, or if the other side has callers where it has none."""
        outermost, runs = self.costs.outermost(self.weight), self.costs.runs
        ending = [outermost[:, side].sum(axis=1) for side in self._sides]
        holding = [total.weights[:, side].sum(axis=1) for side in self._sides]
        cut = np.array([run.cut_samples for run in runs])
        samples = np.array([run.weights[Weight.SAMPLES].sum() for run in runs])
        cut_shares = [cut[side].sum() / max(samples[side].sum(), 1) for side in self._sides]
        broken = {}
        for own, other in (0, 1), (1, 0):
            side, is_known = self._sides[own], holding[other] > 0
            usual = ending[other][is_known] / holding[other][is_known] * holding[own][is_known]
            excess = (ending[own][is_known] - usual).clip(0).sum() / max(wholes[side].sum(), 1)
            share = max(excess, cut_shares[own] - cut_shares[other])
            if share > _NOTABLE_SHARE and share * samples[side].sum() >= _NOTABLE_SAMPLES:
                broken[_SIDES[own]] = float(share)
        return broken

    def rows(self, order: Share, count: int | None) -> tuple[list[DiffRow], int]:
        """The `count` largest changes, and how many functions there are."""
        own, total = self._weights if self.absolute else self._shares
        used = np.flatnonzero(total.before + total.after)
        first, second = (own, total) if order is Share.SELF or self.broken_sides else (total, own)
        ranked = used[np.lexsort((-abs(second.delta[used]), -abs(first.delta[used])))][:count]
        return list(map(self._row, ranked.tolist())), len(used)

    def _row(self, row: int) -> DiffRow:
        (share, total_share), (weight, total_weight) = self._shares, self._weights
        own, total = self._weights if self.absolute else self._shares

        def unless_broken(values: Floats, *sides: str) -> float | None:
            return values.item(row) if self.broken_sides.keys().isdisjoint(sides) else None

        return DiffRow(
            function=self.costs.functions[row].name,
            module=self.costs.functions[row].module,
            before_percent=share.before.item(row),
            after_percent=share.after.item(row),
            delta_percent=share.delta.item(row),
            noise=own.noise.item(row),
            before_total_percent=unless_broken(total_share.before, "before"),
            after_total_percent=unless_broken(total_share.after, "after"),
            delta_total_percent=unless_broken(total_share.delta, "before", "after"),
            total_noise=total.noise.item(row) or bool(self.broken_sides),
            before_weight=weight.before.item(row),
            after_weight=weight.after.item(row),
            delta_weight=weight.delta.item(row),
            before_total_weight=unless_broken(total_weight.before, "before"),
            after_total_weight=unless_broken(total_weight.after, "after"),
            delta_total_weight=unless_broken(total_weight.delta, "before", "after"),
        )
