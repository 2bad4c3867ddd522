"""Kernel modules that are relocatable objects: their sections have no addresses until loaded."""

from dataclasses import replace

from symbolizer.elf import constants as c
from symbolizer.elf.file import ElfFile, Section, Segment

_SHT_INIT_ARRAY, _SHT_FINI_ARRAY, _SHT_X86_64_UNWIND = 14, 15, 0x70000001
_FREEBSD_TYPES = (
    c.SHT_PROGBITS,
    c.SHT_NOBITS,
    _SHT_X86_64_UNWIND,
    _SHT_INIT_ARRAY,
    _SHT_FINI_ARRAY,
)
_ELSEWHERE = 1 << 30


def placed(file: ElfFile, os: str) -> ElfFile:
    """The file with its sections laid out from address 0 as that system's loader would.

    One code segment spans them. It has no file offsets, so read code through the sections.
    Any other kind of file is returned as it is.
    """
    if file.type != c.ET_REL:
        return file
    is_in_block = _in_freebsd_block if os == "freebsd" else _in_linux_text
    ends, sections = {True: 0, False: _ELSEWHERE}, []
    for section in file.sections:
        address = 0
        if section.flags & c.SHF_ALLOC:
            block, align = is_in_block(section), max(section.align, 1)
            address = min(-(-ends[block] // align) * align, 1 << 62)
            ends[block] = min(address + section.size, 1 << 62)
        sections.append(section._replace(address=address))
    copy = replace(file)
    code = Segment(c.PT_LOAD, c.PF_X, 0, 0, 0, ends[True], 1)
    vars(copy).update(sections=tuple(sections), segments=(code,))
    return copy


def _in_freebsd_block(section: Section) -> bool:
    return section.size > 0 and section.type in _FREEBSD_TYPES


def _in_linux_text(section: Section) -> bool:
    # Linux puts data, and the code that it frees after initialization, in blocks of their own.
    return bool(section.flags & c.SHF_EXECINSTR) and not section.name.startswith(".init")
