"""Moves back the samples that a log without their times lists after their code has gone.

A CPU writes its samples in order, but in batches: at the next clock tick, and since FreeBSD 12
when its buffer is flushed. So a sample was taken at some time since its CPU's previous batch.
"""

import logging
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import LAST, U64, Indexes
from symbolizer.columns.ids import Numbering, add_up, groups
from symbolizer.columns.strings import distinct_rows
from symbolizer.errors import skipping
from symbolizer.model.changes import Change, CodeSymbol, Exec, Mapping, RecordedFile, timeline_write
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.profile import Profile
from symbolizer.modules.call_sites import follows_call
from symbolizer.native.recorder import KERNEL_PID
from symbolizer.native.timeline import WRITE, Timeline

MOST_REMOVALS = 16
"""How many removals of code a sample is tried before."""
# What a frame counts for. One that nothing holds counts 0.
_FITS, _IN_MISSING_FILE, _FOLLOWS_NO_CALL, _IMPOSSIBLE = 2, 1, -2, -(1 << 30)
_AMBIGUOUS = (
    "{:,} samples have no names in their process: the log lacks their times, and either the code "
    "that was unloaded before them or the code that took its place fits them"
)
_log = logging.getLogger(__name__)


def with_late_samples_placed(
    profile: Profile,
    batches: U64,
    removals: dict[int, list[int]],
    files: dict[tuple[RecordedFile, int | None], ObjectFile],
) -> Profile:
    """Give each such sample the time at which its stack fits the loaded code best.

    Samples of one CPU that are neighbours and equal in `batches` form a batch. `removals` has the
    times at which each process lost code, and `files` the file of each path and bias.
    """
    samples = profile.samples
    rows, ends = _possible_times(profile, _previous_batches(profile, batches), removals)
    if not len(rows):
        return profile
    loads, is_possible = _Loads(profile, files), ends != 0
    scores, signatures = np.full(ends.shape, _IMPOSSIBLE), np.zeros(ends.shape, np.uint64)
    for state, columns in enumerate(map(np.flatnonzero, is_possible)):
        fits = loads.fit(samples.stack[rows[columns]], ends[state, columns])
        scores[state, columns], signatures[state, columns] = fits

    # A sample that fits no older state shows that its CPU's later ones fit none either.
    columns, last = np.arange(len(rows)), len(ends) - 1
    oldest = last - (scores == scores.max(axis=0))[::-1].argmax(axis=0)
    taken_after = np.where(oldest < last, ends[np.minimum(oldest + 1, last), columns], 0)
    for _, own in groups(samples.cpu[rows]):
        taken_after[own] = np.maximum.accumulate(taken_after[own])
    scores[ends <= taken_after] = _IMPOSSIBLE

    best = scores.argmax(axis=0)
    is_rival = (scores == scores[best, columns]) & (signatures != signatures[best, columns])
    ambiguous, clock = rows[is_rival.any(axis=0)], samples.clock.copy()
    clock[rows] = ends[best, columns]
    changes, warnings = list(profile.changes), list(profile.warnings)
    if len(ambiguous):
        clock[ambiguous] = never = LAST - 1
        changes += [Exec(never, pid) for pid, _ in groups(samples.pid[ambiguous]) if pid >= 0]
        warnings.append(_AMBIGUOUS.format(len(ambiguous)))
        _log.warning("%s", warnings[-1])
    samples = replace(samples, clock=clock)
    return replace(profile, samples=samples, changes=changes, warnings=warnings)


def _previous_batches(profile: Profile, batches: U64) -> U64:
    """For each sample, when its CPU's previous batch ended."""
    samples = profile.samples
    ended = np.zeros(len(samples), np.uint64)
    for _, rows in groups(samples.cpu):
        starts = np.flatnonzero(batches[rows[1:]] != batches[rows[:-1]]) + 1
        ended[rows[starts]] = samples.clock[rows[starts - 1]]
        ended[rows] = np.maximum.accumulate(ended[rows])
    return ended


def _possible_times(
    profile: Profile, earliest: U64, removals: dict[int, list[int]]
) -> tuple[Indexes, U64]:
    """The samples whose process may have lost code since they were taken.

    Each has a column of times: its own, then that before each such removal, latest first, then 0.
    """
    samples = profile.samples
    counts, by_process = np.zeros(len(samples), np.int64), []
    for pid, rows in groups(samples.pid):
        times = np.array(sorted({*removals.get(pid, ()), *removals.get(KERNEL_PID, ())}), np.uint64)
        passed = np.searchsorted(times, samples.clock[rows])
        counts[rows] = passed - np.searchsorted(times, earliest[rows], "right")
        by_process.append((rows, times, passed))
    doubtful = np.flatnonzero(counts > 0)
    ends = np.zeros((min(counts.max(initial=0), MOST_REMOVALS) + 1, len(doubtful)), np.uint64)
    ends[0] = samples.clock[doubtful]
    for rows, times, passed in by_process:
        for back in range(1, min(counts[rows].max(), MOST_REMOVALS) + 1):
            has = counts[rows] >= back
            ends[back, np.searchsorted(doubtful, rows[has])] = times[passed[has] - back] - 1
    return doubtful, ends


class _Loads:
    """Which file, at which bias, held each address at each time."""

    def __init__(
        self, profile: Profile, files: dict[tuple[RecordedFile, int | None], ObjectFile]
    ) -> None:
        self._profile, self._files = profile, files
        self._loads: Numbering[tuple[RecordedFile, int | None]] = Numbering()
        changes = (change for change in profile.changes if not isinstance(change, CodeSymbol))
        writes = [row for change in changes if (row := timeline_write(change, self._load(change)))]
        self._timeline = Timeline(np.array(writes, WRITE))
        self._times = np.array(sorted({0, *(write[0] for write in writes)}), np.uint64)

    def _load(self, change: Change) -> int:
        if not isinstance(change, Mapping):
            return 0
        return self._loads.number((change.file, change.bias)) + 1

    def fit(self, stacks: Indexes, times: U64) -> tuple[Indexes, U64]:
        """A score for each stack, and a signature that is equal where it lies in the same loads."""
        # Between two changes a stack fits alike, so it is tried once.
        times = self._times[np.searchsorted(self._times, times, "right") - 1]
        firsts, places = distinct_rows(stacks, times)
        frames = self._profile.stacks.rows(stacks[firsts])
        sites, owner = self._profile.sites.take(frames.items), np.repeat(firsts, frames.lengths)
        loads = self._timeline.query(sites.pid, sites.address, times[owner]).values
        score = np.where(loads, _IN_MISSING_FILE, 0)
        for load, rows in groups(loads):
            if not load:
                continue
            recorded, bias = self._loads.items[load - 1]
            if recorded.refusal:
                loads[rows] = 0  # it gives no name, right or wrong
            elif file := self._files.get((recorded, bias)):
                score[rows], callers = _FITS, rows[sites.is_return[rows]]
                with skipping(file.path):
                    follows = follows_call(file, sites.address[callers] - np.uint64(bias or 0))
                    if follows is not None:
                        score[callers[~follows]] = _FOLLOWS_NO_CALL
        total = np.bincount(owner, score, len(stacks)).astype(np.int64)
        signature = add_up(owner, loads * (sites.address | np.uint64(1)), len(stacks))
        return total[firsts[places]], signature[firsts[places]]
