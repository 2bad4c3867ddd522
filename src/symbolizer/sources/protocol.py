"""What a place that files come from must do."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from symbolizer.model.changes import RecordedFile
from symbolizer.model.provenance import Attempt, Candidate
from symbolizer.model.status import Status, Trust

Artifact = Literal["executable", "debuginfo", "kallsyms", "vdso"]
Extent: TypeAlias = tuple[int, int]
"""The file offsets at which a mapping starts and ends."""


class Priority(IntEnum):
    """The order in which sources are asked. Those of one priority keep the order given."""

    ARCHIVES = auto()
    FOLDERS = auto()
    PACKAGES = auto()
    MACHINE = auto()
    USER_STORES = auto()
    NETWORK = auto()


@dataclass(frozen=True, slots=True)
class Request:
    """What a function in `Symbolizer(sources=[...])` is asked for."""

    build_id: str | None
    """In hex."""
    path: str | None
    """The binary's path where it ran."""
    wants_debug: bool
    """A file with debug data is sought, and not the binary itself."""


class Clues(NamedTuple):
    """What is known of a file besides its path. With it, a source unpacks fewer others."""

    os: str | None = None
    machine: str | None = None
    """As `uname -m` prints it."""
    build_ids: Sequence[bytes] = ()


NO_CLUES = Clues()


class ArchivedVerdict(NamedTuple):
    """What became of a module where an archive of its recording was made."""

    binary: Path | None
    trust: Trust | None
    missing: Status | None


class Source:
    """A source answers the questions that it can, and any thread may ask.

    Answers are unchecked. They are used one by one until one is good, so a costly source yields.
    """

    priority = Priority.FOLDERS

    def by_path(self, recorded: str, clues: Clues = NO_CLUES) -> Iterable[Candidate]:
        """For a path of the recording machine."""
        return ()

    def by_name(self, name: str) -> Iterable[Path]:
        """The files of this base name, in whatever folder."""
        return ()

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterable[Path]:
        return ()

    def by_extent(self, extents: Collection[Extent] | None) -> Iterable[Path]:
        """The binaries whose code a loader may map with one of these extents; with None, all."""
        return ()

    def by_request(self, request: Request) -> Iterable[Path]:
        """For a source that goes by the build-id and the path together."""
        return ()

    def source_file(self, build_id: bytes, path: str) -> Path | None:
        """The source code that this build's debug data has under an absolute path."""
        return None

    def verdict_on(self, recorded: RecordedFile) -> ArchivedVerdict | None:
        """For a source that was made from this very recording."""
        return None

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        """What to tell the user once no file with one of these ids, or with none, was found."""
        return ()

    def forget(self, build_id: bytes) -> None:
        """Drop what it remembers of this build, a miss above all."""

    def close(self) -> None:
        """Let go of what it holds. It may still be asked afterwards."""


def build_id_link(build_id: bytes) -> str:
    """Where, below a cache or /usr/lib/debug, files are kept by their build-id."""
    return f".build-id/{build_id[:1].hex()}/{build_id[1:].hex()}"


def installed_debug_path(build_id: bytes) -> str:
    return f"/usr/lib/debug/{build_id_link(build_id)}.debug"


MANIFEST_NAME = "symbolizer-manifest.json"
"""The file by which a folder is known as an unpacked archive."""
