"""Stacks merged by their common beginnings."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from symbolizer.columns.arrays import U32, U64, Indexes
from symbolizer.columns.ids import add_up
from symbolizer.columns.ragged import Ragged
from symbolizer.native import loops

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
        parent, label, ends = loops.merge_paths(
            Ragged(paths.starts[start : start + _PATHS_AT_ONCE + 1], paths.items)
            for start in range(0, len(paths) or 1, _PATHS_AT_ONCE)
        )
        return cls(parent, label, add_up(ends, weights, len(parent)))

    def __len__(self) -> int:
        return len(self.parent)

    def totals(self) -> U64:
        """For each node, the weight of the paths through it."""
        return loops.accumulate(self.parent, self.own.copy(), downwards=False)

    def sizes(self) -> U64:
        """How many nodes each subtree has."""
        return loops.accumulate(self.parent, np.ones(len(self), np.uint64), downwards=False)

    def depths(self) -> U64:
        """0 for the root."""
        return loops.accumulate(
            self.parent, np.ones(len(self), np.uint64), downwards=True
        ) - np.uint64(1)

    def walk(self, keys: Indexes) -> Indexes:
        """The nodes depth first, from the root, with siblings by ascending key."""
        nodes = np.lexsort((keys[1:], self.parent[1:])) + 1
        sizes = self.sizes()[nodes]
        before = np.cumsum(sizes) - sizes
        is_eldest = np.diff(self.parent[nodes], prepend=np.int64(-1)) != 0
        steps = np.zeros(len(self), np.uint64)
        steps[nodes] = before - np.maximum.accumulate(before * is_eldest) + np.uint64(1)
        order = np.empty(len(self), np.intp)
        order[loops.accumulate(self.parent, steps, downwards=True)] = np.arange(len(self))
        return order
