"""Columns of small numbers that stand for rows of another table."""

import numpy as np

from symbolizer.columns.arrays import U32, U64, Indexes
from symbolizer.native import loops


def present(ids: U32, limit: int) -> U32:
    """The distinct ids below `limit`, ascending, without sorting `ids`."""
    if len(ids) < 8 or len(ids) * 64 < limit:
        ordered = np.sort(ids[ids < limit])
        return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    return np.flatnonzero(loops.mark(ids, limit)).astype(np.uint32)


def renumber(ids: U32, limit: int) -> tuple[U32, U32]:
    """The distinct ids, all below `limit`, and each id's position among them."""
    used = present(ids, limit)
    positions = np.empty(limit, np.uint32)
    positions[used] = np.arange(len(used), dtype=np.uint32)
    return used, positions[ids]


def groups(keys: Indexes) -> list[tuple[int, Indexes]]:
    """Each distinct key, ascending, with the positions at which it stands."""
    if not len(keys):
        return []
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    starts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist()]
    spans = zip(ordered[starts].tolist(), starts, [*starts[1:], len(keys)], strict=True)
    return [(int(key), order[start:end]) for key, start, end in spans]


def add_up(keys: Indexes, weights: U64, key_count: int) -> U64:
    """The sum of the weights of each key."""
    sums = np.zeros(key_count, np.uint64)
    np.add.at(sums, keys, weights)
    return sums
