"""A recording's processes over time: which region held an address at a given moment?"""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from symbolizer.columns.arrays import LAST
from symbolizer.model.changes import Exec, Fork, Kind, Mapping, RecordedFile, Unmap
from symbolizer.model.locations import NO_MARKS, Mark
from symbolizer.model.resolved import Region
from symbolizer.native.timeline import WRITE, Timeline, Writes, inherited_from

NOWHERE = Mapping(0, 0, 0, 0, RecordedFile("[unknown]", Kind.ANONYMOUS))


class Regions:
    """Numbers the distinct mappings, and the modules that they show. Both have `NOWHERE` at 0."""

    def __init__(self) -> None:
        self.regions = [Region(0, NOWHERE)]
        self.modules: list[tuple[RecordedFile, int | None]] = [(NOWHERE.file, None)]
        """Each module's file and, for anonymous code, its process."""
        self._region_numbers: dict[Hashable, int] = {}
        self._module_numbers: dict[Hashable, int] = {}

    def number(self, mapping: Mapping, marks: Mark = NO_MARKS) -> int:
        # Anonymous memory is announced again whenever it grows, and means the same each time.
        if mapping.file.kind is Kind.ANONYMOUS:
            module: tuple[RecordedFile, int | None] = mapping.file, mapping.pid
            is_placed = mapping.file.may_be_binary
        else:
            module, is_placed = (mapping.file, None), True
        key = (
            module,
            is_placed and (mapping.start, mapping.end, mapping.offset, mapping.bias),
            marks,
        )
        number = self._region_numbers.setdefault(key, len(self.regions))
        if number == len(self.regions):
            index = self._module_numbers.setdefault(module, len(self.modules))
            if index == len(self.modules):
                self.modules.append(module)
            self.regions.append(Region(index, mapping, marks))
        return number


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
    if any(anonymous):
        _find_moved_text(writes, np.flatnonzero(anonymous).tolist(), regions)
    return Timeline(writes)


def _write(change: Mapping | Unmap | Fork | Exec, value: int) -> tuple[int, ...] | None:
    if isinstance(change, Fork):
        return change.time, 0, LAST, change.pid, inherited_from(change.parent)
    if isinstance(change, Exec):
        return change.time, 0, LAST, change.pid, 0
    if change.start >= min(change.end, LAST + 1):
        return None
    return change.time, change.start, min(change.end - 1, LAST), change.pid, value


def _find_moved_text(writes: Writes, anonymous: list[int], regions: Regions) -> None:
    """Anonymous code wholly within a file's text is that text, as when moved to huge pages."""
    files, copies = Timeline(np.delete(writes, anonymous)), writes[anonymous]
    beneath = files.query(copies["pid"].copy(), copies["first"].copy(), copies["time"].copy())
    for row, number in zip(anonymous, beneath.values.tolist(), strict=True):
        mapping = regions.regions[number].mapping
        if mapping.file.kind is Kind.FILE and int(writes["last"][row]) < mapping.end:
            writes["value"][row] = regions.number(mapping, Mark.MOVED_TEXT)
