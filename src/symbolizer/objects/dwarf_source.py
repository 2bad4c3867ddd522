"""An ELF binary's names: from its symbol tables, its DWARF and Go's table."""

import logging
from typing import TYPE_CHECKING

import numpy as np

from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError, TransientErrors, blame, is_transient
from symbolizer.locks import ForkSafeLock
from symbolizer.model.names import NO_SYMBOLS, Names, NameSource, NameTree
from symbolizer.model.object_file import FunctionSymbols, Linking, ObjectFile
from symbolizer.model.provenance import Attempt
from symbolizer.objects.elf import ElfFile, JittedFile
from symbolizer.objects.finder import KnownFile
from symbolizer.objects.golang import GoProgram
from symbolizer.objects.interface import SourceFiles, SourceState
from symbolizer.objects.symtab import source_of

if TYPE_CHECKING:
    from symbolizer.objects.lines import LineSource

log = logging.getLogger(__name__)

_BYTES_PER_BINARY, _BYTES_PER_SYMBOL = 6000, 70
"""What the objects and the arrays take, without the file's head and the text of the names."""


class DwarfSource:
    """A `SymbolSource`."""

    def __init__(self, files: SourceFiles) -> None:
        self._files, self._elf = files, ElfFile.of(files.binary.file)
        self._problems: list[Attempt] = []
        self._go: GoProgram | None = None
        self._symbols = self._read_symbols()
        self._lock = ForkSafeLock()
        self._supplement: KnownFile | None = None
        self._lines: LineSource | None = None
        self._finished: NameTree | None = None

    def functions(self) -> NameTree:
        return self._symbols

    def lines(self) -> NameSource:
        if self._finished:
            return self._finished
        if self._lines is None:
            with self._lock:
                transient_errors, opened = TransientErrors(), self._lines
                try:
                    with blame(self._elf.path):
                        opened = opened or self._open_lines()
                except FileError as error:
                    self._note_damage(error)
                if transient_errors.occurred:
                    return opened or self._symbols
                self._lines = opened
        if self._lines is None:
            self._finished = self._symbols
        elif (known := self._lines.known) and known.is_complete:
            self._finished = known.source
        else:
            return self._lines
        return self._finished

    def state(self) -> SourceState:
        names = self._symbols.table
        assert isinstance(names, Names)
        memory = _BYTES_PER_BINARY + len(self._elf.content.head)
        memory += _BYTES_PER_SYMBOL * len(names) + len(names.raw_names.blob)
        if self._go:
            memory += len(self._go.table.data)
        used = [self._supplement.used] if self._supplement else []
        if self._lines is None or (known := self._lines.known) is None:
            return SourceState(memory, used, self._problems)
        return SourceState(
            memory=memory + known.size,
            further_files=[*used, *known.split_files],
            problems=[*self._problems, *known.problems],
            discriminators=known.discriminators,
        )

    def _read_symbols(self) -> NameTree:
        """Raises `FileError` only for the binary's own symbol tables."""
        own, from_debug = self._elf.functions(), []
        try:
            debug = self._files.debug.file if self._files.debug else self._elf.mini_debug_info()
            if debug:
                shift = _prelink_shift(self._elf, debug)
                from_debug = [part.shifted(shift) for part in debug.functions()]
        except FileError as error:
            self._note_damage(error)
        symbols = NO_SYMBOLS
        if parts := own + from_debug + self._elf.stubs():
            merged = FunctionSymbols.concatenate(parts)
            boundaries = self._elf.function_starts() if 0 in merged.size else None
            with blame(self._elf.path):
                symbols = source_of(merged, boundaries)
        try:
            if go := GoProgram.of(self._elf):
                symbols, self._go = go.beneath(symbols), go
        except FileError as error:
            self._note_damage(error)
        return symbols

    def _open_lines(self) -> "LineSource | None":
        binary, debug, finder, settings = self._files
        holders = [known for known in (debug, binary) if known and known.file.has_dwarf]
        if not holders and self._go is None:
            return None
        from symbolizer.objects.indexing import IndexInputs
        from symbolizer.objects.lines import LineSource
        from symbolizer.objects.split import SplitFiles

        dwarf = ElfFile.of(holders[0].file) if holders else None
        if holders:
            self._find_supplement(holders[0])
        inputs = IndexInputs(
            file=self._elf,
            symbols=self._symbols,
            dwarf=dwarf,
            shift=_prelink_shift(self._elf, dwarf) if dwarf else 0,
            supplement=ElfFile.of(self._supplement.file) if self._supplement else None,
            go=self._go,
        )
        return LineSource(inputs, lambda: SplitFiles(finder, binary), settings)

    def _find_supplement(self, holder: KnownFile) -> None:
        self._supplement, tried = self._files.finder.supplement(holder)
        if tried and not self._supplement:
            self._problems += tried
            log.warning(
                "%s: its shared debug file %s is missing or from another build, "
                "so some inlined frames have no names",
                holder.file.path,
                tried[0].place,
            )

    def _note_damage(self, error: FileError) -> None:
        if not is_transient(error):
            log.warning("%s", error)
            self._problems.append(Attempt(error.path, error.cause))


class JittedSource(DwarfSource):
    def _read_symbols(self) -> NameTree:
        assert isinstance(self._elf, JittedFile) and self._elf.function
        function = self._elf.function
        first = np.array([function.address], np.uint64)
        last = first + np.uint64(function.size - 1)
        return NameTree.of_symbols(first, last, Strings.of_bytes([function.raw_name]))


def _prelink_shift(file: ObjectFile, debug: ObjectFile) -> int:
    """How far prelink moved a file after its debug file was split off."""
    ours, theirs = ({s.name: s.address for s in one.sections} for one in (file, debug))
    if ".text" in ours and ".text" in theirs:
        return ours[".text"] - theirs[".text"]
    is_linked = file.linking is not Linking.UNLINKED and file.segments and debug.segments
    return file.segments[0].address - debug.segments[0].address if is_linked else 0
