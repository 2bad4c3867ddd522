"""Lists of lists of numbers, such as the frames of each address, as two flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from symbolizer.columns.arrays import U32, U64, Indexes, Mask
from symbolizer.columns.strings import Strings, first_sights
from symbolizer.native import loops


@dataclass(frozen=True, eq=False, repr=False)
class Ragged:
    """Row i is `items[starts[i]:starts[i + 1]]`."""

    starts: U64
    items: U32

    def __post_init__(self) -> None:
        # C relies on this.
        if self.starts[-1] > len(self.items) or (self.starts[1:] < self.starts[:-1]).any():
            raise IndexError("rows must lie in order within their items")

    @classmethod
    def of_lengths(cls, lengths: Indexes, items: Indexes) -> Self:
        starts = np.zeros(len(lengths) + 1, np.uint64)
        np.cumsum(lengths, out=starts[1:], dtype=np.uint64)
        return cls(starts, np.ascontiguousarray(items, np.uint32))

    @classmethod
    def of_columns(cls, *columns: Indexes) -> Self:
        """Rows with one item from each column."""
        starts = np.arange(len(columns[0]) + 1, dtype=np.uint64) * np.uint64(len(columns))
        return cls(starts, np.stack(columns, axis=1, dtype=np.uint32, casting="unsafe").ravel())

    @classmethod
    def where(cls, is_kept: Mask) -> Self:
        """Row i holds i if that is marked, and is empty otherwise."""
        return cls.of_lengths(is_kept.view(np.uint8), np.flatnonzero(is_kept))

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> Self:
        """The rows of every part."""
        return cls.of_lengths(
            np.concatenate([np.empty(0, np.int64), *(part.lengths for part in parts)]),
            np.concatenate([np.empty(0, np.uint32), *(part.items for part in parts)]),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> U32:
        return self.items[self.starts.item(row) : self.starts.item(row + 1)]

    @property
    def lengths(self) -> Indexes:
        return (self.starts[1:] - self.starts[:-1]).view(np.int64)

    def take(self, rows: Indexes) -> "Ragged":
        return Ragged.of_columns(rows).compose(self)

    def compose(self, inner: "Ragged") -> "Ragged":
        """Replace each item by that row of `inner`."""
        return Ragged(*loops.compose(self, inner))

    def numbers(self) -> U32:
        """A number for each row that equal rows share, from 0 in order of first sight."""
        sizes = (self.lengths * 4).astype(np.uint32)
        return Strings(self.items.view(np.uint8), self.starts[:-1] * np.uint64(4), sizes).numbers()

    def distinct(self) -> tuple["Ragged", U32]:
        """The distinct rows, and where each row is among them."""
        ids = self.numbers()
        return self.take(first_sights(ids)), ids

    def keeping(self, kept: Mask) -> "Ragged":
        """The rows with just those items that `kept`, which has a place for each, marks."""
        dropped_before = np.searchsorted(np.flatnonzero(~kept), self.starts.view(np.int64))
        return Ragged(self.starts - dropped_before.astype(np.uint64), self.items[kept])
