"""Kernel modules that are relocatable objects: their sections have no addresses until loaded."""

import re

import numpy as np

from symbolizer.errors import FileError
from symbolizer.model.object_file import ObjectFile, Processor
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.headers import ElfHeaders, Layout, SectionHeader, round_up
from symbolizer.objects.elf.relocations import relocations_of
from symbolizer.objects.elf.symbol_tables import symbols_of

_FREEBSD_TYPES = (
    c.SHT_PROGBITS,
    c.SHT_NOBITS,
    c.SHT_X86_64_UNWIND,
    c.SHT_INIT_ARRAY,
    c.SHT_FINI_ARRAY,
)
_ELSEWHERE = 1 << 30
_R_AARCH64_JUMP26, _R_AARCH64_CALL26 = 282, 283
_STUB_SIZE, _STUB_ALIGN, _CACHE_LINE = 12, 4, 64
_WITH_TWO_FTRACE_STUBS = (5, 5), (6, 1)
"""The first and the last release."""


def layout_by(system: str, file: ElfHeaders) -> Layout:
    """The sections from address 0, as that system's loader puts them. One block has the code."""
    is_in_block = _in_freebsd_block if system == "freebsd" else _in_linux_text
    is_resized = system == "linux" and file.processor is Processor.AARCH64
    ends, addresses = {True: 0, False: _ELSEWHERE}, []
    sections = _resized_by_arm64(file) if is_resized else file.sections
    for section in sections:
        address = 0
        if section.is_loaded:
            block, align = is_in_block(section), max(section.align, 1)
            address = min(round_up(ends[block], align), 1 << 62)
            ends[block] = min(address + section.size, 1 << 62)
        addresses.append(address)
    return Layout(tuple(addresses), ends[True])


def layout_like(placed: ObjectFile, debug: ElfHeaders) -> Layout:
    """Each section of a debug file where the one of that name lies in `placed`."""
    known: dict[str, list[int]] = {}
    for section in reversed(placed.sections):
        known.setdefault(section.name, []).append(section.address)
    addresses = tuple((known.get(section.name) or [0]).pop() for section in debug.sections)
    return Layout(addresses, sum(segment.memory_size for segment in placed.code_segments))


def _in_freebsd_block(section: SectionHeader) -> bool:
    return section.size > 0 and section.type in _FREEBSD_TYPES


def _in_linux_text(section: SectionHeader) -> bool:
    # Linux puts data, and the code that it frees after initialization, in blocks of their own.
    return section.is_code and not section.name.startswith(".init")


def _resized_by_arm64(file: ElfHeaders) -> list[SectionHeader]:
    """The sections after Linux has made room for stubs, in `module_frob_arch_sections`.

    GNU ld puts those after the code. lld puts them first, where their sizes move all of it.
    """
    code = c.SHF_ALLOC | c.SHF_EXECINSTR
    sections = list(file.sections)
    places = {section.name: index for index, section in enumerate(sections)}
    for name, count_stubs, align in (
        (".plt", _plt_stubs, _CACHE_LINE),
        (".text.ftrace_trampoline", _ftrace_stubs, _STUB_ALIGN),
    ):
        if (index := places.get(name)) is not None:
            size = count_stubs(file) * _STUB_SIZE
            sections[index] = sections[index]._replace(flags=code, size=size, align=align)
    return sections


def _ftrace_stubs(file: ElfHeaders) -> int:
    info = file.section(".modinfo")
    text = file.content_of(info).tobytes() if info else b""
    found = re.search(rb"vermagic=(\d{1,4})\.(\d{1,4})", text)
    first, last = _WITH_TWO_FTRACE_STUBS
    return 2 if found and first <= (int(found[1]), int(found[2])) <= last else 1


def _plt_stubs(file: ElfHeaders) -> int:
    """One for each target of a branch out of each section, and a spare."""
    sections = file.sections
    symbol_tables = [section for section in sections if section.type == c.SHT_SYMTAB]
    if not symbol_tables:
        return 1
    homes, count = symbols_of(file, symbol_tables[0]).every()["section"], 1
    tables = {t.info: t for t in sections if t.type == c.SHT_RELA and t.info < len(sections)}
    for index, table in tables.items():
        if not sections[index].is_code or sections[index].name.startswith(".init"):
            continue
        rows = relocations_of(file, table)
        if rows.addend is None or (rows.symbol >= len(homes)).any():
            raise FileError(file.path, f"section {table.name} is damaged")
        is_branch = np.isin(rows.type, (_R_AARCH64_JUMP26, _R_AARCH64_CALL26))
        leaves = is_branch & (homes[rows.symbol] != index)
        targets = np.stack([rows.addend, rows.symbol, rows.type])[:, leaves]
        # Linux sorts them to find repeats, and misses the last of a table that has nothing else.
        sorted_count = targets.shape[1] - int(leaves.all() and leaves.any())
        targets[:, :sorted_count] = targets[:, np.lexsort(targets[:, :sorted_count])]
        repeats = (targets[:, 1:] == targets[:, :-1]).all(axis=0) & (targets[0, 1:] == 0)
        count += targets.shape[1] - int(repeats.sum())
    return count
