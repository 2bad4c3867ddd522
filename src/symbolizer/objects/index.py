"""The index of one binary's lines, and the file that holds it.

A file is a header, a JSON description, and arrays that are used in place. The description has the
length of each array, and a checksum for each block of it.
"""

import json
import mmap
import os
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from symbolizer.columns.arrays import U64, Indexes
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError, blame
from symbolizer.files import open_regular
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.native.inlines import DETAIL, FRAME, expand
from symbolizer.native.tree import IntervalTree
from symbolizer.objects.frame_table import FrameTable, FunctionStarts

VERSION = 11
"""Goes up whenever the layout changes, or the same debug data would give other answers."""
_MAGIC = b"SYMINDEX"
_HEADER = struct.Struct("<8sIIQ")
"""The magic, the version, and the size and the XXH3 of the description."""
_ALIGNMENT = 64
_BLOCK_SIZE = 1 << 17
_WORTH_MAPPING = 1 << 20
_TREE = {"starts": np.uint64, "values": np.uint32, "buckets": np.uint32, "lows": np.uint8}
_STRINGS = {"blob": np.uint8, "starts": np.uint64, "sizes": np.uint32}
_LAYOUT: dict[str, Mapping[str, Any]] = {
    "tree": _TREE,
    "discriminators": _TREE,
    "table": {"rows": FRAME, "details": DETAIL},
    "table.starts": {"rows": np.uint32, "addresses": np.uint64, "sizes": np.uint64},
    "table.raw_names": _STRINGS,
    "table.functions": _STRINGS,
    "table.files": _STRINGS,
    "table.aliases": _STRINGS,
}
"""For each part of an index, the attributes that hold its arrays, and their types."""
_TYPES = {f"{part}.{name}": np.dtype(of[name]) for part, of in _LAYOUT.items() for name in of}
_ARRAYS = sorted(_TYPES, key=lambda name: -_TYPES[name].itemsize)
"""In the file's order. With the widest items first, all are aligned without padding."""
_DAMAGED = "the index is damaged"


class SplitFileState(NamedTuple):
    """What was seen of one split file when an index was built. An empty name is the package's."""

    dwo_name: str
    comp_dir: str
    stamps: Sequence[str]
    """The version of each candidate that existed."""
    used: list[int]
    """Which of those went in."""


class Origin(NamedTuple):
    """What an index was built from, beyond what its key says."""

    stamps: str
    """Those of the binary and its debug files. Empty if one is in memory, and so has none."""
    digest: str
    """What another copy must have, to use it. Empty if none may."""
    split_states: Sequence[SplitFileState]
    problems: Sequence[Attempt]
    partial_work: float
    """What it and the partial indexes before it have cost, as `Indexer` counts; 0 if complete."""


@dataclass(eq=False, repr=False)
class Index:
    tree: IntervalTree
    """Each link-time address's row in `table`, or `NONE` where it was left for later."""
    discriminators: IntervalTree
    table: FrameTable
    origin: Origin
    unchecked: Mapping[str, list[int]] | None = None
    """The checksums that its file has for each array, until all have been compared."""

    @property
    def is_complete(self) -> bool:
        return not self.origin.partial_work

    @property
    def size(self) -> int:
        return sum(self.array(name).nbytes for name in _ARRAYS)

    def array(self, name: str) -> NDArray[Any]:
        array: NDArray[Any] = attrgetter(name)(self)
        return array

    def checksums(self) -> dict[str, list[int]]:
        return {name: list(map(xxh3_64_intdigest, self._blocks(name))) for name in _ARRAYS}

    def _blocks(self, name: str) -> list[memoryview]:
        data = self.array(name).view(np.uint8).data
        return [data[at : at + _BLOCK_SIZE] for at in range(0, len(data), _BLOCK_SIZE)]

    def check_all(self) -> None:
        """Raises `FormatError` if it is damaged."""
        if (stated := self.unchecked) is not None and stated != self.checksums():
            raise FormatError(_DAMAGED)
        self.unchecked = None

    def check_answers(self, link_addresses: U64) -> None:
        """As `check_all`, but only for the bytes that these addresses' answers are made of."""
        if (stated := self.unchecked) is None:
            return

        def check(name: str, firsts: Indexes, counts: Indexes | int = 1) -> None:
            """The blocks that hold so many items of an array, from each of `firsts`."""
            blocks, numbers = self._blocks(name), set[int]()
            per_block = _BLOCK_SIZE // _TYPES[name].itemsize
            for first, end in zip(firsts.tolist(), (firsts + counts).tolist(), strict=True):
                numbers.update(range(first // per_block, (end - 1) // per_block + 1))
            if any(xxh3_64_intdigest(blocks[n]) != stated[name][n] for n in numbers):
                raise FormatError(_DAMAGED)

        def check_strings(part: str, strings: Strings, ids: Indexes) -> None:
            if len(strings):
                check(f"{part}.starts", ids)
                check(f"{part}.sizes", ids)
                check(f"{part}.blob", strings.starts[ids], strings.sizes[ids])

        for part, tree in (("tree", self.tree), ("discriminators", self.discriminators)):
            # Two sound starts around an address prove its segment, whatever led to them.
            segments = tree.starts[1 : len(tree.values)].searchsorted(link_addresses, "right")
            check(f"{part}.starts", segments, 2)
            check(f"{part}.values", segments)
            if (tree.lookup(link_addresses) != tree.values[segments]).any():
                raise FormatError(_DAMAGED)
        table = self.table
        rows = np.append(expand(table.rows, self.tree.lookup(link_addresses)).items, np.uint32(0))
        check("table.rows", rows)
        if len(table.details):
            check("table.details", rows)
        for name in _LAYOUT["table.starts"]:
            check(f"table.starts.{name}", np.zeros(1, np.uint32), len(table.starts.rows))
        check_strings("table.raw_names", table.raw_names, table.rows["name"][rows])
        check_strings("table.functions", table.functions, table.rows["name"][rows])
        check_strings("table.files", table.files, table.rows["file"][rows])
        check_strings("table.aliases", table.aliases, table.starts.places(rows))


def write_index(index: Index, key: str, stream: BinaryIO) -> None:
    description = {
        "key": key,
        "lengths": {name: len(index.array(name)) for name in _ARRAYS},
        "checksums": index.checksums(),
        "tree": index.tree.bucketing,
        "discriminators": index.discriminators.bucketing,
        "origin": index.origin._asdict(),
    }
    text = json.dumps(description).encode()
    text += b" " * (-(_HEADER.size + len(text)) % _ALIGNMENT)
    stream.write(_HEADER.pack(_MAGIC, VERSION, len(text), xxh3_64_intdigest(text)) + text)
    stream.writelines(index.array(name).view(np.uint8).data for name in _ARRAYS)


def read_index(path: Path, key: str) -> Index:
    """Raises `FileError` unless the file is of this version and for this key.

    A large and complete index is left `unchecked`. Any other has been checked whole.
    """
    with open_regular(path) as stream, blame(path):
        header = stream.read(_HEADER.size).ljust(_HEADER.size, b"\0")
        magic, version, text_size, checksum = _HEADER.unpack(header)
        if (magic, version) != (_MAGIC, VERSION):
            raise FormatError("not an index of this version")
        # A mapping keeps a descriptor open, which a small index is not worth.
        is_large = os.fstat(stream.fileno()).st_size >= _WORTH_MAPPING
        if is_large:
            data = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        else:
            data = memoryview(header + stream.read())
        body_at = _HEADER.size + text_size
        if xxh3_64_intdigest(text := data[_HEADER.size : body_at]) != checksum:
            raise FormatError(_DAMAGED)
        try:
            index = _view(json.loads(text.tobytes()), data[body_at:], key)
            if not (is_large and index.is_complete):
                index.check_all()
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            raise FormatError(_DAMAGED) from error
        return index


def _view(description: Mapping[str, Any], data: memoryview, key: str) -> Index:
    if description["key"] != key:
        raise FormatError("the index is for another file")
    arrays, offset = {}, 0
    for name in _ARRAYS:
        arrays[name] = np.frombuffer(data, _TYPES[name], description["lengths"][name], offset)
        offset += arrays[name].nbytes
    if offset != len(data):
        raise FormatError(_DAMAGED)

    def arrays_of(part: str) -> dict[str, NDArray[Any]]:
        return {name: arrays[f"{part}.{name}"] for name in _LAYOUT[part]}

    def tree(part: str) -> IntervalTree:
        base, shift = description[part]
        return IntervalTree(**arrays_of(part), base=base, shift=shift)

    table = FrameTable(
        **arrays_of("table"),
        starts=FunctionStarts(**arrays_of("table.starts")),
        raw_names=Strings(**arrays_of("table.raw_names")),
        functions=Strings(**arrays_of("table.functions")),
        files=Strings(**arrays_of("table.files")),
        aliases=Strings(**arrays_of("table.aliases")),
    )
    origin = Origin(**description["origin"])
    origin = origin._replace(
        split_states=list(map(SplitFileState._make, origin.split_states)),
        problems=[Attempt(place, detail, Reason(why)) for place, detail, why in origin.problems],
    )
    return Index(tree("tree"), tree("discriminators"), table, origin, description["checksums"])
