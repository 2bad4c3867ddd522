"""Where the samples are: by function, module, line, process or thread."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from symbolizer.analysis.labels import Frames
from symbolizer.analysis.selection import Weight, each_event, weight_for
from symbolizer.columns.arrays import U64
from symbolizer.columns.ids import add_up
from symbolizer.columns.strings import distinct_rows
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import Resolved

NO_STACK = "[no stack]"


class By(StrEnum):
    FUNCTION = "function"
    MODULE = "module"
    LINE = "line"
    PROCESS = "process"
    THREAD = "thread"

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields of `Row` that tell this grouping's rows apart."""
        return _FIELDS[self]


_FIELDS = {
    By.FUNCTION: ("function", "module"),
    By.MODULE: ("module",),
    By.LINE: ("file", "line", "function", "module"),
    By.PROCESS: ("pid", "comm"),
    By.THREAD: ("pid", "tid", "comm"),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    """One group. What is unknown, or is no part of the grouping, is None."""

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


@dataclass(frozen=True)
class Ranking:
    """One event's heaviest groups."""

    event: str
    samples: int
    total: int
    """The weight of all its samples."""
    unit: str
    groups: int
    """How many groups there are, of which `rows` may be only the first."""
    rows: list[Row]


class _Sums(NamedTuple):
    own: U64
    total: U64
    describe: Callable[[int], Row]


def rank(resolved: Resolved, count: int | None, by: By, chosen: Weight | None) -> list[Ranking]:
    """A ranking for each event that has samples, by self and then by total weight."""
    sum_up = _by_task(by) if by in (By.PROCESS, By.THREAD) else _by_frame(resolved, by)
    rankings = []
    for one in each_event(resolved):
        weight = weight_for(one, chosen)
        event, weights = one.profile.events[0], weight.of(one.profile.samples)
        whole = int(weights.sum())
        own, total, describe = sum_up(one.profile, weights)
        used = np.flatnonzero(total)
        order = used[np.lexsort((~total[used], ~own[used]))]
        rows = [
            replace(
                describe(group),
                event=event.name,
                self=own.item(group),
                total=total.item(group),
                self_percent=100 * own.item(group) / (whole or 1),
                total_percent=100 * total.item(group) / (whole or 1),
            )
            for group in order[:count].tolist()
        ]
        unit = weight.unit(event)
        rankings.append(Ranking(event.name, len(one.profile), whole, unit, len(order), rows))
    return rankings


def _by_frame(resolved: Resolved, by: By) -> Callable[[Profile, U64], _Sums]:
    frames = Frames.of(resolved.locations)
    columns = {"function": frames.label, "module": frames.module}
    columns |= {"file": frames.file, "line": frames.line}
    firsts, by_location = frames.group(*(columns[name] for name in by.fields))
    by_site = by_location.take(resolved.site_location)

    def describe(group: int) -> Row:
        if group == len(firsts):
            return Row(module=NO_STACK) if by is By.MODULE else Row(function=NO_STACK)
        frame = firsts[group]
        return Row(
            function=None if by is By.MODULE else frames.labels[frames.label[frame]],
            module=frames.modules[frames.module[frame]],
            file=frames.files[frames.file[frame]] or None if by is By.LINE else None,
            line=frames.line.item(frame) or None if by is By.LINE else None,
        )

    def sum_up(profile: Profile, weights: U64) -> _Sums:
        stack_weights = add_up(profile.samples.stack, weights, len(profile.stacks))
        own, total = profile.stacks.tally(by_site, stack_weights, len(firsts) + 1)
        own[-1] = total[-1] = stack_weights[profile.stacks.lengths == 0].sum()
        return _Sums(own, total, describe)

    return sum_up


def _by_task(by: By) -> Callable[[Profile, U64], _Sums]:
    def sum_up(profile: Profile, weights: U64) -> _Sums:
        samples = profile.samples
        threads, thread = distinct_rows(samples.pid, samples.tid, samples.comm)
        sums = add_up(thread, weights, len(threads))
        if by is By.PROCESS:
            # A process is called as its main thread is, or else as its busiest one.
            order = np.lexsort((~sums, samples.tid[threads] != samples.pid[threads]))
            threads, pids = threads[order], samples.pid[threads[order]]
            firsts, process = distinct_rows(pids, samples.comm[threads] * (pids < 0))
            threads, sums = threads[firsts], add_up(process, sums[order], len(firsts))

        def describe(group: int) -> Row:
            pid, tid = samples.pid.item(threads[group]), samples.tid.item(threads[group])
            return Row(
                pid=pid if pid >= 0 else None,
                tid=tid if tid >= 0 and by is By.THREAD else None,
                comm=profile.comms[samples.comm[threads[group]]],
            )

        return _Sums(sums, sums, describe)

    return sum_up
