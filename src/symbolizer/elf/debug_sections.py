"""A file's DWARF sections, made ready to decode."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from symbolizer.columns.arrays import U8, U64, last_addresses
from symbolizer.elf import constants as c
from symbolizer.elf.file import ElfFile, Section
from symbolizer.elf.symbol_tables import relocations_of, symbols_of
from symbolizer.errors import FileError
from symbolizer.native.dwarf import DwarfSections
from symbolizer.native.tree import IntervalTree
from symbolizer.threads import cores

LARGEST_DWARF = 3 << 30
_NAMES = (
    *("info", "abbrev", "str", "line_str", "str_offsets"),
    *("addr", "line", "ranges", "rnglists", "aranges"),
)
_SPLIT_NAMES = ("info", "abbrev", "str", "str_offsets", "rnglists")
_WORTH_A_THREAD = 1 << 20
_SHF_GROUP = 0x200
# The size of each absolute relocation. Those of size 0 do nothing, or only place variables.
_RELOCATION_SIZES = {
    c.EM_X86_64: {0: 0, 1: 8, 10: 4, 11: 4, 17: 0, 21: 0},
    c.EM_AARCH64: {0: 0, 256: 0, 257: 8, 258: 4, 1029: 0},
}


def debug_sections(file: ElfFile, name: str) -> list[Section]:
    """The sections that are named `.debug_NAME` or `.zdebug_NAME`, but for grouped type units."""
    names = f".debug_{name}", f".zdebug_{name}"
    return [
        s
        for s in file.sections
        if s.name in names and s.size and s.type != c.SHT_NOBITS and not s.flags & _SHF_GROUP
    ]


def has_dwarf(file: ElfFile) -> bool:
    return bool(debug_sections(file, "info"))


def read_sections(file: ElfFile) -> DwarfSections:
    """Those of a binary, a debug file or dwz's shared file."""
    chosen = {name: found[0] for name in _NAMES if (found := debug_sections(file, name))}
    contents = _contents(file, list(chosen.values()))
    if file.type == c.ET_REL:
        contents = [_relocated(file, *pair) for pair in zip(chosen.values(), contents, strict=True)]
    return DwarfSections(dict(zip(chosen, contents, strict=True)), file.order == ">")


def read_split_sections(file: ElfFile) -> DwarfSections:
    """Those of a `.dwo` or `.dwp` file."""
    chosen = {
        name: found for name in _SPLIT_NAMES if (found := debug_sections(file, f"{name}.dwo"))
    }
    parts = iter(_contents(file, [section for found in chosen.values() for section in found]))
    # gcc gives each type unit a `.debug_info.dwo` section of its own.
    contents = {
        name: next(parts) if len(found) == 1 else np.concatenate([next(parts) for _ in found])
        for name, found in chosen.items()
    }
    return DwarfSections(contents, file.order == ">")


def _contents(file: ElfFile, sections: list[Section]) -> list[U8]:
    if sum(map(file.expanded_size, sections)) > LARGEST_DWARF:
        raise FileError(file.path, "the debug information is larger than the limit of 3 GiB")
    if cores() == 1 or sum(section.size for section in sections) < _WORTH_A_THREAD:
        return list(map(file.section_bytes, sections))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(file.section_bytes, sections))


def _relocated(file: ElfFile, section: Section, data: U8) -> U8:
    """An object file's debug sections hold zeros until their relocations are applied."""
    index = file.sections.index(section)
    tables = [s for s in file.sections if s.type in (c.SHT_REL, c.SHT_RELA) and s.info == index]
    if not tables:
        return data
    table, sizes = tables[0], _RELOCATION_SIZES.get(file.machine, {})
    rows = relocations_of(file, table)
    if rows.addend is None or not np.isin(rows.type, list(sizes)).all():
        raise FileError(file.path, f"section {section.name} has relocations of an unknown kind")
    damaged = FileError(file.path, f"section {table.name} is damaged")
    if len(tables) > 1 or table.link >= len(file.sections):
        raise damaged
    targets = symbols_of(file, file.sections[table.link]).value
    if (rows.symbol >= len(targets)).any():
        raise damaged
    values, data = targets[rows.symbol] + rows.addend, data.copy()
    for size in (4, 8):
        chosen = np.isin(rows.type, [kind for kind in sizes if sizes[kind] == size])
        if not store_words(data, f"{file.order}u{size}", rows.offset[chosen], values[chosen]):
            raise damaged
    return data


def store_words(data: U8, dtype: str, offsets: U64, values: U64) -> bool:
    """Write each value at its byte offset. False, with nothing written, if one does not fit."""
    places = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    if (offsets >= places).any():
        return False
    np.ndarray(places, dtype, data, strides=(1,))[offsets] = values.astype(dtype)
    return True


def code_of(file: ElfFile) -> IntervalTree:
    """1 at each link-time address of code, and 0 elsewhere."""
    flags = c.SHF_ALLOC | c.SHF_EXECINSTR
    code = sorted((s.address, s.size) for s in file.sections if s.flags & flags == flags and s.size)
    if file.type == c.ET_REL and _overlap(code):
        raise FileError(file.path, "its code sections share addresses until it is linked")
    firsts, sizes = np.array(code, np.uint64).reshape(-1, 2).T.copy()
    ones = np.ones(len(code), np.uint32)
    return IntervalTree.of_intervals(firsts, last_addresses(firsts, sizes), ones)


def _overlap(ranges: Iterable[tuple[int, int]]) -> bool:
    return any(start + size > later for (start, size), (later, _) in pairwise(ranges))
