"""How a binary finds its debug files."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from symbolizer.model.object_file import ObjectFile
from symbolizer.model.provenance import Attempt, UsedFile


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
