"""Symbol tables, as columns, and the functions in them."""

from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import U8, U32, U64, Indexes, records
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError, blame
from symbolizer.model.object_file import NO_BYTES, FunctionSymbols, Linking, Processor
from symbolizer.native.symbols import ElfSymbols
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.dynamic_segment import dynamic_symbols
from symbolizer.objects.elf.headers import ElfHeaders, SectionHeader

_FIELDS: dict[int, Any] = {
    4: {"names": ["name", "value", "size", "info", "other", "section"], "formats": list("IIIBBH")},
    8: {"names": ["name", "info", "other", "section", "value", "size"], "formats": list("IBBHQQ")},
}
"""Those of a symbol, by the size of a word."""


class SymbolTable(NamedTuple):
    value: U64
    size: U64
    type: U8
    binding: U8
    section: U32
    """0 for a symbol that is undefined, absolute or common."""
    name_offset: U32
    string_table: U8
    file: ElfHeaders

    def names(self, rows: Indexes) -> Strings:
        """The names of these rows, without their `@VERSION`."""
        with blame(self.file.path):
            return Strings.terminated(self.string_table, self.name_offset[rows]).before(b"@")


def symbols_of(file: ElfHeaders, table: SectionHeader) -> SymbolTable:
    """The rows of a SHT_SYMTAB or SHT_DYNSYM section."""
    stored = _stored(file, table)
    rows = records(stored.rows, np.dtype(_FIELDS[file.word_size]).newbyteorder(file.order))
    section = rows["section"].astype(np.uint32)
    section[section >= c.SHN_INDICES.SHN_LORESERVE] = 0
    if len(extended := records(stored.extended, file.order + "u4")) == len(rows):
        is_extended = rows["section"] == c.SHN_INDICES.SHN_XINDEX
        section[is_extended] = extended[is_extended]
    value = rows["value"].astype(np.uint64)
    if file.linking is Linking.UNLINKED:
        addresses = np.array([*(one.address for one in file.sections), 0], np.uint64)
        value += addresses.take(section, mode="clip")
    return SymbolTable(
        value=value,
        size=rows["size"].astype(np.uint64),
        type=rows["info"] & 15,
        binding=rows["info"] >> 4,
        section=section,
        name_offset=rows["name"].astype(np.uint32),
        string_table=stored.strings,
        file=file,
    )


def _stored(file: ElfHeaders, table: SectionHeader) -> ElfSymbols:
    if table.link >= len(file.sections):
        raise FileError(file.path, f"section {table.name} has no string table")
    extended = NO_BYTES
    for section in file.sections:
        if section.type == c.SHT_SYMTAB_SHNDX and section.link == file.sections.index(table):
            extended = file.content_of(section)
            break
    versions = file.section(".gnu.version") if table.type == c.SHT_DYNSYM else None
    return _described(
        file,
        rows=file.content_of(table),
        strings=file.content_of(file.sections[table.link]),
        extended=extended,
        versions=file.content_of(versions) if versions else NO_BYTES,
        lists_locals=table.type == c.SHT_SYMTAB,
    )


def _described(
    file: ElfHeaders,
    rows: U8,
    strings: U8,
    extended: U8 = NO_BYTES,
    versions: U8 = NO_BYTES,
    lists_locals: bool = False,
) -> ElfSymbols:
    return ElfSymbols(
        rows=rows,
        strings=strings,
        extended=extended,
        versions=versions,
        sections=[(s.address, s.size, s.is_code) for s in file.sections],
        big_endian=file.order == ">",
        is_64_bit=file.word_size == 8,
        is_unlinked=file.linking is Linking.UNLINKED,
        lists_locals=lists_locals,
        has_mode_bit=file.processor in (Processor.ARM, Processor.MIPS),
    )


def tables_of(file: ElfHeaders) -> list[SectionHeader]:
    """Its `.dynsym` and its `.symtab`, where it has them."""
    by_type = {s.type: s for s in file.sections if s.type in (c.SHT_SYMTAB, c.SHT_DYNSYM)}
    return list(by_type.values())


def functions_of(file: ElfHeaders) -> list[FunctionSymbols]:
    stored = [_stored(file, table) for table in tables_of(file)]
    if not file.sections and (dynamic := dynamic_symbols(file)):
        stored.append(_described(file, dynamic.table, dynamic.strings))
    with blame(file.path):
        parts = [table.functions() for table in stored]
    if file.processor is Processor.POWERPC64 and (descriptors := file.section(".opd")):
        for part in parts:
            _follow_descriptors(file, descriptors, part)
    return parts


def variables_of(file: ElfHeaders) -> list[FunctionSymbols]:
    is_loaded = np.array([section.is_loaded for section in file.sections] + [False])
    parts = []
    for table in tables_of(file):
        symbols = symbols_of(file, table)
        in_memory = is_loaded.take(symbols.section, mode="clip")
        rows = np.flatnonzero((symbols.type == c.STT_OBJECT) & in_memory)
        start, size, binding = symbols.value[rows], symbols.size[rows], symbols.binding[rows]
        parts.append(FunctionSymbols(start, size, start, binding, symbols.names(rows)))
    return parts


def address_of(file: ElfHeaders, name: str) -> int | None:
    for table in file.sections:
        if table.type == c.SHT_SYMTAB:
            symbols = symbols_of(file, table)
            found = symbols.names(np.arange(len(symbols.value))).equal_to(name.encode())
            return int(symbols.value[found[0]]) if len(found) else None
    return None


def _follow_descriptors(file: ElfHeaders, opd: SectionHeader, symbols: FunctionSymbols) -> None:
    """In the first 64-bit PowerPC ABI a function's symbol points at a descriptor in `.opd`."""
    words = records(file.content_of(opd), file.order + "u8")
    slots = (symbols.start - np.uint64(opd.address)) // np.uint64(8)
    described = slots < len(words)
    symbols.start[described] = symbols.reach[described] = words[slots[described]]
