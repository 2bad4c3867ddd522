"""The rules by which a placed address gets its name, whichever door it came in by.

1. Code that the profiler announced has that name.
2. A JIT file's name holds unless a binary is mapped there.
3. Any other address is named by the module of its region.

A translated address was placed at its origin, and its name is marked.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from symbolizer.columns.arrays import LAST, U32, Indexes
from symbolizer.columns.ids import groups, present
from symbolizer.engine.layers import Layers, Placed
from symbolizer.engine.routing import Target, route
from symbolizer.model.locations import NO_MARKS, LocationTable, Mark, Part
from symbolizer.model.resolved import Region
from symbolizer.model.status import Status, Trust
from symbolizer.modules.modules import OpenModule
from symbolizer.modules.policy import is_withheld
from symbolizer.runtimes.jit_table import CodeNames
from symbolizer.settings import Settings

TargetOf: TypeAlias = Callable[[int], Target]
"""Gives `target_in` for the number of a region."""

_JIT_MODULE = "//anon"
_DISTRUSTED = Status.WRONG_BUILD, Status.UNVERIFIED


def generated_code_at(layers: Layers, target: Target, announced: int, jit: int) -> CodeNames | None:
    """The rules above, for an address with these values in the layers. None means its module."""
    if announced:
        return layers.announced.table.entry()
    if jit and not _is_binary(target):
        return layers.jit.table.entry_of(jit)
    return None


def _is_binary(target: Target) -> bool:
    """Whether a file that is at hand is mapped there itself."""
    record = target.module.record
    # A file of `perf inject` names its code without being loaded as a `Binary`.
    has_file = target.module.binary or any(used.role == "binary" for used in record.used)
    is_at_hand = bool(has_file) or record.unnamed in _DISTRUSTED
    return is_at_hand and Mark.MOVED_TEXT not in target.part.marks


def target_in(region: Region, module: OpenModule, settings: Settings) -> Target:
    part, pieces = module.part, module.pieces(region.mapping)
    if region.marks:  # moved text, which is only assumed to be the file's
        part = part._replace(trust=Trust.ASSUMED if part.trust else None, marks=region.marks)
        if is_withheld(Trust.ASSUMED, settings):
            pieces = ()
    return Target(part, module.source, pieces, module)


def name_all(
    layers: Layers, placed: Placed, target_of: TargetOf, table: LocationTable, *, lines: bool
) -> tuple[U32, list[tuple[CodeNames, Indexes]]]:
    """Each address's id in `table`, and the positions that each source of generated code named.

    `placed.region` is overwritten.
    """
    targets, keys = targets_for(placed.region, target_of, len(layers.mappings.table.items))
    generated, unused_key = [], max(targets, default=0) + 1
    for positions in _alike_in_other_layers(layers, placed):
        first = positions.item(0)
        target = targets[keys.item(first)]
        if placed.translated[first]:
            target = targets[unused_key] = _as_translated(target)
            keys[positions] = unused_key
            unused_key += 1
        announced, jit = placed.announced.item(first), placed.jit.item(first)
        if code := generated_code_at(layers, target, announced, jit):
            values = placed.announced[positions] if announced else placed.jit[positions]
            base = table.add(_generated_part(target, code))
            generated.append((code, positions, code.rows(values, lines=lines) + base))
    ids = route(table, targets, keys, placed.address)
    for _, positions, own_ids in generated:
        ids[positions] = own_ids
    return ids, [(code, positions) for code, positions, _ in generated]


def name_one(
    layers: Layers, placed: tuple[int, ...], target: Target, *, lines: bool
) -> tuple[Part, int, int]:
    """As `name_all`, for a single address, where columns would cost ten times the lookup.

    `placed` is a row of `Placed`. Returns the address's part, its row there, and its
    link-time address if it has one.
    """
    address, _, announced, jit, is_translated = placed
    if is_translated:
        target = _as_translated(target)
    if code := generated_code_at(layers, target, announced, jit):
        return _generated_part(target, code), code.rows(announced or jit, lines=lines), 0
    for bias, first, last in target.pieces:
        link_address = (address - bias) & LAST
        if first <= link_address <= last:
            rows, names = target.source.lookup(np.array([link_address], np.uint64), 0)
            part = target.part if target.part.table is names else target.part.with_table(names)
            return part, rows.item(), link_address
    return target.part, 0, 0


def targets_for(
    regions: U32, target_of: TargetOf, region_count: int
) -> tuple[dict[int, Target], U32]:
    """The targets of these regions, and each one's key there, which may be `regions` itself."""
    if len(regions) >= region_count:
        return {n: target_of(n) for n in present(regions, region_count).tolist()}, regions
    # A table of every region would cost more than the batch.
    numbers, places = np.unique_inverse(regions)
    return dict(enumerate(map(target_of, numbers.tolist()))), places.astype(np.uint32)


def _alike_in_other_layers(layers: Layers, placed: Placed) -> list[Indexes]:
    """The positions of generated or translated code, in groups that the rules treat alike."""
    if not (layers.announced.is_used or layers.jit.is_used or layers.translations.is_used):
        return []
    held = np.flatnonzero(placed.announced | placed.jit | placed.translated)
    jit_file = layers.jit.table.entry_numbers(placed.jit[held])
    keys = (placed.region[held].astype(np.int64) << 32) | (jit_file << 2)
    keys |= 2 * (placed.announced[held] != 0) + placed.translated[held]
    return [held[among] for _, among in groups(keys)]


def _as_translated(target: Target) -> Target:
    return target._replace(part=target.part._replace(marks=target.part.marks | Mark.TRANSLATED))


def _generated_part(target: Target, code: CodeNames) -> Part:
    home = target.part
    marks = code.marks
    if home.marks is not NO_MARKS:
        marks |= home.marks & Mark.TRANSLATED
    return Part(home.module or _JIT_MODULE, code.unnamed, code.names, code.trust, marks)
