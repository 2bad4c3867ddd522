"""The symbols that may name code: reading them from ELF, and choosing among aliases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U8, U32, U64, Indexes
from symbolizer.columns.strings import LONGEST_NAME, MOST_NAME_BYTES, Strings
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer

_SUBJECT = "a table of names"


@dataclass(frozen=True, eq=False)
class FunctionSymbols:
    """Symbols that may name code, at link-time addresses."""

    start: U64
    size: U64
    reach: U64
    """The last address that a sizeless symbol may stretch to."""
    binding: U8
    names: Strings

    @classmethod
    def unfilled(cls, count: int, text: U8) -> "FunctionSymbols":
        """With room for `count` symbols, whose names will lie in `text`."""
        return cls(
            start=np.empty(count, np.uint64),
            size=np.empty(count, np.uint64),
            reach=np.empty(count, np.uint64),
            binding=np.empty(count, np.uint8),
            names=Strings(text, np.empty(count, np.uint64), np.empty(count, np.uint32)),
        )

    @classmethod
    def concatenate(cls, parts: Sequence["FunctionSymbols"]) -> "FunctionSymbols":
        if len(parts) < 2:
            return parts[0] if parts else cls.unfilled(0, np.empty(0, np.uint8))
        # Copying each string table whole is much quicker than picking out the names.
        name_starts, text_size = [], 0
        for part in parts:
            name_starts.append(part.names.starts + np.uint64(text_size))
            text_size += len(part.names.blob)
        return cls(
            start=np.concatenate([part.start for part in parts]),
            size=np.concatenate([part.size for part in parts]),
            reach=np.concatenate([part.reach for part in parts]),
            binding=np.concatenate([part.binding for part in parts]),
            names=Strings(
                blob=np.concatenate([part.names.blob for part in parts]),
                starts=np.concatenate(name_starts),
                sizes=np.concatenate([part.names.sizes for part in parts]),
            ),
        )

    def take(self, rows: Indexes | slice) -> "FunctionSymbols":
        return FunctionSymbols(
            start=self.start[rows],
            size=self.size[rows],
            reach=self.reach[rows],
            binding=self.binding[rows],
            names=Strings(self.names.blob, self.names.starts[rows], self.names.sizes[rows]),
        )

    def shifted(self, shift: int) -> "FunctionSymbols":
        moved = np.uint64(shift & LAST)
        return replace(self, start=self.start + moved, reach=self.reach + moved) if shift else self

    def is_like(self, other: "FunctionSymbols") -> bool:
        """Whether the two have the same ranges, in the same order, with names of the same sizes."""
        return (
            np.array_equal(self.start, other.start)
            and np.array_equal(self.size, other.size)
            and np.array_equal(self.names.sizes, other.names.sizes)
        )

    def choose(self, boundaries: U64) -> "Functions":
        """One name for each distinct range.

        A sizeless symbol ends before the next symbol, or the next of the ascending `boundaries`.
        """
        count, text = len(self.start), self.names.blob
        rows, lasts = np.empty(count, np.uint32), np.empty(count, np.uint64)
        alias_sizes, folded_sizes = np.zeros(count, np.uint32), np.zeros(count, np.uint32)
        fields = {
            "row": pointer(rows),
            "last": pointer(lasts),
            "aliases": {"sizes": pointer(alias_sizes)},
            "folded": {"sizes": pointer(folded_sizes)},
        }
        chosen = ffi.new("sym_chosen_functions *", fields)
        order = self.start.argsort()
        error = lib.sym_choose_functions(
            _lend(self),
            pointer(order),
            pointer(text),
            len(text),
            pointer(boundaries),
            len(boundaries),
            chosen,
        )
        alias_text = adopt(chosen.aliases.bytes, np.uint8)
        folded_text = adopt(chosen.folded.bytes, np.uint8)
        check(error, _SUBJECT)
        used = slice(chosen.count)
        names = self.names.take(rows[used])
        if len(folded_text):
            names = _with_folded(names, folded_text, folded_sizes[used])
        aliases = Strings.packed_in(alias_text, alias_sizes[used]) if len(alias_text) else None
        return Functions(self.start.take(rows[used]), lasts[used], names, aliases)


class Functions(NamedTuple):
    """Inclusive link-time ranges. One that is the code of several functions is named `a | b`."""

    firsts: U64
    lasts: U64
    raw_names: Strings
    aliases: Strings | None
    """For each, all of its names as `a | b` if it has several. None if none has."""


def _with_folded(names: Strings, folded_text: U8, folded_sizes: U32) -> Strings:
    """Only the chosen names are copied: the text around them is often twice as large."""
    rows = np.flatnonzero(folded_sizes)
    both = Strings.concatenate([names, Strings.packed_in(folded_text, folded_sizes[rows])])
    own, folded = slice(len(names)), slice(len(names), None)
    both.starts[rows], both.sizes[rows] = both.starts[folded], both.sizes[folded]
    return Strings(both.blob, both.starts[own], both.sizes[own])


def _lend(symbols: FunctionSymbols) -> Any:
    """As a `sym_functions`, valid while `symbols` lives."""
    fields = {
        "start": pointer(symbols.start),
        "size": pointer(symbols.size),
        "reach": pointer(symbols.reach),
        "binding": pointer(symbols.binding),
        "name_start": pointer(symbols.names.starts),
        "name_size": pointer(symbols.names.sizes),
        "count": len(symbols.start),
    }
    return ffi.new("sym_functions *", fields)


class ElfSymbols(NamedTuple):
    """An ELF symbol table. `core/symbols/elf_symbols.h` says what each field means."""

    rows: U8
    strings: U8
    extended: U8
    versions: U8
    sections: Sequence[tuple[int, int, bool]]
    big_endian: bool
    is_64_bit: bool
    is_unlinked: bool
    lists_locals: bool
    has_mode_bit: bool

    def functions(self) -> FunctionSymbols:
        sections = ffi.new("sym_elf_section[]", self.sections)
        fields = self._asdict() | {
            "rows": (pointer(self.rows), len(self.rows)),
            "strings": (pointer(self.strings), len(self.strings)),
            "extended": (pointer(self.extended), len(self.extended)),
            "versions": (pointer(self.versions), len(self.versions)),
            "sections": sections,
            "section_count": len(sections),
            "longest_name": LONGEST_NAME,
            "most_name_bytes": MOST_NAME_BYTES,
        }
        row_size = 24 if self.is_64_bit else 16
        found = FunctionSymbols.unfilled(len(self.rows) // row_size, self.strings)
        filled = _lend(found)
        check(lib.sym_elf_functions(ffi.new("sym_elf_symbols *", fields), filled), _SUBJECT)
        return found.take(slice(filled.count))
