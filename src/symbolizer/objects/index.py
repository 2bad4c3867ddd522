"""The index of one binary's lines, and the file that holds it.

A file is a header, a JSON description, and a body of arrays, each aligned to be used in place.
The description says where each array is, by name, and has a checksum for each block of the body.
"""

import json
import mmap
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from symbolizer.columns.arrays import U8, U64, Indexes
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError, blame
from symbolizer.files import open_regular
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.native.inlines import DETAIL, FRAME, expand
from symbolizer.native.tree import IntervalTree
from symbolizer.objects.frame_table import FrameTable, FunctionStarts

VERSION = 9
"""Goes up whenever the layout changes, or the same debug data would give other answers."""
_MAGIC = b"SYMINDEX"
_HEADER = struct.Struct("<8sIIQ")
"""The magic, the version, and the size and the XXH3 of the description."""
_ALIGNMENT = 64
_BLOCK_SIZE = 1 << 17
_WORTH_MAPPING = 1 << 20
_TREE_ARRAYS = {"starts": np.uint64, "values": np.uint32, "buckets": np.uint32, "lows": np.uint8}
_STRINGS_ARRAYS = {"blob": np.uint8, "starts": np.uint64, "sizes": np.uint32}
_STARTS_ARRAYS = {"rows": np.uint32, "addresses": np.uint64, "sizes": np.uint64}
_TABLE_ARRAYS = {"rows": FRAME, "details": DETAIL}
_LAYOUT: dict[str, Mapping[str, Any]] = {
    "tree": _TREE_ARRAYS,
    "discriminators": _TREE_ARRAYS,
    "table": _TABLE_ARRAYS,
    "raw_names": _STRINGS_ARRAYS,
    "functions": _STRINGS_ARRAYS,
    "files": _STRINGS_ARRAYS,
    "starts": _STARTS_ARRAYS,
    "aliases": _STRINGS_ARRAYS,
}
"""For each part of an index, the attributes that hold its arrays, and their types."""
_DAMAGED = "the index is damaged"


class SplitFileState(NamedTuple):
    """What was seen of one split file when an index was built. An empty name is the package's."""

    dwo_name: str
    comp_dir: str
    stamps: Sequence[str]
    """The size, time and mode of each candidate that existed."""
    used: Sequence[int]
    """Which of those went in."""


class Origin(NamedTuple):
    """What an index was built from, beyond what its key says."""

    stamps: str
    """Those of the binary and its debug files. Empty if one is in memory, and so has none."""
    digest: str
    """What another copy must have, to use it."""
    is_damaged: bool
    split_states: Sequence[SplitFileState]
    problems: Sequence[Attempt]


@dataclass(eq=False)
class Index:
    tree: IntervalTree
    """Each link-time address's row in `table`, or `NONE` where it was left for later."""
    discriminators: IntervalTree
    table: FrameTable
    origin: Origin
    is_complete: bool
    work: float
    """What it and the partial indexes before it have cost, as `Indexer` counts."""
    unchecked: "_Body | None" = None
    """The bytes that it was read from, until all their checksums have been compared."""

    def arrays(self) -> Iterator[tuple[str, NDArray[Any]]]:
        parts = {
            "tree": self.tree,
            "discriminators": self.discriminators,
            "table": self.table,
            "raw_names": self.table.raw_names,
            "functions": self.table.functions,
            "files": self.table.files,
            "starts": self.table.starts,
            "aliases": self.table.aliases,
        }
        for part, attributes in _LAYOUT.items():
            for attribute in attributes:
                yield f"{part}.{attribute}", getattr(parts[part], attribute)

    @property
    def size(self) -> int:
        return sum(array.nbytes for _, array in self.arrays())

    def check_all(self) -> None:
        """Raises `FormatError` if it is damaged."""
        if body := self.unchecked:
            body.check_blocks(range(len(body.checksums)))
            self.unchecked = None

    def check_answers(self, link_addresses: U64) -> None:
        """As `check_all`, but only for the bytes that these addresses' answers are made of."""
        if (body := self.unchecked) is None:
            return
        for part, tree in (("tree", self.tree), ("discriminators", self.discriminators)):
            # Two sound starts around an address prove its segment, whatever led to them.
            segments = tree.starts[1 : len(tree.values)].searchsorted(link_addresses, "right")
            body.check(f"{part}.starts", segments, 2)
            body.check(f"{part}.values", segments)
            if (tree.lookup(link_addresses) != tree.values[segments]).any():
                raise FormatError(_DAMAGED)
        table = self.table
        rows = np.append(expand(table.rows, self.tree.lookup(link_addresses)).items, np.uint32(0))
        body.check("table.rows", rows)
        if len(table.details):
            body.check("table.details", rows)
        frames = table.rows[rows]
        body.check_strings("raw_names", table.raw_names, frames["name"])
        body.check_strings("files", table.files, frames["file"])
        if table.is_demangled:
            body.check_strings("functions", table.functions, frames["name"])
        for attribute in _STARTS_ARRAYS:
            body.check(f"starts.{attribute}", np.zeros(1, np.uint32), len(table.starts.rows))
        if table.aliases:
            body.check_strings("aliases", table.aliases, table.starts.places(rows))


class _Place(NamedTuple):
    """Where an array lies in the body."""

    offset: int
    length: int
    item_size: int


class _Body(NamedTuple):
    data: memoryview
    places: Mapping[str, _Place]
    checksums: U64

    def arrays_of(self, part: str) -> dict[str, NDArray[Any]]:
        arrays = {}
        for attribute, dtype in _LAYOUT[part].items():
            place = self.places[f"{part}.{attribute}"]
            arrays[attribute] = np.frombuffer(self.data, dtype, place.length, place.offset)
        return arrays

    def check_blocks(self, numbers: range | set[int]) -> None:
        for number in numbers:
            if _checksum(self.data, number) != self.checksums.item(number):
                raise FormatError(_DAMAGED)

    def check(self, name: str, firsts: Indexes, counts: Indexes | int = 1) -> None:
        """The blocks that hold so many items of an array, from each of `firsts`."""
        place, blocks = self.places[name], set[int]()
        for first, end in zip(firsts.tolist(), (firsts + counts).tolist(), strict=True):
            start_byte = place.offset + first * place.item_size
            last_byte = place.offset + end * place.item_size - 1
            blocks.update(range(start_byte // _BLOCK_SIZE, last_byte // _BLOCK_SIZE + 1))
        self.check_blocks(blocks)

    def check_strings(self, part: str, strings: Strings, ids: Indexes) -> None:
        self.check(f"{part}.starts", ids)
        self.check(f"{part}.sizes", ids)
        self.check(f"{part}.blob", strings.starts[ids], strings.sizes[ids])


def _checksum(data: memoryview, block: int) -> int:
    return xxh3_64_intdigest(data[block * _BLOCK_SIZE : (block + 1) * _BLOCK_SIZE])


def _blocks(pieces: Sequence[U8]) -> Iterator[memoryview | bytes]:
    """The pieces end to end, cut into blocks. Only a block that spans pieces is copied."""
    begun = b""
    for piece in pieces:
        rest = piece.data
        while len(begun) + len(rest) >= _BLOCK_SIZE:
            size = _BLOCK_SIZE - len(begun)
            yield begun + rest[:size] if begun else rest[:size]
            begun, rest = b"", rest[size:]
        begun += rest
    if begun:
        yield begun


def write_index(index: Index, key: str, stream: BinaryIO) -> None:
    pieces, places, size = [], {}, 0
    for name, array in index.arrays():
        places[name] = _Place(size, len(array), array.itemsize)
        pieces += [array.view(np.uint8), np.zeros(-array.nbytes % _ALIGNMENT, np.uint8)]
        size += array.nbytes + len(pieces[-1])
    checksums = np.array(list(map(xxh3_64_intdigest, _blocks(pieces))), np.uint64)
    description = {
        "key": key,
        "size": size,
        "places": places,
        "checksums": checksums.tobytes().hex(),
        "tree": index.tree.bucketing,
        "discriminators": index.discriminators.bucketing,
        "origin": index.origin._asdict(),
        "is_complete": index.is_complete,
        "work": index.work,
    }
    text = json.dumps(description).encode()
    text += b" " * (-(_HEADER.size + len(text)) % _ALIGNMENT)
    stream.write(_HEADER.pack(_MAGIC, VERSION, len(text), xxh3_64_intdigest(text)) + text)
    stream.writelines(piece.data for piece in pieces)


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
    if description["size"] != len(data):
        raise FormatError(_DAMAGED)
    body = _Body(
        data=data,
        places={name: _Place._make(place) for name, place in description["places"].items()},
        checksums=np.frombuffer(bytes.fromhex(description["checksums"]), np.uint64),
    )

    def tree(part: str) -> IntervalTree:
        base, shift = description[part]
        return IntervalTree(**body.arrays_of(part), base=base, shift=shift)

    origin = Origin(**description["origin"])
    return Index(
        tree=tree("tree"),
        discriminators=tree("discriminators"),
        table=FrameTable(
            **body.arrays_of("table"),
            raw_names=Strings(**body.arrays_of("raw_names")),
            functions=Strings(**body.arrays_of("functions")),
            files=Strings(**body.arrays_of("files")),
            starts=FunctionStarts(**body.arrays_of("starts")),
            aliases=Strings(**body.arrays_of("aliases")),
        ),
        origin=origin._replace(
            split_states=list(map(SplitFileState._make, origin.split_states)),
            problems=[
                Attempt(place, detail, Reason(why)) for place, detail, why in origin.problems
            ],
        ),
        is_complete=description["is_complete"],
        work=float(description["work"]),
        unchecked=body,
    )
