"""Builds output a column at a time."""

from collections.abc import Iterator
from functools import reduce
from typing import IO

import numpy as np

from symbolizer.columns.arrays import U32, Indexes, Mask
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.native import loops

_CHUNK_ROWS = 1 << 14


def numbers(values: Indexes, width: int = 0, *, pad: bytes = b" ", hex: bool = False) -> Strings:
    """Unsigned numbers as text, padded on the left."""
    wide = np.ascontiguousarray(values, np.uint64)
    return Strings.packed_in(*loops.format_numbers(wide, width, pad, hex=hex))


def repeated(text: bytes, count: int) -> Strings:
    """One string, `count` times."""
    sizes = np.full(count, len(text), np.uint32)
    return Strings(np.frombuffer(text, np.uint8), np.zeros(count, np.uint64), sizes)


def runs(byte: bytes, lengths: Indexes) -> Strings:
    """For each length, that many of one byte."""
    blob = np.full(int(lengths.max(initial=0)), byte[0], np.uint8)
    return Strings(blob, np.zeros(len(lengths), np.uint64), lengths.astype(np.uint32))


def only(where: Mask, strings: Strings) -> Strings:
    """`strings`, but empty where `where` is false."""
    return Strings(strings.blob, strings.starts, strings.sizes * where)


def paste(*columns: Strings | bytes) -> Strings:
    """For each row, the columns side by side. Plain bytes stand in every row."""
    count = next(len(column) for column in columns if isinstance(column, Strings))
    full = [c if isinstance(c, Strings) else repeated(c, count) for c in columns]
    if any(len(column) != count for column in full):
        raise IndexError("every column needs a string for each row")
    sizes = reduce(np.add, (column.sizes for column in full))
    pasted = Strings.packed_in(np.empty(int(sizes.sum(dtype=np.uint64)), np.uint8), sizes)
    places, out = pasted.starts.copy(), pasted.blob
    for column in full:
        loops.place_strings(column, places, out)
    return pasted


def fill(template: bytes, *columns: Strings) -> Strings:
    """For each row, the template with the next column's string in the place of each `{}`."""
    first, *others = template.split(b"{}")
    parts: list[Strings | bytes] = [first]
    for column, following in zip(columns, others, strict=True):
        parts += [column, following]
    return paste(*(part for part in parts if part != b""))


def join_rows(rows: Ragged, words: Strings) -> Strings:
    """For each row, its words as one string."""
    ends = np.zeros(len(rows.items) + 1, np.uint64)
    np.cumsum(words.sizes[rows.items], dtype=np.uint64, out=ends[1:])
    return Strings.packed_in(words.join(rows.items), np.diff(ends[rows.starts]))


def chunks(count: int) -> Iterator[Indexes]:
    """The numbers below `count`, few enough at a time that their text stays small."""
    for start in range(0, count, _CHUNK_ROWS):
        yield np.arange(start, min(start + _CHUNK_ROWS, count))


def write_records(
    stream: IO[bytes], heads: Strings, rows: Ragged, picks: U32, words: Strings, tails: Strings
) -> None:
    """For each i, write `heads[i]`, the words of row `picks[i]`, and `tails[i]`."""
    if not len(heads) == len(picks) == len(tails):
        raise IndexError("every record needs a head, a row and a tail")
    for piece in loops.format_records(heads, rows, np.ascontiguousarray(picks), words, tails):
        stream.write(piece)
