"""A file's DWARF sections, made ready to decode, and its links to other files that have some."""

import errno
import logging
import os
import posixpath
from typing import TYPE_CHECKING

import numpy as np

from symbolizer.errors import FileError, FormatError
from symbolizer.files import Descriptor
from symbolizer.model.content import OnDisk
from symbolizer.model.object_file import LARGEST_SECTION, DebugLinks, FileLink, Linking
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.headers import ElfHeaders, Packed, SectionHeader
from symbolizer.objects.elf.relocations import linked
from symbolizer.threads import cores, thread_pool

if TYPE_CHECKING:
    from symbolizer.native.paged import PagedBytes, SectionBytes

PAGED_FROM = 8 << 20
"""A section this large is read only where the decoder goes."""
SPILLED_FROM = 512 << 20
"""A compressed section this large is expanded into a temporary file, and paged from there."""
LARGEST_SPILLED = 64 << 30
LARGEST_IN_MEMORY = 3 << 30
_NAMES = (
    "info",
    "abbrev",
    "str",
    "line_str",
    "str_offsets",
    "addr",
    "line",
    "ranges",
    "rnglists",
    "aranges",
)
_SPLIT_NAMES = ("info", "abbrev", "str", "str_offsets", "rnglists")
_WORTH_A_THREAD = 1 << 20
_LARGEST_LINK = 1 << 13

_log = logging.getLogger(__name__)


class _NoRoom(FileError):
    """For a temporary file. Memory serves instead, up to its limits."""


def named(file: ElfHeaders, name: str) -> list[SectionHeader]:
    """The sections that are named `.debug_NAME` or `.zdebug_NAME`, but for grouped type units."""
    names = f".debug_{name}", f".zdebug_{name}"
    return [
        s
        for s in file.sections
        if s.name in names
        and s.size
        and s.type != c.SHT_NOBITS
        and not s.flags & c.SH_FLAGS.SHF_GROUP
    ]


def read(file: ElfHeaders) -> dict[str, "SectionBytes"]:
    """Those of a binary, a debug file or dwz's shared file."""
    chosen = {name: found[0] for name in _NAMES if (found := named(file, name))}
    if file.linking is not Linking.UNLINKED:
        return _contents(file, {name: [section] for name, section in chosen.items()})
    _refuse_too_much(file, list(chosen.values()))
    return {name: linked(file, one, file.content_of(one)) for name, one in chosen.items()}


def read_split(file: ElfHeaders) -> dict[str, "SectionBytes"]:
    """Those of a `.dwo` or `.dwp` file. gcc gives each type unit a section of its own."""
    chosen = {name: found for name in _SPLIT_NAMES if (found := named(file, f"{name}.dwo"))}
    return _contents(file, chosen)


def _contents(
    file: ElfHeaders, chosen: dict[str, list[SectionHeader]]
) -> dict[str, "SectionBytes"]:
    """The sections of each name, end to end."""

    sections = [section for parts in chosen.values() for section in parts]

    def content(parts: list[SectionHeader]) -> "SectionBytes":
        if len(parts) > 1:
            _refuse_too_much(file, sections)
            return np.concatenate([file.content_of(part) for part in parts])
        try:
            return _one(file, parts[0])
        except _NoRoom:
            sizes = list(map(file.expanded_size, sections))
            if max(sizes) > LARGEST_SECTION or sum(sizes) > LARGEST_IN_MEMORY:
                raise
            return file.content_of(parts[0])

    large = [section for section in sections if section.size >= _WORTH_A_THREAD]
    if cores() == 1 or not any(map(file.packed, large)):
        return {name: content(parts) for name, parts in chosen.items()}
    with thread_pool(cores()) as pool:
        return dict(zip(chosen, pool.map(content, chosen.values()), strict=True))


def _refuse_too_much(file: ElfHeaders, sections: list[SectionHeader]) -> None:
    if sum(map(file.expanded_size, sections)) > LARGEST_IN_MEMORY:
        raise FileError(file.path, "the debug information is larger than the limit of 3 GiB")


def _one(file: ElfHeaders, section: SectionHeader) -> "SectionBytes":
    if packed := file.packed(section):
        if packed.expanded_size >= SPILLED_FROM:
            return _spilled(file, section, packed)
    elif section.size >= PAGED_FROM and isinstance(file.content, OnDisk):
        return _paged(file, file.content, section)
    return file.content_of(section)


def _paged(file: ElfHeaders, content: OnDisk, section: SectionHeader) -> "PagedBytes":
    from symbolizer.native.paged import PagedBytes, PagedFile

    file.read(section.offset + section.size - 1, 1, f"section {section.name}")  # it is all there
    held = content.hold()
    source = PagedFile(file.path, held, lambda: content.check(held))
    return PagedBytes.of(source, section.offset, section.size)


def _spilled(file: ElfHeaders, section: SectionHeader, packed: Packed) -> "SectionBytes":
    from symbolizer.native.paged import PagedBytes, PagedFile

    what, size = f"section {section.name}", packed.expanded_size
    if size > LARGEST_SPILLED:
        raise FileError(file.path, f"{what}: larger than the limit of 64 GiB")
    try:
        held = _expanded_on_disk(packed)
    except FormatError as error:
        raise FileError(file.path, f"{what}: {error}") from error
    except OSError as error:
        cause = f"{what} needs {size >> 20:,} MiB in a temporary folder; set TMPDIR"
        raise _NoRoom(file.path, f"{cause} ({error.strerror})") from error
    return PagedBytes.of(PagedFile(file.path, held), 0, size)


def _expanded_on_disk(packed: Packed) -> Descriptor:
    import shutil
    import tempfile

    from symbolizer.objects.elf.inflate import expand_into

    if shutil.disk_usage(tempfile.gettempdir()).free < packed.expanded_size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with tempfile.TemporaryFile() as stream:
        expand_into(stream, packed)
        return Descriptor.duplicate(stream.fileno())


def links_of(file: ElfHeaders) -> DebugLinks:
    own = _debug_sup(file, is_supplement=True)
    return DebugLinks(_debuglink(file), _supplement_link(file), own.check if own else None)


def _link_bytes(file: ElfHeaders, name: str) -> bytes:
    """A link that cannot be read is as good as none."""
    section = file.section(name)
    try:
        fits = section and file.expanded_size(section) <= _LARGEST_LINK
        return file.content_of(section).tobytes() if section and fits else b""
    except FileError as error:
        _log.warning("%s", error)
        return b""


def _debuglink(file: ElfHeaders) -> FileLink | None:
    name, _, rest = _link_bytes(file, ".gnu_debuglink").partition(b"\0")
    padding = -(len(name) + 1) % 4
    base_name = posixpath.basename(os.fsdecode(name))
    return FileLink(base_name, rest[padding : padding + 4]) if base_name else None


def _supplement_link(file: ElfHeaders) -> FileLink | None:
    name, _, build_id = _link_bytes(file, ".gnu_debugaltlink").partition(b"\0")
    if build_id:
        return FileLink(os.fsdecode(name), build_id[:64])
    return _debug_sup(file, is_supplement=False)


def _debug_sup(file: ElfHeaders, *, is_supplement: bool) -> FileLink | None:
    """A version, a flag for which side this is, a path, and a checksum after its size."""
    data = _link_bytes(file, ".debug_sup")
    name, _, checksum = data[3:].partition(b"\0")
    if not checksum or data[2] != is_supplement:
        return None
    return FileLink(os.fsdecode(name), checksum[1 : 1 + min(checksum[0], 64)])
