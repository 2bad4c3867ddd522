"""Where the samples are: by function, module, file, line, process or thread, or by call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from symbolizer.analysis.labels import Frames
from symbolizer.analysis.namesakes import namesakes_apart
from symbolizer.analysis.selection import Weight, each_event, weight_for
from symbolizer.columns.arrays import NONE, U64
from symbolizer.columns.ids import add_up
from symbolizer.columns.stack_tree import StackTree
from symbolizer.columns.strings import distinct_rows
from symbolizer.errors import UsageError
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import Resolved

NO_STACK = "[no stack]"


class Side(StrEnum):
    CALLERS = "callers"
    CALLEES = "callees"


class By(StrEnum):
    FUNCTION = "function"
    MODULE = "module"
    FILE = "file"
    LINE = "line"
    PROCESS = "process"
    THREAD = "thread"

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields of `Row` that tell this grouping's rows apart."""
        return _FIELDS[self]

    @property
    def is_of_tasks(self) -> bool:
        return "pid" in self.fields

    @property
    def needs_lines(self) -> bool:
        return "file" in self.fields


_FIELDS = {
    By.FUNCTION: ("function", "module"),
    By.MODULE: ("module",),
    By.FILE: ("file", "module"),
    By.LINE: ("file", "line", "function", "module"),
    By.PROCESS: ("pid", "comm"),
    By.THREAD: ("pid", "tid", "comm"),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    """One group of a ranking. What is unknown, or is no part of the grouping, is None."""

    function: str | None = None
    """For unnamed frames, `[libfoo.so]`, or `[unknown]` outside any file."""
    module: str | None = None
    file: str | None = None
    line: int | None = None
    pid: int | None = None
    tid: int | None = None
    comm: str | None = None
    event: str = ""
    self: int = 0
    """The weight of the samples whose innermost frame is in the group."""
    total: int = 0
    """The weight of the samples that have any frame in the group, each counted once."""
    self_percent: float = 0.0
    total_percent: float = 0.0


class Ranking(NamedTuple):
    """One event's heaviest groups."""

    event: str
    samples: int
    total: int
    """The weight of all its samples. As in pprof, a negative one counts by its size."""
    unit: str
    groups: int
    """How many groups there are, of which `rows` may be only the first."""
    rows: list[Row]
    subject: str = ""
    """What the rows are, if not all of the event's groups."""


class Sums(NamedTuple):
    """The self and total weight of each group."""

    own: U64
    total: U64
    describe: Callable[[int], Row]


SumUp = Callable[[Profile, U64], Sums]
"""From one event's samples, and the weight of each."""


class FrameGroups:
    """The frames, numbered by the row that each counts for. The last row is for empty stacks."""

    def __init__(self, resolved: Resolved, frames: Frames, fields: Sequence[str]) -> None:
        columns = {"function": frames.label, "module": frames.module}
        columns |= {"file": frames.file, "line": frames.line}
        self.firsts, by_location = frames.group(*(columns[name] for name in fields))
        self.of_frame = by_location.items
        self._by_site = by_location.take(resolved.site_location)
        self._frames, self._fields = frames, fields

    def __len__(self) -> int:
        return len(self.firsts) + 1

    def describe(self, group: int) -> Row:
        frames, fields = self._frames, self._fields
        if group == len(self.firsts):
            return Row(function=NO_STACK) if "function" in fields else Row(module=NO_STACK)
        frame = self.firsts[group]
        return Row(
            function=frames.labels[frames.label[frame]] if "function" in fields else None,
            module=frames.modules[frames.module[frame]],
            file=(frames.files[frames.file[frame]] or None) if "file" in fields else None,
            line=(frames.line.item(frame) or None) if "line" in fields else None,
        )

    def sum_up(self, profile: Profile, weights: U64) -> Sums:
        tree, stacks, by_site = profile.stacks, profile.samples.stack, self._by_site
        if len(by_site.items) == len(by_site):  # nothing is inlined, so the tree keeps its shape
            tree = StackTree(tree.parent, tree.at_leaves(by_site.items, empty=NONE))
        else:
            tree, stacks = tree.take(stacks, by_site)
        own, total = tree.tally(stacks, weights, len(self))
        own[-1] = total[-1] = weights[stacks == 0].sum()
        return Sums(own, total, self.describe)


def rank(resolved: Resolved, count: int | None, by: By, weight: Weight | None) -> list[Ranking]:
    """A ranking for each event that has samples, by self and then by total weight."""
    if by.is_of_tasks:
        sum_up = _by_task(by)
    else:
        sum_up = FrameGroups(resolved, namesakes_apart(resolved.locations), by.fields).sum_up
    return _rankings(resolved, sum_up, count, weight)


def rank_neighbours(
    resolved: Resolved, name: str, side: Side, count: int | None, by: By, weight: Weight | None
) -> list[Ranking]:
    """A row's total is of the samples that show that call, each counted once.

    Its self weight is of those among them whose innermost frame is the function that was called.
    A function that calls itself is not its own neighbour.
    """
    from symbolizer.analysis.function_names import frames_called, labels_of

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
    return _rankings(resolved, sum_up, count, weight, calls=subject)


def _rankings(
    resolved: Resolved, sum_up: SumUp, count: int | None, chosen: Weight | None, calls: str = ""
) -> list[Ranking]:
    """For each event, the groups that have any weight. A ranking of some `calls` goes by total."""
    rankings = []
    for one in each_event(resolved):
        event, weight = one.profile.events[0], weight_for(one, chosen, signed=True)
        samples = one.profile.samples
        whole, sums = int(weight.magnitudes(samples).sum()), sum_up(one.profile, weight.of(samples))
        used = np.flatnonzero(sums.total | sums.own)
        kind = np.uint64 if samples.negative is None else np.int64
        own, total = sums.own.view(kind), sums.total.view(kind)
        keys = (own, total) if calls else (total, own)  # the last decides
        order = used[np.lexsort([~abs(key[used]) for key in keys])]
        rows = [
            replace(
                sums.describe(group),
                event=event.name,
                self=own.item(group),
                total=total.item(group),
                self_percent=percent(own.item(group), whole),
                total_percent=percent(total.item(group), whole),
            )
            for group in order[:count].tolist()
        ]
        unit = weight.unit(event)
        rankings.append(Ranking(event.name, len(one.profile), whole, unit, len(order), rows, calls))
    return rankings


def percent(part: int, whole: int) -> float:
    return 100 * abs(part) / (whole or 1)


def _by_task(by: By) -> SumUp:
    def sum_up(profile: Profile, weights: U64) -> Sums:
        samples, recording = profile.samples, profile.samples.recordings
        threads, thread = distinct_rows(samples.pid, samples.tid, samples.comm, recording)
        sums = add_up(thread, weights, len(threads))
        if by is By.PROCESS:
            # A process is called as its main thread is, or else as its busiest one.
            order = np.lexsort((~sums, samples.tid[threads] != samples.pid[threads]))
            threads, pids = threads[order], samples.pid[threads[order]]
            comm_without_pid = np.where(pids < 0, samples.comm[threads], 0)
            firsts, process = distinct_rows(pids, comm_without_pid, recording[threads])
            threads, sums = threads[firsts], add_up(process, sums[order], len(firsts))
        # Tasks of different recordings are one if they have the same numbers and name.
        numbers = [samples.pid, samples.tid] if by is By.THREAD else [samples.pid]
        firsts, task = distinct_rows(*(column[threads] for column in [*numbers, samples.comm]))
        threads, sums = threads[firsts], add_up(task, sums, len(firsts))

        def describe(group: int) -> Row:
            pid, tid = samples.pid.item(threads[group]), samples.tid.item(threads[group])
            return Row(
                pid=pid if pid >= 0 else None,
                tid=tid if tid >= 0 and by is By.THREAD else None,
                comm=profile.comms[samples.comm[threads[group]]],
            )

        return Sums(sums, sums, describe)

    return sum_up
