"""Joins the stack that a sample has to a user stack, or a caller, that came later."""

import numpy as np

from symbolizer.columns.arrays import NONE, U32, U64, Mask
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import distinct_rows

_EMPTY = Ragged(np.zeros(2, np.uint64), np.empty(0, np.uint32))


def join_chains(
    own: Ragged, own_rows: U32, user: Ragged, user_rows: U32, in_user: Mask
) -> tuple[Ragged, U32]:
    """Continue each sample's row of `own` with its row of `user`, unless that is `NONE`.

    Returns the stacks, and each sample's row there. `in_user` tells the sites of processes from the
    kernel's. A user stack starts where the process was interrupted; for a sample that was taken
    there, its own address stands for that frame.
    """
    kept, filled = ~in_user[own.items], np.flatnonzero(own.lengths)
    leads_in_user = np.zeros(len(own), bool)
    leads_in_user[filled] = ~kept[own.starts[filled]]
    kept[own.starts[filled]] = True
    # Each stack is put together from these parts, so its frames are copied only twice.
    parts = Ragged.concatenate([own, own.keeping(kept), _first_and_rest(user), _EMPTY])
    firsts, places = distinct_rows(own_rows, user_rows)
    own_row, is_joined, nothing = own_rows[firsts], user_rows[firsts] != NONE, len(parts) - 1
    first = 2 * (len(own) + user_rows[firsts].astype(np.int64))
    columns = (
        own_row + len(own) * is_joined,
        np.where(is_joined & ~leads_in_user[own_row], first, nothing),
        np.where(is_joined, first + 1, nothing),
    )
    return Ragged.of_columns(*columns).compose(parts), places


def insert_callers(
    stacks: Ragged, rows: U32, callers: U32, in_user: Mask, addresses: U64
) -> tuple[Ragged, U32]:
    """Put each sample's caller, unless it is `NONE`, after the first user site of its stack.

    Returns the stacks, and each sample's row there. A caller whose address is there already is not
    repeated. `in_user` and `addresses` have a row for each site.
    """
    firsts, places = distinct_rows(rows, callers)
    stacks, callers = stacks.take(rows[firsts]), callers[firsts]
    starts, ends = stacks.starts[:-1].view(np.int64), stacks.starts[1:].view(np.int64)
    user_frames = np.append(np.flatnonzero(in_user[stacks.items]), len(stacks.items))
    gaps = user_frames[np.searchsorted(user_frames, starts)] + 1
    is_added = (callers != NONE) & (gaps <= ends)
    followed = np.flatnonzero(is_added & (gaps < ends))
    is_added[followed] = addresses[stacks.items[gaps[followed]]] != addresses[callers[followed]]
    items = np.insert(stacks.items, gaps[is_added], callers[is_added])
    return Ragged.of_lengths(stacks.lengths + is_added, items), places


def _first_and_rest(rows: Ragged) -> Ragged:
    """Two rows for each, over the same items."""
    starts = np.repeat(rows.starts, 2)[:-1]
    starts[1::2] += rows.lengths > 0
    return Ragged(starts, rows.items)
