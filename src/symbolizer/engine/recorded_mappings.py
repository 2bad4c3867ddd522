"""A recording's processes over time: which region held an address at a given moment?"""

from collections.abc import Iterable, Sequence

import numpy as np

from symbolizer.columns.arrays import LAST, Indexes
from symbolizer.engine.regions import Regions
from symbolizer.model.changes import Exec, Fork, Kind, Mapping, Unmap
from symbolizer.native.timeline import INHERIT, WRITE, Timeline, Writes, inherited_from


def lifecycle_writes(changes: Iterable[object]) -> Writes:
    """What forks, execs and unmaps do to any layer of an address space."""
    rows = (_write(change, 0) for change in changes if isinstance(change, Unmap | Fork | Exec))
    return np.array([row for row in rows if row], WRITE)


def mapping_timeline(changes: Sequence[object], regions: Regions) -> Timeline:
    """The number of the region at each address of each process, over time."""
    rows, anonymous = [], []
    for change in changes:
        if isinstance(change, Mapping) and (row := _write(change, regions.number(change))):
            anonymous.append(change.file.kind is Kind.ANONYMOUS)
            rows.append(row)
        elif isinstance(change, Unmap | Fork | Exec) and (row := _write(change, 0)):
            anonymous.append(False)
            rows.append(row)
    writes = np.array(rows, WRITE)
    order = np.argsort(writes["time"], kind="stable")
    writes = writes[order]
    if any(anonymous):
        _find_moved_text(writes, np.flatnonzero(np.array(anonymous)[order]), regions)
    return Timeline(writes)


def _write(change: Mapping | Unmap | Fork | Exec, value: int) -> tuple[int, ...] | None:
    if isinstance(change, Fork):
        return change.time, 0, LAST, change.pid, inherited_from(change.parent)
    if isinstance(change, Exec):
        return change.time, 0, LAST, change.pid, 0
    if change.start >= min(change.end, LAST + 1):
        return None
    return change.time, change.start, min(change.end - 1, LAST), change.pid, value


def _find_moved_text(writes: Writes, anonymous: Indexes, regions: Regions) -> None:
    """Give each anonymous write that replaces a file's text that file's region.

    The writes are in order of time.
    """
    turns = np.arange(1, len(writes) + 1, dtype=np.uint32)
    by_turn = writes.copy()
    by_turn["time"] = turns
    by_turn["value"] = np.where(writes["value"] & INHERIT, writes["value"], turns)
    pids, firsts, lasts = (writes[name][anonymous] for name in ("pid", "first", "last"))
    replaced = Timeline(by_turn).values(pids, firsts, anonymous.astype(np.uint64))
    values = writes["value"]
    for row, turn, first, last in zip(
        *(column.tolist() for column in (anonymous, replaced, firsts, lasts)), strict=True
    ):
        if turn and regions.holds_text(beneath := values.item(turn - 1), first, last):
            values[row] = regions.moved(beneath)
