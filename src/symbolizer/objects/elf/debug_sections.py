"""A file's DWARF sections, made ready to decode."""

import errno
import os

import numpy as np

from symbolizer.errors import FileError, FormatError
from symbolizer.files import Descriptor
from symbolizer.model.object_file import LARGEST_SECTION, Linking, OnDisk
from symbolizer.native.dwarf import SECTION_NAMES, DwarfSections, PagedBytes, SectionBytes
from symbolizer.objects.elf.headers import ElfHeaders, Packed, SectionHeader
from symbolizer.objects.elf.relocations import linked
from symbolizer.threads import cores, thread_pool

PAGED_FROM = 8 << 20
"""A section this large is read only where the decoder goes."""
SPILLED_FROM = 512 << 20
"""A compressed section this large is expanded into a temporary file, and paged from there."""
LARGEST_SPILLED = 64 << 30
LARGEST_IN_MEMORY = 3 << 30
_SPLIT_NAMES = ("info", "abbrev", "str", "str_offsets", "rnglists")
_WORTH_A_THREAD = 1 << 20


class _NoRoom(FileError):
    """For a temporary file. Memory serves instead, up to its limits."""


def read(file: ElfHeaders, *, split: bool) -> DwarfSections:
    if split:  # gcc gives each type unit a section of its own
        found = {name: file.debug_sections(f"{name}.dwo") for name in _SPLIT_NAMES}
    else:
        found = {name: file.debug_sections(name)[:1] for name in SECTION_NAMES}
    chosen = {name: parts for name, parts in found.items() if parts}
    sections = [section for parts in chosen.values() for section in parts]
    needs_linking = file.linking is Linking.UNLINKED and not split

    def content(parts: list[SectionHeader]) -> SectionBytes:
        """The sections of one name, end to end."""
        first = parts[0]
        if len(parts) == 1 and not needs_linking:
            try:
                return _paged(file, first) or file.content_of(first)
            except _NoRoom:
                sizes = list(map(file.expanded_size, sections))
                if max(sizes) > LARGEST_SECTION or sum(sizes) > LARGEST_IN_MEMORY:
                    raise
                return file.content_of(first)
        if sum(map(file.expanded_size, sections)) > LARGEST_IN_MEMORY:
            raise FileError(file.path, "the debug information is larger than the limit of 3 GiB")
        if needs_linking:
            return linked(file, first, file.content_of(first))
        return np.concatenate([file.content_of(part) for part in parts])

    large = [section for section in sections if section.size >= _WORTH_A_THREAD]
    if cores() == 1 or not any(map(file.packed, large)):
        contents = list(map(content, chosen.values()))
    else:
        with thread_pool(cores()) as pool:
            contents = list(pool.map(content, chosen.values()))
    return DwarfSections(dict(zip(chosen, contents, strict=True)), big_endian=file.order == ">")


def _paged(file: ElfHeaders, section: SectionHeader) -> PagedBytes | None:
    """None for a section that is better read whole."""
    what, content = f"section {section.name}", file.content
    if (packed := file.packed(section)) is None:
        if section.size < PAGED_FROM or not isinstance(content, OnDisk):
            return None
        file.read(section.offset + section.size - 1, 1, what)  # it is all there
        return PagedBytes(file.path, content.hold(), section.offset, section.size, content.check)
    if (size := packed.expanded_size) < SPILLED_FROM:
        return None
    if size > LARGEST_SPILLED:
        raise FileError(file.path, f"{what}: larger than the limit of 64 GiB")
    try:
        return PagedBytes(file.path, _expanded_on_disk(packed), 0, size)
    except FormatError as error:
        raise FileError(file.path, f"{what}: {error}") from error
    except OSError as error:
        cause = f"{what} needs {size >> 20:,} MiB in a temporary folder; set TMPDIR"
        raise _NoRoom(file.path, f"{cause} ({error.strerror})") from error


def _expanded_on_disk(packed: Packed) -> Descriptor:
    import shutil
    import tempfile

    from symbolizer.objects.elf.inflate import expand_into

    if shutil.disk_usage(tempfile.gettempdir()).free < packed.expanded_size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with tempfile.TemporaryFile() as stream:
        expand_into(stream, packed)
        return Descriptor.duplicate(stream.fileno())
