"""One binary with its debug data, how it finds that, and the names that they give."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from symbolizer.columns.arrays import U64
from symbolizer.model.names import Names, NameSource, NameTree
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.native.tree import EMPTY_TREE, IntervalTree
from symbolizer.settings import Settings


class KnownFile(NamedTuple):
    """A file, and the path that the recording machine had it at or would look for it at."""

    file: ObjectFile
    sought_as: str

    @property
    def used(self) -> UsedFile:
        return UsedFile("debug", self.file.path, self.sought_as)


class DebugSearch(NamedTuple):
    found: KnownFile | None = None
    tried: Sequence[Attempt] = ()
    """The places that had no file or a wrong one."""


class PossiblePaths(NamedTuple):
    """Unchecked places for one file, which need not exist."""

    sought_as: str
    paths: Sequence[Path]


class DebugFinder(Protocol):
    def separate(self, file: ObjectFile, recorded_path: str) -> DebugSearch:
        """The debug file of a binary."""

    def supplement(self, holder: KnownFile) -> DebugSearch:
        """The file into which dwz moved part of `holder`'s DWARF; nothing is tried if none."""

    def packages(self, binary: KnownFile) -> PossiblePaths:
        """Where a binary's `.dwp` file may be."""

    def objects(self, binary: KnownFile, dwo_name: str, comp_dir: str) -> PossiblePaths:
        """Where one of its `.dwo` files may be."""


class BinaryFiles(NamedTuple):
    """What a `Binary` is opened with."""

    binary: KnownFile
    debug: KnownFile | None
    tried: Sequence[Attempt]
    """Where the debug file was sought in vain."""
    finder: DebugFinder
    """For any further files that these name."""
    settings: Settings
    grew: Callable[[], None]
    """To be called once it has come to hold more memory than when it was opened."""

    @property
    def dwarf_holder(self) -> KnownFile | None:
        return next((one for one in (self.debug, self.binary) if one and one.file.has_dwarf), None)


def names_of(symbols: NameTree) -> Names:
    """The table of a binary's `symbols`."""
    assert isinstance(symbols.table, Names)
    return symbols.table


class Binary:
    """Names by link-time address. Threads may share it.

    A format's subclass must give `symbols`, `all_lines` and `memory`, and may refine the rest.
    """

    is_provisional = False
    """A transient error may have cost it debug data, so it is to be loaded again."""

    def __init__(self, files: BinaryFiles) -> None:
        self._files, self.file = files, files.binary.file
        self.debug_file = files.debug.file if files.debug else None

    @property
    def symbols(self) -> NameTree:
        """Its functions."""
        raise NotImplementedError

    def all_lines(self) -> NameTree:
        """The lines and inlined frames of every address, read now."""
        raise NotImplementedError

    @property
    def memory(self) -> int:
        """Roughly how many bytes it holds now, mapped or on the heap."""
        raise NotImplementedError

    def source(self, *, lines: bool) -> NameSource:
        """What answers lookups. It may read no more than they need."""
        return self.all_lines() if lines else self.symbols

    def expect_only(self, link_addresses: U64) -> None:
        """A hint that these are the last addresses whose lines will be asked for."""

    @property
    def discriminators(self) -> IntervalTree:
        """Tells apart the blocks of one line, at the addresses whose lines were looked up."""
        return EMPTY_TREE

    @property
    def descriptors(self) -> int:
        """How many it keeps open."""
        return 0

    def used_files(self, *, lines: bool) -> list[UsedFile]:
        """The debug files that `source` reads, beside `file`."""
        return [self._files.debug.used] if self._files.debug else []

    def problems(self) -> list[Attempt]:
        """Debug data that was sought, and missing, refused or damaged."""
        return list(self._files.tried)
