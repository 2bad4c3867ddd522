"""A function's source, with its samples."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from symbolizer.analysis.annotation import HotAddress, SourceLine, SourceListing
from symbolizer.model.printable import printable
from symbolizer.writers import report
from symbolizer.writers.layout import Table, html_notes, short_module, short_paths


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
        fields = asdict(self)
        for listing in fields["listings"]:
            listing["source"] = listing["source"] and str(listing["source"])
        for address in fields["addresses"]:
            address["address"] = hex(address["address"])
        return {"version": report.JSON_VERSION, **fields}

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
                f"{listing.function} in {short_module(listing.module)}, "
                f"{listing.source or listing.file or 'no source file'}: "
                f"{listing.self_percent:.2f}% self, {listing.total_percent:.2f}% total",
                [("self", "total", "line", "source"), *map(_line_cells, listing.lines)],
                numeric=3,
            )
        if self.addresses:
            paths = short_paths(address.file for address in self.addresses)
            rows = [_address_cells(hot, paths[hot.file]) for hot in self.addresses]
            titles = "self", "address", "offset", "line", "function"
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
        f"{path}:{hot.line or 0}",
        hot.function if hot.function == hot.symbol else f"{hot.function} in {hot.symbol}",
    )
