"""Files that hold names. A format is an `ObjectFile`, a `Binary`, and a row in `FORMATS`."""

import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from symbolizer import compression
from symbolizer.errors import FileError, TransientErrors, blame
from symbolizer.files import Descriptor, StrPath
from symbolizer.model.object_file import HEAD_SIZE, Content, InMemory, ObjectFile, OnDisk
from symbolizer.objects.binary import Binary, BinaryFiles, DebugFinder, KnownFile
from symbolizer.objects.dwarf_source import DwarfBinary
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.gsym import GsymFile
from symbolizer.settings import Settings

LARGEST_COMPRESSED_FILE = 1 << 30


def _open_gsym(files: BinaryFiles) -> Binary:
    from symbolizer.objects.gsym.source import GsymBinary  # few runs need it

    return GsymBinary(files)


FORMATS: dict[type[ObjectFile], Callable[[BinaryFiles], Binary]] = {
    ElfFile: DwarfBinary,
    GsymFile: _open_gsym,
}
"""A file is of the first kind that parses it. The kind of its debug file, if it has one, or else
its own, decides how its names are read."""


def open_object(path: StrPath) -> ObjectFile:
    """Open a file, which may be compressed whole, as kernel modules often are."""
    descriptor = Descriptor(path)
    with blame(path):
        status, head = os.fstat(descriptor.number), os.pread(descriptor.number, HEAD_SIZE, 0)
        if compression.is_compressed(head):
            with open(descriptor.number, "rb", closefd=False) as stream:
                data = compression.read_whole(stream, LARGEST_COMPRESSED_FILE)
            return object_of_bytes(path, data)
    path = path if isinstance(path, Path) else Path(path)
    return _parse_once(path, OnDisk.at(path.absolute(), status, head))


def open_binary(
    known: KnownFile, finder: DebugFinder, settings: Settings, grew: Callable[[], None]
) -> Binary:
    """Raises `FileError` if the file itself cannot be read; never for its debug data."""
    transient_errors = TransientErrors()
    debug, tried = finder.separate(known.file, known.sought_as)
    if debug:
        debug = debug._replace(file=debug.file.placed_like(known.file))
    open_names = FORMATS[type((debug or known).file)]
    binary = open_names(BinaryFiles(known, debug, tried, finder, settings, grew))
    binary.is_provisional = transient_errors.occurred
    return binary


def object_of_bytes(path: StrPath, data: bytes) -> ObjectFile:
    """An image in memory, which messages call `path`."""
    return _parse(Path(path), InMemory(data))


def _parse(path: Path, content: Content) -> ObjectFile:
    for kind in FORMATS:
        if file := kind.parse(path, content):
            return file
    raise FileError(path, "not an ELF file" if content.size else "the file is empty")


_parse_once = lru_cache(32)(_parse)
"""Finding, judging and loading a file each open it, and then share its headers."""
