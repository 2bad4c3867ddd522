"""The sections by which one file names another that holds its debug data."""

import logging
import os
import posixpath

from symbolizer.errors import FileError
from symbolizer.model.object_file import DebugLinks, FileLink
from symbolizer.objects.elf.headers import ElfHeaders

_LARGEST_LINK = 1 << 13
_log = logging.getLogger(__name__)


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
