"""Names run-time addresses whose mappings are known, across many modules in one pass."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import NONE, U32, U64, Indexes
from symbolizer.columns.ids import groups
from symbolizer.errors import Error
from symbolizer.model.locations import Part
from symbolizer.model.names import NO_SYMBOLS, NameSource, NameTree
from symbolizer.native.tree import Route, follow_routes
from symbolizer.trust.geometry import Piece


class Target(NamedTuple):
    """Where the addresses of one mapping get their names."""

    part: Part
    source: NameSource
    pieces: Sequence[Piece]
    symbols: NameTree = NO_SYMBOLS


class Naming:
    """The ids of a batch of addresses, and the table that they index, as it is being built."""

    def __init__(self, targets: Mapping[int, Target], target_ids: U32, addresses: U64) -> None:
        """Name address i by `targets[target_ids[i]]`. `target_ids` is overwritten."""
        self._ids = target_ids
        self._parts: list[Part] = []
        self._bases: dict[Part, int] = {}
        self._rows = 0
        targets = one_piece_each(targets, target_ids, addresses)
        routes, deferred = {}, {}
        for number, (part, source, pieces, _) in targets.items():
            if not pieces:
                table = source.table if isinstance(source, NameTree) else part.table
                routes[number] = Route(self._base(part._replace(table=table)))
            elif isinstance(source, NameTree):
                routes[number] = Route(
                    self._base(part._replace(table=source.table)), source.tree, *pieces[0]
                )
            else:
                routes[number], deferred[number] = Route(0), targets[number]
        asked = self._ask_sources(deferred, max(targets), addresses) if deferred else []
        follow_routes(routes, self._ids, addresses)
        for answer in asked:
            self.rename(*answer)

    def rename(self, positions: Indexes, part: Part, rows: U32) -> None:
        """Give the addresses at `positions` these rows of a part's table instead."""
        self._ids[positions] = rows + np.uint32(self._base(part))

    @property
    def answer(self) -> tuple[U32, Sequence[Part]]:
        """The arguments of a `LocationList`."""
        return self._ids, self._parts

    def _base(self, part: Part) -> int:
        if (base := self._bases.get(part)) is None:
            base = self._bases[part] = self._rows
            self._parts.append(part)
            self._rows += len(part.table)
            if self._rows >= NONE:
                raise Error("one batch touches more than 2**32 locations; split it")
        return base

    def _ask_sources(
        self, targets: Mapping[int, Target], last_number: int, addresses: U64
    ) -> list[tuple[Indexes, Part, U32]]:
        """Sources that decode on demand get all of their link-time addresses in one call."""
        sources: dict[tuple[Part, NameSource], int] = {}
        source_of = np.full(last_number + 1, NONE, np.uint32)
        pieces = np.zeros((3, last_number + 1), np.uint64)
        for number, target in targets.items():
            source_of[number] = sources.setdefault((target.part, target.source), len(sources))
            pieces[:, number] = np.array(target.pieces[0], np.uint64)
        answers, listed = [], list(sources)
        for index, positions in groups(source_of[self._ids]):
            if index != NONE:
                part, source = listed[index]
                bias, first, last = pieces[:, self._ids[positions]]
                link = addresses[positions] - bias
                rows, table = source.lookup(link, 0)
                rows[(link < first) | (link > last)] = 0
                answers.append((positions, part._replace(table=table), rows))
        return answers


def function_offsets(targets: Mapping[int, Target], ids: U32, addresses: U64) -> U32:
    """How far into its function each address lies, or `NONE`. Only first pieces are heeded."""
    tables: dict[NameTree, int] = {}
    table_ids, biases = np.zeros((2, max(targets, default=0) + 1), np.uint64)
    for number, target in targets.items():
        table_ids[number] = tables.setdefault(target.symbols, len(tables))
        biases[number] = target.pieces[0].bias if target.pieces else 0
    offsets, listed = np.empty(len(ids), np.uint32), list(tables)
    for number, rows in groups(table_ids[ids]):
        offsets[rows] = listed[number].offsets(addresses[rows] - biases[ids[rows]])
    return offsets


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
