"""The result of a lookup."""

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import NONE, U32, U64
from symbolizer.model.locations import Location, LocationList, Part
from symbolizer.model.printable import printable
from symbolizer.model.status import STATUSES, Status

if TYPE_CHECKING:
    import pandas
    import pyarrow

_SHOWN_IN_TEXT, _SHOWN_IN_HTML = 3, 20
_SPOTS = 256
_log = logging.getLogger(__name__)


class Locations(LocationList):
    """The locations of a batch of addresses, in their order."""

    __slots__ = ("_borrowed", "_link_addresses", "_step_back")

    def __init__(
        self,
        ids: U32,
        parts: Sequence[Part],
        link_addresses: Callable[[], U64] | None = None,
        *,
        borrowed: Sequence[NDArray[Any] | None] = (),
        step_back: bool = False,
    ) -> None:
        """`link_addresses` reads the `borrowed` columns, which are the caller's and may change.

        With `step_back`, addresses were looked up minus 1.
        """
        super().__init__(ids, parts)
        self._link_addresses, self._step_back = link_addresses, step_back
        self._borrowed = (
            [(c, _spot_check(c)) for c in borrowed if c is not None] if borrowed else ()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.ids, self.used_parts(), self._offsets())

    def _offsets(self) -> U32:
        """How far into its function each address lies, or `NONE`."""
        ids, columns = self.columns()
        if self._link_addresses is None:
            return np.full(len(ids), NONE, np.uint32)
        if any(_spot_check(column) != before for column, before in self._borrowed):
            _log.warning("the addresses were changed after the lookup, so their offsets are lost")
            return np.full(len(ids), NONE, np.uint32)
        return columns.offsets(ids, self._link_addresses() + np.uint64(self._step_back))

    def to_arrow(self, table: str = "addresses") -> "pyarrow.Table":
        """A row for each of the `addresses`, or for each of their `frames`, inlined ones too."""
        from symbolizer.analysis.selection import choice
        from symbolizer.writers.tables import LookupTable, lookup_table

        return lookup_table(self, self._offsets(), choice(LookupTable, table))

    def to_pandas(self, table: str = "addresses") -> "pandas.DataFrame":
        """As `to_arrow`."""
        from symbolizer.writers.tables import to_pandas

        return to_pandas(self.to_arrow(table))

    def _summary(self) -> str:
        ids, columns = self.columns()
        named = (columns.status == STATUSES.index(Status.OK))[ids].sum()
        return f"{len(self):,} address{'es' * (len(self) != 1)}, {named:,} named"

    def __repr__(self) -> str:
        names = [found.function or f"({found.status})" for found in self[:_SHOWN_IN_TEXT]]
        listed = ", ".join(names + ["..."] * (len(self) > len(names)))
        return printable(f"<Locations of {self._summary()}{': ' * bool(names)}{listed}>")

    def _repr_html_(self) -> str:
        from symbolizer.writers.report import html_table

        rows = [(str(i), *_cells(found)) for i, found in enumerate(self[:_SHOWN_IN_HTML])]
        titles = "", "function", "line", "inlined", "module", "status"
        return html_table(self._summary(), [titles, *rows], numeric=1)


def _spot_check(column: NDArray[Any]) -> bytes:
    """Enough to notice a reused buffer. Copying it all would take a third of the lookup's time."""
    return column[:: len(column) // _SPOTS + 1].tobytes()


def _unpickled(ids: U32, parts: Sequence[Part], offsets: U32) -> Locations:
    table = LocationList(ids, parts)

    def link_addresses() -> U64:
        rows, columns = table.columns()
        return columns.names.all_starts[rows] + offsets

    return Locations(ids, parts, link_addresses)


def _cells(found: Location) -> Sequence[str]:
    line = "".join(f"{f.file}:{f.line or 0}" for f in found.frames[-1:] if f.file)
    inlined = " in ".join(frame.function or "??" for frame in found.frames[:-1])
    return found.function or "", line, inlined, found.module or "", found.status
