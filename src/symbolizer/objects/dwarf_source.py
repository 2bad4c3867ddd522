"""An ELF binary's names: from its symbol tables, its DWARF and Go's table."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symbolizer.columns.arrays import U32, U64
from symbolizer.columns.ids import ascending, renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.errors import FileError, TransientErrors, blame, is_transient
from symbolizer.files import Descriptor
from symbolizer.locks import ForkSafeLock
from symbolizer.model.names import NO_NAMES, NO_SYMBOLS, NameSource, NameTable, NameTree
from symbolizer.model.object_file import FunctionSymbols, Linking, ObjectFile
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.native.tree import EMPTY_TREE, IntervalTree
from symbolizer.objects.binary import Binary, BinaryFiles, names_of
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.golang import GoProgram, may_be_go

if TYPE_CHECKING:
    from symbolizer.objects.lines import LineSource

log = logging.getLogger(__name__)

_LARGE_SYMBOL_TABLE = 1 << 19
_BYTES_PER_BINARY, _BYTES_PER_SYMBOL = 6000, 70
"""What the objects and the arrays take, without the file's head and the text of the names."""


class BinarySymbols:
    """A binary's functions, and the damage that was met in its files.

    The source of lines refers to this and not to its owner. In a cycle, a large index would
    outlive its use until the garbage collector came by.
    """

    def __init__(self, files: BinaryFiles) -> None:
        self.elf, self._grew = ElfFile.of(files.binary.file), files.grew
        self.debug = ElfFile.of(files.debug.file) if files.debug else None
        self.problems: list[Attempt] = []
        self._lock = ForkSafeLock()
        self.go: GoProgram | None = None
        self._symbols: NameTree | None = None
        self.held: list[Descriptor | None] = []
        if self._has_many_symbols():
            # An index of lines may make them needless. They stay readable, though the paths go.
            self.held = [file.hold() for file in (self.elf, self.debug) if file]
        else:
            self._symbols = self._read_symbols()

    def functions(self) -> NameTree:
        if self._symbols:
            return self._symbols
        with self._lock:
            transient_errors, symbols = TransientErrors(), NO_SYMBOLS
            with self.noting_damage():
                symbols = self._symbols or self._read_symbols()
            if not transient_errors.occurred:
                self._symbols, self.held = symbols, []
                self._grew()
            return symbols

    @property
    def memory(self) -> int:
        memory = _BYTES_PER_BINARY + len(self.elf.content.head)
        if self._symbols:
            names = names_of(self._symbols)
            memory += _BYTES_PER_SYMBOL * len(names) + len(names.raw_names.blob)
        return memory + (len(self.go.table.data) if self.go else 0)

    def _has_many_symbols(self) -> bool:
        """Beside DWARF. Go's table is read with the symbols, and its lines need it."""
        holder = self.debug or self.elf
        table = holder.section(".symtab")
        if table is None or table.size < _LARGE_SYMBOL_TABLE or table.size > holder.size:
            return False
        return holder.has_dwarf and not may_be_go(self.elf)

    def _read_symbols(self) -> NameTree:
        """Raises `FileError` only for the binary's own symbol tables."""
        symbols = self._chosen_symbols()
        with self.noting_damage():
            if go := GoProgram.of(self.elf):
                symbols, self.go = go.beneath(symbols), go
        return symbols

    def _chosen_symbols(self) -> NameTree:
        """Each of these steps lets go of what it read, which may be tens of megabytes."""
        if (merged := self._merged_symbols()) is None:
            return NO_SYMBOLS
        boundaries = self.elf.function_starts() if 0 in merged.size else None
        with blame(self.elf.path):
            return NameTree.of_functions(merged, boundaries)

    def _merged_symbols(self) -> FunctionSymbols | None:
        own, from_debug = self.elf.functions(), []
        with self.noting_damage():
            if debug := self.debug or self.elf.mini_debug_info():
                shift = prelink_shift(self.elf, debug)
                from_debug = [part.shifted(shift) for part in debug.functions()]
        # A binary that was stripped only of its DWARF has the same table as its debug file.
        from_debug = [part for part in from_debug if not any(map(part.is_like, own))]
        parts = own + from_debug + self.elf.stubs()
        return FunctionSymbols.concatenate(parts) if parts else None

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            with blame(self.elf.path):
                yield
        except FileError as error:
            if not is_transient(error):
                self.note_damage(error)

    def note_damage(self, error: FileError, consequence: str = "") -> None:
        log.warning("%s%s", error, consequence)
        self.problems.append(Attempt(error.path, error.cause))


class DwarfBinary(Binary):
    def __init__(self, files: BinaryFiles) -> None:
        super().__init__(files)
        self._symbols, self._lock = BinarySymbols(files), ForkSafeLock()
        self._lines: LineSource | None = None
        self._has_sought_lines = False
        self._unlisted: tuple[NameTree, IntervalTree | None] | None = None
        """Some symbols, and what `_unlisted_functions` makes of them."""

    @property
    def symbols(self) -> NameTree:
        return self._symbols.functions()

    def all_lines(self) -> NameTree:
        lines = self._line_source()
        return lines.cover(None, is_last=True) if lines else self.symbols

    @property
    def memory(self) -> int:
        index = self._lines and self._lines.index
        return self._symbols.memory + (index.size if index else 0)

    def source(self, *, lines: bool) -> NameSource:
        if lines:
            found = self._line_source()
            return (found.finished or found) if found else self.symbols
        symbols = self._symbols.functions()
        if self._unlisted is None or self._unlisted[0] is not symbols:
            self._unlisted = symbols, self._unlisted_functions(symbols)
        _, unlisted = self._unlisted
        return _WithDwarfFunctions(self, symbols, unlisted) if unlisted else symbols

    def expect_only(self, link_addresses: U64) -> None:
        if lines := self._line_source():
            lines.index_only(link_addresses)

    @property
    def discriminators(self) -> IntervalTree:
        index = self._lines and self._lines.index
        return index.discriminators if index else EMPTY_TREE

    @property
    def descriptors(self) -> int:
        return len(self._symbols.held) + bool(self._lines and self._lines.is_mapped)

    def used_files(self, *, lines: bool) -> list[UsedFile]:
        used = super().used_files(lines=lines)
        return [*used, *self._lines.used_files] if lines and self._lines else used

    def problems(self) -> list[Attempt]:
        of_lines = self._lines.problems if self._lines else ()
        return [*self._files.tried, *self._symbols.problems, *of_lines]

    def _unlisted_functions(self, symbols: NameTree) -> IntervalTree | None:
        """1 in each function that has unwind rules but no symbol, as after `--discard-all`.

        None if there is no such function, or no DWARF that could name it.
        """
        with suppress(FileError):
            if (self.debug_file or self.file).has_dwarf and (text := self.file.section(".text")):
                starts = ascending(np.append(self.file.function_starts(), np.uint64(0)))
                in_text = starts - np.uint64(text.address) < text.size
                # The rules of a signal's trampoline start one byte before it.
                rows = symbols.tree.lookup(starts) | symbols.tree.lookup(starts + np.uint64(1))
                if (is_unlisted := in_text & (rows == 0) & (starts != 0)).any():
                    return IntervalTree.of_segments(starts, is_unlisted.astype(np.uint32))
        return None

    def _line_source(self) -> "LineSource | None":
        if self._has_sought_lines:
            return self._lines
        with self._lock:
            transient_errors, lines = TransientErrors(), self._lines
            if not self._has_sought_lines:
                with self._symbols.noting_damage():
                    lines = self._open_lines()
            if not transient_errors.occurred:
                self._lines, self._has_sought_lines = lines, True
                self._files.grew()
            return lines

    def _open_lines(self) -> "LineSource | None":
        if not (self._files.dwarf_holder or self._symbols.go):
            return None
        from symbolizer.objects.lines import LineSource

        return LineSource(self._files, self._symbols)


class _WithDwarfFunctions(NamedTuple):
    """A `NameSource` of functions, which reads the DWARF only once an address needs it."""

    binary: Binary
    symbols: NameTree
    unlisted: IntervalTree

    def lookup(self, addresses: U64, bias: int) -> tuple[U32, NameTable]:
        rows, table = self.symbols.lookup(addresses, bias)
        are_named = np.count_nonzero(rows) == len(rows)  # several times as quick as `all`
        if are_named or not self.unlisted.lookup(addresses[rows == 0], bias).any():
            return rows, table
        rows, table = self.binary.source(lines=True).lookup(addresses, bias)
        distinct, rows = renumber(np.append(rows, np.uint32(0)), len(table))
        names = table.take(distinct)
        # Only the function that holds the code is kept, as a symbol would give it.
        is_named = names.holders() < len(names.raw_names)
        outermost = names.chains.items[names.chains.starts[1:][is_named] - np.uint64(1)]
        holders = replace(
            names,
            chains=Ragged.of_lengths(is_named.astype(np.uint32), outermost),
            file=np.zeros_like(names.file),
            line=np.zeros_like(names.line),
            files=NO_NAMES.files,
            column=None,
            start_line=None,
        )
        return (rows * is_named[rows])[:-1], holders


def prelink_shift(file: ObjectFile, debug: ObjectFile) -> int:
    """How far prelink moved a file after its debug file was split off."""
    ours, theirs = ({s.name: s.address for s in one.sections} for one in (file, debug))
    if ".text" in ours and ".text" in theirs:
        return ours[".text"] - theirs[".text"]
    is_linked = file.linking is not Linking.UNLINKED and file.segments and debug.segments
    return file.segments[0].address - debug.segments[0].address if is_linked else 0
