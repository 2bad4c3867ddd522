"""The recording machine's own files: those under the sysroot, or else this machine's."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from symbolizer.files import is_regular
from symbolizer.model.provenance import Candidate, Origin
from symbolizer.sources.protocol import (
    NO_CLUES,
    Artifact,
    Clues,
    Priority,
    Source,
    installed_debug_path,
)

MOST_LINKS = 40


class RootFolder(Source):
    priority = Priority.MACHINE

    def __init__(self, sysroot: Path | None) -> None:
        self._sysroot = sysroot

    def at(self, recorded: str) -> Candidate:
        if self._sysroot:
            return Candidate(inside(self._sysroot, recorded), Origin.ROOTED)
        return Candidate(Path(recorded), Origin.HOST)

    def by_path(self, recorded: str, clues: Clues = NO_CLUES) -> Iterable[Candidate]:
        return [self.at(recorded)]

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterable[Path]:
        if artifact != "debuginfo":
            return ()
        installed = installed_debug_path(build_id)
        return filter(is_regular, dict.fromkeys([self.at(installed).path, Path(installed)]))


def inside(root: Path, recorded: str) -> Path:
    """A path as a process confined to `root` would resolve it: no link or `..` leads out."""

    def link_at(parts: Sequence[str]) -> str | None:
        try:
            return os.readlink("/".join([str(root), *parts]))  # noqa: PTH115
        except (OSError, ValueError):
            return None

    return root.joinpath(*resolved(recorded, link_at))


def resolved(path: str, link_at: Callable[[Sequence[str]], str | None]) -> list[str]:
    """The parts of a path once its links are followed. Of a loop there are none, as of the root."""
    todo, links = path.split("/")[::-1], 0
    done: list[str] = []
    while todo:
        if (part := todo.pop()) == "..":
            del done[-1:]
        elif part not in ("", "."):
            done.append(part)
            if (target := link_at(done)) is None:
                continue
            if (links := links + 1) > MOST_LINKS:
                return []
            done = [] if target.startswith("/") else done[:-1]
            todo += target.split("/")[::-1]
    return done
