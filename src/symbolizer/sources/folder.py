"""A folder to search: its files by name and by build-id, whatever they are called."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from symbolizer.cache.folder import CachedListing, DiskCache, Subfolder
from symbolizer.errors import TransientErrors, skipping
from symbolizer.files import is_regular, unsettled_seconds, version_of
from symbolizer.locks import Once
from symbolizer.model.build_ids import LONGEST_IN_PERF, may_be_other_id
from symbolizer.model.provenance import Candidate, Origin
from symbolizer.settings import Progress
from symbolizer.sources.binary_keys import extent_keys, read_extents, read_identity, read_other_ids
from symbolizer.sources.machine import PerfCache, cached_kallsyms_id, inside
from symbolizer.sources.packed.formats import PackedKind
from symbolizer.sources.protocol import NO_CLUES, Artifact, Clues, Extent, Source

FEW_FILES = 100
"""So many are quicker to read again than to look up in the cache."""
_NOT_FILES = ("/proc", "/sys", "/dev")
_ID_DIGITS = 2 * LONGEST_IN_PERF
_T = TypeVar("_T")


class Folder(Source):
    """Listed, and its headers read, on first need and once.

    `root` may also be a single file. With a `cache`, only the headers of changed files are read.
    """

    def __init__(self, root: Path, progress: Progress, cache: DiskCache | None = None) -> None:
        self.root, self._progress, self._cache = root, progress, cache
        self.paths = Once(lambda: list(walk(str(root), _own_folders(cache))))
        self._identities = Once(lambda: self._read_each("identities", self.paths(), read_identity))
        self._by_name = _index(lambda: ((p.rpartition("/")[2], p) for p in self.paths()))
        self._by_id = _index(
            lambda: ((one[:_ID_DIGITS], path) for path, one in self._identities().items())
        )
        self._by_other_id = _index(lambda: self._keys("other-ids", read_other_ids))
        self._by_extent = _index(lambda: self._keys("extents", read_extents))

    def by_path(self, recorded: str, clues: Clues = NO_CLUES) -> Iterator[Candidate]:
        if is_regular(rooted := inside(self.root, recorded)):
            yield Candidate(rooted, Origin.ROOTED)
        for path in self._by_name(PurePosixPath(recorded).name):
            yield Candidate(path, Origin.PASSED if path == self.root else Origin.NAMESAKE)

    def by_name(self, name: str) -> Iterable[Path]:
        return self._by_name(name)

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        yield from PerfCache(self.root).by_build_id(build_id, artifact)
        if artifact == "kallsyms":
            paths = self._by_name("kallsyms") + self._by_name(build_id.hex())
            yield from (path for path in paths if cached_kallsyms_id(path) == build_id)
        else:
            yield from self._by_id(build_id.hex()[:_ID_DIGITS])
            if may_be_other_id(build_id):  # which takes more than a file's first page to tell
                yield from self._by_other_id(build_id.hex())

    def by_extent(self, extents: Collection[Extent] | None) -> Iterable[Path]:
        if extents is None:
            return map(Path, self._binaries())
        return [path for key in extent_keys(extents) for path in self._by_extent(key)]

    def packed(self, kind: PackedKind) -> list[str]:
        return [path for path, identity in self._identities().items() if identity == kind]

    def _binaries(self) -> list[str]:
        kinds = set(PackedKind)
        return [path for path, identity in self._identities().items() if identity not in kinds]

    def _keys(self, what: str, read: Callable[[str], list[str]]) -> Iterator[tuple[str, str]]:
        """Each key that `read` finds in a binary, with the binary's path."""
        for path, keys in self._read_each(what, self._binaries(), read).items():
            yield from ((key, path) for key in keys)

    def _read_each(
        self, what: str, paths: Sequence[str], read: Callable[[str], Any]
    ) -> dict[str, Any]:
        """What `read` makes of each file, unless that is None."""
        listing = None
        if self._cache and len(paths) > FEW_FILES:
            listing = CachedListing(self._cache, what, os.path.normpath(self.root))
        earlier = (listing and listing.load()) or {}
        rows, task = {}, f"Indexing {self.root.name}"
        transient_errors = TransientErrors()
        for done, path in enumerate(paths):
            if done % 256 == 0:
                self._progress(task, done, len(paths))
            try:
                version = version_of(status := os.stat(path))  # noqa: PTH116 (twice as quick)
                if (row := earlier.get(path)) is None or row[0] != version:
                    row = [None if unsettled_seconds(status) else version, read(path)]
                rows[path] = row
            except OSError:
                with skipping(path):
                    raise
        self._progress(task, len(paths), len(paths))
        if listing and rows != earlier and not transient_errors.occurred:
            listing.store(rows)
        return {path: value for path, (_, value) in rows.items() if value is not None}


def grouped(pairs: Iterable[tuple[str, _T]]) -> dict[str, list[_T]]:
    """The values of each key, in their order."""
    values: dict[str, list[_T]] = {}
    for key, value in pairs:
        values.setdefault(key, []).append(value)
    return values


def _index(pairs: Callable[[], Iterable[tuple[str, str]]]) -> Callable[[str], list[Path]]:
    """A look-up of paths by key, which is built at its first use."""
    table = Once(lambda: grouped(pairs()))
    return lambda key: [Path(path) for path in table().get(key, ())]


def _own_folders(cache: DiskCache | None) -> set[str]:
    """The cache may lie in a searched folder, and holds files of packages that have changed."""
    return {os.path.realpath(cache.folder / name) for name in Subfolder} if cache else set()


def walk(root: str, left_out: Collection[str] = ()) -> Iterator[str]:
    """The regular files, shallowest first. Links to folders are not followed: they can lead out.

    `left_out` has the real paths of folders.
    """
    if is_regular(root):
        yield root
        return
    folders, unwanted = [(root, os.path.realpath(root).rstrip("/"))], {*left_out, *_NOT_FILES}
    for folder, real in folders:
        entries = []
        with skipping(folder), os.scandir(folder) as listing:
            entries = sorted(listing, key=attrgetter("name"))
        for entry in entries:
            try:
                if entry.is_file():
                    yield entry.path
                elif entry.is_dir(follow_symlinks=False) and f"{real}/{entry.name}" not in unwanted:
                    folders.append((entry.path, f"{real}/{entry.name}"))
            except OSError:
                continue
