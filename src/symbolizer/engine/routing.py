"""Looks up run-time addresses whose mappings are known, across many modules in one pass.

It is also the door for rows that each have a module and an address in it, as fleet profilers send.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U32, U64, Indexes
from symbolizer.columns.ids import Numbering, groups, present
from symbolizer.model.locations import LocationTable, Part
from symbolizer.model.names import NameSource, NameTree
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.status import Status
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.geometry import Piece, pieces_by_offset
from symbolizer.modules.modules import UNMAPPED, OpenModule
from symbolizer.modules.table import ModuleTable
from symbolizer.native.loops import find_marked, gather
from symbolizer.native.tree import Route, follow_routes

_AS_LINKED = (Piece(0),)
_log = logging.getLogger(__name__)


class Target(NamedTuple):
    """Where the addresses of one mapping get their names."""

    part: Part
    source: NameSource
    pieces: Sequence[Piece]
    module: OpenModule = UNMAPPED


class Answer(NamedTuple):
    """To a batch of addresses."""

    ids: U32
    parts: Sequence[Part]
    link_addresses: Callable[[], U64]
    """Few callers need them, so they are worked out again from the addresses."""


def name_in_modules(
    table: ModuleTable,
    modules: Sequence[Evidence],
    places: Callable[[], U32],
    addresses: U64,
    *,
    file_offsets: bool,
    lines: bool,
) -> Answer:
    """`places` makes a new column with each row's place in `modules`."""
    column = places()
    used = present(column, len(modules)).tolist()
    target_of = partial(module_target, table, file_offsets=file_offsets, lines=lines)
    targets = table.open_each(target_of, [modules[place] for place in used])
    return _name_rows(dict(zip(used, targets, strict=True)), places, addresses, column)


def name_in_target(target: Target, addresses: U64) -> Answer:
    """One piece of code needs no routing, which would cost more than a few lookups do."""
    if len(target.pieces) != 1:
        return _name_rows({0: target}, lambda: np.zeros(len(addresses), np.uint32), addresses)
    bias, first, last = target.pieces[0]
    rows, names = target.source.lookup(addresses, bias)
    if (first, last) != (0, LAST):
        rows[addresses - np.uint64((bias + first) & LAST) > last - first] = 0
    return Answer(rows, [target.part.with_table(names)], lambda: addresses - np.uint64(bias))


def module_target(
    table: ModuleTable, evidence: Evidence, *, file_offsets: bool, lines: bool
) -> Target:
    recorded = evidence.recorded
    is_known = recorded.path or recorded.build_id
    module = table.open(evidence, lines=lines) if is_known else UNMAPPED
    part = module.part
    if part.module == "":  # no file was found, so it goes by its build-id
        part = part._replace(module=part.build_id)
    if module.binary and file_offsets:
        return offset_target(part, module.source, module.binary.file)
    return Target(part, module.source, _AS_LINKED)


def offset_target(part: Part, source: NameSource, file: ObjectFile) -> Target:
    """For addresses that are offsets into the binary."""
    pieces = pieces_by_offset(file)
    if not file.has_code and len(pieces) < len(file.code_segments):
        _log.warning(
            "%s holds only debug data, and more than one layout of the binary fits it, so %s file "
            "offsets cannot be named. Pass the binary too, or link-time addresses",
            file.path,
            "some" if pieces else "its",
        )
        part = part._replace(unnamed=Status.MISSING_FILE)
    return Target(part, source, pieces)


def _name_rows(
    targets: Mapping[int, Target], keys: Callable[[], U32], addresses: U64, first: U32 | None = None
) -> Answer:
    """`keys` makes a new column with each row's key in `targets`; `first` is one to use up."""
    table = LocationTable()
    ids = route(table, targets, keys() if first is None else first, addresses)
    return Answer(ids, table.parts, lambda: link_addresses(targets, keys(), addresses))


def route(table: LocationTable, targets: Mapping[int, Target], keys: U32, addresses: U64) -> U32:
    """The id in `table` of address i by `targets[keys[i]]`. It reuses the memory of `keys`."""
    targets = _one_piece_each(targets, keys, addresses)
    routes, deferred = {}, {}
    for key, target in targets.items():
        part, source, pieces, _ = target
        if isinstance(source, NameTree):
            base = table.add(part if part.table is source.table else part.with_table(source.table))
            routes[key] = Route(base, source.tree, pieces[0]) if pieces else Route(base)
        elif pieces:
            routes[key], deferred[key] = Route(0), target
        else:
            routes[key] = Route(table.add(part))
    asked = _ask_sources(deferred, max(targets), keys, addresses) if deferred else []
    follow_routes(routes, keys, addresses)
    for positions, part, rows in asked:
        keys[positions] = rows + np.uint32(table.add(part))
    return keys


def _ask_sources(
    targets: Mapping[int, Target], last_key: int, keys: U32, addresses: U64
) -> Sequence[tuple[Indexes, Part, U32]]:
    """Sources that decode on demand get all of their link-time addresses in one call."""
    sources: Numbering[tuple[Part, NameSource]] = Numbering()
    source_of = np.full(last_key + 1, NONE, np.uint32)
    pieces = np.zeros((3, last_key + 1), np.uint64)
    for key, target in targets.items():
        source_of[key] = sources.number((target.part, target.source))
        pieces[:, key] = np.array(target.pieces[0], np.uint64)
    answers, asked = [], find_marked(keys, source_of != NONE)
    for index, among in groups(gather(source_of, keys[asked])):
        positions, (part, source) = asked[among], sources.items[index]
        bias, first, last = pieces[:, keys[positions]]
        link = addresses[positions] - bias
        rows, table = source.lookup(link, 0)
        rows[(link < first) | (link > last)] = 0
        answers.append((positions, part.with_table(table), rows))
    return answers


def link_addresses(targets: Mapping[int, Target], keys: U32, addresses: U64) -> U64:
    """Each address less the bias of its target. `keys` is overwritten."""
    targets = _one_piece_each(targets, keys, addresses)
    biases = np.zeros(max(targets, default=0) + 1, np.uint64)
    for key, target in targets.items():
        biases[key] = target.pieces[0].bias if target.pieces else 0
    return addresses - biases[keys]


def _one_piece_each(
    targets: Mapping[int, Target], keys: U32, addresses: U64
) -> Mapping[int, Target]:
    """Give each further segment that a mapping shows a target of its own, and update `keys`."""
    several = [key for key, target in targets.items() if len(target.pieces) > 1]
    if not several:
        return targets
    split, new_key = dict(targets), max(targets)
    affected = np.flatnonzero(np.isin(keys, several))
    for key, rows in groups(keys[affected]):
        positions = affected[rows]
        for piece in targets[key].pieces[1:]:
            new_key += 1
            split[new_key] = targets[key]._replace(pieces=[piece])
            link = addresses[positions] - np.uint64(piece.bias)
            keys[positions[(link >= piece.first) & (link <= piece.last)]] = new_key
    return split
