"""The result of a lookup."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from symbolizer.model.locations import Location, LocationList
from symbolizer.model.printable import printable
from symbolizer.model.status import STATUSES, Status

if TYPE_CHECKING:
    import pandas
    import pyarrow

_SHOWN_IN_TEXT, _SHOWN_IN_HTML = 3, 20


class Locations(LocationList):
    """The locations of a batch of addresses, in their order."""

    __slots__ = ()

    def to_arrow(self, table: str = "addresses") -> "pyarrow.Table":
        """A row for each of the `addresses`, or for each of their `frames`, inlined ones too."""
        from symbolizer.analysis.selection import choice
        from symbolizer.writers.tables import LookupTable, lookup_table

        return lookup_table(self, choice(LookupTable, table))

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


def _cells(found: Location) -> Sequence[str]:
    line = "".join(f"{f.file}:{f.line or 0}" for f in found.frames[-1:] if f.file)
    inlined = " in ".join(frame.function or "??" for frame in found.frames[:-1])
    return found.function or "", line, inlined, found.module or "", found.status
