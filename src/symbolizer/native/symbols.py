"""The symbols that may name code: reading them from ELF, choosing aliases, and vetting names."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U8, U32, U64, Indexes, Mask, Records
from symbolizer.columns.strings import LONGEST_NAME, MOST_NAME_BYTES, Strings, decode
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.loops import lend_strings

INJECTED_SIZE_LIMIT: int = lib.SYM_INJECTED_SIZE_LIMIT
_SUBJECT = "a table of names"
_ELF_SYMBOL = record_type("sym_elf_symbol")
_ONLY_FUNCTION = record_type("sym_only_function", may_have_lines=("may_have_lines", "?"))
_ONLY_FIELDS = "address", "size", "offset", "may_have_lines"
_NO_BYTES = np.empty(0, np.uint8)


def section(data: U8) -> tuple[Any, int]:
    """As a `sym_section`, valid while `data` lives."""
    return pointer(data), len(data)


class FunctionSymbols(NamedTuple):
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
            return parts[0] if parts else cls.unfilled(0, _NO_BYTES)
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
        return self._replace(start=self.start + moved, reach=self.reach + moved) if shift else self

    def is_like(self, other: "FunctionSymbols") -> bool:
        """Whether the two have the same ranges, in the same order, with names of the same sizes."""
        return (
            np.array_equal(self.start, other.start)
            and np.array_equal(self.size, other.size)
            and np.array_equal(self.names.sizes, other.names.sizes)
        )

    def choose(self, boundaries: U64) -> tuple[U64, U64, Strings, Strings | None]:
        """The first and last address of each distinct range, its name, and all of its names.

        The code of several functions is named `a | b`. Aliases are listed in the same way, for each
        range that has several names; they are None if none has.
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
        return self.start.take(rows[used]), lasts[used], names, aliases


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
    sections: Sequence[tuple[int, int, bool]]
    big_endian: bool
    is_64_bit: bool
    is_unlinked: bool
    has_mode_bit: bool
    extended: U8 = _NO_BYTES
    versions: U8 = _NO_BYTES
    lists_locals: bool = False

    def functions(self) -> FunctionSymbols:
        found = FunctionSymbols.unfilled(self._row_count, self.strings)
        filled = _lend(found)
        self._read(lib.sym_elf_functions, filled)
        return found.take(slice(filled.count))

    def every(self) -> Records:
        """Each row, as a `sym_elf_symbol`."""
        symbols = np.empty(self._row_count, _ELF_SYMBOL)
        self._read(lib.sym_elf_rows, ffi.from_buffer("sym_elf_symbol[]", symbols))
        return symbols

    def names(self, symbols: Records) -> Strings:
        """Those of some of its rows, without their `@VERSION`."""
        return Strings.terminated(self.strings, symbols["name"]).before(b"@")

    @property
    def _row_count(self) -> int:
        return len(self.rows) // (24 if self.is_64_bit else 16)

    def _read(self, reader: Any, out: Any) -> None:
        sections = ffi.new("sym_elf_section[]", self.sections)
        fields = self._asdict() | {
            "rows": section(self.rows),
            "strings": section(self.strings),
            "extended": section(self.extended),
            "versions": section(self.versions),
            "sections": sections,
            "section_count": len(sections),
            "longest_name": LONGEST_NAME,
            "most_name_bytes": MOST_NAME_BYTES,
        }
        check(reader(ffi.new("sym_elf_symbols *", fields), out), _SUBJECT)


class OnlyFunction(NamedTuple):
    raw_name: str
    link_address: int
    size: int
    """0 unless the file has the build-id, and just one function."""
    offset: int
    may_have_lines: bool


def only_functions(paths: Sequence[str], build_ids: Sequence[bytes]) -> Iterator[OnlyFunction]:
    """For each of these files of `perf inject --jit`."""
    encoded, ids = Strings.of_bytes(list(map(os.fsencode, paths))), Strings.of_bytes(build_ids)
    functions, names = np.empty(len(paths), _ONLY_FUNCTION), ffi.new("sym_vec *")
    lent = ffi.from_buffer("sym_only_function[]", functions)
    error = lib.sym_jitted_files([lend_strings(encoded)], [lend_strings(ids)], lent, names)
    raw_names = decode(adopt(names, np.uint8).tobytes()).split("\0")
    check(error, _SUBJECT)
    return map(OnlyFunction, raw_names, *(functions[name].tolist() for name in _ONLY_FIELDS))


def suits_llvm(raw_name: str) -> bool:
    """Whether it is a plain C++ name that LLVM's demangler is sure to read cheaply and rightly."""
    encoded = raw_name.encode("utf-8", "backslashreplace")
    return bool(lib.sym_suits_llvm(encoded, len(encoded)))


def which_suit_llvm(raw_names: Strings) -> Mask:
    suits = np.empty(len(raw_names), bool)
    lib.sym_which_suit_llvm([lend_strings(raw_names)], pointer(suits))
    return suits
