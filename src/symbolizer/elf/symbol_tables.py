"""Symbol and relocation tables, viewed as columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from symbolizer.columns.arrays import U8, U32, U64, Indexes
from symbolizer.columns.strings import Strings
from symbolizer.elf import constants as c
from symbolizer.elf.file import ElfFile, Section
from symbolizer.errors import FileError, blame

_DT_STRTAB, _DT_SYMTAB, _DT_STRSZ = 5, 6, 10
# Tags whose value is the address of a table that a linker may put right after the symbols.
_DT_TABLES = {4, 5, 7, 17, 23, 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE}


@dataclass(frozen=True, eq=False)
class Symbols:
    value: U64
    size: U64
    type: U8
    binding: U8
    section: U32
    """0 for a symbol that is undefined, absolute or common."""
    name_offset: U32
    string_table: U8
    file: ElfFile

    def names(self, rows: Indexes) -> Strings:
        """The names of these rows, without their `@VERSION`."""
        with blame(self.file.path):
            return Strings.terminated(self.string_table, self.name_offset[rows]).before(b"@")


@dataclass(frozen=True, eq=False)
class Relocations:
    offset: U64
    type: U32
    symbol: U32
    addend: U64 | None
    """None where the addend is stored in the place itself."""


def records(data: U8, dtype: DTypeLike) -> NDArray[Any]:
    """The whole records in `data`."""
    return np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize)


def symbols_of(file: ElfFile, table: Section) -> Symbols:
    """The rows of a SHT_SYMTAB or SHT_DYNSYM section."""
    if table.link >= len(file.sections):
        raise FileError(file.path, f"section {table.name} has no string table")
    index = file.sections.index(table)
    extended = [s for s in file.sections if s.type == c.SHT_SYMTAB_SHNDX and s.link == index]
    return _symbols(
        file,
        file.section_bytes(table),
        file.section_bytes(file.sections[table.link]),
        records(file.section_bytes(extended[0]), file.order + "u4") if extended else None,
    )


def symbols_by_dynamic_segment(file: ElfFile) -> Symbols | None:
    """The dynamic symbols of a file whose section headers were removed."""
    dynamic = next((s for s in file.segments if s.type == c.PT_DYNAMIC), None)
    if dynamic is None:
        return None
    entries = file.read(dynamic.offset, min(dynamic.file_size, 1 << 16), "the dynamic segment")
    tags = dict(records(entries, f"(2,){file.order}u{file.word_size}").tolist())
    start = tags.get(_DT_SYMTAB, 0)
    ends = [address for tag, address in tags.items() if tag in _DT_TABLES and address > start]
    if not (start and ends):
        return None
    strings = file.bytes_at(tags.get(_DT_STRTAB, 0), tags.get(_DT_STRSZ, 0))
    return _symbols(file, file.bytes_at(start, min(ends) - start), strings, None)


def _symbols(file: ElfFile, data: U8, strings: U8, extended: U32 | None) -> Symbols:
    place = [("value", f"u{file.word_size}"), ("size", f"u{file.word_size}")]
    kind = [("info", "u1"), ("other", "u1"), ("section", "u2")]
    fields = [("name", "u4"), *(kind + place if file.word_size == 8 else place + kind)]
    rows = records(data, [(name, file.order + code) for name, code in fields])
    section = np.where(rows["section"] < c.SHN_LORESERVE, rows["section"], 0).astype(np.uint32)
    if extended is not None and len(extended) == len(rows):
        section = np.where(rows["section"] == c.SHN_XINDEX, extended, section).astype(np.uint32)
    value, size = rows["value"].astype(np.uint64), rows["size"].astype(np.uint64)
    if file.type == c.ET_REL:
        value += section_column(file, "address", section)
    names = rows["name"].astype(np.uint32)
    return Symbols(value, size, rows["info"] & 15, rows["info"] >> 4, section, names, strings, file)


def section_column(file: ElfFile, field: str, indexes: U32) -> U64:
    """A header field of each of these sections; 0 for one that does not exist."""
    column = np.array([*(getattr(section, field) for section in file.sections), 0], np.uint64)
    return column.take(indexes, mode="clip")


def relocations_of(file: ElfFile, table: Section) -> Relocations:
    """The rows of a SHT_REL or SHT_RELA section."""
    width = 3 if table.type == c.SHT_RELA else 2
    rows = records(file.section_bytes(table), f"({width},){file.order}u{file.word_size}")
    offset, info, *addend = np.ascontiguousarray(rows.T, np.uint64)
    bits = 32 if file.word_size == 8 else 8
    kind, symbol = (info & ((1 << bits) - 1)).astype(np.uint32), (info >> bits).astype(np.uint32)
    return Relocations(offset, kind, symbol, addend[0] if addend else None)
