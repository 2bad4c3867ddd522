"""Builds the index of a binary's lines from its DWARF, Go table and symbols."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symbolizer.columns.arrays import NONE, U32, U64, Indexes, last_addresses
from symbolizer.columns.ids import present
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError, blame
from symbolizer.model.object_file import Linking
from symbolizer.model.provenance import Attempt
from symbolizer.native.dwarf import Dwarf, DwarfSections, open_dwarf
from symbolizer.native.inlines import DecodedUnits, Joined, Joiner, Spans
from symbolizer.native.tree import EMPTY_TREE, IntervalTree
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.frame_table import FrameTable, demangled
from symbolizer.objects.index import Index, Origin
from symbolizer.objects.split import SplitFiles
from symbolizer.settings import Progress
from symbolizer.threads import one_behind

if TYPE_CHECKING:
    from symbolizer.objects.lines import IndexInputs

DEMANGLED_FROM = 4096
"""An index that is built for this many addresses keeps its names demangled too."""
ALWAYS_WHOLE_BYTES = 16 << 20
"""With less DWARF than this, all units are decoded."""
# Work is counted as a share of that for a whole index.
_MOST_WORK_ON_PARTS = 1 / 2
_WORK_TO_REOPEN = 1 / 16
_WORK_TO_EXPAND_AGAIN = 1 / 2
_BYTES_PER_BATCH = 16 << 20
_SPLIT_UNIT_BYTES = 256 << 10
"""A guess at the size of a `.dwo` file, which is not known until it is read."""
_ALWAYS_HASHED_BYTES = 1 << 30
_HASHED_PER_DECODED_BYTE = 64
"""Beyond both, hashing the files would take longer than building the index did."""


class Plan(NamedTuple):
    """Pieces of the address space, each with its unit, or `NONE` if it is left for later."""

    starts: U64
    owners: U32
    work: float = 0
    """What partial indexes will have cost by the time that the next one starts."""


class _Batch(NamedTuple):
    """Units that are decoded together, and the pieces of the plan that they own."""

    units: U32
    pieces: U32


@dataclass(eq=False)
class Indexer:
    """One build. Damage in one source leaves the others, and is noted in the index."""

    inputs: "IndexInputs"
    split_files: SplitFiles
    progress: Progress
    keeps_details: bool
    _damage: list[Attempt] = field(default_factory=list)

    def build(self, link_addresses: U64 | None, *, earlier: Index | None, is_last: bool) -> Index:
        """An index that answers for these addresses and the earlier one's; with None, for all."""
        try:
            self._report(0)
            with blame(self.inputs.file.path):
                with self._open_dwarf() as dwarf:
                    plan = self._plan(dwarf, link_addresses, earlier, is_last)
                    demangles = link_addresses is not None and len(link_addresses) >= DEMANGLED_FROM
                    joined, functions = self._join(dwarf, plan, demangles=demangles)
                    may_hash_large = self._is_worth_hashing(dwarf, plan)
                self._report(0.9)
                return self._index(plan, joined, functions, may_hash_large=may_hash_large)
        finally:
            self._report(1)

    def _plan(
        self, dwarf: Dwarf, link_addresses: U64 | None, earlier: Index | None, is_last: bool
    ) -> Plan:
        """Partial indexes are made until they would have cost half as much as a whole one."""
        given, unit_sizes = self.inputs, _sizes(dwarf)
        owners = _owners(dwarf, given.go.functions if given.go else None)
        whole = Plan(owners.starts[: len(owners.values)], owners.values)

        def size_of(units: U32) -> int:
            return int(unit_sizes[present(units, len(unit_sizes))].sum())

        # Expanding is half of the work, and a further request would have to do it again.
        is_compressed = any(file.has_compressed_dwarf for file in given.line_files)
        if (total := size_of(owners.values)) < ALWAYS_WHOLE_BYTES or (
            is_compressed and not is_last
        ):
            return whole
        if link_addresses is None:
            return whole
        if size_of(owners.lookup(link_addresses)) >= total * _MOST_WORK_ON_PARTS:
            return whole
        symbols = given.symbols().tree
        starts = np.concatenate([whole.starts, symbols.starts[: len(symbols.values)]])
        starts = np.sort(starts, kind="stable")
        starts = starts[np.append(True, starts[1:] != starts[:-1])]
        is_wanted = earlier.tree.lookup(starts) != NONE if earlier else np.zeros(len(starts), bool)
        is_wanted[np.searchsorted(starts, link_addresses, side="right") - 1] = True
        units = np.full(len(starts), NONE, np.uint32)
        units[is_wanted] = owners.lookup(starts[is_wanted])
        work = (earlier.work if earlier else 0) + size_of(units) / total
        if work >= _MOST_WORK_ON_PARTS:
            return whole
        is_edge = np.append(True, is_wanted[1:] | is_wanted[:-1])
        work += _WORK_TO_EXPAND_AGAIN if is_compressed else _WORK_TO_REOPEN
        return Plan(starts[is_edge], units[is_edge], work)

    def _is_worth_hashing(self, dwarf: Dwarf, plan: Plan) -> bool:
        """Whether to read all of the files, so that their copies can use the index."""
        if NONE in plan.owners:
            return False
        sizes = _sizes(dwarf)
        decoded = int(sizes[present(plan.owners, len(sizes))].sum())
        most = max(_ALWAYS_HASHED_BYTES, _HASHED_PER_DECODED_BYTE * decoded)
        return sum(file.size for file in self.inputs.line_files) <= most

    def _index(
        self, plan: Plan, joined: Joined, functions: Strings, *, may_hash_large: bool
    ) -> Index:
        given = self.inputs
        return Index(
            tree=joined.rows,
            discriminators=joined.discriminators,
            table=FrameTable.of_joined(joined, given.symbol_table, functions),
            origin=Origin(
                stamps=given.stamps,
                digest=given.digest(may_hash_large=may_hash_large),
                is_damaged=bool(self._damage),
                split_states=self.split_files.split_states,
                problems=[*self._damage, *dict.fromkeys(self.split_files.problems)],
            ),
            is_complete=NONE not in plan.owners,
            work=plan.work,
        )

    @contextmanager
    def _open_dwarf(self) -> Iterator[Dwarf]:
        given = self.inputs
        sections, supplement, code = DwarfSections({}, big_endian=False), None, EMPTY_TREE
        with self._noting_damage():
            if given.dwarf:
                code, sections = _code_of(given.dwarf), _sections(given.dwarf)
            if given.supplement:
                supplement = _sections(given.supplement)
        with open_dwarf(sections, supplement, code, given.shift) as dwarf:
            yield dwarf
        if dwarf.damaged and given.dwarf:
            outcome = f"damaged or oversized DWARF units have no lines: {dwarf.damaged}"
            self._damage.append(Attempt(os.fspath(given.dwarf.path), outcome))

    def _join(self, dwarf: Dwarf, plan: Plan, *, demangles: bool) -> tuple[Joined, Strings]:
        """Each batch of units is joined, and freed, while the next one is being decoded."""
        given, functions = self.inputs, []
        batches = _batches(dwarf, plan)
        with (
            DecodedUnits(len(dwarf.units) + 2) as decoded,
            Joiner(
                plan.starts,
                plan.owners,
                given.symbols().tree,
                given.symbol_table.raw_names,
                details=self.keeps_details,
            ) as joiner,
        ):

            def join(batch: _Batch) -> None:
                joiner.add(decoded, batch.pieces)
                decoded.free(batch.units.tolist())
                if demangles:
                    functions.append(demangled(joiner.new_names()))

            def decode(number: int) -> _Batch:
                self._report(0.4 + 0.5 * number / len(batches))
                self._decode(dwarf, batches[number].units, decoded)
                return batches[number]

            one_behind(join, map(decode, range(len(batches))), threaded=len(batches) > 1)
            return joiner.finish(), Strings.concatenate(functions)

    def _decode(self, dwarf: Dwarf, units: U32, decoded: DecodedUnits) -> None:
        go_unit = len(dwarf.units)
        in_dwarf = units[units < go_unit]
        for number in in_dwarf[dwarf.units["is_skeleton"][in_dwarf] != 0].tolist():
            self.split_files.attach(dwarf, number)
        dwarf.decode(in_dwarf, decoded)
        if self.inputs.go and go_unit in units:
            with self._noting_damage():
                self.inputs.go.decode(decoded, go_unit)

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            if isinstance(error.__cause__, OSError):  # it may pass, so no index should keep it
                raise
            self._damage.append(Attempt(error.path, error.cause))

    def _report(self, share: float) -> None:
        self.progress(f"Indexing {self.inputs.file.path.name}", round(100 * share), 100)


def _owners(dwarf: Dwarf, go_functions: Spans | None) -> IntervalTree:
    """The unit that describes each address. Of units with one inline function, the first wins.

    Two more units follow DWARF's: Go's, and one that stays empty.
    """
    go_unit = len(dwarf.units)
    firsts, lasts, numbers = (column[::-1].copy() for column in dwarf.claims)
    if go_functions and len(go_functions.firsts):
        firsts = np.append(go_functions.firsts[0], firsts)
        lasts = np.append(go_functions.lasts[-1], lasts)
        numbers = np.append(np.uint64(go_unit), numbers)
    return IntervalTree.of_intervals(firsts, lasts, numbers.astype(np.uint32), gap=go_unit + 1)


def _sizes(dwarf: Dwarf) -> Indexes:
    sizes = dwarf.units["size"].astype(np.int64)
    return np.where(dwarf.units["is_skeleton"], _SPLIT_UNIT_BYTES, sizes)


def _batches(dwarf: Dwarf, plan: Plan) -> list[_Batch]:
    sizes = np.append(_sizes(dwarf), [0, 0])
    units, pieces = present(plan.owners, len(sizes)), np.flatnonzero(plan.owners != NONE)
    pieces = pieces[np.argsort(plan.owners[pieces], kind="stable")]
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes[units]) // _BYTES_PER_BATCH)) + 1
    piece_cuts = np.searchsorted(plan.owners[pieces], units[cuts])
    return list(map(_Batch, np.split(units, cuts), np.split(pieces.astype(np.uint32), piece_cuts)))


def _code_of(file: ElfFile) -> IntervalTree:
    """1 at each link-time address of code, and 0 elsewhere."""
    code = sorted((s.address, s.size) for s in file.sections if s.is_code and s.size)
    if file.linking is Linking.UNLINKED and _overlap(code):
        raise FileError(file.path, "its code sections share addresses until it is linked")
    firsts, sizes = np.array(code, np.uint64).reshape(-1, 2).T.copy()
    ones = np.ones(len(code), np.uint32)
    return IntervalTree.of_intervals(firsts, last_addresses(firsts, sizes), ones)


def _overlap(ranges: Iterable[tuple[int, int]]) -> bool:
    return any(start + size > later for (start, size), (later, _) in pairwise(ranges))


def _sections(file: ElfFile) -> DwarfSections:
    return DwarfSections(file.dwarf_sections(), file.order == ">")
