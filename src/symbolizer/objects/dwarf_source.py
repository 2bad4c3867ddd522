"""An ELF binary's names: from its symbol tables, its DWARF and Go's table."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from symbolizer.columns.arrays import U64
from symbolizer.errors import FileError, TransientErrors, blame, is_transient
from symbolizer.files import Descriptor
from symbolizer.locks import ForkSafeLock
from symbolizer.model.names import NO_SYMBOLS, Names, NameSource, NameTree
from symbolizer.model.object_file import FunctionSymbols, Linking, ObjectFile
from symbolizer.model.provenance import Attempt
from symbolizer.native.tree import EMPTY_TREE
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.golang import GoProgram, may_be_go
from symbolizer.objects.interface import KnownFile, SourceFiles, SourceState

if TYPE_CHECKING:
    from symbolizer.objects.lines import LineSource

log = logging.getLogger(__name__)

_LARGE_SYMBOL_TABLE = 1 << 19
_BYTES_PER_BINARY, _BYTES_PER_SYMBOL = 6000, 70
"""What the objects and the arrays take, without the file's head and the text of the names."""


class _Symbols:
    """A binary's functions, and the damage that was met in its files.

    The source of lines refers to this and not to its owner. In a cycle, a large index would
    outlive its use until the garbage collector came by.
    """

    def __init__(self, files: SourceFiles) -> None:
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
        if self._symbols and isinstance(names := self._symbols.table, Names):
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
                log.warning("%s", error)
                self.problems.append(Attempt(error.path, error.cause))


class DwarfSource:
    """A `SymbolSource`."""

    def __init__(self, files: SourceFiles) -> None:
        self._files, self._symbols = files, _Symbols(files)
        self._lock = ForkSafeLock()
        self._supplement: KnownFile | None = None
        self._lines: LineSource | NameTree | None = None

    def functions(self) -> NameTree:
        return self._symbols.functions()

    def lines(self) -> NameSource:
        if (lines := self._lines) is None:
            with self._lock:
                transient_errors = TransientErrors()
                with self._symbols.noting_damage():
                    lines = self._lines or self._open_lines()
                lines = lines or self.functions()
                if not transient_errors.occurred:
                    self._lines = lines
                    self._files.grew()
        return lines if isinstance(lines, NameTree) else lines.finished or lines

    def all_lines(self) -> NameTree:
        lines = self.lines()
        return lines if isinstance(lines, NameTree) else cast("LineSource", lines).whole()

    def expect_only(self, link_addresses: U64) -> None:
        self.lines()
        if self._lines and not isinstance(self._lines, NameTree):
            self._lines.index_only(link_addresses)

    def state(self) -> SourceState:
        symbols = self._symbols
        used = [self._supplement.used] if self._supplement else []
        if (lines := self._lines) is None or isinstance(lines, NameTree):
            return SourceState(
                symbols.memory, used, symbols.problems, descriptors=len(symbols.held)
            )
        index = lines.index
        return SourceState(
            memory=symbols.memory + (index.size if index else 0),
            further_files=[*used, *lines.split_files_used],
            problems=[*symbols.problems, *lines.problems],
            discriminators=index.discriminators if index else EMPTY_TREE,
            descriptors=len(symbols.held) + lines.is_mapped,
        )

    def _open_lines(self) -> "LineSource | None":
        symbols, known_files = self._symbols, (self._files.debug, self._files.binary)
        holder = next((known for known in known_files if known and known.file.has_dwarf), None)
        if holder is None and symbols.go is None:
            return None
        from symbolizer.objects.lines import IndexInputs, LineSource

        dwarf = ElfFile.of(holder.file) if holder else None
        if holder:
            self._find_supplement(holder)
        inputs = IndexInputs(
            file=symbols.elf,
            debug_file=symbols.debug,
            symbols=symbols.functions,
            dwarf=dwarf,
            shift=prelink_shift(symbols.elf, dwarf) if dwarf else 0,
            supplement=ElfFile.of(self._supplement.file) if self._supplement else None,
            go=symbols.go,
        )
        return LineSource(inputs, self._files)

    def _find_supplement(self, holder: KnownFile) -> None:
        self._supplement, tried = self._files.finder.supplement(holder)
        if tried and not self._supplement:
            self._symbols.problems += tried
            log.warning(
                "%s: its shared debug file %s is missing or from another build, "
                "so some inlined frames have no names",
                holder.file.path,
                tried[0].place,
            )


def prelink_shift(file: ObjectFile, debug: ObjectFile) -> int:
    """How far prelink moved a file after its debug file was split off."""
    ours, theirs = ({s.name: s.address for s in one.sections} for one in (file, debug))
    if ".text" in ours and ".text" in theirs:
        return ours[".text"] - theirs[".text"]
    is_linked = file.linking is not Linking.UNLINKED and file.segments and debug.segments
    return file.segments[0].address - debug.segments[0].address if is_linked else 0
