"""Stacks merged by their common beginnings."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from symbolizer.native._core import ffi, lib
from symbolizer.native.arrays import U32, U64, Indexes, adopt, check, pointer
from symbolizer.native.ragged import Ragged

_PATHS_AT_ONCE = 1 << 14


@dataclass(frozen=True, eq=False)
class CallTree:
    """A row for each node. Node 0 is the root, whose parent and label are `NONE`."""

    parent: U32
    label: U32
    own: U64
    """The weight of the paths that end here."""

    @classmethod
    def of_paths(cls, paths: Ragged, weights: U64) -> Self:
        tree = ffi.gc(ffi.new("sym_interner *"), lib.sym_interner_free)
        ends = np.empty(len(paths), np.uint32)
        for start in range(0, len(paths) or 1, _PATHS_AT_ONCE):
            some = Ragged(paths.starts[start : start + _PATHS_AT_ONCE + 1], paths.items)
            check(lib.sym_calls_add(tree, some.lend(), pointer(ends[start:])), "the call tree")
        parent, label = adopt(tree.bytes, np.uint8).view(np.uint32).reshape(-1, 2).T.copy()
        ffi.release(tree)
        own = np.zeros(len(parent), np.uint64)
        np.add.at(own, ends, weights)
        return cls(parent, label, own)

    def __len__(self) -> int:
        return len(self.parent)

    def totals(self) -> U64:
        """For each node, the weight of the paths through it."""
        return self._accumulate(self.own.copy(), downwards=False)

    def sizes(self) -> U64:
        """How many nodes each subtree has."""
        return self._accumulate(np.ones(len(self), np.uint64), downwards=False)

    def depths(self) -> U64:
        """0 for the root."""
        return self._accumulate(np.ones(len(self), np.uint64), downwards=True) - np.uint64(1)

    def walk(self, keys: Indexes) -> Indexes:
        """The nodes depth first, from the root, with siblings by ascending key."""
        nodes = np.lexsort((keys[1:], self.parent[1:])) + 1
        sizes = self.sizes()[nodes]
        before = np.cumsum(sizes) - sizes
        is_eldest = np.diff(self.parent[nodes], prepend=np.int64(-1)) != 0
        steps = np.zeros(len(self), np.uint64)
        steps[nodes] = before - np.maximum.accumulate(before * is_eldest) + np.uint64(1)
        order = np.empty(len(self), np.intp)
        order[self._accumulate(steps, downwards=True)] = np.arange(len(self))
        return order

    def _accumulate(self, values: U64, *, downwards: bool) -> U64:
        error = lib.sym_calls_accumulate(
            pointer(self.parent), len(self), downwards, pointer(values)
        )
        check(error, "the call tree")
        return values
