"""Joins the stack that a sample has to a user stack that came later."""

import numpy as np

from symbolizer.native.arrays import U32, Indexes, Mask
from symbolizer.native.ragged import Ragged


def join_chains(stacks: Ragged, in_user: Mask, own: Indexes, user: Indexes) -> tuple[Ragged, U32]:
    """Continue each row `own[i]` with row `user[i]`: the distinct results, and each pair's place.

    `in_user` tells the sites of processes from the kernel's. A user stack starts where the process
    was interrupted. For a sample that was taken there, its own address stands for that frame.
    """
    pairs, places = Ragged.of_columns(own, user).distinct()
    heads, tails = stacks.take(pairs.items[0::2]), stacks.take(pairs.items[1::2])
    kept, is_in_user = ~in_user[heads.items], np.zeros(len(pairs), bool)
    filled = np.flatnonzero(heads.lengths)
    is_in_user[filled] = in_user[heads.items[heads.starts[filled]]]
    kept[heads.starts[:-1][is_in_user]] = True
    repeats = np.zeros(len(tails.items), bool)
    repeats[tails.starts[:-1][is_in_user & (tails.lengths > 0)]] = True
    halves = Ragged.concatenate([only(heads, kept), only(tails, ~repeats)])
    rows = np.arange(len(pairs))
    return Ragged.of_columns(rows, rows + len(pairs)).compose(halves), places


def only(rows: Ragged, kept: Mask) -> Ragged:
    """The rows with just those items that `kept`, which has a place for each, marks."""
    dropped_before = np.searchsorted(np.flatnonzero(~kept), rows.starts.view(np.int64))
    return Ragged(rows.starts - dropped_before.astype(np.uint64), rows.items[kept])
