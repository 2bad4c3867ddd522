"""A source of symbols: what it is opened with, how it finds further files, and what it gives."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from symbolizer.columns.arrays import U64
from symbolizer.model.names import NameSource, NameTree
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


class SourceFiles(NamedTuple):
    """What a `SymbolSource` is opened with."""

    binary: KnownFile
    debug: KnownFile | None
    finder: DebugFinder
    """For any further files that these name."""
    settings: Settings
    grew: Callable[[], None] = lambda: None
    """To be called once the source has come to hold more memory than when it was opened."""


class SourceState(NamedTuple):
    """What a `SymbolSource` has loaded and found out so far."""

    memory: int
    """Roughly how many bytes it holds, mapped or on the heap."""
    further_files: Sequence[UsedFile] = ()
    """Those that lines came from, beside the binary and its debug file."""
    problems: Sequence[Attempt] = ()
    discriminators: IntervalTree = EMPTY_TREE
    """Tells apart the blocks of one line, at the addresses whose lines were looked up."""
    descriptors: int = 0
    """How many it keeps open."""


class SymbolSource(Protocol):
    """One binary's names, by link-time address. Threads may share it."""

    def functions(self) -> NameTree:
        """Its table is a `Names`."""

    def lines(self) -> NameSource:
        """With lines and inlined frames, where there are any."""

    def all_lines(self) -> NameTree:
        """As `lines`, with all of them read now."""

    def expect_only(self, link_addresses: U64) -> None:
        """A hint that these are the last addresses whose lines will be asked for."""

    def state(self) -> SourceState: ...
