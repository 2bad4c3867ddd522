"""Symbol tables, and the functions and variables in them."""

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import LAST, U8, records
from symbolizer.errors import FileError, blame
from symbolizer.model.object_file import NO_BYTES, FunctionSymbols, Linking, Processor
from symbolizer.native.symbols import ElfSymbols
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.headers import ElfHeaders, SectionHeader

_LONGEST_HASH_CHAIN = 1 << 16


def symbols_of(file: ElfHeaders, table: SectionHeader) -> ElfSymbols:
    """A SHT_SYMTAB or SHT_DYNSYM section."""
    if table.link >= len(file.sections):
        raise FileError(file.path, f"section {table.name} has no string table")
    extended = NO_BYTES
    for section in file.sections:
        if section.type == c.SHT_SYMTAB_SHNDX and section.link == file.sections.index(table):
            extended = file.content_of(section)
            break
    rows, strings = file.content_of(table), file.content_of(file.sections[table.link])
    return _table(file, rows, strings)._replace(
        extended=extended,
        versions=file.section_bytes(".gnu.version") if table.type == c.SHT_DYNSYM else NO_BYTES,
        lists_locals=table.type == c.SHT_SYMTAB,
    )


def _table(file: ElfHeaders, rows: U8, strings: U8) -> ElfSymbols:
    return ElfSymbols(
        rows=rows,
        strings=strings,
        sections=[(s.address, s.size, s.is_code) for s in file.sections],
        big_endian=file.order == ">",
        is_64_bit=file.word_size == 8,
        is_unlinked=file.linking is Linking.UNLINKED,
        has_mode_bit=file.processor in (Processor.ARM, Processor.MIPS),
    )


def tables_of(file: ElfHeaders) -> list[ElfSymbols]:
    """Its `.dynsym` and its `.symtab`, where it has them."""
    by_type = {s.type: s for s in file.sections if s.type in (c.SHT_SYMTAB, c.SHT_DYNSYM)}
    return [symbols_of(file, table) for table in by_type.values()]


def _dynamic_tables(file: ElfHeaders) -> list[ElfSymbols]:
    """What the dynamic segment leads to, for a file whose section headers were removed."""
    tags = file.dynamic_tags()
    if not all(map(tags.get, (c.DT_SYMTAB, c.DT_STRTAB, c.DT_STRSZ))):
        return []
    try:
        size = _count_by_hash_table(file, tags) * (24 if file.word_size == 8 else 16)
    except (ValueError, IndexError) as error:
        raise FileError(file.path, "a segment is damaged (its hash table is cut short)") from error
    size = size or max(tags[c.DT_STRTAB] - tags[c.DT_SYMTAB], 0)  # the strings follow, as a rule
    strings = file.bytes_at(tags[c.DT_STRTAB], tags[c.DT_STRSZ])
    return [_table(file, file.bytes_at(tags[c.DT_SYMTAB], size), strings)]


def _count_by_hash_table(file: ElfHeaders, tags: dict[int, int]) -> int:
    """Nothing else counts the dynamic symbols. 0 if there is no such table."""

    def words(link_address: int, count: int) -> NDArray[np.uint32]:
        return records(file.bytes_at(link_address & LAST, 4 * count), f"{file.order}u4")

    if c.DT_GNU_HASH not in tags:
        return int(words(tags[c.DT_HASH], 2)[1]) if c.DT_HASH in tags else 0
    bucket_count, first_hashed, filter_size, _ = words(tags[c.DT_GNU_HASH], 4).tolist()
    buckets_at = tags[c.DT_GNU_HASH] + 16 + filter_size * file.word_size
    # A bucket has the first symbol of a chain, whose last hash is odd.
    if (last_chain := int(words(buckets_at, bucket_count).max(initial=0))) < first_hashed:
        return int(first_hashed)
    hashes = words(buckets_at + 4 * (bucket_count + last_chain - first_hashed), _LONGEST_HASH_CHAIN)
    return last_chain + int(np.flatnonzero(hashes & 1)[0]) + 1


def functions_of(file: ElfHeaders) -> list[FunctionSymbols]:
    tables = tables_of(file) if file.sections else _dynamic_tables(file)
    with blame(file.path):
        parts = [table.functions() for table in tables]
    if file.processor is Processor.POWERPC64 and (descriptors := file.section(".opd")):
        for part in parts:
            _follow_descriptors(file, descriptors, part)
    return parts


def variables_of(file: ElfHeaders) -> list[FunctionSymbols]:
    is_loaded = np.array([section.is_loaded for section in file.sections] + [False])
    parts = []
    for table in tables_of(file):
        symbols = table.every()
        in_memory = is_loaded.take(symbols["section"], mode="clip")
        symbols = symbols[(symbols["type"] == c.STT_OBJECT) & in_memory]
        start, size, binding = (symbols[field].copy() for field in ("value", "size", "binding"))
        with blame(file.path):
            parts.append(FunctionSymbols(start, size, start, binding, table.names(symbols)))
    return parts


def address_of(file: ElfHeaders, name: str) -> int | None:
    for section in file.sections:
        if section.type == c.SHT_SYMTAB:
            symbols = (table := symbols_of(file, section)).every()
            with blame(file.path):
                found = table.names(symbols).equal_to(name.encode())
            return int(symbols["value"][found[0]]) if len(found) else None
    return None


def _follow_descriptors(file: ElfHeaders, opd: SectionHeader, symbols: FunctionSymbols) -> None:
    """In the first 64-bit PowerPC ABI a function's symbol points at a descriptor in `.opd`."""
    words = records(file.content_of(opd), file.order + "u8")
    slots = (symbols.start - np.uint64(opd.address)) // np.uint64(8)
    described = slots < len(words)
    symbols.start[described] = symbols.reach[described] = words[slots[described]]
