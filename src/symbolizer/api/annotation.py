"""A function's source, with its samples."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, fields
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal

from symbolizer.analysis.annotation import HotAddress, SourceLine, SourceListing
from symbolizer.analysis.selection import choice
from symbolizer.model.data_frames import data_frame, data_frame_of
from symbolizer.model.printable import printable
from symbolizer.writers import report
from symbolizer.writers.report import Table, html_notes, short_function, short_module, short_paths

if TYPE_CHECKING:
    import pandas


class _Table(StrEnum):
    LINES = "lines"
    ADDRESSES = "addresses"


@dataclass(frozen=True, repr=False)
class Annotation:
    """What `Result.annotate` returns. It prints as `symbolizer annotate` does."""

    event: str
    samples: int
    total: int
    """The weight of all the event's samples, in `unit`. Every percentage is of that."""
    unit: str
    listings: Sequence[SourceListing]
    """One for each function that the name fits and each of its files, the heaviest first."""
    addresses: Sequence[HotAddress]
    warnings: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        """What `symbolizer annotate --json` prints."""
        values = asdict(self)
        for listing in values["listings"]:
            listing["source"] = listing["source"] and str(listing["source"])
        for address in values["addresses"]:
            address["address"] = hex(address["address"])
        return {"version": report.JSON_VERSION, **values}

    def to_pandas(self, table: Literal["lines", "addresses"] = "lines") -> "pandas.DataFrame":
        """The "lines" of all listings, or the hottest "addresses"."""
        if choice(_Table, table) is _Table.ADDRESSES:
            return data_frame_of(self.addresses, [field.name for field in fields(HotAddress)])
        rows = (
            (listing.function, listing.module, listing.file, *astuple(line))
            for listing in self.listings
            for line in listing.lines
        )
        return data_frame(
            rows, ["function", "module", "file", *(f.name for f in fields(SourceLine))]
        )

    def __repr__(self) -> str:
        return "\n\n".join([printable(self._heading()), *(t.text() for t in self._tables())])

    def _repr_html_(self) -> str:
        notes = html_notes([self._heading(), *self.warnings])
        return notes + "".join(table.html() for table in self._tables())

    def _heading(self) -> str:
        heading = report.heading(self.event, self.samples, self.total, self.unit)
        return heading if self.listings else f"{heading}; none is in this function"

    def _tables(self) -> Iterator[Table]:
        for listing in self.listings:
            yield Table(
                f"{short_function(listing.function)} in {short_module(listing.module)}, "
                f"{listing.source or listing.file or 'no source file'}: "
                f"{listing.self_percent:.2f}% self, {listing.total_percent:.2f}% total",
                [("self", "total", "line", "source"), *map(_line_cells, listing.lines)],
                numeric=3,
            )
        if self.addresses:
            paths = short_paths(address.file for address in self.addresses)
            rows = [_address_cells(hot, paths[hot.file]) for hot in self.addresses]
            titles = "self", "address", "offset", "instruction", "line", "function"
            yield Table("The hottest addresses", [titles, *rows], numeric=3)


def _line_cells(line: SourceLine) -> tuple[str, ...]:
    return (
        f"{line.self_percent:.2f}%" if line.self else "",
        f"{line.total_percent:.2f}%" if line.total else "",
        str(line.line or "?"),
        (line.text or "").expandtabs().rstrip(),
    )


def _address_cells(hot: HotAddress, path: str) -> tuple[str, ...]:
    return (
        f"{hot.self_percent:.2f}%",
        hex(hot.address),
        "-" if hot.offset is None else f"{hot.offset:+#x}",
        hot.instruction or "-",
        f"{path}:{hot.line or 0}",
        " in ".join(map(short_function, dict.fromkeys([hot.function, hot.symbol]))),
    )
