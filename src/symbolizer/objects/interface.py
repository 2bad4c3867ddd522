"""What a format gives so that its files can name addresses."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from symbolizer.columns.arrays import U64
from symbolizer.model.names import NameSource, NameTree
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.native.tree import EMPTY_TREE, IntervalTree
from symbolizer.objects.finder import DebugFinder, KnownFile
from symbolizer.settings import Settings


class SourceFiles(NamedTuple):
    """What a `SymbolSource` is opened with."""

    binary: KnownFile
    debug: KnownFile | None
    finder: DebugFinder
    """For any further files that these name."""
    settings: Settings


class SourceState(NamedTuple):
    """What a `SymbolSource` has loaded and found out so far."""

    memory: int
    """Roughly how many bytes it holds, mapped or on the heap."""
    further_files: Sequence[UsedFile] = ()
    """Those that lines came from, beside the binary and its debug file."""
    problems: Sequence[Attempt] = ()
    discriminators: IntervalTree = EMPTY_TREE
    """Tells apart the blocks of one line, at the addresses whose lines were looked up."""


class SymbolSource(Protocol):
    """One binary's names, by link-time address. Threads may share it."""

    def functions(self) -> NameTree:
        """Its table is a `Names`."""

    def lines(self) -> NameSource:
        """With lines and inlined frames, where there are any."""

    def expect_only(self, link_addresses: U64) -> None:
        """A hint that these are the last addresses whose lines will be asked for."""

    def state(self) -> SourceState: ...
