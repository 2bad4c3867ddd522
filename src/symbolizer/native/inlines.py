"""Decoded units, and the chains of frames that they make together with a symbol table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from symbolizer.errors import FormatError
from symbolizer.native._core import ffi, lib
from symbolizer.native.arrays import LAST, NONE, U8, U32, U64, adopt, check, pointer
from symbolizer.native.ragged import Ragged
from symbolizer.native.strings import Strings
from symbolizer.native.tree import IntervalTree

_PIECES_PER_CALL = 1024
_SUBJECT = "the table of lines"


class Spans(NamedTuple):
    """Inclusive link-time ranges, each with a value."""

    firsts: U64
    lasts: U64
    values: U64

    @classmethod
    def adopt(cls, vec: Any) -> Self:
        """Take over a `sym_vec` of `sym_span`."""
        firsts, ends, values = np.ascontiguousarray(adopt(vec, "(3,)u8").T)
        return cls(firsts, ends - np.uint64(1), values)


@dataclass(frozen=True, slots=True, eq=False)
class Texts:
    """Packed strings as they are stored: string i is `blob[edges[i]:edges[i + 1]]`."""

    blob: U8
    edges: U32

    @classmethod
    def of(cls, strings: Strings) -> Self:
        return cls._ending_at(strings.join(), np.cumsum(strings.sizes, dtype=np.uint64))

    @classmethod
    def _ending_at(cls, blob: U8, ends: U64) -> Self:
        if len(blob) > NONE:
            raise FormatError("the names are larger than the limit of 4 GiB")
        return cls(blob, np.append(np.uint32(0), ends.astype(np.uint32)))

    def __len__(self) -> int:
        return len(self.edges) - 1

    def take(self, ids: U32 | None = None) -> Strings:
        """These strings, by default all."""
        chosen = slice(None) if ids is None else ids
        starts = self.edges[:-1][chosen]
        return Strings(self.blob, starts.astype(np.uint64), self.edges[1:][chosen] - starts)


class Joined(NamedTuple):
    rows: IntervalTree
    """Each address's row in `frames`, or `NONE` where its piece has no owner."""
    discriminators: IntervalTree
    frames: U32
    """Four numbers a row: name, file, line, and the caller's row, which is earlier, or 0."""
    raw_names: Texts
    files: Texts


def section(data: U8) -> tuple[Any, int]:
    """As a `sym_section`, valid while `data` lives."""
    return pointer(data), len(data)


@contextmanager
def empty_codes(count: int) -> Iterator[Any]:
    """A `sym_decoded` array for decoders to fill."""
    codes = ffi.new("sym_decoded[]", count)
    try:
        yield codes
    finally:
        for number in range(count):
            lib.sym_decoded_free(codes + number)


def join(
    codes: Any,
    starts: U64,
    owners: U32,
    symbols: IntervalTree,
    names: Strings,
    on_names: Callable[[Strings], None],
) -> Joined:
    """From `starts[i]` on, `codes[owners[i]]` holds. Value v of `symbols` is named `names[v-1]`.

    `on_names` is given all of the answer's `raw_names` in order, a part at a time, as they arise.
    """
    lent_symbols = ffi.new("sym_symbols *", (symbols.c, names.lend()))
    edges = np.append(starts, np.uint64(LAST))
    chains = ffi.new("sym_inlines *")
    try:
        for at in range(0, len(owners), _PIECES_PER_CALL):
            part = owners[at : at + _PIECES_PER_CALL]
            pieces = pointer(edges[at:]), pointer(part), len(part)
            known = chains.names.ends.length, chains.names.bytes.length
            check(lib.sym_inlines_add(chains, lent_symbols, codes, *pieces), _SUBJECT)
            if chains.names.ends.length > known[0]:
                on_names(_copy_after(chains.names, *known))
        return Joined(
            _tree(chains.rows),
            _tree(chains.discriminators),
            adopt(chains.frames, "(4,)u4").ravel(),
            _texts(chains.names),
            _texts(chains.files),
        )
    finally:
        lib.sym_inlines_free(chains)


def _tree(segments: Any) -> IntervalTree:
    starts, values = adopt(segments.starts, np.uint64), adopt(segments.values, np.uint32)
    return IntervalTree.of_segments(starts, values)


def _copy_after(interner: Any, count: int, size: int) -> Strings:
    """The strings after the first `count`, which take `size` bytes."""
    ends = np.frombuffer(ffi.buffer(interner.ends.data, 8 * interner.ends.length), np.uint64)
    blob = ffi.buffer(interner.bytes.data, interner.bytes.length)[size:]
    return Strings.packed_in(blob, np.diff(ends[count:], prepend=np.uint64(size)))


def _texts(interner: Any) -> Texts:
    return Texts._ending_at(adopt(interner.bytes, np.uint8), adopt(interner.ends, np.uint64))


def expand(frames: U32, rows: U32) -> Ragged:
    """For each of these rows of `Joined.frames`, itself and its callers."""
    lengths, vec = np.empty(len(rows), np.uint32), ffi.new("sym_vec *")
    error = lib.sym_inlines_expand(
        *lend_frames(frames), pointer(rows), len(rows), pointer(lengths), vec
    )
    items = adopt(vec, np.uint32)
    check(error, _SUBJECT)
    return Ragged.of_lengths(lengths, items)


def lend_frames(frames: U32) -> tuple[Any, int]:
    """As the C arguments frames and frame_count."""
    return ffi.from_buffer("sym_frame[]", frames), len(frames) // 4
