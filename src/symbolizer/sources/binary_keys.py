"""What binaries are indexed by. As a rule, their first page tells."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from symbolizer.errors import FileError
from symbolizer.model.object_file import Segment
from symbolizer.objects import gsym, object_of_bytes, open_object
from symbolizer.objects.elf import MAGIC, build_id_in_first_page
from symbolizer.objects.file_ids import agent_hash, go_id
from symbolizer.sources.protocol import Extent

PAGE_SIZES = (1 << 12, 1 << 14, 1 << 16)
BINARY_MAGICS = MAGIC, *gsym.MAGICS
_HEAD_SIZE = 4096


def read_identity(path: str) -> str | None:
    """A binary's build-id in hex, empty if it has none; a packed file's `PackedKind`; or None."""
    if not (head := _head(path)).startswith(BINARY_MAGICS):
        from symbolizer.sources.packed.formats import packed_kind  # only a search needs it

        return packed_kind(path, head)
    # Whoever takes a candidate checks its id properly.
    if head.startswith(MAGIC) and (quick := build_id_in_first_page(head)):
        return quick.hex()
    with suppress(FileError):
        return (open_object(path).build_id or b"").hex()
    return ""


def read_other_ids(path: str) -> list[str]:
    """A binary's hash, and Go's id if it has one, in hex."""
    with suppress(FileError):
        file = open_object(path)
        return [one.hex() for one in (agent_hash(file), go_id(file)) if one]
    return []


def read_extents(path: str) -> list[str]:
    """The `extent_keys` of a binary's code."""
    with suppress(FileError):
        return extent_keys(code_extents(object_of_bytes(path, _head(path)).segments))
    with suppress(FileError):  # patchelf moves the program headers to the end
        return extent_keys(code_extents(open_object(path).segments))
    return []


def extent_keys(extents: Iterable[Extent]) -> list[str]:
    """As text, which comes back from a cached listing unchanged."""
    return [f"{start:x}-{end:x}" for start, end in extents]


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
