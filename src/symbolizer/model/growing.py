"""A table of names that grows one name at a time, as a live JIT's does."""

from dataclasses import dataclass
from itertools import starmap

import numpy as np

from symbolizer.columns.arrays import U32
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.model.demangle import demangle
from symbolizer.model.names import Frame, Names

_Entry = tuple[str, str, int]


class GrowingNames:
    """Rows keep their numbers. The caller keeps other writers out; readers use `table`."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = [("", "", 0)]
        self._rows: dict[_Entry, int] = {self._entries[0]: 0}
        self._plain_rows = np.zeros(16, np.uint32)

    def add(self, raw_name: str, file: str = "", line: int = 0) -> int:
        entry = raw_name, file, line
        if (row := self._rows.get(entry)) is None:
            plain = self.add(raw_name) if file or line else len(self._entries)
            row = len(self._entries)
            if row == len(self._plain_rows):
                self._plain_rows = np.resize(self._plain_rows, 2 * row)
            self._plain_rows[row] = plain
            self._entries.append(entry)
            self._rows[entry] = row
        return row

    def add_all(self, names: Names) -> U32:
        """The row here of each row of a table whose rows, after the first, have one frame."""
        raw_names, files, frames = (
            names.raw_names.decoded(),
            names.files.decoded(),
            names.chains.items,
        )
        rows = map(
            self.add,
            map(raw_names.__getitem__, names.function[frames].tolist()),
            map(files.__getitem__, names.file[frames].tolist()),
            names.line[frames].tolist(),
        )
        return np.array([0, *rows], np.uint32)

    def keeping(self, rows: U32) -> tuple["GrowingNames", U32]:
        """A table of only these rows, and the number that each has there."""
        kept = GrowingNames()
        entries = map(self._entries.__getitem__, rows.tolist())
        return kept, np.fromiter(starmap(kept.add, entries), np.uint32, len(rows))

    def without_lines(self, rows: U32) -> U32:
        return self._plain_rows[rows]

    @property
    def table(self) -> "_Prefix":
        """The rows so far, as a `NameTable`."""
        return _Prefix(self._entries, len(self._entries))


@dataclass(frozen=True, eq=False)
class _Prefix:
    entries: list[_Entry]
    length: int

    def __len__(self) -> int:
        return self.length

    def frames(self, row: int) -> tuple[Frame, ...]:
        raw_name, file, line = self.entries[row]
        return (
            (Frame(demangle(raw_name), file or None, line or None, raw_name),) if raw_name else ()
        )

    def take(self, rows: U32) -> Names:
        entries = [self.entries[row] for row in rows[rows != 0].tolist()]
        frames = np.arange(len(entries), dtype=np.uint32)
        return Names(
            Ragged.of_lengths(np.minimum(rows, 1), frames),
            frames,
            frames,
            np.array([line for _, _, line in entries], np.uint32),
            Strings.of(name for name, _, _ in entries),
            Strings.of(file for _, file, _ in entries),
        )
