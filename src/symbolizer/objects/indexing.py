"""Builds the index of a binary's lines from its DWARF, Go table and symbols."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash

import symbolizer
from symbolizer.columns.arrays import NONE, U32, U64, Indexes, last_addresses
from symbolizer.columns.ids import present
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError, blame
from symbolizer.locks import lazy_property
from symbolizer.model.names import Names, NameTree
from symbolizer.model.object_file import Linking
from symbolizer.model.provenance import Attempt
from symbolizer.native.dwarf import Dwarf, DwarfSections, open_dwarf
from symbolizer.native.inlines import DecodedUnits, Joined, Joiner, Spans
from symbolizer.native.tree import EMPTY_TREE, IntervalTree
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.frame_table import FrameTable, FunctionStarts, demangled
from symbolizer.objects.index import VERSION, Index
from symbolizer.objects.index_plan import Earlier, Plan, plan_index
from symbolizer.objects.split import SplitFiles
from symbolizer.settings import Progress
from symbolizer.threads import one_behind

if TYPE_CHECKING:
    from symbolizer.objects.golang import GoProgram

DEMANGLED_FROM = 4096
"""An index that is built for this many addresses keeps its names demangled too."""
_BYTES_PER_BATCH = 16 << 20
_SPLIT_UNIT_BYTES = 256 << 10
"""A guess at the size of a `.dwo` file, which is not known until it is read."""
_HASHED_WHOLE_BYTES = 4 << 20


@dataclass(frozen=True, eq=False)
class IndexInputs:
    """All that goes into one binary's index, but for its split files."""

    file: ElfFile
    symbols: NameTree
    dwarf: ElfFile | None
    shift: int
    """What to add to an address in `dwarf` to get that in `file`."""
    supplement: ElfFile | None
    go: "GoProgram | None"

    @property
    def symbol_table(self) -> Names:
        assert isinstance(self.symbols.table, Names)
        return self.symbols.table

    @lazy_property
    def files(self) -> list[ElfFile]:
        return [file for file in (self.dwarf, self.supplement, self.go and self.file) if file]

    @lazy_property
    def key(self) -> str:
        """The build-id, and a hash that changes with any of the sources."""
        layouts = [(file.build_id, file.size, file.sections) for file in self.files]
        facts = VERSION, symbolizer.__version__, sys.byteorder, self.shift, layouts
        digest = xxhash.xxh3_128(repr(facts).encode())
        tree, names = self.symbols.tree, self.symbol_table.raw_names
        for array in (tree.starts, tree.values, names.sizes, names.join()):
            digest.update(array.data)
        for file in self.files:
            if not file.build_id or file.size <= _HASHED_WHOLE_BYTES:
                for chunk in file.chunks():
                    digest.update(chunk.data)
        return (
            f"{self.file.build_id.hex() if self.file.build_id else 'content'}-{digest.hexdigest()}"
        )

    @property
    def stamp(self) -> str:
        """Changes when a source is rewritten, though its id and layout stay."""
        return repr([file.stamp for file in self.files])


class _Batch(NamedTuple):
    """Units that are decoded together, and the pieces of the plan that they own."""

    units: U32
    pieces: U32


@dataclass(eq=False)
class Indexer:
    """One build. Damage in one source leaves the others, and is noted in the index."""

    inputs: IndexInputs
    split_files: SplitFiles
    progress: Progress
    _damage: list[Attempt] = field(default_factory=list)

    def build(self, link_addresses: U64, earlier: Earlier | None) -> Index:
        """An index that answers at least for these addresses, and those of the earlier one."""
        try:
            self._report(0)
            with blame(self.inputs.file.path):
                return self._build(link_addresses, earlier)
        finally:
            self._report(1)

    def _build(self, link_addresses: U64, earlier: Earlier | None) -> Index:
        given, demangles = self.inputs, len(link_addresses) >= DEMANGLED_FROM
        with self._open_dwarf() as dwarf:
            plan = plan_index(
                link_addresses,
                earlier,
                owners=_owners(dwarf, given.go.functions if given.go else None),
                unit_sizes=_sizes(dwarf),
                symbols=given.symbols.tree,
                is_compressed=any(file.has_compressed_dwarf for file in given.files),
            )
            joined, functions = self._join(dwarf, plan, demangles=demangles)
        self._report(0.9)
        rows, symbols = joined.symbol_rows["row"].copy(), joined.symbol_rows["symbol"]
        starts_by_row = FunctionStarts(rows, given.symbol_table.all_starts[symbols])
        return Index(
            joined.rows,
            joined.discriminators,
            FrameTable(joined.frames, joined.raw_names, functions, joined.files, starts_by_row),
            not (plan.owners == NONE).any(),
            self.split_files.split_states,
            [*self._damage, *dict.fromkeys(self.split_files.problems)],
            given.stamp if self._damage else None,
            plan.work,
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
                plan.starts, plan.owners, given.symbols.tree, given.symbol_table.raw_names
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
