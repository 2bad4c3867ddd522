"""A folder to search: its files by name and by build-id, whatever they are called."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from symbolizer.elf import MAGIC, build_id_in_first_page, open_object
from symbolizer.errors import FileError, skipping
from symbolizer.files import is_regular
from symbolizer.locks import Once
from symbolizer.model.provenance import Candidate, Origin
from symbolizer.progress import Progress
from symbolizer.sources.machine import inside
from symbolizer.sources.perf_cache import PerfCache, cached_kallsyms_id
from symbolizer.sources.protocol import Artifact, Extent, Source
from symbolizer.trust.geometry import code_extents

_HEAD_SIZE = 4096
_NOT_FILES = ("/proc", "/sys", "/dev")


class _Binary(NamedTuple):
    path: str
    build_id: bytes | None


class Folder(Source):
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

    def by_path(self, recorded: str) -> Iterator[Candidate]:
        if is_regular(rooted := inside(self.root, recorded)):
            yield Candidate(rooted, Origin.ROOTED)
        for path in self._by_name(PurePosixPath(recorded).name):
            yield Candidate(path, Origin.PASSED if path == self.root else Origin.NAMESAKE)

    def by_name(self, name: str) -> Iterable[Path]:
        return self._by_name(name)

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        yield from PerfCache(self.root).by_build_id(build_id, artifact)
        if artifact == "kallsyms":
            paths = [*self._by_name("kallsyms"), *self._by_name(build_id.hex())]
            yield from (path for path in paths if cached_kallsyms_id(path) == build_id)
        else:
            yield from self._by_id(build_id)

    def by_extent(self, extents: Collection[Extent] | None) -> Iterable[Path]:
        if extents is None:
            return [Path(header.path) for header in self._headers()]
        return [path for extent in extents for path in self._by_extent(extent)]

    def packages(self) -> list[Path]:
        return [Path(path) for path in self._paths() if path.lower().endswith((".deb", ".ddeb"))]

    def _read_headers(self) -> list[_Binary]:
        paths, headers, task = self._paths(), [], f"Indexing {self.root.name}"
        for done, path in enumerate(paths):
            if done % 256 == 0:
                self._progress(task, done, len(paths))
            with skipping(path):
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
        with skipping(folder), os.scandir(folder) as listing:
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
    # Whoever takes a candidate checks its id properly.
    return _Binary(path, build_id_in_first_page(head) or open_object(path).build_id)


def _code_extents(path: str) -> set[tuple[int, int]]:
    with suppress(FileError):
        return code_extents(open_object(path).segments)
    return set()
