"""What binaries are indexed by. As a rule, their first page tells."""

import os
from contextlib import suppress

from symbolizer.errors import FileError
from symbolizer.modules.geometry import code_extents
from symbolizer.objects.elf import MAGIC, build_id_in_first_page, object_of_bytes, open_object
from symbolizer.sources.protocol import Extent

_HEAD_SIZE = 4096


def read_build_id(path: str) -> str | None:
    """In hex: empty for a binary that has none, and None for any other file."""
    if not (head := _head(path)).startswith(MAGIC):
        return None
    # Whoever takes a candidate checks its id properly.
    with suppress(FileError):
        return (build_id_in_first_page(head) or open_object(path).build_id or b"").hex()
    return ""


def read_extents(path: str) -> list[Extent]:
    with suppress(FileError):
        return sorted(code_extents(object_of_bytes(path, _head(path)).segments))
    with suppress(FileError):  # patchelf moves the program headers to the end
        return sorted(code_extents(open_object(path).segments))
    return []


def _head(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(descriptor, _HEAD_SIZE)
    finally:
        os.close(descriptor)
