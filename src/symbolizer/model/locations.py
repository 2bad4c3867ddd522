"""What a lookup returns: an id for each address, and a table that is read only on demand."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntFlag
from itertools import accumulate, repeat
from typing import NamedTuple, Self, TypeVar, cast, overload

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U8, U32, U64, Indexes
from symbolizer.columns.ids import groups, present, renumber
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.errors import Error
from symbolizer.model.demangle import BETWEEN_NAMES, demangle
from symbolizer.model.names import NO_NAMES, Frame, Names, NameTable, SparseNames
from symbolizer.model.status import STATUSES, Status, Trust

T = TypeVar("T")

_STATUS_NUMBERS = {status: number for number, status in enumerate(STATUSES)}


class Mark(IntFlag):
    """What is unusual in how an address came by its name."""

    TRANSLATED = 1
    """It lies in a code cache, and is named as the address that the code was made from."""
    AMBIGUOUS = 2
    """A JIT file without usable times gives it several names, which are listed as `a | b`."""
    MOVED_TEXT = 4
    """It lies in anonymous memory that replaced a file's code, and is named from that file."""


NO_MARKS = Mark(0)


@dataclass(frozen=True, slots=True)
class Location:
    """What is known of one address."""

    function: str | None
    """The function that holds the code, demangled."""
    module: str | None
    """Its path as given or recorded; None where nothing is mapped."""
    status: Status
    frames: tuple[Frame, ...]
    """Innermost first. The last is `function`, and the others were inlined into it."""
    raw_name: str | None = None
    """`function` before demangling."""
    trust: Trust | None = None
    """Why its file is believed; None where there was nothing to doubt."""
    marks: Mark = NO_MARKS
    build_id: str | None = field(default=None, compare=False)
    """That of its module, in hex."""
    start: int | None = field(default=None, compare=False)
    """The link-time address of `function`, where a symbol table gives it."""
    size: int | None = field(default=None, compare=False)
    """How many bytes `function` has from there. A sizeless symbol has those that it names."""
    _listed_aliases: str = field(default="", compare=False, repr=False)

    @property
    def aliases(self) -> tuple[str, ...]:
        """The other names of its code, the best first. For `a | b` they include `a` and `b`."""
        names = dict.fromkeys(map(demangle, self._listed_aliases.split(BETWEEN_NAMES)))
        return tuple(name for name in names if name and name != self.function)

    @property
    def translated(self) -> bool:
        """Whether `marks` has `Mark.TRANSLATED`."""
        return Mark.TRANSLATED in self.marks


class Part(NamedTuple):
    """A run of rows in a table of locations: one module's names, and why its others have none."""

    module: str | None
    unnamed: Status
    table: NameTable = NO_NAMES
    trust: Trust | None = None
    marks: Mark = NO_MARKS
    build_id: str | None = None

    def with_table(self, table: NameTable) -> "Part":
        """As `_replace`, in a third of the time."""
        return Part(self.module, self.unnamed, table, self.trust, self.marks, self.build_id)


@dataclass(frozen=True, eq=False, repr=False)
class LocationColumns:
    """Some locations as columns, with their own copy of the names."""

    names: Names
    part: U32
    """For each row, its place in `parts`, which has its module, trust and marks."""
    status: U8
    """For each row, its place in `STATUSES`."""
    parts: Sequence[Part]
    is_of_one_run: bool = False
    """It is no merge, so a module without a build-id is still one build."""

    @classmethod
    def gather(cls, parts: Sequence[Part], part_ids: U32, rows: U32) -> Self:
        """Row `rows[i]` of the table of `parts[part_ids[i]]`, for each i."""
        names = Names.gather([part.table for part in parts], part_ids, rows).with_script_places()
        status = np.array([_STATUS_NUMBERS[part.unnamed] for part in parts], np.uint8)[part_ids]
        status[names.holders() < len(names.raw_names)] = _STATUS_NUMBERS[Status.OK]
        bare_parts = [part.with_table(NO_NAMES) for part in parts]
        return cls(names, part_ids, status, bare_parts, is_of_one_run=True)

    def __len__(self) -> int:
        return len(self.part)

    def offsets(self, rows: U32, link_addresses: U64) -> U32:
        """How far into its function the address of each of these rows lies, or `NONE`."""
        starts = self.names.all_starts.take(rows)
        offsets = link_addresses - starts
        offsets[(starts == LAST) | (offsets > NONE)] = NONE
        return offsets.astype(np.uint32)

    def __getitem__(self, row: int) -> Location:
        return location_at(self.parts[self.part.item(row)], self.names, row)

    def __iter__(self) -> Iterator[Location]:
        """Makes each string and each frame once, however many rows have it."""
        names, parts, holders = self.names, self.parts, self.names.holders()
        functions = _or_none([*names.functions, ""])
        raw_names = _or_none([*names.raw_names.decoded(), ""])
        frames = map(
            Frame,
            pick(functions, names.function),
            pick(_or_none(names.files.decoded()), names.file),
            _or_none(names.line.tolist()),
            pick(raw_names, names.function),
            _or_none(names.all_columns.tolist()),
            _or_none(names.all_start_lines.tolist()),
        )
        chained, bounds = (
            tuple(pick(list(frames), names.chains.items)),
            names.chains.starts.tolist(),
        )
        return map(
            Location,
            pick(functions, holders),
            pick([part.module for part in parts], self.part),
            pick(STATUSES, self.status),
            map(chained.__getitem__, map(slice, bounds, bounds[1:])),
            pick(raw_names, holders),
            pick([part.trust for part in parts], self.part),
            pick([part.marks for part in parts], self.part),
            pick([part.build_id for part in parts], self.part),
            [None if start == LAST else start for start in names.all_starts.tolist()],
            _or_none(names.all_sizes.tolist()),
            _decoded_once(names.aliases) if names.aliases else repeat(""),
        )


class LocationTable(Sequence[Location]):
    """A sequence of `Location`, indexed by the ids of a lookup. Its rows are made on demand."""

    def __init__(self, parts: Iterable[Part] = ()) -> None:
        self.parts = list(parts)
        self._bases = [0, *accumulate(len(part.table) for part in self.parts)]
        self._added: dict[Part, int] = {}

    def add(self, part: Part) -> int:
        """The id of the part's row 0. A part that is added again has the same ids."""
        base = self._added.setdefault(part, self._bases[-1])
        if base == self._bases[-1]:
            self.parts.append(part)
            self._bases.append(base + len(part.table))
            if self._bases[-1] >= NONE:
                raise Error("one batch touches more than 2**32 locations; split it")
        return base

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
        return location_at(part, part.table, row - self._bases[index])

    def split(self, ids: U32) -> tuple[U32, U32]:
        """Each id's place in `parts`, and its row in that part's own table."""
        bases = np.array(self._bases, np.uint32)
        part_ids = np.searchsorted(bases, ids, side="right") - 1
        return part_ids.astype(np.uint32), ids - bases[part_ids]

    def columns(self, ids: U32) -> tuple[U32, LocationColumns]:
        """Each id's row among only the locations that occur, and those as columns."""
        used, rows = renumber(ids, len(self))
        return rows, LocationColumns.gather(self.parts, *self.split(used))

    def parts_with_only(self, ids: U32) -> list[Part]:
        """The parts, with tables that give the same ids but hold the names of just these."""
        part_ids, rows = self.split(present(ids, len(self)))
        used, kept = dict(groups(part_ids)), []
        for number, part in enumerate(self.parts):
            own = np.union1d(rows[used.get(number, [])], np.zeros(1, np.uint32))
            names = Names.gather([part.table], np.zeros_like(own), own)
            kept.append(part.with_table(SparseNames(len(part.table), own, names)))
        return kept


def location_at(part: Part, table: NameTable, row: int) -> Location:
    frames = table.frames(row)
    if frames and frames[-1].function:
        function, raw_name, status = frames[-1].function, frames[-1].raw_name, Status.OK
    else:
        function, raw_name, status = None, None, part.unnamed
    module, _, _, trust, marks, build_id = part
    (start, size), aliases = table.extent(row), table.listed_aliases(row)
    return Location(
        function, module, status, frames, raw_name, trust, marks, build_id, start, size, aliases
    )


def _decoded_once(strings: Strings) -> list[str]:
    """As `Strings.decoded`, for a column in which many rows share their bytes."""
    firsts, ids = distinct_rows(strings.starts, strings.sizes)
    return pick(strings.take(firsts).decoded(), ids)


def pick(values: Sequence[T], indexes: Indexes) -> list[T]:
    """`values[i]` for each index."""
    return cast(list[T], np.fromiter(values, object, len(values))[indexes].tolist())


def _or_none(values: Iterable[T]) -> list[T | None]:
    return [value or None for value in values]
