"""The index of one binary's lines, and the file that holds it.

A file is a header, a JSON description, and the arrays, each aligned to be used in place.
"""

import json
import mmap
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import DTypeLike, NDArray

from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError, blame
from symbolizer.files import open_regular
from symbolizer.model.provenance import Attempt
from symbolizer.native.inlines import FRAME
from symbolizer.native.tree import IntervalTree
from symbolizer.objects.frame_table import FrameTable, FunctionStarts
from symbolizer.objects.split import SplitFileState

VERSION = 5
"""Goes up whenever the layout changes, or the same debug data would give other answers."""
_MAGIC = b"SYMINDEX"
_HEADER = struct.Struct("<8sIIQ")
"""The magic, the version, the size of the description, and the XXH3 of all that follows."""
_ALIGNMENT = 64
_DTYPES: tuple[DTypeLike, ...] = (
    ("u8", "u4", "u4", "u1") * 2 + (FRAME,) + ("u1", "u8", "u4") * 3 + ("u4", "u8")
)
_WORTH_MAPPING = 1 << 20


@dataclass(frozen=True, eq=False)
class Index:
    tree: IntervalTree
    """Each link-time address's row in `table`, or `NONE` where it was left for later."""
    discriminators: IntervalTree
    table: FrameTable
    is_complete: bool
    split_states: Sequence[SplitFileState] = ()
    problems: Sequence[Attempt] = ()
    damaged_stamp: str | None = None
    """If debug data was damaged, what tells that state of it from a mended one."""
    work: float = 0
    """What it and the partial indexes before it have cost, as `index_plan` counts."""

    @property
    def arrays(self) -> list[NDArray[Any]]:
        table = self.table
        trees, texts = (
            (self.tree, self.discriminators),
            (table.raw_names, table.functions, table.files),
        )
        return [
            *(array for tree in trees for array in tree.arrays),
            table.rows,
            *(array for one in texts for array in (one.blob, one.starts, one.sizes)),
            *table.starts,
        ]

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self.arrays)


def write_index(index: Index, key: str, stream: BinaryIO) -> None:
    description = {
        "key": key,
        "lengths": [len(array) for array in index.arrays],
        "trees": [tree.bucketing for tree in (index.tree, index.discriminators)],
        "is_complete": index.is_complete,
        "split_states": index.split_states,
        "problems": index.problems,
        "damaged_stamp": index.damaged_stamp,
        "work": index.work,
    }
    text = json.dumps(description).encode()
    parts: list[bytes | memoryview] = [text]
    at = _HEADER.size + len(text)
    for array in index.arrays:
        parts += [bytes(-at % _ALIGNMENT), array.data]
        at += -at % _ALIGNMENT + array.nbytes
    checksum = xxhash.xxh3_64()
    for part in parts:
        checksum.update(part)
    stream.writelines([_HEADER.pack(_MAGIC, VERSION, len(text), checksum.intdigest()), *parts])


def read_index(path: Path, key: str) -> Index:
    """Raises `FileError` unless the file is whole, of this version, and for this key."""
    with open_regular(path) as stream, blame(path):
        header = stream.read(_HEADER.size).ljust(_HEADER.size, b"\0")
        magic, version, text_size, checksum = _HEADER.unpack(header)
        if (magic, version) != (_MAGIC, VERSION):
            raise FormatError("not an index of this version")
        # A mapping keeps a descriptor open, which a small index is not worth.
        if os.fstat(stream.fileno()).st_size < _WORTH_MAPPING:
            data = memoryview(header + stream.read())
        else:
            data = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        if xxhash.xxh3_64_intdigest(data[_HEADER.size :]) != checksum:
            raise FormatError("the index is damaged")
        try:
            return _view(data, _HEADER.size + text_size, key)
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            raise FormatError("the index is damaged") from error


def _view(data: memoryview, at: int, key: str) -> Index:
    description = json.loads(data[_HEADER.size : at].tobytes())
    if description["key"] != key:
        raise FormatError("the index is for another file")
    arrays = []
    for dtype, length in zip(_DTYPES, description["lengths"], strict=True):
        at += -at % _ALIGNMENT
        arrays.append(np.frombuffer(data, dtype, length, at))
        at += arrays[-1].nbytes
    tree, discriminators = (
        IntervalTree(
            arrays[first], arrays[first + 1], arrays[first + 2], arrays[first + 3], base, shift
        )
        for first, (base, shift) in zip((0, 4), description["trees"], strict=True)
    )
    raw_names, functions, files = (Strings(*arrays[first : first + 3]) for first in (9, 12, 15))
    return Index(
        tree,
        discriminators,
        FrameTable(arrays[8], raw_names, functions, files, FunctionStarts(*arrays[18:])),
        description["is_complete"],
        [SplitFileState(*fields) for fields in description["split_states"]],
        [Attempt(*fields) for fields in description["problems"]],
        description["damaged_stamp"],
        float(description["work"]),
    )
