"""How much of a binary to index: only the functions that were asked for, or all."""

from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import NONE, U32, U64, Indexes
from symbolizer.columns.ids import present
from symbolizer.native.tree import IntervalTree

ALWAYS_WHOLE_BYTES = 16 << 20
"""With less DWARF than this, all units are decoded."""
# Work is counted as a share of that for a whole index.
_MOST_WORK_ON_PARTS = 1 / 2
_WORK_TO_REOPEN = 1 / 16
_WORK_TO_EXPAND_AGAIN = 1 / 2


class Earlier(NamedTuple):
    """A partial index that is to be replaced."""

    rows: IntervalTree
    work: float


class Plan(NamedTuple):
    """Pieces of the address space, each with its unit, or `NONE` if it is left for later."""

    starts: U64
    owners: U32
    work: float = 0
    """What partial indexes will have cost by the time that the next one starts."""


def plan_index(
    link_addresses: U64,
    earlier: Earlier | None,
    *,
    owners: IntervalTree,
    unit_sizes: Indexes,
    symbols: IntervalTree,
    is_compressed: bool,
) -> Plan:
    """Partial indexes are made until they would have cost half as much as a whole one."""
    whole = Plan(owners.starts[: len(owners.values)], owners.values)

    def size_of(units: U32) -> int:
        return int(unit_sizes[present(units, len(unit_sizes))].sum())

    if (total := size_of(owners.values)) < ALWAYS_WHOLE_BYTES:
        return whole
    if size_of(owners.lookup(link_addresses)) >= total * _MOST_WORK_ON_PARTS:
        return whole
    starts = np.concatenate([whole.starts, symbols.starts[: len(symbols.values)]])
    starts = np.sort(starts, kind="stable")
    starts = starts[np.append(True, starts[1:] != starts[:-1])]
    is_wanted = earlier.rows.lookup(starts) != NONE if earlier else np.zeros(len(starts), bool)
    is_wanted[np.searchsorted(starts, link_addresses, side="right") - 1] = True
    units = np.full(len(starts), NONE, np.uint32)
    units[is_wanted] = owners.lookup(starts[is_wanted])
    work = (earlier.work if earlier else 0) + size_of(units) / total
    if work >= _MOST_WORK_ON_PARTS:
        return whole
    is_edge = np.append(True, is_wanted[1:] | is_wanted[:-1])
    work += _WORK_TO_EXPAND_AGAIN if is_compressed else _WORK_TO_REOPEN
    return Plan(starts[is_edge], units[is_edge], work)
