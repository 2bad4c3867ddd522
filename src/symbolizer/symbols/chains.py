"""A table of names in which each row is one frame and a link to its caller's row."""

import struct
from dataclasses import replace
from typing import Self

import numpy as np

from symbolizer.model.demangle import demangle
from symbolizer.model.names import Frame, Names
from symbolizer.native.arrays import U32, renumber
from symbolizer.native.inlines import Texts, expand
from symbolizer.native.strings import Strings, decode

_ROW = struct.Struct("4I")
_MOST_RECENT = 4096


def demangled(raw_names: Strings) -> Strings:
    return Strings.of(map(demangle, raw_names.decoded()))


class ChainTable:
    """A `NameTable` whose arrays hold no pointers, and may lie in a mapped file."""

    def __init__(self, rows: U32, raw_names: Texts, functions: Texts, files: Texts) -> None:
        self.rows = rows
        """Four numbers a row: name, file, line, and the caller's row, which is earlier, or 0."""
        self.raw_names, self.functions, self.files = raw_names, functions, files
        self._words = rows.data
        self._raw_name, self._function = _Decoded(raw_names), _Decoded(functions)
        self._file = _Decoded(files)
        self._recent: dict[int, tuple[Frame, ...]] = {}

    @classmethod
    def of_functions(cls, names: Names) -> Self:
        """The same rows as a table that has the empty row 0 and no lines or inlined frames."""
        unknown = Strings.of([""])
        rows = np.zeros((len(names), 4), np.uint32)
        rows[1:, 0] = names.holders()[1:] + 1
        raw_names = Strings.concatenate([unknown, names.raw_names])
        return cls(rows.ravel(), *map(Texts.of, (raw_names, demangled(raw_names), unknown)))

    def __len__(self) -> int:
        return len(self.rows) // 4

    def frames(self, row: int) -> tuple[Frame, ...]:
        if (chain := self._recent.get(row)) is None:
            if len(self._recent) >= _MOST_RECENT:
                self._recent.clear()
            chain = self._recent[row] = self._read_chain(row)
        return chain

    def _read_chain(self, row: int) -> tuple[Frame, ...]:
        chain = []
        while row:
            name, file, line, caller = _ROW.unpack_from(self._words, _ROW.size * row)
            chain.append(
                Frame(self._function[name], self._file[file], line or None, self._raw_name[name])
            )
            row = caller if caller < row else 0
        return tuple(chain)

    def take(self, rows: U32) -> Names:
        chains = expand(self.rows, np.ascontiguousarray(rows, np.uint32))
        used, items = renumber(chains.items, len(self))
        name, file, line, _ = np.ascontiguousarray(self.rows.reshape(-1, 4)[used].T)
        names, name = renumber(name, len(self.raw_names))
        files, file = renumber(file, len(self.files))
        strings = self.raw_names.take(names), self.files.take(files)
        return Names(replace(chains, items=items), name, file, line, *strings)


class _Decoded(dict[int, str | None]):
    """Each string that has been asked for, with None for the empty one."""

    def __init__(self, texts: Texts) -> None:
        self._blob, self._edges = texts.blob.data, texts.edges.data

    def __missing__(self, number: int) -> str | None:
        raw = self._blob[self._edges[number] : self._edges[number + 1]].tobytes()
        text = self[number] = decode(raw) or None
        return text
