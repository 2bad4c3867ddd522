"""The door for rows that each have a module and an address in it, as fleet profilers send."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64
from symbolizer.columns.ids import present
from symbolizer.engine.routing import Answer, Target, name_rows
from symbolizer.model.locations import Part
from symbolizer.model.names import NameSource
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.status import Status
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.geometry import Piece, pieces_by_offset
from symbolizer.modules.modules import UNMAPPED
from symbolizer.modules.table import ModuleTable

_AS_LINKED = (Piece(0),)
_log = logging.getLogger(__name__)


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
    return name_rows(dict(zip(used, targets, strict=True)), places, addresses, column)


def name_in_target(target: Target, addresses: U64) -> Answer:
    """One piece of code needs no routing, which would cost more than a few lookups do."""
    if len(target.pieces) != 1:
        return name_rows({0: target}, lambda: np.zeros(len(addresses), np.uint32), addresses)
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
