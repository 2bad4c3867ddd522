"""One binary with its debug data, and the names that they give."""

from collections.abc import Callable
from contextlib import suppress

from symbolizer.columns.arrays import U64
from symbolizer.errors import FileError, TransientErrors
from symbolizer.model.names import NameSource, NameTree
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.native.tree import IntervalTree
from symbolizer.objects import FORMATS
from symbolizer.objects.dwarf_functions import with_dwarf_functions
from symbolizer.objects.interface import DebugFinder, KnownFile, SourceFiles
from symbolizer.settings import Settings


class Binary:
    """Safe to share between threads."""

    def __init__(
        self,
        file: ObjectFile,
        recorded_path: str,
        finder: DebugFinder,
        settings: Settings,
        grew: Callable[[], None],
    ) -> None:
        """Raises `FileError` if `file` itself cannot be read; never for its debug data."""
        transient_errors = TransientErrors()
        self._debug, self._tried = finder.separate(file, recorded_path)
        if self._debug:
            self._debug = self._debug._replace(file=self._debug.file.placed_like(file))
        self.file = file
        self.debug_file = self._debug.file if self._debug else None
        open_source = FORMATS[type(self.debug_file or file)]
        self._source = open_source(
            SourceFiles(KnownFile(file, recorded_path), self._debug, finder, settings, grew)
        )
        self._functions: tuple[NameTree, NameSource] | None = None
        self.is_provisional = transient_errors.occurred
        """A transient error may have cost it debug data, so it is to be loaded again."""

    @property
    def symbols(self) -> NameTree:
        return self._source.functions()

    def source(self, *, lines: bool) -> NameSource:
        """Names by link-time address."""
        if lines:
            return self._source.lines()
        symbols = self._source.functions()
        if self._functions is None or self._functions[0] is not symbols:
            self._functions = symbols, self._completed(symbols)
        return self._functions[1]

    def _completed(self, symbols: NameTree) -> NameSource:
        with suppress(FileError):
            if (self.debug_file or self.file).has_dwarf:
                return with_dwarf_functions(symbols, self.file, self._source.lines)
        return symbols

    def all_lines(self) -> NameTree:
        """The lines of every address, read now."""
        return self._source.all_lines()

    def expect_only(self, link_addresses: U64) -> None:
        """A hint that these are the last addresses whose lines will be asked for."""
        self._source.expect_only(link_addresses)

    @property
    def discriminators(self) -> IntervalTree:
        return self._source.state().discriminators

    @property
    def memory(self) -> int:
        """Roughly how many bytes it holds now. That grows as lines are looked up."""
        return self._source.state().memory

    @property
    def descriptors(self) -> int:
        return self._source.state().descriptors

    def used_files(self, *, lines: bool) -> list[UsedFile]:
        """The debug files that this source reads, beside `file`."""
        used = [self._debug.used] if self._debug else []
        if lines:
            used += self._source.state().further_files
        return used

    def problems(self) -> list[Attempt]:
        """Debug data that was sought, and missing, refused or damaged."""
        return [*self._tried, *self._source.state().problems]
