"""Tables of names: what a source of symbols answers with."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, SupportsIndex, TypeAlias, cast

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Indexes
from symbolizer.columns.ids import Numbering, groups, renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.locks import lazy_property
from symbolizer.model.demangle import demangle, demangle_table
from symbolizer.model.script_names import script_names_in, split_script_name
from symbolizer.native.names import gather_names
from symbolizer.native.symbols import FunctionSymbols
from symbolizer.native.tree import EMPTY_TREE, IntervalTree


@dataclass(frozen=True, slots=True)
class Frame:
    """One function at an address. `raw_name` is its name before demangling."""

    function: str | None
    file: str | None = None
    line: int | None = None
    raw_name: str | None = field(default=None, compare=False)
    column: int | None = field(default=None, compare=False)
    start_line: int | None = field(default=None, compare=False)
    """The line on which the function's definition starts."""


Extent: TypeAlias = tuple[int | None, int | None]
"""A function's link-time address and its size in bytes, if a symbol gives them."""
NO_EXTENT: Extent = None, None


def _frame_of(
    raw: str,
    file: str = "",
    line: int = 0,
    column: int | None = None,
    start_line: int | None = None,
) -> Frame:
    function = demangle(raw)
    if function is not raw and not (file or line) and (script := split_script_name(raw)):
        file, line = script.file, script.line
    return Frame(function or None, file or None, line or None, raw or None, column, start_line)


class NameTable(Protocol):
    """Numbered rows, each a chain of frames. Row 0 is empty."""

    def __len__(self) -> int: ...

    def frames(self, row: int) -> tuple[Frame, ...]:
        """One row, innermost first."""

    def extent(self, row: int) -> Extent:
        """That of the function that holds a row's code."""

    def listed_aliases(self, row: int) -> str:
        """All raw names of that function as `a | b`, if it has several; else empty."""

    def take(self, rows: U32) -> "Names":
        """These rows as columns, with only the frames and strings that they use."""


class NameSource(Protocol):
    """Something that names the addresses of one file. It may be called from many threads."""

    def lookup(self, addresses: U64, bias: int) -> tuple[U32, NameTable]:
        """The row for each link-time address `address - bias`, and the table of those rows."""


@dataclass(frozen=True, eq=False, repr=False)
class Names:
    """A `NameTable` as columns. An empty string or 0 means unknown, as does a missing column."""

    chains: Ragged
    """For each row, its frames, innermost first; the last holds the code."""
    function: U32
    """For each frame, its place in `raw_names` and `functions`."""
    file: U32
    line: U32
    raw_names: Strings
    files: Strings
    starts: U64 | None = None
    """For each row, the start of its `extent`, or `LAST`."""
    aliases: Strings | None = None
    """For each row, its `listed_aliases`."""
    sizes: U64 | None = None
    """For each row, the size of its `extent`."""
    column: U32 | None = None
    """For each frame, as is `start_line`."""
    start_line: U32 | None = None

    @classmethod
    def of_functions(
        cls,
        raw_names: Strings,
        link_addresses: U64 | None = None,
        aliases: Strings | None = None,
        sizes: U64 | None = None,
    ) -> Self:
        """The empty row 0, then a row of one frame for each name."""
        count = len(raw_names)
        row_starts = np.zeros(count + 2, np.uint64)
        row_starts[1:] = np.arange(count + 1)
        frames, unknown = np.arange(count, dtype=np.uint32), np.zeros(count, np.uint32)
        return cls(
            chains=Ragged(row_starts, frames),
            function=frames,
            file=unknown,
            line=unknown,
            raw_names=raw_names,
            files=_NO_FILES,
            starts=None if link_addresses is None else np.concatenate([_NO_START, link_addresses]),
            aliases=aliases.after_empty() if aliases else None,
            sizes=None if sizes is None else np.concatenate([_NO_SIZE, sizes]),
        )

    @classmethod
    def gather(cls, tables: Sequence[NameTable], table_ids: U32, rows: U32) -> Self:
        """A copy of row `rows[i]` of `tables[table_ids[i]]`, for each i.

        Each string and each frame is kept once. C reads `Names` in place, so that a further table
        costs next to nothing; a table of another kind first makes `Names` of its rows.
        """
        table_ids, rows = table_ids.copy(), rows.copy()
        readable = [table if isinstance(table, Names) else NO_NAMES for table in tables]
        is_list = np.array([isinstance(table, NameList) for table in tables], bool)[table_ids]
        is_columns = np.array([isinstance(table, Names) for table in tables], bool)[table_ids]
        others = np.flatnonzero(~is_list & ~is_columns)
        for number, among in groups(table_ids[others]):
            readable[number] = tables[number].take(rows[others[among]])
            rows[others[among]] = np.arange(len(among))
        if len(listed := np.flatnonzero(is_list & (rows != 0))):
            lists = [cast(NameList, tables[number]) for number in table_ids[listed].tolist()]
            readable.append(NameList.rows_of(lists, rows[listed].tolist()))
            table_ids[listed], rows[listed] = len(tables), np.arange(1, len(listed) + 1)
        return cls(**gather_names(readable, table_ids, rows))

    @classmethod
    def concatenate(cls, tables: Sequence["Names"]) -> Self:
        """The rows of every table, with each string and each frame kept once."""
        rows = [np.arange(len(table), dtype=np.uint32) for table in tables]
        table_ids = np.repeat(np.arange(len(tables), dtype=np.uint32), list(map(len, rows)))
        return cls.gather(tables, table_ids, np.concatenate([np.empty(0, np.uint32), *rows]))

    def __len__(self) -> int:
        return len(self.chains)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return "NO_NAMES" if self is NO_NAMES else super().__reduce_ex__(protocol)

    @lazy_property
    def functions(self) -> list[str]:
        """`raw_names`, demangled."""
        return demangle_table(self.raw_names)

    def frames(self, row: int) -> tuple[Frame, ...]:
        return tuple(map(self._frame, self.chains[row].tolist()))

    def extent(self, row: int) -> Extent:
        if self.starts is None or (start := self.starts.item(row)) == LAST:
            return NO_EXTENT
        return start, _known(self.sizes, row)

    def listed_aliases(self, row: int) -> str:
        return self.aliases[row] if self.aliases and self.aliases.sizes.item(row) else ""

    @property
    def all_starts(self) -> U64:
        return np.full(len(self), LAST, np.uint64) if self.starts is None else self.starts

    @property
    def all_sizes(self) -> U64:
        return np.zeros(len(self), np.uint64) if self.sizes is None else self.sizes

    @property
    def all_columns(self) -> U32:
        return np.zeros_like(self.line) if self.column is None else self.column

    @property
    def all_start_lines(self) -> U32:
        return np.zeros_like(self.line) if self.start_line is None else self.start_line

    def _frame(self, frame: int) -> Frame:
        raw, file = self.raw_names[self.function.item(frame)], self.files[self.file.item(frame)]
        column, start_line = _known(self.column, frame), _known(self.start_line, frame)
        return _frame_of(raw, file, self.line.item(frame), column, start_line)

    def with_script_places(self) -> "Names":
        """A frame that has no file gets the file and line that its script's name holds."""
        if not (scripts := script_names_in(self.raw_names)):
            return self
        files, lines = Numbering(self.files.decoded()), np.zeros(len(self.raw_names), np.uint32)
        own_file = files.numbers(self.files.decoded())[self.file]
        script_file, rows = np.full(len(lines), files.number(""), np.uint32), list(scripts)
        script_file[rows] = files.numbers(script.file for script in scripts.values())
        lines[rows] = [script.line for script in scripts.values()]
        is_placed = (self.files.sizes[self.file] > 0) | (self.line > 0)
        return replace(
            self,
            file=np.where(is_placed, own_file, script_file[self.function]),
            line=np.where(is_placed, self.line, lines[self.function]),
            files=Strings.of(files.items),
        )

    def take(self, rows: Indexes) -> "Names":
        chains = self.chains.take(rows)
        frames, items = renumber(chains.items, len(self.line))
        names, function = renumber(self.function[frames], len(self.raw_names))
        files, file = renumber(self.file[frames], len(self.files))
        return Names(
            replace(chains, items=items),
            function,
            file,
            self.line[frames],
            self.raw_names.take(names),
            self.files.take(files),
            None if self.starts is None else self.starts[rows],
            self.aliases.take(rows) if self.aliases else None,
            None if self.sizes is None else self.sizes[rows],
            None if self.column is None else self.column[frames],
            None if self.start_line is None else self.start_line[frames],
        )

    def holders(self) -> U32:
        """For each row, the function that holds the code, or `len(raw_names)` if it is unnamed."""
        holders = np.full(len(self), len(self.raw_names), np.uint32)
        filled = np.flatnonzero(self.chains.lengths)
        functions = self.function[self.chains.items[self.chains.starts[filled + 1] - np.uint64(1)]]
        named = self.raw_names.sizes[functions] > 0
        holders[filled[named]] = functions[named]
        return holders


def _known(values: U32 | U64 | None, index: int) -> int | None:
    return None if values is None else values.item(index) or None


_NO_START, _NO_SIZE = np.array([LAST], np.uint64), np.zeros(1, np.uint64)
_NO_FILES = Strings.of([""])
NO_NAMES = Names.of_functions(Strings.of([]))


class NameTree(NamedTuple):
    """A `NameSource` that is one finished tree, so that C can reach it straight from a mapping."""

    tree: IntervalTree = EMPTY_TREE
    table: NameTable = NO_NAMES

    @classmethod
    def of_symbols(
        cls, firsts: U64, lasts: U64, raw_names: Strings, aliases: Strings | None = None
    ) -> "NameTree":
        """From inclusive link-time ranges and their names."""
        rows = np.arange(1, len(firsts) + 1, dtype=np.uint32)
        tree = IntervalTree.of_intervals(firsts, lasts, rows)
        sizes = lasts - firsts + np.uint64(1)
        return cls(tree, Names.of_functions(raw_names, firsts, aliases, sizes))

    @classmethod
    def of_functions(cls, symbols: FunctionSymbols, boundaries: U64 | None = None) -> "NameTree":
        """Choose among aliases, and end each sizeless symbol at the next symbol or boundary."""
        edges = np.empty(0, np.uint64) if boundaries is None else np.sort(boundaries)
        return cls.of_symbols(*symbols.choose(edges))

    def lookup(self, addresses: U64, bias: int) -> tuple[U32, NameTable]:
        return self.tree.lookup(addresses, bias), self.table


NO_SYMBOLS = NameTree()


class NameList:
    """A `NameTable` over a list of function names that may go on growing. Its item 0 is empty.

    It is cheap to make, and `Names.gather` reads thousands as one. `start` and `size` are for a
    single name.
    """

    __slots__ = ("_length", "_raw_names", "_size", "_start")

    def __init__(self, raw_names: Sequence[str], start: int = LAST, size: int = 0) -> None:
        self._raw_names, self._length = raw_names, len(raw_names)
        self._start, self._size = start, size

    @staticmethod
    def rows_of(tables: Sequence["NameList"], rows: Sequence[int]) -> Names:
        """The empty row 0, then row `rows[i]` of `tables[i]` for each i."""
        raw_names = [table._raw_names[row] for table, row in zip(tables, rows, strict=True)]
        starts = np.array([table._start for table in tables], np.uint64)
        sizes = np.array([table._size for table in tables], np.uint64)
        return Names.of_functions(Strings.of(raw_names), starts, sizes=sizes)

    def __len__(self) -> int:
        return self._length

    def frames(self, row: int) -> tuple[Frame, ...]:
        raw_name = self._raw_names[row]
        return (_frame_of(raw_name),) if raw_name else ()

    def extent(self, row: int) -> Extent:
        return (self._start, self._size or None) if row and self._start != LAST else NO_EXTENT

    def listed_aliases(self, row: int) -> str:
        return ""

    def take(self, rows: U32) -> Names:
        return Names.gather([self], np.zeros_like(rows), rows)


@dataclass(frozen=True, eq=False, repr=False)
class SparseNames:
    """A `NameTable` with only some rows of another, row 0 among them. The rest are empty."""

    length: int
    rows: U32
    names: Names

    def __len__(self) -> int:
        return self.length

    def frames(self, row: int) -> tuple[Frame, ...]:
        return self.names.frames(self._places(np.array([row], np.uint32)).item())

    def extent(self, row: int) -> Extent:
        return self.names.extent(self._places(np.array([row], np.uint32)).item())

    def listed_aliases(self, row: int) -> str:
        return self.names.listed_aliases(self._places(np.array([row], np.uint32)).item())

    def take(self, rows: U32) -> Names:
        return self.names.take(self._places(rows))

    def _places(self, rows: U32) -> Indexes:
        places = np.searchsorted(self.rows, rows, side="right") - 1
        return np.where(self.rows[places] == rows, places, 0)
