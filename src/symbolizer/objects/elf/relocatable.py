"""Kernel modules that are relocatable objects: their sections have no addresses until loaded."""

from symbolizer.model.object_file import ObjectFile, Processor
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.arm64_modules import as_loaded
from symbolizer.objects.elf.headers import ElfHeaders, Layout, SectionHeader

_FREEBSD_TYPES = (
    c.SHT_PROGBITS,
    c.SHT_NOBITS,
    c.SHT_X86_64_UNWIND,
    c.SHT_INIT_ARRAY,
    c.SHT_FINI_ARRAY,
)
_ELSEWHERE = 1 << 30


def layout_by(system: str, file: ElfHeaders) -> Layout:
    """The sections from address 0, as that system's loader puts them. One block has the code."""
    is_in_block = _in_freebsd_block if system == "freebsd" else _in_linux_text
    is_resized = system == "linux" and file.processor is Processor.AARCH64
    ends, addresses = {True: 0, False: _ELSEWHERE}, []
    for section in as_loaded(file) if is_resized else file.sections:
        address = 0
        if section.is_loaded:
            block, align = is_in_block(section), max(section.align, 1)
            address = min(-(-ends[block] // align) * align, 1 << 62)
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
