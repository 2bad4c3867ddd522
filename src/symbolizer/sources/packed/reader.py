"""What a packed format must do, and the limits that hold for them all."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from enum import Enum, auto
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from symbolizer.errors import FormatError
from symbolizer.files import open_regular

MOST_MEMBERS = 150_000
MOST_EXPANSION = 100
"""Unpacked bytes for each packed one, beyond `ALWAYS_UNPACKED`. Binaries shrink about fivefold."""
ALWAYS_UNPACKED = 1 << 30
LARGEST_UNPACKED = 64 << 30
LONGEST_PATH = 4096


class MemberKind(Enum):
    FILE = auto()
    FOLDER = auto()
    SYMBOLIC_LINK = auto()
    HARD_LINK = auto()
    OTHER = auto()


class Member(NamedTuple):
    name: str
    """Unchecked."""
    kind: MemberKind
    size: int = 0
    read: Callable[[int], bytes] = bytes
    """Exactly that many more bytes of a file, until the next member is taken."""
    target: str = ""
    """Of a link."""


class LayerStack(NamedTuple):
    """The parts that make up one file system, the lowest first."""

    parts: Sequence[str] = ("",)
    platform: str | None = None
    """As images write it: `linux/amd64`."""


class Reader:
    """Reads one packed file or folder, and writes nothing.

    A fault raises `FormatError`. `EOFError` means that the members so far are whole.
    """

    has_whiteouts = False
    skips_cheaply = False
    """One member can be had without decompressing those before it."""
    problem: str | None = None
    """What it had to leave out."""

    def __init__(self, path: Path) -> None:
        self.path, self.cleanup = path, ExitStack()
        self._opened: list[BufferedReader] = []
        self._closed_size = self._packed_size = self._unpacked_size = 0

    def recognizes(self, head: bytes) -> bool:
        """`head` is the start of the file, or empty for a folder."""
        raise NotImplementedError

    def members(self, part: str) -> Iterator[Member]:
        raise NotImplementedError

    def file_systems(self) -> Sequence[LayerStack]:
        return [LayerStack()]

    def in_reading_order(self, parts: Iterable[str]) -> Iterable[str]:
        return parts

    def listed_paths(self) -> Sequence[str] | None:
        """The paths of its files, if it has a list that is much quicker to read than they are."""
        return None

    def open(self, path: Path | None = None) -> BufferedReader:
        """The packed file, or one of a packed folder. The limit grows with its size."""
        file = self.cleanup.enter_context(open_regular(path or self.path))
        self._closed_size = self._packed_size if path else 0
        self._packed_size = self._closed_size + os.fstat(file.fileno()).st_size
        self._opened = [file]
        return file

    @property
    def position(self) -> int:
        """How many packed bytes have been read."""
        return self._closed_size + sum(file.tell() for file in self._opened if not file.closed)

    def count_unpacked(self, size: int) -> None:
        """Called before the bytes are decompressed, so that too many are refused at once."""
        limit = min(ALWAYS_UNPACKED + MOST_EXPANSION * self._packed_size, LARGEST_UNPACKED)
        self._unpacked_size += size
        if self._unpacked_size > limit:
            raise FormatError(f"it unpacks to more than the limit of {limit >> 20:,} MiB")

    def close(self) -> None:
        self.cleanup.close()


def check_member_count(count: int) -> None:
    if count > MOST_MEMBERS:
        raise FormatError(f"it has more than the limit of {MOST_MEMBERS:,} members")
