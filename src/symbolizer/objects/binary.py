"""One binary with its debug data, and the names that they give."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from symbolizer.errors import FileError, PassingErrors, blame, is_passing
from symbolizer.locks import ForkSafeLock
from symbolizer.model.names import NameSource, NameTree
from symbolizer.model.object_file import Linking, ObjectFile
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.native.tree import EMPTY_TREE, IntervalTree
from symbolizer.objects.finder import DebugFinder, KnownFile
from symbolizer.objects.golang import GoProgram
from symbolizer.objects.symtab import symbol_source
from symbolizer.settings import Settings

if TYPE_CHECKING:
    from symbolizer.objects.lines import KnownLines, LineSource

log = logging.getLogger(__name__)

_BYTES_PER_SYMBOL = 100


class Binary:
    """Safe to share between threads."""

    def __init__(
        self, file: ObjectFile, recorded_path: str, finder: DebugFinder, settings: Settings
    ) -> None:
        """Raises `FileError` if `file` itself cannot be read; never for its debug data."""
        self.file, passing = file, PassingErrors()
        self._known, self._finder, self._settings = KnownFile(file, recorded_path), finder, settings
        debug, tried = finder.separate(file, recorded_path)
        self._problems = list(tried)
        self._debug = debug and debug._replace(file=debug.file.placed_like(file))
        self.debug_file = self._debug.file if self._debug else None
        self._go: GoProgram | None = None
        self.symbols = self._read_symbols()
        self.is_provisional = bool(passing)
        """A passing error may have cost it debug data, so it is to be loaded again."""
        self._lock = ForkSafeLock()
        self._supplement: KnownFile | None = None
        self._lines: LineSource | None = None
        self._finished: NameTree | None = None

    def source(self, *, lines: bool) -> NameSource:
        """Names by link-time address."""
        if not lines:
            return self.symbols
        if self._finished:
            return self._finished
        if self._lines is None:
            with self._lock:
                passing, opened = PassingErrors(), self._lines
                with self._surviving(), blame(self.file.path):
                    opened = opened or self._open_lines()
                if passing:
                    return opened or self.symbols
                self._lines = opened
        if self._lines is None:
            self._finished = self.symbols
        elif (known := self._known_lines) and known.is_complete:
            self._finished = known.source
        else:
            return self._lines
        return self._finished

    @property
    def discriminators(self) -> IntervalTree:
        """Tells apart the blocks of one line, at the addresses whose lines were looked up."""
        return known.discriminators if (known := self._known_lines) else EMPTY_TREE

    def used_files(self, *, lines: bool) -> list[UsedFile]:
        """The debug files that this source reads, beside `file`."""
        used = [known.used for known in (self._debug, lines and self._supplement) if known]
        return [*used, *(known.split_files if lines and (known := self._known_lines) else ())]

    def problems(self) -> list[Attempt]:
        """Debug data that was sought, and missing, refused or damaged."""
        return [*self._problems, *(known.problems if (known := self._known_lines) else ())]

    @property
    def memory(self) -> int:
        """Roughly how many bytes it holds now, mapped or on the heap."""
        index = known.size if (known := self._known_lines) else 0
        go_table = len(self._go.table.data) if self._go else 0
        return _BYTES_PER_SYMBOL * len(self.symbols.table) + index + go_table

    @property
    def _known_lines(self) -> "KnownLines | None":
        return self._lines.known if self._lines else None

    def _read_symbols(self) -> NameTree:
        symbols = None
        with self._surviving():
            if extra := self.debug_file or self.file.mini_debug_info():
                symbols = symbol_source(self.file, extra, _shift(self.file, extra))
        symbols = symbols or symbol_source(self.file)
        with self._surviving():
            if go := GoProgram.of(self.file):
                symbols, self._go = go.beneath(symbols), go
        return symbols

    def _open_lines(self) -> "LineSource | None":
        dwarf = next((k for k in (self._debug, self._known) if k and k.file.has_dwarf), None)
        if dwarf is None and self._go is None:
            return None
        from symbolizer.objects.indexing import IndexInputs
        from symbolizer.objects.lines import LineSource
        from symbolizer.objects.split import SplitFiles

        if dwarf:
            self._supplement, tried = self._finder.supplement(dwarf)
            if tried and not self._supplement:
                self._problems += tried
                log.warning(
                    "%s: its shared debug file %s is missing or from another build, "
                    "so some inlined frames have no names",
                    *(dwarf.file.path, tried[0].place),
                )
        inputs = IndexInputs(
            self.file,
            self.symbols,
            dwarf.file if dwarf else None,
            _shift(self.file, dwarf.file) if dwarf else 0,
            self._supplement.file if self._supplement else None,
            self._go,
        )
        finder, known = self._finder, self._known
        return LineSource(inputs, lambda: SplitFiles(finder, known), self._settings)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            if not is_passing(error.__cause__):
                log.warning("%s", error)
                self._problems.append(Attempt(error.path, error.cause))


def _shift(file: ObjectFile, debug: ObjectFile) -> int:
    """How far prelink moved a file after its debug file was split off."""
    ours, theirs = ({s.name: s.address for s in one.sections} for one in (file, debug))
    if ".text" in ours and ".text" in theirs:
        return ours[".text"] - theirs[".text"]
    is_linked = file.linking is not Linking.UNLINKED and file.segments and debug.segments
    return file.segments[0].address - debug.segments[0].address if is_linked else 0
