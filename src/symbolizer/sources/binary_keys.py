"""What binaries are indexed by. As a rule, their first page tells."""

import os
from collections.abc import Sequence
from contextlib import suppress

from symbolizer.errors import FileError
from symbolizer.model.object_file import Segment
from symbolizer.objects import gsym, object_of_bytes, open_object
from symbolizer.objects.elf import MAGIC, build_id_in_first_page
from symbolizer.objects.file_ids import agent_hash, go_id
from symbolizer.sources.protocol import Extent

PAGE_SIZES = (1 << 12, 1 << 14, 1 << 16)
_HEAD_SIZE = 4096
_MAGICS = MAGIC, *gsym.MAGICS


def read_build_id(path: str) -> str | None:
    """In hex: empty for a binary that has none, and None for any other file."""
    return _build_id(path, head) if (head := _head(path)).startswith(_MAGICS) else None


def read_identity(path: str) -> str | None:
    """As `read_build_id`, but a `PackedKind` for a packed file."""
    if (head := _head(path)).startswith(_MAGICS):
        return _build_id(path, head)
    from symbolizer.sources.packed.formats import packed_kind  # only a search needs it

    return packed_kind(path, head)


def _build_id(path: str, head: bytes) -> str:
    # Whoever takes a candidate checks its id properly.
    with suppress(FileError):
        quick = build_id_in_first_page(head) if head.startswith(MAGIC) else None
        return (quick or open_object(path).build_id or b"").hex()
    return ""


def read_other_ids(path: str) -> list[str]:
    """A binary's hash, and Go's id if it has one, in hex."""
    with suppress(FileError):
        file = open_object(path)
        return [one.hex() for one in (agent_hash(file), go_id(file)) if one]
    return []


def read_extents(path: str) -> list[Extent]:
    with suppress(FileError):
        return sorted(code_extents(object_of_bytes(path, _head(path)).segments))
    with suppress(FileError):  # patchelf moves the program headers to the end
        return sorted(code_extents(open_object(path).segments))
    return []


def code_extents(loads: Sequence[Segment]) -> set[Extent]:
    """Each extent that loading a file with these segments can give to its code."""
    extents = set()
    code = [load for load in loads if load.is_code][:64]
    for page in PAGE_SIZES:
        for index, first in enumerate(code):
            start = first.offset // page * page
            # Linux merges neighbouring mappings that have the same rights.
            ends = [last.offset + last.file_size for last in code[index:]]
            if first is loads[0]:  # Loaders first map the whole image with this segment's rights.
                ends.append(
                    loads[-1].address + loads[-1].memory_size - first.address + first.offset
                )
            extents |= {(start, -(-end // page) * page) for end in ends}
    return extents


def _head(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(descriptor, _HEAD_SIZE)
    finally:
        os.close(descriptor)
