"""A table of names in which each row is one frame and a link to its caller's row."""

from bisect import bisect_right
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Indexes, Records
from symbolizer.columns.ids import present, renumber
from symbolizer.columns.strings import Strings
from symbolizer.model.demangle import demangle, demangle_table
from symbolizer.model.names import NO_EXTENT, Extent, Frame, Names, NameTable
from symbolizer.native.inlines import DETAIL, FRAME, Joined, expand

_MOST_RECENT = 4096


def demangled(raw_names: Strings) -> Strings:
    return Strings.of(demangle_table(raw_names, remember=False))


class FunctionStarts(NamedTuple):
    """From each of these rows up to the next, the function's address or `LAST`, and its size."""

    rows: U32 = np.zeros(1, np.uint32)
    addresses: U64 = np.full(1, LAST, np.uint64)
    sizes: U64 = np.zeros(1, np.uint64)

    def places(self, rows: U32) -> Indexes:
        return np.searchsorted(self.rows, rows, side="right") - 1


_NO_STARTS, _NO_DETAILS = FunctionStarts(), np.empty(0, DETAIL)
_NO_ALIASES = _NOT_DEMANGLED = Strings.of([])


class FrameTable:
    """A `NameTable` whose arrays hold no pointers, and may lie in a mapped file.

    `functions` is `raw_names` demangled, or empty if that was not worth doing ahead. `aliases` has
    the `listed_aliases` of each of `starts`, and `details` one for each row; both may be empty.
    """

    def __init__(
        self,
        rows: Records,
        raw_names: Strings,
        functions: Strings,
        files: Strings,
        starts: FunctionStarts = _NO_STARTS,
        aliases: Strings = _NO_ALIASES,
        details: Records = _NO_DETAILS,
    ) -> None:
        self.rows, self.starts, self.aliases, self.details = rows, starts, aliases, details
        self.raw_names, self.functions, self.files = raw_names, functions, files
        self._raw_name, self._function = _Decoded(raw_names), _Decoded(functions)
        self._file, self._aliases = _Decoded(files), _Decoded(aliases)
        self._recent: dict[int, tuple[Frame, ...]] = {}

    @classmethod
    def of_joined(cls, joined: Joined, symbols: Names, functions: Strings = _NOT_DEMANGLED) -> Self:
        """`symbols` are those that it was joined with."""
        rows, symbol = joined.symbol_rows["row"].copy(), joined.symbol_rows["symbol"]
        starts = FunctionStarts(rows, symbols.all_starts[symbol], symbols.all_sizes[symbol])
        aliases = symbols.aliases.take(symbol) if symbols.aliases else _NO_ALIASES
        return cls(
            joined.frames,
            joined.raw_names,
            functions,
            joined.files,
            starts,
            aliases,
            joined.details,
        )

    @classmethod
    def of(cls, names: NameTable) -> Self:
        """A binary's table of lines as it is, or its table of functions with the same rows."""
        if isinstance(names, cls):
            return names
        assert isinstance(names, Names)
        unknown = Strings.of([""])
        rows = np.zeros(len(names), FRAME)
        rows["name"][1:] = names.holders()[1:] + 1
        raw_names = Strings.concatenate([unknown, names.raw_names])
        return cls(rows, raw_names, _NOT_DEMANGLED, unknown)

    @property
    def is_demangled(self) -> bool:
        return len(self.functions) == len(self.raw_names)

    def demangle_all(self) -> None:
        functions = demangled(self.raw_names)
        self._function, self.functions = _Decoded(functions), functions

    def only(self, rows: U32) -> tuple[Self, U32]:
        """A table of just these rows and their callers, and where the rows are in it."""
        used = present(np.append(expand(self.rows, rows).items, np.uint32(0)), len(self))
        frames = self.rows[used]
        frames["caller"] = np.searchsorted(used, frames["caller"])
        names, frames["name"] = renumber(frames["name"].copy(), len(self.raw_names))
        files, frames["file"] = renumber(frames["file"].copy(), len(self.files))
        strings = self.raw_names.take(names), _NOT_DEMANGLED, self.files.take(files)
        return type(self)(frames, *strings), np.searchsorted(used, rows).astype(np.uint32)

    def __len__(self) -> int:
        return len(self.rows)

    def frames(self, row: int) -> tuple[Frame, ...]:
        if (chain := self._recent.get(row)) is None:
            if len(self._recent) >= _MOST_RECENT:
                self._recent.clear()
            chain = self._recent[row] = self._read_chain(row)
        return chain

    def extent(self, row: int) -> Extent:
        function = bisect_right(self.starts.rows.data, row) - 1
        start = self.starts.addresses.item(function)
        return NO_EXTENT if start == LAST else (start, self.starts.sizes.item(function))

    def listed_aliases(self, row: int) -> str:
        if not self.aliases:
            return ""
        return self._aliases[bisect_right(self.starts.rows.data, row) - 1] or ""

    def _read_chain(self, row: int) -> tuple[Frame, ...]:
        chain = []
        while row:
            name, file, line, caller = self.rows.item(row)
            column, start_line = self.details.item(row) if len(self.details) else (0, 0)
            raw_name = self._raw_name[name]
            function = (
                self._function[name] if self.is_demangled else raw_name and demangle(raw_name)
            )
            path = self._file[file]
            chain.append(
                Frame(function, path, line or None, raw_name, column or None, start_line or None)
            )
            row = caller if caller < row else 0
        return tuple(chain)

    def take(self, rows: U32) -> Names:
        chains = expand(self.rows, np.ascontiguousarray(rows, np.uint32))
        used, items = renumber(chains.items, len(self))
        frames = self.rows.take(used)
        names, name = renumber(frames["name"].copy(), len(self.raw_names))
        files, file = renumber(frames["file"].copy(), len(self.files))
        symbols = self.starts.places(rows)
        details = self.details.take(used) if len(self.details) else np.zeros(len(used), DETAIL)
        return Names(
            chains=replace(chains, items=items),
            function=name,
            file=file,
            line=frames["line"].copy(),
            raw_names=self.raw_names.take(names),
            files=self.files.take(files),
            starts=self.starts.addresses.take(symbols),
            aliases=self.aliases.take(symbols) if self.aliases else None,
            sizes=self.starts.sizes.take(symbols),
            column=details["column"].copy(),
            start_line=details["start_line"].copy(),
        )


class _Decoded(dict[int, str | None]):
    """Each string that has been asked for, with None for the empty one."""

    def __init__(self, strings: Strings) -> None:
        self._strings = strings

    def __missing__(self, number: int) -> str | None:
        text = self[number] = self._strings[number] or None
        return text
