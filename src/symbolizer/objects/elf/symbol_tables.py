"""Symbol tables, as columns, and the functions in them."""

from dataclasses import dataclass

import numpy as np

from symbolizer.columns.arrays import U8, U32, U64, Indexes, Mask, records
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError, blame
from symbolizer.model.object_file import FunctionSymbols, Linking, Processor
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf import irregular
from symbolizer.objects.elf.headers import ElfHeaders, SectionHeader


@dataclass(frozen=True, eq=False)
class SymbolTable:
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
    if table.link >= len(file.sections):
        raise FileError(file.path, f"section {table.name} has no string table")
    index = file.sections.index(table)
    extended = [s for s in file.sections if s.type == c.SHT_SYMTAB_SHNDX and s.link == index]
    return _symbols(
        file,
        file.content_of(table),
        file.content_of(file.sections[table.link]),
        records(file.content_of(extended[0]), file.order + "u4") if extended else None,
    )


def _symbols(file: ElfHeaders, data: U8, strings: U8, extended: U32 | None) -> SymbolTable:
    place = [("value", f"u{file.word_size}"), ("size", f"u{file.word_size}")]
    kind = [("info", "u1"), ("other", "u1"), ("section", "u2")]
    fields = [("name", "u4"), *(kind + place if file.word_size == 8 else place + kind)]
    rows = records(data, [(name, file.order + code) for name, code in fields])
    section = np.where(rows["section"] < c.SHN_INDICES.SHN_LORESERVE, rows["section"], 0).astype(
        np.uint32
    )
    if extended is not None and len(extended) == len(rows):
        section = np.where(rows["section"] == c.SHN_INDICES.SHN_XINDEX, extended, section).astype(
            np.uint32
        )
    value, size = rows["value"].astype(np.uint64), rows["size"].astype(np.uint64)
    if file.linking is Linking.UNLINKED:
        value += section_column(file, "address", section)
    names = rows["name"].astype(np.uint32)
    return SymbolTable(
        value, size, rows["info"] & 15, rows["info"] >> 4, section, names, strings, file
    )


def section_column(file: ElfHeaders, field: str, indexes: U32) -> U64:
    """A header field of each of these sections; 0 for one that does not exist."""
    column = np.array([*(getattr(section, field) for section in file.sections), 0], np.uint64)
    return column.take(indexes, mode="clip")


def functions_of(file: ElfHeaders) -> list[FunctionSymbols]:
    if not file.sections:
        dynamic = irregular.dynamic_symbols(file)
        return [_functions(_symbols(file, *dynamic, None), False)] if dynamic else []
    tables = {s.type: s for s in file.sections if s.type in (c.SHT_SYMTAB, c.SHT_DYNSYM)}
    return [_functions(symbols_of(file, one), kind == c.SHT_SYMTAB) for kind, one in tables.items()]


def address_of(file: ElfHeaders, name: str) -> int | None:
    for table in file.sections:
        if table.type == c.SHT_SYMTAB:
            symbols = symbols_of(file, table)
            found = symbols.names(np.arange(len(symbols.value))).equal_to(name.encode())
            return int(symbols.value[found[0]]) if len(found) else None
    return None


def _functions(symbols: SymbolTable, lists_locals: bool) -> FunctionSymbols:
    file = symbols.file
    is_function = (symbols.type == c.STT_FUNC) | (symbols.type == c.STT_GNU_IFUNC)
    in_code = (section_column(file, "flags", symbols.section) & c.SH_FLAGS.SHF_EXECINSTR) != 0
    is_label = in_code & (symbols.type == c.STT_NOTYPE)
    rows = np.flatnonzero((is_function | is_label) & (symbols.section != c.SHN_INDICES.SHN_UNDEF))
    start, size, names = symbols.value[rows], symbols.size[rows], symbols.names(rows)
    if file.processor in (Processor.ARM, Processor.MIPS):  # bit 0 marks Thumb and microMIPS code
        start &= ~is_function[rows].astype(np.uint64)
    section_start = section_column(file, "address", symbols.section[rows])
    section_size = section_column(file, "size", symbols.section[rows])
    # Linkers give markers such as `etext` a section that does not hold them.
    inside = start - section_start < section_size
    reach = np.where(lists_locals & inside, section_start + section_size - np.uint64(1), start)
    real, labels = inside | is_function[rows], np.flatnonzero(is_label[rows])
    real[labels] &= ~_is_assembler_mark(names.take(labels))
    if file.processor is Processor.POWERPC64:
        start, reach = _through_descriptors(file, start, reach)
    kept = np.flatnonzero(real)
    binding = symbols.binding[rows][kept]
    return FunctionSymbols(start[kept], size[kept], reach[kept], binding, names.take(kept))


def _is_assembler_mark(names: Strings) -> Mask:
    """Mapping symbols (`$a $t $d $x` on ARM and RISC-V) and local labels (`.L1`)."""
    heads = Strings(names.blob, names.starts, np.minimum(names.sizes, 2))
    marks = heads.leading(b"$") > 0
    marks[heads.equal_to(b".L")] = True
    return marks


def _through_descriptors(file: ElfHeaders, start: U64, reach: U64) -> tuple[U64, U64]:
    """In the first 64-bit PowerPC ABI a function's symbol points at a descriptor in `.opd`."""
    if (opd := file.section(".opd")) is None:
        return start, reach
    words = records(file.content_of(opd), file.order + "u8")
    slots = (start - np.uint64(opd.address)) // np.uint64(8)
    described = slots < len(words)
    start[described] = reach[described] = words[slots[described]]
    return start, reach
