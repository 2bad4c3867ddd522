"""Builds the index of a binary's lines from its DWARF, Go table and symbols."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import xxhash

import symbolizer
from symbolizer.columns.arrays import NONE, U32, U64, Indexes, last_addresses
from symbolizer.columns.ids import present
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError, blame
from symbolizer.locks import lazy_property
from symbolizer.model.names import Names, NameTree
from symbolizer.model.object_file import Linking, ObjectFile
from symbolizer.model.provenance import Attempt
from symbolizer.native.dwarf import Dwarf, DwarfSections, open_dwarf
from symbolizer.native.inlines import DecodedUnits, Joined, Spans, join
from symbolizer.native.tree import EMPTY_TREE, IntervalTree
from symbolizer.progress import Progress
from symbolizer.symbols.frame_table import FrameTable, FunctionStarts, demangled
from symbolizer.symbols.index import VERSION, Index
from symbolizer.symbols.split import SplitFiles

if TYPE_CHECKING:
    from symbolizer.symbols.golang import GoProgram

ALWAYS_WHOLE_BYTES = 16 << 20
"""With less DWARF than this, or a batch that touches this share of it, all units are decoded."""
WHOLE_FROM_SHARE = 1 / 2
_BYTES_PER_CALL = 32 << 20
_SPLIT_UNIT_BYTES = 256 << 10
"""A guess at the size of a `.dwo` file, which is not known until it is read."""
_HASHED_WHOLE_BYTES = 4 << 20


@dataclass(frozen=True, eq=False)
class IndexInputs:
    """All that goes into one binary's index, but for its split files."""

    file: ObjectFile
    symbols: NameTree
    dwarf: ObjectFile | None
    shift: int
    """What to add to an address in `dwarf` to get that in `file`."""
    supplement: ObjectFile | None
    go: "GoProgram | None"

    @property
    def symbol_table(self) -> Names:
        assert isinstance(self.symbols.table, Names)
        return self.symbols.table

    @lazy_property
    def files(self) -> list[ObjectFile]:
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


@dataclass(eq=False)
class Indexer:
    """One build. Damage in one source leaves the others, and is noted in the index."""

    inputs: IndexInputs
    split_files: SplitFiles
    progress: Progress
    _damage: list[Attempt] = field(default_factory=list)

    def build(self, link_addresses: U64 | None) -> Index:
        """An index that answers at least for these addresses, or with None for all."""
        try:
            self._report(0)
            with blame(self.inputs.file.path):
                return self._build(link_addresses)
        finally:
            self._report(1)

    def _build(self, link_addresses: U64 | None) -> Index:
        given = self.inputs
        with ExitStack() as keeping_units:
            with self._open_dwarf() as dwarf:
                # Two more units follow DWARF's: Go's, and one that stays empty.
                go_unit = len(dwarf.units)
                decoded = keeping_units.enter_context(DecodedUnits(go_unit + 2))
                owners = _owners(dwarf.claims, given.go.functions if given.go else None, go_unit)
                starts, known = self._wanted(dwarf, owners, link_addresses)
                self._decode(dwarf, present(known, go_unit), decoded)
            with self._noting_damage():
                if given.go and (known == go_unit).any():
                    given.go.decode(decoded, go_unit)
            joined, functions = self._join(decoded, starts, known)
        self._report(0.9)
        rows, symbols = joined.symbol_rows["row"].copy(), joined.symbol_rows["symbol"]
        starts_by_row = FunctionStarts(rows, given.symbol_table.all_starts[symbols])
        return Index(
            joined.rows,
            joined.discriminators,
            FrameTable(joined.frames, joined.raw_names, functions, joined.files, starts_by_row),
            not (known == NONE).any(),
            self.split_files.split_states,
            [*self._damage, *dict.fromkeys(self.split_files.problems)],
            given.stamp if self._damage else None,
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

    def _wanted(
        self, dwarf: Dwarf, owners: IntervalTree, link_addresses: U64 | None
    ) -> tuple[U64, U32]:
        """Pieces of the address space, each with its owner, or `NONE` if it is left for later."""
        sizes, symbols = _sizes(dwarf), self.inputs.symbols.tree
        starts = owners.starts[: len(owners.values)]
        total = sizes[present(owners.values, len(sizes))].sum()
        if link_addresses is None or total < ALWAYS_WHOLE_BYTES:
            return starts, owners.values
        touched = present(owners.lookup(link_addresses), len(sizes))
        if sizes[touched].sum() >= total * WHOLE_FROM_SHARE:
            return starts, owners.values
        starts = np.sort(
            np.concatenate([starts, symbols.starts[: len(symbols.values)]]), kind="stable"
        )
        starts = starts[np.append(True, starts[1:] != starts[:-1])]
        known = np.full(len(starts), NONE, np.uint32)
        asked = np.searchsorted(starts, link_addresses, side="right") - 1
        known[asked] = owners.lookup(starts[asked])
        return starts, known

    def _decode(self, dwarf: Dwarf, units: U32, decoded: DecodedUnits) -> None:
        calls = np.cumsum(_sizes(dwarf)[units]) // _BYTES_PER_CALL
        batches = np.split(units, np.flatnonzero(np.diff(calls)) + 1)
        for done, batch in enumerate(batches):
            self._report(0.4 + 0.3 * done / len(batches))
            for number in batch.tolist():
                if dwarf.units[number].dwo_name:
                    self.split_files.attach(dwarf, number)
            dwarf.decode(batch, decoded)
        self._report(0.7)

    def _join(self, decoded: DecodedUnits, starts: U64, owners: U32) -> tuple[Joined, Strings]:
        """With the demangled names, which another thread makes while C goes on."""
        from concurrent.futures import ThreadPoolExecutor

        given, parts = self.inputs, []
        with ThreadPoolExecutor(1) as pool:
            joined = join(
                *(decoded, starts, owners, given.symbols.tree, given.symbol_table.raw_names),
                lambda names: parts.append(pool.submit(demangled, names)),
            )
            return joined, Strings.concatenate([part.result() for part in parts])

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


def _owners(claims: Spans, go_functions: Spans | None, go_unit: int) -> IntervalTree:
    """The unit that describes each address. Of units with one inline function, the first wins."""
    firsts, lasts, numbers = (column[::-1].copy() for column in claims)
    if go_functions and len(go_functions.firsts):
        firsts = np.append(go_functions.firsts[0], firsts)
        lasts = np.append(go_functions.lasts[-1], lasts)
        numbers = np.append(np.uint64(go_unit), numbers)
    return IntervalTree.of_intervals(firsts, lasts, numbers.astype(np.uint32), gap=go_unit + 1)


def _sizes(dwarf: Dwarf) -> Indexes:
    return np.array([_SPLIT_UNIT_BYTES if u.dwo_name else u.size for u in dwarf.units], int)


def _code_of(file: ObjectFile) -> IntervalTree:
    """1 at each link-time address of code, and 0 elsewhere."""
    code = sorted((s.address, s.size) for s in file.sections if s.is_code and s.size)
    if file.linking is Linking.UNLINKED and _overlap(code):
        raise FileError(file.path, "its code sections share addresses until it is linked")
    firsts, sizes = np.array(code, np.uint64).reshape(-1, 2).T.copy()
    ones = np.ones(len(code), np.uint32)
    return IntervalTree.of_intervals(firsts, last_addresses(firsts, sizes), ones)


def _overlap(ranges: Iterable[tuple[int, int]]) -> bool:
    return any(start + size > later for (start, size), (later, _) in pairwise(ranges))


def _sections(file: ObjectFile) -> DwarfSections:
    return DwarfSections(file.dwarf_sections(), file.order == ">")
