"""The rules by which a placed address gets its name, whichever door it came in by.

1. Code that the profiler announced has that name.
2. A JIT file's name holds unless a binary is mapped there.
3. Any other address is named by the module of its region.

A translated address was placed at its origin, and its name is marked.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Indexes, Mask
from symbolizer.columns.ids import groups, present
from symbolizer.engine.layers import Layers, Placed
from symbolizer.engine.routing import TableBuilder, Target
from symbolizer.model.locations import NO_MARKS, Mark, Part
from symbolizer.model.names import NameTable
from symbolizer.model.resolved import Region
from symbolizer.model.status import Status
from symbolizer.modules.modules import OpenModule
from symbolizer.native.timeline import NO_WRITES, Timeline
from symbolizer.runtimes.jit_table import JitNames

TargetOf: TypeAlias = Callable[[int], Target]
"""Gives `target_in` for the number of a region."""

_JIT_MODULE = "//anon"


def target_in(region: Region, module: OpenModule, *, strict: bool) -> Target:
    is_moved = Mark.MOVED_TEXT in region.marks
    pieces = () if strict and is_moved else module.pieces(region.mapping)
    is_binary = module.is_at_hand and not is_moved
    return Target(module.part(region.marks), module.source, pieces, is_binary)


class Answer(NamedTuple):
    """To a batch of addresses."""

    ids: U32
    parts: Sequence[Part]
    link_addresses: Callable[[], U64]
    """Few callers need them, so they are worked out again from the addresses."""


class Named(NamedTuple):
    ids: U32
    table: TableBuilder
    by_jit: list[tuple[JitNames, Indexes]]
    """The positions of the addresses that each JIT file named."""


def name_all(layers: Layers, placed: Placed, target_of: TargetOf, *, lines: bool) -> Named:
    """`placed.region` is overwritten."""
    table, by_jit = TableBuilder(), []
    announced = _held(layers.announced, placed.announced, placed)
    generated = _held(layers.jit, placed.jit, placed)
    translated = _held(layers.translations, placed.translated, placed)
    ids = _route(table, placed.region, placed.address, target_of, len(layers.regions.items))
    if len(translated.positions):
        ids[translated.positions] = _route(
            *(table, translated.regions, placed.address[translated.positions]),
            lambda region: _as_translated(target_of(region)),
            len(layers.regions.items),
        )
    for target, positions in generated.by_target(placed, target_of):
        if target.is_binary:
            continue
        positions = positions[placed.announced[positions] == 0]
        for entry, among in layers.jit_names.by_entry(placed.jit[positions]):
            rows = placed.jit[positions[among]] - np.uint32(entry.base)
            rows = rows if lines else entry.plain_rows[rows]
            ids[positions[among]] = table.ids_of(_jit_part(target, entry), rows)
            by_jit.append((entry, positions[among]))
    for target, positions in announced.by_target(placed, target_of):
        part = _generated_part(target, layers.announced_names)
        ids[positions] = table.ids_of(part, placed.announced[positions])
    return Named(ids, table, by_jit)


def name_one(
    address: int,
    target: Target,
    announced: tuple[NameTable, int] | None,
    jit: tuple[JitNames, int] | None,
    *,
    is_translated: bool,
    lines: bool,
) -> tuple[Part, int, int]:
    """As `name_all`, for a single address, where columns would cost ten times the lookup.

    Returns its part, its row there, and its link-time address if it has one.
    """
    target = _as_translated(target) if is_translated else target
    if announced:
        return _generated_part(target, announced[0]), announced[1], 0
    if jit and not target.is_binary:
        entry, row = jit[0], jit[1] - jit[0].base
        return _jit_part(target, entry), row if lines else entry.plain_rows.item(row), 0
    for bias, first, last in target.pieces:
        if first <= (link_address := address - bias & LAST) <= last:
            rows, names = target.source.lookup(np.array([link_address], np.uint64), 0)
            return target.part._replace(table=names), rows.item(), link_address
    return target.part, 0, 0


class _Held(NamedTuple):
    """The addresses at which one layer has something."""

    positions: Indexes
    regions: U32

    def by_target(self, placed: Placed, target_of: TargetOf) -> Iterator[tuple[Target, Indexes]]:
        for region, among in groups(self.regions):
            target, positions = target_of(region), self.positions[among]
            is_translated = placed.translated[positions]
            if not is_translated.all():
                yield target, positions[~is_translated]
            if is_translated.any():
                yield _as_translated(target), positions[is_translated]


_NOTHING_HELD = _Held(np.empty(0, np.intp), np.empty(0, np.uint32))


def _held(layer: Timeline, values: U32 | Mask, placed: Placed) -> _Held:
    if layer is NO_WRITES:
        return _NOTHING_HELD
    return _Held(positions := np.flatnonzero(values), placed.region[positions])


def _route(
    table: TableBuilder, regions: U32, addresses: U64, target_of: TargetOf, region_count: int
) -> U32:
    return table.route(*targets_for(regions, target_of, region_count), addresses)


def targets_for(
    regions: U32, target_of: TargetOf, region_count: int
) -> tuple[dict[int, Target], U32]:
    """The targets of these regions, and each one's key there, which may be `regions` itself."""
    if len(regions) >= region_count:
        return {n: target_of(n) for n in present(regions, region_count).tolist()}, regions
    # A table of every region would cost more than the batch.
    numbers, places = np.unique_inverse(regions)
    return dict(enumerate(map(target_of, numbers.tolist()))), places.astype(np.uint32)


def _as_translated(target: Target) -> Target:
    return target._replace(part=target.part._replace(marks=target.part.marks | Mark.TRANSLATED))


def _generated_part(target: Target, names: NameTable) -> Part:
    home = target.part
    marks = home.marks & Mark.TRANSLATED if home.marks else NO_MARKS
    return Part(home.module or _JIT_MODULE, Status.NO_JIT_MAP, names, None, marks)


def _jit_part(target: Target, entry: JitNames) -> Part:
    part = _generated_part(target, entry.names)
    return part._replace(trust=entry.trust, marks=part.marks | entry.marks)
