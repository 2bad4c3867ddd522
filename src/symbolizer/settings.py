"""What a user can tell a `Symbolizer`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from symbolizer.files import StrPath
from symbolizer.locks import lazy_property

MEMORY_LIMIT = 1 << 30


class Progress(Protocol):
    """Called with a task's name and its done and total units; `done == total` ends the task."""

    def __call__(self, task: str, done: int, total: int, /) -> None: ...


def silent(task: str, done: int, total: int, /) -> None:
    """The default `Progress`."""


@dataclass(frozen=True)
class Settings:
    """The arguments of a `Symbolizer`, checked."""

    search: tuple[Path, ...] = ()
    sysroot: Path | None = None
    cache_dir: Path | None = None
    debuginfod: bool = False
    strict: bool = False
    assume: bool = False
    maps: tuple[tuple[str, Path], ...] = ()
    """A file for the mapping with this recorded path, base name or hex start address."""
    kallsyms: Path | None = None
    vmlinux: Path | None = None
    jit_maps: tuple[tuple[int | None, Path], ...] = ()
    """JIT files, each for one process or, with None, for the process that it names or fits."""
    translations: tuple[tuple[int | None, Path], ...] = ()
    origins: tuple[tuple[Path, int | None], ...] = ()
    """The guest programs that translated addresses lie in, each with its load bias if given."""
    sources: tuple[Callable[[Any], StrPath | None], ...] = ()
    """A user's own stores, each of which is given a `Request`."""
    memory_limit: int = MEMORY_LIMIT
    """In bytes, for the names that stay loaded."""
    reads_columns: bool = True
    """And functions' first lines. They enlarge an index, so what prints neither goes without."""
    stores_meanwhile: bool = False
    """A new index is written while it answers. Only the end of the process waits for that."""
    demangles_ahead: bool = False
    """A large lookup has all names of its index demangled. Otherwise only those shown are."""
    progress: Progress = field(default=silent, compare=False)

    @lazy_property
    def cache_folder(self) -> Path:
        """`cache_dir`, else `SYMBOLIZER_CACHE_DIR`, else the user's cache folder."""
        if chosen := self.cache_dir or os.environ.get("SYMBOLIZER_CACHE_DIR"):
            return Path(chosen)
        return user_cache_home() / "symbolizer"


def user_cache_home() -> Path:
    """Where the XDG convention puts the caches of all programs."""
    default = os.path.expanduser("~/.cache")  # noqa: PTH111 (pathlib raises without a home)
    return Path(os.environ.get("XDG_CACHE_HOME") or default)
