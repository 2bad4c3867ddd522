"""Builds the index of a binary's lines from its DWARF, Go table and symbols."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import NONE, U32, U64, Indexes, last_addresses
from symbolizer.columns.ids import ascending, groups, present
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError
from symbolizer.model.names import NameTree
from symbolizer.model.object_file import Linking
from symbolizer.model.provenance import Attempt
from symbolizer.native.dwarf import Dwarf, DwarfSections
from symbolizer.native.inlines import Joiner, Spans
from symbolizer.native.tree import EMPTY_TREE, IntervalTree
from symbolizer.objects.binary import BinaryFiles, names_of
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.frame_table import FrameTable, demangled
from symbolizer.objects.index import Index, Origin
from symbolizer.objects.lines import IndexInputs
from symbolizer.objects.split import SplitFiles
from symbolizer.threads import thread_pool, used_behind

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


class Indexer:
    """One build. Damage in one source leaves the others, and is noted in the index."""

    def __init__(self, inputs: IndexInputs, files: BinaryFiles, *, demangles: bool) -> None:
        self._inputs, self._settings, self._demangles = inputs, files.settings, demangles
        self._split_files = SplitFiles(files)
        self._damage: list[Attempt] = []
        self._held = inputs.symbols.held
        """Reading the symbols lets go of these descriptors, perhaps before the DWARF is read."""

    def build(self, link_addresses: U64 | None, *, earlier: Index | None, is_last: bool) -> Index:
        """An index that answers for these addresses and the earlier one's; with None, for all."""
        try:
            self._report(0)
            with thread_pool(1) as meanwhile:
                if self._held:  # or else they have been read
                    meanwhile.submit(self._inputs.symbols.functions)
                dwarf = self._open_dwarf()
            return self._index(dwarf, self._plan(dwarf, link_addresses, earlier, is_last))
        finally:
            self._report(1)

    def _plan(
        self, dwarf: Dwarf, link_addresses: U64 | None, earlier: Index | None, is_last: bool
    ) -> Plan:
        """Partial indexes are made until they would have cost half as much as a whole one."""
        given = self._inputs
        owners = _owners(dwarf, given.go.functions if given.go else None)
        whole = Plan(owners.starts[: len(owners.values)], owners.values)
        total = _size_of(dwarf, whole.owners)
        # Expanding is half of the work, and a further request would have to do it again.
        is_compressed = any(file.has_compressed_dwarf for file in given.line_files)
        if link_addresses is None or total < ALWAYS_WHOLE_BYTES or (is_compressed and not is_last):
            return whole
        if _size_of(dwarf, owners.lookup(link_addresses)) >= total * _MOST_WORK_ON_PARTS:
            return whole
        symbols = given.symbols.functions().tree
        starts = ascending(np.concatenate([whole.starts, symbols.starts[: len(symbols.values)]]))
        is_wanted = earlier.tree.lookup(starts) != NONE if earlier else np.zeros(len(starts), bool)
        is_wanted[np.searchsorted(starts, link_addresses, side="right") - 1] = True
        units = np.full(len(starts), NONE, np.uint32)
        units[is_wanted] = owners.lookup(starts[is_wanted])
        work = (earlier.origin.partial_work if earlier else 0) + _size_of(dwarf, units) / total
        if work >= _MOST_WORK_ON_PARTS:
            return whole
        is_edge = np.append(True, is_wanted[1:] | is_wanted[:-1])
        work += _WORK_TO_EXPAND_AGAIN if is_compressed else _WORK_TO_REOPEN
        return Plan(starts[is_edge], units[is_edge], work)

    def _origin(self, dwarf: Dwarf, plan: Plan) -> Origin:
        given, decoded = self._inputs, _size_of(dwarf, plan.owners)
        if dwarf.damaged and given.dwarf:
            outcome = f"damaged or oversized DWARF units have no lines: {dwarf.damaged}"
            self._damage.append(Attempt(os.fspath(given.dwarf.path), outcome))
        # Reading all of the files lets their copies use the index.
        most = max(_ALWAYS_HASHED_BYTES, _HASHED_PER_DECODED_BYTE * decoded)
        may_hash_large = not plan.work and sum(file.size for file in given.line_files) <= most
        return Origin(
            stamps=given.stamps,
            digest="" if self._damage else given.digest(may_hash_large=may_hash_large),
            split_states=list(self._split_files.states.values()),
            problems=[*self._damage, *dict.fromkeys(self._split_files.problems)],
            partial_work=plan.work,
        )

    def _open_dwarf(self) -> Dwarf:
        given = self._inputs
        sections, supplement, code = DwarfSections({}, big_endian=False), None, EMPTY_TREE
        with self._noting_damage():
            if given.dwarf:
                code, sections = _code_of(given.dwarf), given.dwarf.dwarf_sections()
            if given.supplement:
                supplement = given.supplement.dwarf_sections()
        return Dwarf(sections, supplement, code, given.shift)

    def _index(self, dwarf: Dwarf, plan: Plan) -> Index:
        """Each batch of units is joined, freed and demangled while the next is being decoded."""
        symbols, batches = self._inputs.symbols.functions(), _batches(dwarf, plan)
        names, details, spellings = names_of(symbols), self._settings.reads_columns, []
        with (
            Joiner(plan.starts, plan.owners, symbols.tree, names.raw_names, details) as joiner,
            thread_pool(1) as demangler,
            thread_pool(1) as hasher,
        ):

            def join(pieces: U32) -> None:
                joiner.add(pieces)
                if self._demangles:
                    spellings.append(demangler.submit(demangled, joiner.new_names()))

            with used_behind(join, most_waiting=2) as hand_over:
                for number, pieces in enumerate(batches):
                    self._report(0.4 + 0.5 * number / len(batches))
                    self._decode(dwarf, ascending(plan.owners[pieces]), joiner)
                    hand_over(pieces)
                self._report(0.9)
                dwarf.close()
                origin = hasher.submit(self._origin, dwarf, plan)
            joined = joiner.finish()
        functions = Strings.concatenate([spelling.result() for spelling in spellings])
        table = FrameTable.of_joined(joined, names, functions)
        return Index(joined.rows, joined.discriminators, table, origin.result())

    def _decode(self, dwarf: Dwarf, units: U32, joiner: Joiner) -> None:
        go_unit = len(dwarf.units)
        in_dwarf = units[units < go_unit]
        for number in in_dwarf[dwarf.units["is_skeleton"][in_dwarf] != 0].tolist():
            self._split_files.attach(dwarf, number)
        dwarf.decode(in_dwarf, joiner)
        if self._inputs.go and go_unit in units:
            with self._noting_damage():
                self._inputs.go.decode(joiner, go_unit)

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            if isinstance(error.__cause__, OSError):  # it may pass, so no index should keep it
                raise
            self._damage.append(Attempt(error.path, error.cause))

    def _report(self, share: float) -> None:
        self._settings.progress(f"Indexing {self._inputs.file.path.name}", round(100 * share), 100)


def lines_of_one_function(
    file: ElfFile, symbol: NameTree, *, with_columns: bool
) -> NameTree | None:
    """For a file of one unit, whose index is not worth keeping. None if it needs an `Indexer`."""
    dwarf = Dwarf(file.dwarf_sections(), None, code=symbol.tree, shift=0)
    if any(file.debug_links) or dwarf.units["is_skeleton"].tolist() != [False]:
        return None
    names, everywhere, first = names_of(symbol), np.zeros(1, np.uint64), np.zeros(1, np.uint32)
    with Joiner(everywhere, first, symbol.tree, names.raw_names, with_columns) as joiner:
        dwarf.decode(units=first, joiner=joiner)
        joiner.add(pieces=first)
        joined = joiner.finish()
    return None if dwarf.damaged else NameTree(joined.rows, FrameTable.of_joined(joined, names))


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


def _sizes(dwarf: Dwarf, units: U32) -> Indexes:
    """For each of `_owners`' units, how much DWARF it has if it is among these, or else 0."""
    sizes = np.zeros(len(dwarf.units) + 2, np.int64)
    chosen = present(units, len(dwarf.units))
    facts = dwarf.units[chosen]
    sizes[chosen] = np.where(facts["is_skeleton"], _SPLIT_UNIT_BYTES, facts["size"])
    return sizes


def _size_of(dwarf: Dwarf, units: U32) -> int:
    return int(_sizes(dwarf, units).sum())


def _batches(dwarf: Dwarf, plan: Plan) -> list[U32]:
    """The pieces of the plan whose units are decoded together, in the order of those units."""
    pieces = np.flatnonzero(plan.owners != NONE).astype(np.uint32)
    pieces = pieces[np.argsort(plan.owners[pieces], kind="stable")]
    batch_of_unit = np.cumsum(_sizes(dwarf, plan.owners)) // _BYTES_PER_BATCH
    return [pieces[places] for _, places in groups(batch_of_unit[plan.owners[pieces]])]


def _code_of(file: ElfFile) -> IntervalTree:
    """1 at each link-time address of code, and 0 elsewhere."""
    code = sorted((s.address, s.size) for s in file.sections if s.is_code and s.size)
    overlaps = (start + size > later for (start, size), (later, _) in pairwise(code))
    if file.linking is Linking.UNLINKED and any(overlaps):
        raise FileError(file.path, "its code sections share addresses until it is linked")
    firsts, sizes = np.array(code, np.uint64).reshape(-1, 2).T.copy()
    ones = np.ones(len(code), np.uint32)
    return IntervalTree.of_intervals(firsts, last_addresses(firsts, sizes), ones)
