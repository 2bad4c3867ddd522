"""Decoded units, and the chains of frames that they make together with a symbol table."""

from typing import Any, NamedTuple, Self

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U32, U64, Records
from symbolizer.columns.ids import ascending
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.loops import lend_strings
from symbolizer.native.tree import IntervalTree

FRAME = record_type("sym_frame")
"""A name, a file, a line, and the caller's row, which is earlier, or 0."""
DETAIL = record_type("sym_detail")
"""A frame's column, and the line on which its function starts."""

_SPAN, _SYMBOL_ROWS = record_type("sym_span"), record_type("sym_symbol_rows")
_SUBJECT = "the table of lines"


class Spans(NamedTuple):
    """Inclusive link-time ranges, each with a value."""

    firsts: U64
    lasts: U64
    values: U64

    @classmethod
    def adopt(cls, vec: Any) -> Self:
        """Take over a `sym_vec` of `sym_span`."""
        spans = adopt(vec, _SPAN)
        return cls(spans["first"].copy(), spans["end"] - np.uint64(1), spans["value"].copy())


class Joined(NamedTuple):
    rows: IntervalTree
    """Each address's row in `frames`, or `NONE` where its piece was not added."""
    discriminators: IntervalTree
    frames: Records
    details: Records
    """One for each frame, or none."""
    raw_names: Strings
    files: Strings
    symbol_rows: Records
    """From each `row` up to the next, rows lie in the function that has the value `symbol`."""


class Joiner:
    """From `starts[i]` on, piece i has unit `owners[i]`. Value v of `symbols` is `names[v-1]`.

    Decoders fill its `units`, and one thread at a time adds pieces. Use it in a `with` block.
    """

    def __init__(
        self, starts: U64, owners: U32, symbols: IntervalTree, names: Strings, details: bool = False
    ) -> None:
        edges = np.append(starts, np.uint64(LAST))
        self._owners, self._lent = owners, (edges, symbols, names)
        self.units = ffi.new("sym_decoded[]", int(owners.max(initial=0, where=owners != NONE)) + 1)
        self._pieces = ffi.new("sym_pieces *", (pointer(edges), pointer(owners), len(owners)))
        self._symbols = ffi.new("sym_symbols *", (symbols.c, lend_strings(names)))
        self._chains = ffi.new("sym_inlines *", {"keeps_details": details})
        self._names_told = 0, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        lib.sym_inlines_free(self._chains)
        for number in range(len(self.units)):
            lib.sym_decoded_free(self.units + number)

    def add(self, pieces: U32) -> None:
        """Add all the pieces of some decoded units, and free those."""
        error = lib.sym_inlines_add(
            self._chains, self._symbols, self.units, self._pieces, pointer(pieces), len(pieces)
        )
        check(error, _SUBJECT)
        for number in ascending(self._owners[pieces]).tolist():
            lib.sym_decoded_free(self.units + number)

    def new_names(self) -> Strings:
        """What `Joined.raw_names` has gained since the last call."""
        names, (count, size) = self._chains.names, self._names_told
        self._names_told = names.ends.length, names.bytes.length
        ends = np.frombuffer(ffi.buffer(names.ends.data, 8 * names.ends.length), np.uint64)
        blob = ffi.buffer(names.bytes.data, names.bytes.length)[size:]
        return Strings.packed_in(blob, np.diff(ends[count:], prepend=np.uint64(size)))

    def finish(self) -> Joined:
        chains = self._chains
        check(lib.sym_inlines_finish(chains, self._pieces), _SUBJECT)
        return Joined(
            _tree(chains.rows),
            _tree(chains.discriminators),
            adopt(chains.frames, FRAME),
            adopt(chains.details, DETAIL),
            Strings.adopt(chains.names),
            Strings.adopt(chains.files),
            adopt(chains.symbol_rows, _SYMBOL_ROWS),
        )


def _tree(segments: Any) -> IntervalTree:
    starts, values = adopt(segments.starts, np.uint64), adopt(segments.values, np.uint32)
    return IntervalTree.of_segments(starts, values)


def expand(frames: Records, rows: U32) -> Ragged:
    """For each of these rows of `Joined.frames`, itself and its callers."""
    lengths, vec = np.empty(len(rows), np.uint32), ffi.new("sym_vec *")
    error = lib.sym_inlines_expand(
        *lend_frames(frames), pointer(rows), len(rows), pointer(lengths), vec
    )
    items = adopt(vec, np.uint32)
    check(error, _SUBJECT)
    return Ragged.of_lengths(lengths, items)


def lend_frames(frames: Records) -> tuple[Any, int]:
    """As the C arguments frames and frame_count."""
    return ffi.from_buffer("sym_frame[]", frames), len(frames)
