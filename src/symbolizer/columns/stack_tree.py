"""Stacks as a prefix tree: a stack is a site, and the stack of its callers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import NONE, U32, U64, Indexes, Mask
from symbolizer.columns.ids import add_up, highest, renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.locks import lazy_property
from symbolizer.native import loops


class Tally(NamedTuple):
    """For each site, the weight of the stacks that it leads, and of those that hold it."""

    leading: U64
    holding: U64


@dataclass(frozen=True, eq=False, repr=False)
class StackTree:
    """A row for each node. A stack goes by the number of its innermost node.

    Node 0 is the empty stack, with parent 0 and site `NONE`. A parent comes before its children,
    and equal stacks are one node. Analyses put frames or functions in the place of sites.
    """

    parent: U32
    site: U32

    def __post_init__(self) -> None:
        # C relies on this.
        if len(self.parent) != len(self.site):
            raise IndexError("every node needs a parent and a site")

    @staticmethod
    def of_rows(rows: Ragged) -> tuple["StackTree", U32]:
        """From lists of sites, innermost first. Also returns the stack of each."""
        builder = StackBuilder()
        stacks = builder.add_rows(rows)
        return builder.finish(), stacks

    def __len__(self) -> int:
        return len(self.parent)

    def __getitem__(self, stack: int) -> U32:
        """Its sites, innermost first."""
        return self.rows(np.array([stack])).items

    @lazy_property
    def lengths(self) -> Indexes:
        """How many sites each stack has."""
        return self.count(np.ones(len(self), bool))

    def rows(self, stacks: Indexes, *, root_first: bool = False) -> Ragged:
        """These stacks as lists of sites, by default innermost first."""
        return Ragged(*loops.list_stacks(self, stacks, root_first=root_first))

    def take(self, stacks: Indexes, by_site: Ragged | None = None) -> tuple["StackTree", U32]:
        """A tree of only these stacks, and their numbers there. See `StackBuilder.add`."""
        builder = StackBuilder()
        taken = builder.add(self, stacks, by_site)
        return builder.finish(), taken

    def renumber_sites(self, site_count: int) -> tuple["StackTree", U32]:
        """With the sites that it holds numbered from 0, and the old number of each."""
        used, site = renumber(self.site[1:], site_count)
        return StackTree(self.parent, np.append(np.uint32(NONE), site)), used

    def at_leaves(self, site_values: NDArray[Any], *, empty: int = 0) -> NDArray[Any]:
        """For each stack, the value of its innermost site."""
        values = np.empty(len(self), site_values.dtype)
        values[0], values[1:] = empty, site_values.take(self.site[1:])
        return values

    def count(self, is_counted: Mask) -> Indexes:
        """For each stack, how many of its nodes are marked."""
        counts = is_counted.astype(np.uint64)
        counts[0] = 0
        return loops.accumulate(self, counts, of_ancestors=True).view(np.int64)

    def holds(self, is_wanted_site: Mask) -> Mask:
        """Which stacks have any of these sites."""
        return self.count(self.at_leaves(is_wanted_site)) > 0

    def outermost(self, is_marked: Mask) -> U32:
        """For each stack, the marked node that is nearest to its root, or 0."""
        marked_above = self.count(is_marked)[self.parent]
        nodes = np.arange(len(self), dtype=np.uint64) * (is_marked & (marked_above == 0))
        return loops.accumulate(self, nodes, of_ancestors=True).astype(np.uint32)

    def totals(self, stacks: Indexes, weights: U64) -> U64:
        """For each node, the sum of the weights of those of these stacks that pass through it."""
        return loops.accumulate(self, add_up(stacks, weights, len(self)))

    def highest(self, stacks: Indexes, values: U64) -> U64:
        """As `totals`, but the maximum; 0 where none passes."""
        return loops.accumulate(self, highest(stacks, values, len(self)), maximum=True)

    def has_caller(self, sought: U32, site_count: int) -> Mask:
        """For each node, whether one of its ancestors has the site `sought[node]`."""
        return loops.find_callers(self, sought, site_count)

    def leading(self, stacks: Indexes, weights: U64, site_count: int) -> U64:
        """For each site, the weight of those of these stacks whose innermost site it is."""
        is_filled = stacks != 0
        return add_up(self.site[stacks[is_filled]], weights[is_filled], site_count)

    def tally(self, stacks: Indexes, weights: U64, site_count: int) -> Tally:
        """Add up the weights of these stacks. A site that a stack repeats counts once."""
        is_repeat = self.has_caller(self.site, site_count)  # first, as it needs as much memory
        totals = self.totals(stacks, weights)
        totals[is_repeat] = 0
        holding = add_up(self.site[1:], totals[1:], site_count)
        return Tally(self.leading(stacks, weights, site_count), holding)

    def depth_first(self, keys: Indexes) -> Indexes:
        """The nodes in depth-first order, from the root, with siblings by ascending key."""
        nodes = np.lexsort((keys[1:], self.parent[1:])) + 1
        subtree_sizes = loops.accumulate(self, np.ones(len(self), np.uint64))[nodes]
        before = np.cumsum(subtree_sizes) - subtree_sizes
        is_eldest = np.diff(self.parent[nodes], prepend=np.int64(-1)) != 0
        # A node follows its parent and the subtrees of its elder siblings.
        after_parent = np.zeros(len(self), np.uint64)
        after_parent[nodes] = before - np.maximum.accumulate(before * is_eldest) + np.uint64(1)
        order = np.empty(len(self), np.intp)
        order[loops.accumulate(self, after_parent, of_ancestors=True)] = np.arange(len(self))
        return order


class StackBuilder:
    """A tree that grows. `c` is a `sym_stack_builder` to go on with, such as a recorder's."""

    def __init__(self, c: Any = None) -> None:
        self._c = c or loops.new_stack_builder()

    def add(
        self,
        tree: StackTree,
        stacks: Indexes,
        by_site: Ragged | None = None,
        *,
        callers: U32 | None = None,
    ) -> U32:
        """Add these stacks of another tree, and return their numbers here.

        `by_site` has what takes the place of each site, innermost first. `callers` has, for each
        stack, one that was added before and that it continues. `tree` may have its nodes in any
        order, and equal ones, so a tree is edited by changing its columns and adding it.
        """
        ends = np.zeros(len(stacks), np.uint32)
        if callers is not None:
            ends[:] = callers
        return loops.copy_stacks(self._c, tree, stacks, by_site, ends)

    def add_rows(self, rows: Ragged) -> U32:
        """Add lists of sites, innermost first."""
        count = len(rows)
        row_numbers = np.append(np.uint32(NONE), np.arange(count, dtype=np.uint32))
        node_per_row = StackTree(np.zeros(count + 1, np.uint32), row_numbers)
        return self.add(node_per_row, np.arange(1, count + 1), rows)

    def finish(self) -> StackTree:
        return StackTree(*loops.finish_stacks(self._c))


def join_chains(
    own: StackTree, own_stacks: U32, user: StackTree, user_stacks: U32, in_user: Mask
) -> tuple[StackTree, U32]:
    """Continue each sample's stack in `own` with its stack in `user`, unless that is `NONE`.

    Returns the tree, and each sample's stack there. `in_user` tells the sites of processes from the
    kernel's. A user stack starts where the process was interrupted; for a sample that was taken
    there, its own address stands for that frame.
    """
    builder, stacks, is_joined = StackBuilder(), np.empty_like(own_stacks), user_stacks != NONE
    stacks[~is_joined] = builder.add(own, own_stacks[~is_joined])
    inner, outer = own_stacks[is_joined], user_stacks[is_joined]
    leads_in_user = own.at_leaves(in_user)[inner]
    joined = builder.add(user, np.where(leads_in_user, user.parent[outer], outer))
    joined = builder.add(own, own.parent[inner], Ragged.where(~in_user), callers=joined)
    leaves = StackTree(np.zeros_like(own.parent), own.site)
    stacks[is_joined] = builder.add(leaves, inner, callers=joined)
    return builder.finish(), stacks
