"""The interval tree: which value does each address have?"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from symbolizer.columns.arrays import LAST, U8, U32, U64
from symbolizer.errors import FormatError
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer
from symbolizer.threads import cores

ADDRESSES_PER_THREAD = 1 << 16


def _bucket_count(starts: U64) -> int:
    """Few, to stay in the CPU's caches; but enough for `lows` to serve, if the code is dense."""
    segments, span = len(starts), int(starts[-1]) - int(starts[:2][-1]) + 1
    narrow = (span >> lib.SYM_LOW_BITS) + 1
    most = max(segments, min(4 * segments, 1 << 19), min(32 * segments, 1 << 12))
    return max(narrow, segments // 4) if narrow <= most else most


class IntervalTree:
    """Flat arrays that map every 64-bit address to a value. They may lie in a mapped file."""

    __slots__ = ("_lent", "buckets", "c", "lows", "starts", "values")

    def __init__(
        self, starts: U64, values: U32, buckets: U32, lows: U8, base: int, shift: int
    ) -> None:
        """Rebuild a tree from its own arrays, and its `bucketing`."""
        count = len(values)
        padded = count + lib.SYM_WINDOW, count + lib.SYM_LOW_WINDOW
        if not count or (len(starts), len(lows)) != padded or len(buckets) < 2:
            raise FormatError("a table of address ranges is damaged")
        self.starts, self.values, self.buckets, self.lows = starts, values, buckets, lows
        self._lent = lent = pointer(starts), pointer(values), pointer(buckets), pointer(lows)
        self.c = ffi.new("sym_tree *", (*lent[:3], base, count, len(buckets) - 1, shift, lent[3]))

    @property
    def bucketing(self) -> tuple[int, int]:
        """The base and the shift that lead from an address to its bucket."""
        return self.c.base, self.c.shift

    @classmethod
    def of_segments(cls, starts: U64, values: U32) -> Self:
        """From ascending `starts` that begin with 0: each value holds up to the next start."""
        padded = np.concatenate([starts, np.full(lib.SYM_WINDOW, LAST, np.uint64)])
        buckets = np.empty(_bucket_count(starts) + 1, np.uint32)
        lows = np.zeros(len(values) + lib.SYM_LOW_WINDOW, np.uint8)
        tree = cls(padded, values, buckets, lows, 0, 0)
        lib.sym_tree_index(tree.c, pointer(buckets), pointer(lows))
        return tree

    @classmethod
    def of_intervals(cls, firsts: U64, lasts: U64, values: U32, gap: int = 0) -> Self:
        """From inclusive intervals; where they nest or overlap, the innermost gives the value."""
        vecs = ffi.new("sym_vec *"), ffi.new("sym_vec *")
        error = lib.sym_tree_flatten(pointer(firsts), pointer(lasts), len(firsts), *vecs)
        starts, owners = adopt(vecs[0], np.uint64), adopt(vecs[1], np.uint32)
        check(error, "a table of address ranges")
        owned = np.append(values, np.uint32(gap)).take(owners, mode="clip")  # NONE is the last
        return cls.of_segments(starts, owned)

    def lookup(
        self, addresses: U64, bias: int = 0, *, threads: int = 0, vector: bool = True
    ) -> U32:
        """The value at each `address - bias`."""
        count = len(addresses)
        values = np.empty(count, np.uint32)
        threads = threads or _threads_for(count)
        lib.sym_tree_lookup(
            self.c, pointer(addresses), count, bias & LAST, threads, vector, pointer(values)
        )
        return values


EMPTY_TREE = IntervalTree.of_segments(np.zeros(1, np.uint64), np.zeros(1, np.uint32))


class Route(NamedTuple):
    """Gives `base` plus the tree's value at `address - bias`, if that lies in the piece."""

    base: int
    tree: IntervalTree = EMPTY_TREE
    piece: tuple[int, int, int] = (0, 0, LAST)
    """The bias, and the first and last link-time address."""


def follow_routes(
    routes: Mapping[int, Route], ids: U32, addresses: U64, *, threads: int = 0, vector: bool = True
) -> None:
    """Look address i up along `routes[ids[i]]`, which must exist, and put the answer in `ids`."""
    if not routes:
        return
    table = ffi.new("sym_route[]", max(routes) + 1)
    for number, route in routes.items():
        table[number] = route.tree.c, *route.piece, route.base
    lent, count = pointer(ids), len(addresses)
    threads = threads or _threads_for(count)
    lib.sym_tree_route(table, lent, pointer(addresses), count, threads, vector, lent)


def _threads_for(count: int) -> int:
    return 1 if count < 2 * ADDRESSES_PER_THREAD else min(cores(), count // ADDRESSES_PER_THREAD)
