"""The result of a lookup."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import NONE, U32, U64, Mask
from symbolizer.columns.strings import distinct_rows
from symbolizer.model.locations import (
    Location,
    LocationColumns,
    LocationTable,
    Part,
    location_at,
    pick,
)
from symbolizer.model.printable import printable
from symbolizer.model.status import STATUSES, Status

if TYPE_CHECKING:
    import pandas
    import pyarrow

_SHOWN_IN_TEXT, _SHOWN_IN_HTML = 3, 20
_SPOTS = 256
_WORTH_COLUMNS = 16
_log = logging.getLogger(__name__)


class Locations(Sequence[Location]):
    """What every lookup returns: a sequence with a `Location` for each address, in order.

    Iterating or slicing is quicker than `found[i]` for each. It pickles with only the names that it
    uses, so no binary is needed to read it.
    """

    __slots__ = (
        "_borrowed",
        "_columns",
        "_functions",
        "_link_addresses",
        "_parts",
        "_step_back",
        "_table",
        "ids",
    )

    def __init__(
        self,
        ids: U32,
        parts: Sequence[Part],
        link_addresses: Callable[[], U64],
        *,
        borrowed: Sequence[NDArray[Any] | None] = (),
        step_back: bool | Mask = False,
    ) -> None:
        """`link_addresses` reads the `borrowed` columns, which are the caller's and may change.

        `step_back` says which addresses were looked up minus 1.
        """
        self.ids = ids
        """A `uint32` row of this result's `table` for each address. Equal locations share one."""
        self._parts, self._link_addresses, self._step_back = parts, link_addresses, step_back
        self._table: LocationTable | None = None
        self._columns: tuple[U32, LocationColumns] | None = None
        self._functions: list[str | None] | None = None
        self._borrowed: Sequence[tuple[NDArray[Any], bytes]] = ()
        if borrowed:
            self._borrowed = [(c, _spot_check(c)) for c in borrowed if c is not None]

    @property
    def table(self) -> LocationTable:
        """The locations that `ids` index. It may have millions of unused rows: see `distinct`."""
        if self._table is None:
            self._table = LocationTable(self._parts)
        return self._table

    def columns(self) -> tuple[U32, LocationColumns]:
        """Each address's row among only the locations that occur, and those as columns."""
        if self._columns is None:
            self._columns = self.table.columns(self.ids)
        return self._columns

    def distinct(self) -> tuple["Locations", U32]:
        """The locations without repeats, in order of first sight, and each address's row there."""
        firsts, inverse = distinct_rows(self.ids)
        link_addresses = (self._link_addresses() + self._step_back)[firsts]
        distinct = Locations(self.ids[firsts], self._parts, lambda: link_addresses)
        distinct._borrowed = self._borrowed
        return distinct, inverse

    @property
    def functions(self) -> list[str | None]:
        """Each address's function name, or None."""
        if self._functions is None:
            rows, columns = self.columns()
            self._functions = pick([*columns.names.functions, None], columns.names.holders()[rows])
        return self._functions

    @property
    def statuses(self) -> list[Status]:
        """Each address's status."""
        rows, columns = self.columns()
        return pick(STATUSES, columns.status[rows])

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, index: int) -> Location: ...
    @overload
    def __getitem__(self, index: slice) -> list[Location]: ...
    def __getitem__(self, index: int | slice) -> Location | list[Location]:
        if isinstance(index, slice):
            return self._listed(self.ids[index])
        if len(self._parts) == 1:
            return location_at(self._parts[0], self._parts[0].table, self.ids.item(index))
        return self.table[self.ids.item(index)]

    def __iter__(self) -> Iterator[Location]:
        return iter(self._listed(self.ids))

    def __reversed__(self) -> Iterator[Location]:
        return reversed(self._listed(self.ids))

    def _listed(self, ids: U32) -> list[Location]:
        if len(ids) < _WORTH_COLUMNS:
            return list(map(self.table.__getitem__, ids.tolist()))
        rows, columns = self.columns() if ids is self.ids else self.table.columns(ids)
        return pick(list(columns), rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.ids, self.table.parts_with_only(self.ids), self._offsets())

    def _offsets(self) -> U32:
        """How far into its function each address lies, or `NONE`."""
        ids, columns = self.columns()
        if any(_spot_check(column) != before for column, before in self._borrowed):
            _log.warning("the addresses were changed after the lookup, so their offsets are lost")
            return np.full(len(ids), NONE, np.uint32)
        return columns.offsets(ids, self._link_addresses() + self._step_back)

    def to_arrow(self, table: Literal["addresses", "frames"] = "addresses") -> "pyarrow.Table":
        """A row for each of the "addresses", or for each of their "frames", inlined ones too.

        docs/outputs.md lists the columns. `offset` is worked out from your array of addresses, so
        if you have reused that array, it is null, with a warning.
        """
        from symbolizer.analysis.selection import choice
        from symbolizer.writers.tables import LookupTable, lookup_table

        return lookup_table(*self.columns(), self._offsets(), choice(LookupTable, table))

    def to_pandas(self, table: Literal["addresses", "frames"] = "addresses") -> "pandas.DataFrame":
        """The table "addresses" or "frames" of `to_arrow`, as a DataFrame."""
        from symbolizer.writers.tables import to_pandas

        return to_pandas(self.to_arrow(table))

    def _summary(self) -> str:
        ids, columns = self.columns()
        named = (columns.status == STATUSES.index(Status.OK))[ids].sum()
        noun = "address" if len(self) == 1 else "addresses"
        return f"{len(self):,} {noun}, {named:,} named"

    def __repr__(self) -> str:
        names = [found.function or f"({found.status})" for found in self[:_SHOWN_IN_TEXT]]
        if len(self) > len(names):
            names.append("...")
        listed = f": {', '.join(names)}" if names else ""
        return printable(f"<Locations of {self._summary()}{listed}>")

    def _repr_html_(self) -> str:
        from symbolizer.writers.report import html_table

        rows = [(str(i), *_cells(found)) for i, found in enumerate(self[:_SHOWN_IN_HTML])]
        titles = "", "function", "line", "inlined", "module", "status"
        return html_table(self._summary(), [titles, *rows], numeric=1)


def _spot_check(column: NDArray[Any]) -> bytes:
    """Enough to notice a reused buffer. Copying it all would take a third of the lookup's time."""
    return column[:: len(column) // _SPOTS + 1].tobytes()


def _unpickled(ids: U32, parts: Sequence[Part], offsets: U32) -> Locations:
    def link_addresses() -> U64:
        rows, columns = LocationTable(parts).columns(ids)
        return columns.names.all_starts[rows] + offsets

    return Locations(ids, parts, link_addresses)


def _cells(found: Location) -> Sequence[str]:
    line = "".join(f"{f.file}:{f.line or 0}" for f in found.frames[-1:] if f.file)
    inlined = " in ".join(frame.function or "??" for frame in found.frames[:-1])
    return found.function or "", line, inlined, found.module or "", found.status
