"""Looks up run-time addresses whose mappings are known, across many modules in one pass."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import NONE, U32, U64, Indexes
from symbolizer.columns.ids import groups
from symbolizer.columns.numbering import Numbering
from symbolizer.errors import Error
from symbolizer.model.locations import Part
from symbolizer.model.names import NameSource, NameTree
from symbolizer.modules.geometry import Piece
from symbolizer.native.tree import Route, follow_routes


class Target(NamedTuple):
    """Where the addresses of one mapping get their names."""

    part: Part
    source: NameSource
    pieces: Sequence[Piece]
    is_binary: bool = False
    """A file that is at hand is mapped there itself."""


class TableBuilder:
    """The table of locations that a batch's ids index, as it is being built."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self._bases: dict[Part, int] = {}
        self._rows = 0

    def ids_of(self, part: Part, rows: U32) -> U32:
        """For rows of a part's own table."""
        return rows + np.uint32(self._base(part))

    def route(self, targets: Mapping[int, Target], target_ids: U32, addresses: U64) -> U32:
        """The id of address i by `targets[target_ids[i]]`. It reuses the memory of `target_ids`."""
        targets = one_piece_each(targets, target_ids, addresses)
        routes, deferred = {}, {}
        for number, (part, source, pieces, *_) in targets.items():
            if not pieces:
                table = source.table if isinstance(source, NameTree) else part.table
                routes[number] = Route(self._base(part._replace(table=table)))
            elif isinstance(source, NameTree):
                base = self._base(part._replace(table=source.table))
                routes[number] = Route(base, source.tree, *pieces[0])
            else:
                routes[number], deferred[number] = Route(0), targets[number]
        asked = _ask_sources(deferred, max(targets), target_ids, addresses) if deferred else []
        follow_routes(routes, target_ids, addresses)
        for positions, part, rows in asked:
            target_ids[positions] = self.ids_of(part, rows)
        return target_ids

    def _base(self, part: Part) -> int:
        if (base := self._bases.get(part)) is None:
            base = self._bases[part] = self._rows
            self.parts.append(part)
            self._rows += len(part.table)
            if self._rows >= NONE:
                raise Error("one batch touches more than 2**32 locations; split it")
        return base


def _ask_sources(
    targets: Mapping[int, Target], last_number: int, target_ids: U32, addresses: U64
) -> list[tuple[Indexes, Part, U32]]:
    """Sources that decode on demand get all of their link-time addresses in one call."""
    sources: Numbering[tuple[Part, NameSource]] = Numbering()
    source_of = np.full(last_number + 1, NONE, np.uint32)
    pieces = np.zeros((3, last_number + 1), np.uint64)
    for number, target in targets.items():
        source_of[number] = sources.number((target.part, target.source))
        pieces[:, number] = np.array(target.pieces[0], np.uint64)
    answers = []
    for index, positions in groups(source_of[target_ids]):
        if index != NONE:
            part, source = sources.items[index]
            bias, first, last = pieces[:, target_ids[positions]]
            link = addresses[positions] - bias
            rows, table = source.lookup(link, 0)
            rows[(link < first) | (link > last)] = 0
            answers.append((positions, part._replace(table=table), rows))
    return answers


def link_addresses(targets: Mapping[int, Target], target_ids: U32, addresses: U64) -> U64:
    """Each address less the bias of its target. `target_ids` is overwritten."""
    targets = one_piece_each(targets, target_ids, addresses)
    biases = np.zeros(max(targets, default=0) + 1, np.uint64)
    for number, target in targets.items():
        biases[number] = target.pieces[0].bias if target.pieces else 0
    return addresses - biases[target_ids]


def one_piece_each(targets: Mapping[int, Target], ids: U32, addresses: U64) -> Mapping[int, Target]:
    """Give each further segment that a mapping shows a target of its own."""
    several = [number for number, target in targets.items() if len(target.pieces) > 1]
    if not several:
        return targets
    split, added = dict(targets), max(targets)
    affected = np.flatnonzero(np.isin(ids, several))
    for number, rows in groups(ids[affected]):
        positions = affected[rows]
        for piece in targets[number].pieces[1:]:
            link = addresses[positions] - np.uint64(piece.bias)
            ids[positions[(link >= piece.first) & (link <= piece.last)]] = added = added + 1
            split[added] = targets[number]._replace(pieces=[piece])
    return split
