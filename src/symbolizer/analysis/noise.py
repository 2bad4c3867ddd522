"""Statistical tests that tell a change from noise. Arrays have a row for each function."""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import Indexes, Mask

Floats: TypeAlias = NDArray[np.float64]

_FALSE_ALARMS = 0.05
"""The chance that any row is taken for a change, where nothing changed."""
_FALSE_STEPS, _FALSE_STEPS_UNDER_LOAD = 0.01, 0.001
"""The same for a series. The second is lower, as a machine's load makes neighbouring runs alike."""
_LEAST_STEADY_SAMPLES, _MOST_STEADY_DISPERSION = 50, 1.5
"""A steady function's samples in a run, and their variance over that of sampling alone."""
_LEAST_SAMPLES = 10
"""With fewer in all, a function could never show a change, so it does not count as a test."""
_USUAL_SPREAD, _LEAST_FREEDOM = 0.05, 5
"""A series that is too short to show its own spread is padded with runs that differ by so much."""
_HINT, _CLEAR, _DOUBT_AT_ENDS = 2, 3, 0.8
"""In standard errors."""
_PLAIN_STEP = 6
"""A step of so many standard deviations counts even if all functions take it."""
_BLOCK_CELLS = 1 << 14
_TINY = 1e-30


class Runs(NamedTuple):
    """Weights with a column for each run, and the weight of a typical sample of each run."""

    weights: Floats
    sample_weights: Floats

    def take(self, runs: Indexes | Mask) -> "Runs":
        return Runs(self.weights[:, runs], self.sample_weights[runs])

    @property
    def counts(self) -> Floats:
        return self.weights / float(self.sample_weights.mean())


def is_noise_in_shares(before: Floats, after: Floats, old_count: float, new_count: float) -> Mask:
    """The z-test for two proportions, which rest on so many samples."""
    old, new = before.clip(max=1), after.clip(max=1)
    pooled = (old * old_count + new * new_count) / (old_count + new_count)
    if_equal = pooled * (1 - pooled) * (1 / old_count + 1 / new_count)
    as_seen = old * (1 - old) / old_count + new * (1 - new) / new_count
    return _z_test(new - old, np.maximum(if_equal, as_seen), 1 / old_count + 1 / new_count, pooled)


def is_noise_in_weights(before: Runs, after: Runs) -> Mask:
    """The z-test for two Poisson rates."""
    sides = before, after
    old, new = (side.weights.mean(axis=1) for side in sides)
    pooled = np.hstack([before.weights, after.weights]).mean(axis=1)
    steps = [side.sample_weights.mean() / len(side.sample_weights) for side in sides]
    if_equal, as_seen = pooled * sum(steps), old * steps[0] + new * steps[1]
    return _z_test(new - old, np.maximum(if_equal, as_seen), sum(steps), pooled)


def _z_test(change: Floats, variance: Floats, sample_of_each: float, pooled: Floats) -> Mask:
    """Half a sample on each side is taken off, so as not to trust a handful of them."""
    limit = _limit(_FALSE_ALARMS, int(np.count_nonzero(pooled)))
    return abs(change) - sample_of_each / 2 <= limit * np.sqrt(variance)


def is_within_spread(before: Runs, after: Runs) -> Mask:
    """Student's t-test on the runs themselves. One run on each side shows no spread."""
    old, new = before.weights, after.weights
    freedom = old.shape[1] + new.shape[1] - 2
    if not freedom:
        return np.zeros(len(old), bool)
    squares = old.var(axis=1) * old.shape[1] + new.var(axis=1) * new.shape[1]
    variance = squares / freedom * (1 / old.shape[1] + 1 / new.shape[1])
    score = _as_normal(new.mean(axis=1) - old.mean(axis=1), variance, freedom)
    counts = before.counts.sum(axis=1) + after.counts.sum(axis=1)
    return score <= _limit(_FALSE_ALARMS, int((counts >= _LEAST_SAMPLES).sum()))


def find_steps(series: Runs) -> Indexes:
    """For each function, the first run after its step, or 0 if it has none.

    This is the likelihood-ratio test for at most one change in the mean: a t-test at the best of
    all ways to cut the series in two.
    """
    steps, counts = np.zeros(len(series.weights), np.intp), series.counts
    if counts.shape[1] < 2:
        return steps
    tested, wholes = np.flatnonzero(counts.sum(axis=1) >= _LEAST_SAMPLES), counts.sum(axis=0)
    # A block at a time stays in the processor's cache.
    for block in np.array_split(tested, 1 + len(tested) * len(wholes) // _BLOCK_CELLS):
        rows = block[_score_in_sampling(counts[block]).max(axis=1) > _HINT]
        scores = _score_steps(counts[rows], wholes)
        steps[rows] = np.where(scores.any(axis=1), scores.argmax(axis=1) + 1, 0)
    return steps


def _score_steps(counts: Floats, wholes: Floats) -> Floats:
    """For each function and cut, how clear a step is there, or 0 if it is none."""
    run_count, means = counts.shape[1], counts.mean(axis=1, keepdims=True)
    padding = max(_LEAST_FREEDOM - (run_count - 2), 0)
    own, freedom = _Cuts(counts), run_count - 2 + padding
    variance = (own.products(own) + padding * _USUAL_SPREAD**2) / freedom
    score = _as_normal(own.step, variance * own.scale, freedom)
    # Each function gets its share of the false alarms, so a long tail costs the others nothing.
    test_counts = (run_count - 1) * wholes.mean() / means
    in_sampling = _score_in_sampling(counts)
    is_beyond_sampling = in_sampling > _limits(_FALSE_STEPS, test_counts)
    is_step = is_beyond_sampling & (own.step**2 > _PLAIN_STEP**2 * variance)
    if not padding:
        others = _Cuts(wholes - counts)
        beside_others = _score_beside_others(own, others, score, freedom)
        # A spell of load passes for a step more easily near an end, where it need not end.
        doubt = _DOUBT_AT_ENDS * np.log(own.scale / own.scale.min())
        stands_out = beside_others > _limits(_FALSE_STEPS_UNDER_LOAD, test_counts) + doubt
        is_step |= stands_out & (score > _HINT) & (in_sampling > _CLEAR)
        # Where sampling explains all the spread, its known variance gives a sharper test.
        is_steady = (means >= _LEAST_STEADY_SAMPLES) & (variance * means < _MOST_STEADY_DISPERSION)
        is_step |= is_steady & is_beyond_sampling & (beside_others > _CLEAR)
        is_step[:, 0] = False  # a first run is often slow for its cold caches
        score += beside_others
    scores: Floats = score * is_step
    return scores


def _score_in_sampling(counts: Floats) -> Floats:
    """For each cut, in standard errors of Poisson counts, whose square roots have 1/2."""
    runs_before, sums = np.arange(1, counts.shape[1]), counts.cumsum(axis=1)
    before, after = sums[:, :-1] / runs_before, (sums[:, -1:] - sums[:, :-1]) / runs_before[::-1]
    error = np.sqrt(1 / runs_before + 1 / runs_before[::-1]) / 2
    score: Floats = abs(np.sqrt(after) - np.sqrt(before)) / error
    return score


def _score_beside_others(own: "_Cuts", others: "_Cuts", score: Floats, freedom: int) -> Floats:
    """Analysis of covariance: load slows all functions at once, so the others tell of it.

    A function that does not rise and fall with the others keeps its `score`.
    """
    squares, shared = others.products(others) + _TINY, own.products(others)
    slope = shared / squares
    variance = (own.products(own) - slope * shared) / (freedom - 1)
    follows = (slope > 0) & (_as_normal(slope, variance / squares, freedom - 1) > _HINT)
    step = own.step - slope * others.step
    adjusted = _as_normal(step, variance * (own.scale + others.step**2 / squares), freedom - 1)
    return np.where(follows, adjusted * (step * own.step > 0), score)


class _Cuts:
    """A column for each way to cut a series in two."""

    def __init__(self, counts: Floats) -> None:
        # Load multiplies weights. This logarithm is linear near 0, where sampling rules.
        values, runs_before = np.arcsinh(counts / _LEAST_SAMPLES), np.arange(1, counts.shape[1])
        self.deviations = values - values.mean(axis=1, keepdims=True)
        """From each function's mean; this alone has a column for each run."""
        self.scale: Floats = 1 / runs_before + 1 / runs_before[::-1]
        """The variance of `step`, for runs whose own is 1."""
        self.step: Floats = -self.deviations.cumsum(axis=1)[:, :-1] * self.scale
        """The mean after the cut, less that before it."""

    def products(self, other: "_Cuts") -> Floats:
        """The sum of the products of what the step leaves unexplained in each."""
        whole: Floats = (self.deviations * other.deviations).sum(axis=1, keepdims=True)
        return whole - self.step * other.step / self.scale


def _as_normal(change: Floats, variance: Floats, freedom: int) -> Floats:
    """Student's t as the normal deviate that is as unlikely, by Wallace's approximation."""
    t_squared = change**2 / np.maximum(variance, _TINY)
    factor = (8 * freedom + 1) / (8 * freedom + 3)
    score: Floats = factor * np.sqrt(freedom * np.log1p(t_squared / freedom))
    return score


@cache
def _limit(chance: float, test_count: int) -> float:
    """In standard errors to either side, with Bonferroni's correction for the number of tests."""
    return -NormalDist().inv_cdf(chance / max(test_count, 1) / 2)


def _limits(chance: float, test_counts: Floats) -> Floats:
    """As `_limit`, between its values at the powers of two."""
    exponents = range(48)
    known = [_limit(chance, 2**exponent) for exponent in exponents]
    return np.interp(np.log2(test_counts), exponents, known)
