"""What a lookup returns: an id for each address, and a table that is read only on demand."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntFlag
from itertools import accumulate, groupby
from typing import NamedTuple, TypeVar, cast, overload

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U8, U32, U64, Indexes
from symbolizer.columns.ids import present, renumber
from symbolizer.model.names import NO_NAMES, Frame, Names, NameTable, OneName, SparseNames
from symbolizer.model.status import STATUSES, Status, Trust

T = TypeVar("T")


class Mark(IntFlag):
    """What is unusual in how an address came by its name."""

    TRANSLATED = 1
    """It lies in a code cache, and is named as the address that the code was made from."""
    AMBIGUOUS = 2
    """A JIT file without usable times gives it several names; this is the last."""
    MOVED_TEXT = 4
    """It lies in anonymous memory that replaced a file's code, and is named from that file."""


NO_MARKS = Mark(0)


@dataclass(frozen=True, slots=True)
class Location:
    """One address. `function` holds its code; `frames` is innermost first and ends with that."""

    function: str | None
    module: str | None
    status: Status
    frames: tuple[Frame, ...]
    raw_name: str | None = None
    trust: Trust | None = None
    marks: Mark = NO_MARKS
    build_id: str | None = field(default=None, compare=False)
    """That of its module, in hex."""
    start: int | None = field(default=None, compare=False)
    """The link-time address of `function`, where a symbol table gives it."""

    @property
    def translated(self) -> bool:
        return Mark.TRANSLATED in self.marks


class Part(NamedTuple):
    """A run of rows in a table of locations: one module's names, and why its others have none."""

    module: str | None
    unnamed: Status
    table: NameTable = NO_NAMES
    trust: Trust | None = None
    marks: Mark = NO_MARKS
    build_id: str | None = None


@dataclass(frozen=True, eq=False)
class LocationColumns:
    """Some rows of a table of locations, as columns."""

    names: Names
    part: U32
    """For each row, its place in `parts`, which has its module, trust and marks."""
    status: U8
    """For each row, its place in `STATUSES`."""
    parts: Sequence[Part]

    def __len__(self) -> int:
        return len(self.part)

    def offsets(self, rows: U32, link_addresses: U64) -> U32:
        """How far into its function the address of each of these rows lies, or `NONE`."""
        starts = self.names.all_starts[rows]
        offsets = np.where(starts == LAST, NONE, (link_addresses - starts).clip(max=NONE))
        return offsets.astype(np.uint32)

    def __getitem__(self, row: int) -> Location:
        return _location(self.parts[self.part.item(row)], self.names, row)


class LocationTable(Sequence[Location]):
    """The rows of several parts, numbered end to end."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self._bases = [0, *accumulate(len(part.table) for part in parts)]

    def __len__(self) -> int:
        return self._bases[-1]

    @overload
    def __getitem__(self, row: int) -> Location: ...
    @overload
    def __getitem__(self, row: slice) -> list[Location]: ...
    def __getitem__(self, row: int | slice) -> Location | list[Location]:
        if isinstance(row, slice):
            return [self[one] for one in range(len(self))[row]]
        row = range(len(self))[row]
        index = bisect_right(self._bases, row) - 1
        part = self.parts[index]
        return _location(part, part.table, row - self._bases[index])

    def by_part(self, rows: U32) -> list[U32]:
        """These rows, which ascend, as those of each part's own table."""
        cuts = np.searchsorted(rows, self._bases).tolist()
        spans = zip(self._bases, cuts, cuts[1:], strict=False)
        return [rows[start:end] - np.uint32(base) for base, start, end in spans]

    def columns(self, rows: U32) -> LocationColumns:
        """These rows, which ascend."""
        own = self.by_part(rows)
        names = Names.concatenate(list(_taken([part.table for part in self.parts], own)))
        part_ids = np.repeat(np.arange(len(self.parts), dtype=np.uint32), list(map(len, own)))
        status = np.array([STATUSES.index(p.unnamed) for p in self.parts], np.uint8)[part_ids]
        status[names.holders() < len(names.raw_names)] = STATUSES.index(Status.OK)
        return LocationColumns(
            names, part_ids, status, [p._replace(table=NO_NAMES) for p in self.parts]
        )


class LocationList:
    """The locations of a batch of addresses, in their order."""

    __slots__ = ("_columns", "_functions", "_parts", "_table", "ids")

    def __init__(self, ids: U32, parts: Sequence[Part]) -> None:
        self.ids = ids
        """Each address's row in `table`. Those of one location share a row."""
        self._parts = parts
        self._table: LocationTable | None = None
        self._columns: tuple[U32, LocationColumns] | None = None
        self._functions: list[str | None] | None = None

    @property
    def table(self) -> LocationTable:
        """The locations that `ids` index. It may have rows that no address uses."""
        if self._table is None:
            self._table = LocationTable(self._parts)
        return self._table

    def columns(self) -> tuple[U32, LocationColumns]:
        """Each address's row among only the locations that occur, and those as columns."""
        if self._columns is None:
            rows, ids = renumber(self.ids, len(self.table))
            self._columns = ids, self.table.columns(rows)
        return self._columns

    def used_parts(self) -> list[Part]:
        """The parts, with tables that give the same ids but hold only the rows in use."""
        rows, kept = present(self.ids, len(self.table)), []
        for part, own in zip(self._parts, self.table.by_part(rows), strict=True):
            own = np.union1d(own, np.zeros(1, np.uint32))
            table = SparseNames(len(part.table), own, Names.concatenate([part.table.take(own)]))
            kept.append(part._replace(table=table))
        return kept

    @property
    def functions(self) -> list[str | None]:
        """Each address's function name, or None."""
        if self._functions is None:
            ids, columns = self.columns()
            self._functions = _pick([*columns.names.functions, None], columns.names.holders()[ids])
        return self._functions

    @property
    def statuses(self) -> list[Status]:
        """Each address's status."""
        ids, columns = self.columns()
        return _pick(STATUSES, columns.status[ids])

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, index: int) -> Location: ...
    @overload
    def __getitem__(self, index: slice) -> list[Location]: ...
    def __getitem__(self, index: int | slice) -> Location | list[Location]:
        if isinstance(index, slice):
            return list(LocationList(self.ids[index], self._parts))
        if len(self._parts) == 1:
            return _location(self._parts[0], self._parts[0].table, self.ids.item(index))
        return self.table[self.ids.item(index)]

    def __iter__(self) -> Iterator[Location]:
        ids, columns = self.columns()
        return iter(_pick([columns[row] for row in range(len(columns))], ids))


def _taken(tables: Sequence[NameTable], rows: Sequence[U32]) -> Iterator[Names]:
    """These rows of each table, in turn."""
    used = [(table, own) for table, own in zip(tables, rows, strict=True) if len(own)]
    for is_one_name, run in groupby(used, lambda pair: isinstance(pair[0], OneName)):
        if is_one_name:
            yield OneName.take_all(*zip(*run, strict=True))
        else:
            yield from (table.take(own) for table, own in run)


def _pick(values: Sequence[T], indexes: Indexes) -> list[T]:
    return cast(list[T], np.fromiter(values, object, len(values))[indexes].tolist())


def _location(part: Part, table: NameTable, row: int) -> Location:
    frames = table.frames(row)
    if frames and frames[-1].function:
        function, raw_name, status = frames[-1].function, frames[-1].raw_name, Status.OK
    else:
        function, raw_name, status = None, None, part.unnamed
    module, _, _, trust, marks, build_id = part
    return Location(
        function, module, status, frames, raw_name, trust, marks, build_id, table.start(row)
    )
