"""How the parts of a pprof profile refer to each other: by ids, and by places among strings."""

from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U32, U64, Mask
from symbolizer.columns.ids import renumber
from symbolizer.columns.strings import LONGEST_NAME, Strings
from symbolizer.errors import FormatError
from symbolizer.native import protobuf


class Ids:
    """Finds rows by the ids that a profile gave them."""

    def __init__(self, ids: U64, what: str) -> None:
        self._order = np.argsort(ids, kind="stable").astype(np.uint32)
        self._sorted, self._what = ids[self._order], what
        if not ids.all() or (self._sorted[1:] == self._sorted[:-1]).any():
            raise FormatError(f"damaged: a {what} lacks an id of its own")

    def rows(self, ids: U64) -> U32:
        count = len(self._sorted)
        if len(ids) and not 0 < ids.min() <= ids.max() <= self._sorted.max(initial=0):
            raise self._missing()
        if not count or self._sorted[-1] == count:  # numbered from 1, as nearly all are
            return np.append(np.uint32(0), self._order)[ids.view(np.int64)]
        places = np.searchsorted(self._sorted, ids)
        if (self._sorted[places] != ids).any():
            raise self._missing()
        return self._order[places]

    def _missing(self) -> FormatError:
        return FormatError(f"cut short or damaged: it refers to a {self._what} that it lacks")


class StringTable(NamedTuple):
    strings: Strings

    def indexes(self, messages: Strings, field: int) -> U32:
        indexes = protobuf.number(messages, field)
        if (indexes >= len(self.strings)).any():
            raise FormatError("cut short or damaged: it refers to a string that it lacks")
        return indexes.astype(np.uint32)

    def column(self, indexes: U32) -> tuple[Strings, U32]:
        """The strings that are used, each once, and each index's place among them."""
        used, ids = renumber(indexes, len(self.strings))
        if (self.strings.sizes[used] > LONGEST_NAME).any():
            raise FormatError(f"a name is longer than the limit of {LONGEST_NAME:,} bytes")
        return self.strings.take(used), ids

    def texts(self, messages: Strings, field: int) -> list[str]:
        strings, ids = self.column(self.indexes(messages, field))
        decoded = strings.decoded()
        return [decoded[index] for index in ids.tolist()]

    def holds(self, indexes: U32, text: str) -> Mask:
        """Which of these indexes stand for `text`."""
        alike = np.flatnonzero(self.strings.sizes == len(text))
        found = self.strings.take(alike).join().view(f"S{len(text)}") == text.encode()
        return np.isin(indexes, alike[found])
