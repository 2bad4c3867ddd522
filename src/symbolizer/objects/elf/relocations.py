"""Tables of relocations, as columns, and their effect on the bytes that they are for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import LAST, U8, U32, U64, records
from symbolizer.columns.ids import groups
from symbolizer.errors import FileError
from symbolizer.model.object_file import Processor
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.headers import ElfHeaders, SectionHeader
from symbolizer.objects.elf.symbol_tables import symbols_of

# The names under which pyelftools lists each processor's relocations, and its recipes for them.
_NAMES_IN_PYELFTOOLS = {
    Processor.X86: ("i386", "X86"),
    Processor.X86_64: ("x64", "X64"),
    Processor.ARM: ("ARM", "ARM"),
    Processor.AARCH64: ("AARCH64", "AARCH64"),
    Processor.POWERPC64: ("PPC64", "PPC64"),
    Processor.S390: ("S390X", "S390X"),
}
_WITHOUT_EFFECT_ON_LINES = ("NONE", "TLS", "DTP")


class Relocations(NamedTuple):
    offset: U64
    type: U32
    symbol: U32
    addend: U64 | None
    """None where the addend is stored in the place itself."""


def relocations_of(file: ElfHeaders, table: SectionHeader) -> Relocations:
    """The rows of a SHT_REL or SHT_RELA section."""
    width = 3 if table.type == c.SHT_RELA else 2
    rows = records(file.content_of(table), (f"{file.order}u{file.word_size}", width))
    offset, info, *addend = rows.astype(np.uint64, copy=False).T
    bits = 32 if file.word_size == 8 else 8
    kind, symbol = (info & ((1 << bits) - 1)).astype(np.uint32), (info >> bits).astype(np.uint32)
    return Relocations(offset, kind, symbol, addend[0] if addend else None)


def relocated_at(file: ElfHeaders, link_address: int, size: int) -> U8:
    """Loaded bytes as they would be with no bias: lld leaves their pointers 0 in the file."""
    data = np.require(file.bytes_at(link_address, size), requirements="W")
    words = _words_in(data, f"{file.order}u{file.word_size}")
    for table in [s for s in file.sections if s.type == c.SHT_RELA and s.is_loaded][:4]:
        rows = relocations_of(file, table)
        offsets = rows.offset - np.uint64(link_address & LAST)
        inside = (offsets < len(words)) & (rows.symbol == 0)
        if rows.addend is not None:
            words[offsets[inside]] = rows.addend[inside]
    return data


def linked(file: ElfHeaders, section: SectionHeader, data: U8) -> U8:
    """An object file's debug sections hold zeros until their relocations are applied.

    A kernel module has up to a million, so pyelftools' recipe for each type is given whole columns.
    """
    index = file.sections.index(section)
    tables = [s for s in file.sections if s.type in (c.SHT_REL, c.SHT_RELA) and s.info == index]
    if not tables:
        return data
    damaged = FileError(file.path, f"section {tables[0].name} is damaged")
    if len(tables) > 1 or tables[0].link >= len(file.sections):
        raise damaged
    rows, recipes = relocations_of(file, tables[0]), _recipes(file.processor)
    targets = symbols_of(file, file.sections[tables[0].link]).every()["value"]
    if (rows.symbol >= len(targets)).any():
        raise damaged
    data = data.copy()
    for kind, chosen in groups(rows.type):
        if kind not in recipes:
            raise FileError(file.path, f"section {section.name} has relocations of an unknown kind")
        if recipe := recipes[kind]:
            words, offsets = _words_in(data, f"{file.order}u{recipe.bytesize}"), rows.offset[chosen]
            if (offsets >= len(words)).any() or recipe.has_addend != (rows.addend is not None):
                raise damaged
            words[offsets] = recipe.calc_func(
                value=words[offsets].astype(np.uint64),
                sym_value=targets[rows.symbol[chosen]],
                offset=offsets,
                addend=0 if rows.addend is None else rows.addend[chosen],
            )
    return data


def _recipes(processor: Processor) -> Mapping[int, Any]:
    """By type. None stands for one that does nothing, or only places a thread's variable."""
    from elftools.elf import enums, relocation

    if processor not in _NAMES_IN_PYELFTOOLS:
        return {}
    listed, handled = _NAMES_IN_PYELFTOOLS[processor]
    types = getattr(enums, f"ENUM_RELOC_TYPE_{listed}")
    idle = (types[name] for name in types if any(w in name for w in _WITHOUT_EFFECT_ON_LINES))
    recipes = getattr(relocation.RelocationHandler, f"_RELOCATION_RECIPES_{handled}")
    return {**recipes, 0: None, **dict.fromkeys(idle)}


def _words_in(data: U8, dtype: str) -> NDArray[Any]:
    """A view with the word that starts at each byte."""
    return np.ndarray(max(len(data) - np.dtype(dtype).itemsize + 1, 0), dtype, data, strides=(1,))
