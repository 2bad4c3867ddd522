"""A machine's own files: those at their recorded paths, and those in perf's build-id cache."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Self

from symbolizer.files import is_regular
from symbolizer.model.changes import KERNEL_PATH
from symbolizer.model.provenance import Attempt, Candidate, Origin, Reason
from symbolizer.sources.protocol import NO_CLUES, Artifact, Clues, Priority, Source

MOST_LINKS = 40
_FILE_NAMES = {
    "executable": ("elf",),
    "debuginfo": ("debug", "elf"),
    "kallsyms": ("kallsyms",),
    "vdso": ("vdso",),
}
_HEX_ID = re.compile(r"([0-9a-f]{2}){4,64}")


class RootFolder(Source):
    """The sysroot, or else this machine's root."""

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


class PerfCache(Source):
    """perf's build-id cache, as in `~/.debug` and in what `perf archive` packs."""

    priority = Priority.MACHINE

    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    def of_user(cls) -> Self:
        own = os.path.expanduser("~/.debug")  # noqa: PTH111 (pathlib raises without a home)
        return cls(Path(os.environ.get("PERF_BUILDID_DIR") or own))

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterable[Path]:
        entry = f"{self.root}/{build_id_link(build_id)}"
        if os.path.isdir(entry):  # noqa: PTH112 (never raises)
            paths = [f"{entry}/{name}" for name in _FILE_NAMES[artifact]]
        else:  # Before perf 4.8, the entry was the file itself.
            paths = [entry]
        return [Path(path) for path in paths if is_regular(path)]

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        if build_ids:
            yield Attempt(str(self.root), "not in perf's build-id cache", Reason.LACKS_BUILD_ID)


def cached_kallsyms_id(path: PurePosixPath | Path) -> bytes | None:
    """The kernel's build-id, if this is where perf's build-id cache keeps its kallsyms."""
    if path.name == "kallsyms":
        name = path.parent.name
    else:  # before perf 4.8
        name = path.name if path.parent.name == KERNEL_PATH else ""
    return bytes.fromhex(name) if _HEX_ID.fullmatch(name) else None


def build_id_link(build_id: bytes) -> str:
    """Where, below a cache or /usr/lib/debug, files are kept by their build-id."""
    return f".build-id/{build_id[:1].hex()}/{build_id[1:].hex()}"


def installed_debug_path(build_id: bytes) -> str:
    return f"/usr/lib/debug/{build_id_link(build_id)}.debug"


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
