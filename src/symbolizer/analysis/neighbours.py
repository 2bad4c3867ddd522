"""Who calls a function, and whom it calls."""

from enum import StrEnum

import numpy as np

from symbolizer.analysis.function_names import frames_called, labels_of
from symbolizer.analysis.namesakes import namesakes_apart
from symbolizer.analysis.selection import Weight
from symbolizer.analysis.top import By, FrameGroups, Ranking, Sums, rankings
from symbolizer.columns.arrays import U64
from symbolizer.columns.ids import add_up
from symbolizer.columns.stack_tree import StackTree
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
    frames, wanted = frames_called(resolved.locations, name)
    groups = FrameGroups(resolved, namesakes_apart(resolved.locations), by.fields)
    by_site = frames.by_location.take(resolved.site_location)

    def sum_up(profile: Profile, weights: U64) -> Sums:
        tree, stacks = profile.stacks.take(profile.samples.stack, by_site)
        no_call, parent = len(groups) - 1, tree.parent
        is_wanted, group = tree.at_leaves(wanted), tree.at_leaves(groups.of_frame)
        # Each node stands for the neighbour in the call that leads to it.
        if side is Side.CALLERS:
            is_call, neighbour = is_wanted & ~is_wanted[parent] & (parent != 0), group[parent]
        else:
            is_call, neighbour = is_wanted[parent] & ~is_wanted, group
        calls = StackTree(parent, np.where(is_call, neighbour, np.uint32(no_call)))
        total = calls.tally(stacks, weights, len(groups)).holding
        if side is Side.CALLERS:
            own = calls.tally(stacks, weights * is_wanted[stacks], len(groups)).holding
        else:
            ends_in_callee = (calls.site == group) | calls.has_caller(group, len(groups))
            own = add_up(group[stacks], weights * ends_in_callee[stacks], len(groups))
        own[no_call] = total[no_call] = 0
        return Sums(own, total, groups.describe)

    subject = f"{side} of {' and '.join(labels_of(frames, wanted))}"
    return list(rankings(resolved, sum_up, count, weight, calls=subject))
