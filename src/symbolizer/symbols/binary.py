"""One binary with its debug data, and the names that they give."""

from typing import Protocol

from symbolizer.elf.file import ElfFile
from symbolizer.model.names import Source
from symbolizer.model.resolved import Attempt, UsedFile
from symbolizer.settings import Settings
from symbolizer.symbols.symtab import symbol_source


class DebugFinder(Protocol):
    def separate(self, file: ElfFile, recorded_path: str) -> ElfFile | None: ...


class Binary:
    """Safe to share between threads."""

    def __init__(
        self, file: ElfFile, recorded_path: str, finder: DebugFinder, settings: Settings
    ) -> None:
        self.file = file
        self.debug_file = finder.separate(file, recorded_path)
        self._symbols = symbol_source([file, self.debug_file] if self.debug_file else [file])

    def source(self, *, lines: bool) -> Source:
        """Names by link-time address. Raises `FileError` only if `file` itself cannot be read."""
        return self._symbols

    def used_files(self, *, lines: bool) -> list[UsedFile]:
        """The debug files that this source reads, beside `file`."""
        debug = self.debug_file
        return [UsedFile("debug", debug.path, str(debug.path))] if debug else []

    def problems(self) -> list[Attempt]:
        """Debug data that was sought, and missing, refused or damaged."""
        return []

    @property
    def memory(self) -> int:
        """Roughly how many bytes of heap it holds now."""
        return 100 * len(self._symbols.table)
