import numpy as np
import pytest

from symbolizer.columns.arrays import NONE
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackBuilder, StackTree
from symbolizer.errors import FormatError

SITES = 5


def ragged(lists):
    items = np.array([item for row in lists for item in row], np.uint32)
    return Ragged.of_lengths(np.array([len(row) for row in lists]), items)


def listed(tree, stacks):
    return [tree[stack].tolist() for stack in stacks]


@pytest.fixture
def lists():
    random = np.random.default_rng(1)
    return [random.integers(SITES, size=random.integers(9)).tolist() for _ in range(2000)]


def test_a_tree_has_one_node_for_each_distinct_chain_of_callers(lists):
    tree, stacks = StackTree.of_rows(ragged(lists))
    assert listed(tree, stacks) == lists
    assert len(tree) == len({tuple(row[n:]) for row in lists for n in range(len(row) + 1)})
    backwards = tree.rows(stacks, root_first=True)
    assert [backwards[n].tolist()[::-1] for n in range(len(lists))] == lists


def test_sites_are_replaced_and_stacks_continue_their_callers(lists):
    tree, stacks = StackTree.of_rows(ragged(lists))
    frames, builder = [[], [7], [8, 9], [7], [9, 9, 8]], StackBuilder()
    threads = builder.add_rows(ragged([[20 + n % 3] for n in range(len(lists))]))
    added = builder.add(tree, stacks, ragged(frames), callers=threads)
    assert listed(builder.finish(), added) == [
        [frame for site in row for frame in frames[site]] + [20 + n % 3]
        for n, row in enumerate(lists)
    ]


def test_a_recursive_site_counts_once_in_a_tally(lists):
    tree, stacks = StackTree.of_rows(ragged(lists))
    tally = tree.tally(stacks, np.arange(len(lists), dtype=np.uint64), SITES)
    for site in range(SITES):
        assert tally.leading[site] == sum(n for n, row in enumerate(lists) if row[:1] == [site])
        assert tally.holding[site] == sum(n for n, row in enumerate(lists) if site in row)


def test_outermost_marked_node(lists):
    tree, stacks = StackTree.of_rows(ragged(lists))
    found = tree.outermost(tree.site == 2)[stacks]
    assert listed(tree, found) == [
        row[len(row) - 1 - row[::-1].index(2) :] if 2 in row else [] for row in lists
    ]


@pytest.mark.parametrize("parents", [[0, 2, 1], [0, 3, 1]])
def test_a_cycle_or_a_missing_parent_is_refused(parents):
    tree = StackTree(np.array(parents, np.uint32), np.array([NONE, 0, 0], np.uint32))
    with pytest.raises(FormatError):
        tree.take(np.array([2]))
    with pytest.raises(FormatError):
        tree.rows(np.array([2]))
