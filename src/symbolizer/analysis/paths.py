"""Stacks as call trees."""

from typing import NamedTuple

import numpy as np

from symbolizer.analysis.selection import Weight
from symbolizer.columns.arrays import U32, U64, Indexes
from symbolizer.columns.ids import add_up
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackBuilder, StackTree
from symbolizer.columns.strings import distinct_rows
from symbolizer.model.resolved import Resolved


class CallTree(NamedTuple):
    """Some paths, each with its weight. The sites of `tree` are the writer's own labels."""

    tree: StackTree
    ends: U32
    weights: U64

    def own(self) -> U64:
        """For each node, the weight of the paths that end there."""
        return add_up(self.ends, self.weights, len(self.tree))

    def totals(self) -> U64:
        """For each node, the weight of the paths through it."""
        return self.tree.totals(self.ends, self.weights)


def from_leaves(resolved: Resolved, by_site: Ragged, weight: Weight, depth: int) -> CallTree:
    """The sampled frames, with their callers as children, to at most `depth` frames."""
    samples = resolved.profile.samples
    tree, stacks = resolved.profile.stacks.take(samples.stack, by_site)
    firsts, weights = weighed_groups(weight.of(samples), stacks)
    paths = tree.rows(stacks[firsts], root_first=True)
    if (paths.lengths > depth).any():
        row_ends = np.repeat(paths.starts[1:].view(np.int64), paths.lengths)
        paths = paths.keeping(row_ends - np.arange(len(paths.items)) <= depth)
    return CallTree(*StackTree.of_rows(paths), weights)


def from_threads(resolved: Resolved, by_site: Ragged, weight: Weight, threads: U32) -> CallTree:
    """The threads, with their callees as children. `threads` has a label for each comm."""
    samples, builder = resolved.profile.samples, StackBuilder()
    firsts, weights = weighed_groups(weight.of(samples), samples.stack, samples.comm)
    by_thread = np.argsort(samples.comm[firsts], kind="stable")  # so that each node is copied once
    rows = firsts[by_thread]
    roots = builder.add_rows(Ragged.of_columns(threads[samples.comm[rows]]))
    ends = builder.add(resolved.profile.stacks, samples.stack[rows], by_site, callers=roots)
    return CallTree(builder.finish(), ends, weights[by_thread])


def weighed_groups(weights: U64, *keys: U32) -> tuple[Indexes, U64]:
    """The first sample and the weight of each group with equal keys, unless that weight is 0."""
    firsts, group = distinct_rows(*keys)
    sums = add_up(group, weights, len(firsts))
    return firsts[sums > 0], sums[sums > 0]
