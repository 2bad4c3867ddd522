"""Where files were sought, and which ones gave names."""

from pathlib import Path
from typing import NamedTuple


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
