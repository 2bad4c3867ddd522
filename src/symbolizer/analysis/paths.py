"""Stacks as call trees."""

import numpy as np

from symbolizer.analysis.selection import Weight
from symbolizer.columns.arrays import U32, U64
from symbolizer.columns.call_tree import CallTree
from symbolizer.columns.ids import add_up
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import distinct_rows
from symbolizer.model.resolved import Resolved


def from_leaves(resolved: Resolved, by_site: Ragged, weight: Weight, depth: int) -> CallTree:
    """The sampled frames, with their callers as children, to at most `depth` frames."""
    stacks, _, weights = _weighed(resolved, weight)
    paths = stacks.compose(by_site)
    if (paths.lengths > depth).any():
        place = np.arange(len(paths.items)) - np.repeat(paths.starts[:-1].view(int), paths.lengths)
        paths = Ragged.of_lengths(paths.lengths.clip(max=depth), paths.items[place < depth])
    return _tree(paths, weights)


def from_threads(resolved: Resolved, by_site: Ragged, weight: Weight, threads: U32) -> CallTree:
    """The threads, with their callees as children. `threads` has a label for each comm."""
    stacks, comms, weights = _weighed(resolved, weight)
    rooted = np.insert(stacks.items, stacks.starts[1:].view(int), comms + np.uint32(len(by_site)))
    labels = Ragged.concatenate([by_site, Ragged.of_columns(threads)])
    paths = Ragged.of_lengths(stacks.lengths + 1, rooted).compose(labels, reverse=True)
    return _tree(paths, weights)


def _weighed(resolved: Resolved, weight: Weight) -> tuple[Ragged, U32, U64]:
    """Each pair of a stack and a comm that has any weight."""
    samples = resolved.profile.samples
    firsts, pair = distinct_rows(samples.stack, samples.comm)
    weights = add_up(pair, weight.of(samples), len(firsts))
    rows = firsts[weights > 0]
    stacks = resolved.profile.stacks.take(samples.stack[rows])
    return stacks, samples.comm[rows], weights[weights > 0]


def _tree(paths: Ragged, weights: U64) -> CallTree:
    distinct, ids = paths.distinct()
    return CallTree.of_paths(distinct, add_up(ids, weights, len(distinct)))
