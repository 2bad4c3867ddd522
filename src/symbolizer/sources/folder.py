"""A folder to search: its files by name and by build-id, whatever they are called."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from symbolizer.elf.file import MAGIC, ElfFile, build_id_in_notes
from symbolizer.errors import FileError
from symbolizer.locks import Once
from symbolizer.model.changes import KERNEL_PATH
from symbolizer.progress import Progress

MOST_LINKS = 40
_HEAD_SIZE, _LONGEST_ID = 4096, 64
_NOTE_STARTS = {
    "<": re.compile(rb"\x04\0\0\0.\0\0\0\x03\0\0\0GNU\0", re.DOTALL),
    ">": re.compile(rb"\0\0\0\x04\0\0\0.\0\0\0\x03GNU\0", re.DOTALL),
}
_HEX_ID = re.compile(r"([0-9a-f]{2}){4,64}")
_NOT_FILES = ("/proc", "/sys", "/dev")


def inside(root: Path, recorded: str) -> Path:
    """A path as a process confined to `root` would resolve it: no link or `..` leads out."""
    todo, links = recorded.split("/")[::-1], 0
    done: list[str] = []
    while todo:
        if (part := todo.pop()) == "..":
            del done[-1:]
        elif part not in ("", "."):
            try:
                target = os.readlink(root.joinpath(*done, part))  # noqa: PTH115
            except (OSError, ValueError):
                done.append(part)
                continue
            if (links := links + 1) > MOST_LINKS:
                return root  # which is no file
            done = [] if target.startswith("/") else done
            todo += target.split("/")[::-1]
    return root.joinpath(*done)


def cached_kallsyms_id(path: PurePosixPath | Path) -> bytes | None:
    """The kernel's build-id, if this is where perf's build-id cache keeps its kallsyms."""
    if path.name == "kallsyms":
        name = path.parent.name
    else:  # before perf 4.8
        name = path.name if path.parent.name == KERNEL_PATH else ""
    return bytes.fromhex(name) if _HEX_ID.fullmatch(name) else None


class _Binary(NamedTuple):
    path: str
    build_id: bytes | None


class Folder:
    """Listed, and its headers read, on first need and once. `root` may also be a single file."""

    def __init__(self, root: Path, progress: Progress) -> None:
        self.root, self._progress = root, progress
        self._paths = Once(lambda: list(_walk(str(root))))
        self._headers = Once(self._read_headers)
        self._by_name = _index(lambda: ((p.rpartition("/")[2], p) for p in self._paths()))
        self._by_id = _index(lambda: ((h.build_id, h.path) for h in self._headers()))
        self._by_extent = _index(
            lambda: ((e, h.path) for h in self._headers() for e in _code_extents(h.path))
        )

    def named(self, name: str) -> list[Path]:
        return self._by_name(name)

    def with_build_id(self, build_id: bytes) -> list[Path]:
        return self._by_id(build_id)

    def with_extent(self, extent: tuple[int, int]) -> list[Path]:
        """The binaries whose code a loader may map from and to these file offsets."""
        return self._by_extent(extent)

    def binaries(self) -> list[Path]:
        return [Path(header.path) for header in self._headers()]

    def packages(self) -> list[Path]:
        return [Path(path) for path in self._paths() if path.lower().endswith((".deb", ".ddeb"))]

    def kallsyms(self, build_id: bytes) -> list[Path]:
        paths = [*self.named("kallsyms"), *self.named(build_id.hex())]
        return [path for path in paths if cached_kallsyms_id(path) == build_id]

    def _read_headers(self) -> list[_Binary]:
        paths, headers, task = self._paths(), [], f"Indexing {self.root.name}"
        for done, path in enumerate(paths):
            if done % 256 == 0:
                self._progress(task, done, len(paths))
            with suppress(OSError, FileError):
                if header := _header(path):
                    headers.append(header)
        self._progress(task, len(paths), len(paths))
        return headers


def _index(pairs: Callable[[], Iterable[tuple[Hashable, str]]]) -> Callable[[Hashable], list[Path]]:
    """A look-up of paths by key, which is built at its first use."""

    def build() -> dict[Hashable, list[str]]:
        paths = defaultdict(list)
        for key, path in pairs():
            paths[key].append(path)
        return paths

    table = Once(build)
    return lambda key: [Path(path) for path in table().get(key, ())]


def _walk(root: str) -> Iterator[str]:
    """The regular files, shallowest first. Links to folders are not followed: they can lead out."""
    if Path(root).is_file():
        yield root
    folders = [root]
    for folder in folders:
        entries = []
        with suppress(OSError), os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            with suppress(OSError):
                if entry.is_file():
                    yield entry.path
                elif entry.is_dir(follow_symlinks=False) and entry.path not in _NOT_FILES:
                    folders.append(entry.path)


def _header(path: str) -> _Binary | None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        head = os.read(descriptor, _HEAD_SIZE)
    finally:
        os.close(descriptor)
    if not head.startswith(MAGIC):
        return None
    # Linkers put the build-id in the first page. Looking for its note there is much quicker
    # than following the headers, and whoever takes a candidate checks its id properly.
    order = "<" if head[5:6] == b"\1" else ">"
    note = _NOTE_STARTS[order].search(head)
    if note and note.end() + _LONGEST_ID <= len(head):
        return _Binary(path, build_id_in_notes(head[note.start() :], order, 4))
    return _Binary(path, ElfFile.open(path).build_id)


def _code_extents(path: str) -> set[tuple[int, int]]:
    from symbolizer.trust.policy import code_extents

    with suppress(FileError):
        return code_extents(ElfFile.open(path).loads)
    return set()
