"""Where files were sought, and which ones gave names."""

from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple


class Attempt(NamedTuple):
    """A place where a file was sought, and what came of it."""

    place: str
    outcome: str


class UsedFile(NamedTuple):
    """A file that names came from."""

    role: str
    """`binary`, `debug`, `jit`, `translation`, `kallsyms` or `vdso`."""
    path: Path
    sought_as: str
    """The path that `SearchOrder.by_path` is asked for to find it."""
    content: bytes | None = None
    """Its bytes, where `path` cannot be read again, as with the running kernel's files."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Only an archive needs the content, and that is made where the recording is named."""
        return UsedFile, (self.role, self.path, self.sought_as)


class Zipped(NamedTuple):
    """The zip file that a library was mapped out of, and the offset of the library in it."""

    path: Path
    offset: int


class Origin(IntEnum):
    """How a file came to be a candidate. Of two that are equally likely, the higher is taken."""

    HOST = 0
    """It lies at the recorded path on this machine, and the user said nothing of it."""
    NAMESAKE = 1
    """It has the recorded name, somewhere in a search folder."""
    ROOTED = 2
    """It lies at the recorded path under a search folder or the sysroot."""
    ORIGINAL = 3
    """As `HOST`, but with the recorded inode, and unchanged."""
    PASSED = 4
    """It has the recorded name, and is itself a search path."""
    ARCHIVED = 5
    """An archive of this recording pairs it with the module."""
    BY_HAND = 6
    """`--map` pairs it with the module."""


class Candidate(NamedTuple):
    """A path that may have the file that ran. It is unchecked, and need not exist."""

    path: Path
    origin: Origin
    needs_proof: bool = False
    """Its name and geometry are not enough."""
    was_assumed: bool = False
    """It was believed without proof where the archive that holds it was made."""
