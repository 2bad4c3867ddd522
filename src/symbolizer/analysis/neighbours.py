"""Who calls a function, and whom it calls."""

from dataclasses import replace
from enum import StrEnum

import numpy as np

from symbolizer.analysis.function_names import frames_called, labels_of
from symbolizer.analysis.labels import Frames
from symbolizer.analysis.selection import Weight, stacks_holding
from symbolizer.analysis.top import By, FrameGroups, Ranking, Sums, rankings
from symbolizer.columns.arrays import U64, Indexes, Mask
from symbolizer.columns.ids import add_up
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import distinct_rows
from symbolizer.errors import UsageError
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import Resolved


class Side(StrEnum):
    CALLERS = "callers"
    CALLEES = "callees"


def rank_neighbours(
    resolved: Resolved, name: str, side: Side, count: int | None, by: By, weight: Weight | None
) -> list[Ranking]:
    """A row's total is of the samples that show that call, each counted once.

    Its self weight is of those among them whose innermost frame is the function that was called.
    A function that calls itself is not its own neighbour.
    """
    if by.is_of_tasks:
        raise UsageError(f"{side} are grouped by function, module, file or line, and not by {by}")
    frames = Frames.of(resolved.locations)
    wanted, groups = frames_called(frames, name), FrameGroups(resolved, frames, by)
    stack_ids = np.flatnonzero(stacks_holding(resolved, frames, wanted))
    by_site = frames.by_location.take(resolved.site_location)
    stacks = resolved.profile.stacks.take(stack_ids).compose(by_site)
    rows, neighbours = _calls(stacks, wanted, side)
    firsts, _ = distinct_rows(rows, groups.of_frame[neighbours])
    stack, group = stack_ids[rows[firsts]], groups.of_frame[neighbours[firsts]]
    leaves = stacks.items[stacks.starts[rows[firsts]]]
    ends_in_callee = wanted[leaves] if side is Side.CALLERS else groups.of_frame[leaves] == group

    def sum_up(profile: Profile, weights: U64) -> Sums:
        call_weights = add_up(profile.samples.stack, weights, len(profile.stacks))[stack]
        own = add_up(group, call_weights * ends_in_callee, len(groups))
        return Sums(own, add_up(group, call_weights, len(groups)), groups.describe)

    subject = f"{side} of {' and '.join(labels_of(frames, wanted))}"
    ranked = rankings(resolved, sum_up, count, weight, lambda sums: (sums.total, sums.own))
    return [replace(ranking, subject=subject) for ranking in ranked]


def _calls(stacks: Ragged, wanted: Mask, side: Side) -> tuple[Indexes, Indexes]:
    """For each frame next to a wanted one, on that side: its stack, and the frame."""
    is_wanted, starts = wanted[stacks.items], stacks.starts.view(np.int64)
    places = np.flatnonzero(is_wanted)
    rows = np.searchsorted(starts, places, side="right") - 1
    beside = places + (1 if side is Side.CALLERS else -1)
    is_inside = (starts[rows] <= beside) & (beside < starts[rows + 1])
    is_call = is_inside & ~is_wanted.take(beside, mode="clip")
    return rows[is_call], stacks.items[beside[is_call]]
