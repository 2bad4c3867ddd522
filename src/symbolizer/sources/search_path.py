"""Opens what the user gave to search: a file, a folder, a tarball, a package or an archive."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from symbolizer.errors import FileError, blame
from symbolizer.locks import Once
from symbolizer.progress import Progress
from symbolizer.sources.folder import Folder
from symbolizer.sources.scratch import Scratch

if TYPE_CHECKING:
    from symbolizer.sources.archive import Archive

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SearchPath:
    path: Path
    folder: Folder | None = None
    packages: "Packages | None" = None
    archive: "Archive | None" = None
    problem: str | None = None
    """Why it gives nothing, or only part of its files."""


class Packages:
    """The Debian packages in a folder. One is unpacked only once a file that it lists is sought."""

    def __init__(self, folder: Folder, scratch: Scratch, progress: Progress) -> None:
        self._folder, self._scratch, self._progress = folder, scratch, progress
        self._index = Once(self._list)

    def holding(self, name: str) -> Iterator[Folder]:
        """The contents of those that may have a file of this base name."""
        index = self._index()
        for package in (*index.get(name, ()), *index.get(None, ())):
            if folder := package().folder:
                yield folder

    def _list(self) -> dict[str | None, list[Once[SearchPath]]]:
        """By the names that they list, or under None if they have no list."""
        index = defaultdict(list)
        for path in self._folder.packages():
            from symbolizer.sources.tarball import listed_names

            package = Once(partial(open_search_path, path, self._scratch, self._progress))
            names = listed_names(path)
            for name in [None] if names is None else names:
                index[name].append(package)
        return index


def open_search_path(path: Path, scratch: Scratch, progress: Progress) -> SearchPath:
    """One that is damaged gives a warning, and whatever of it is sound."""
    from symbolizer.sources.manifest import MANIFEST_NAME

    root, problem = path, None
    try:
        with blame(path):
            if path.is_file():
                root, problem = _unpacked(path, scratch, progress)
            if (root / MANIFEST_NAME).is_file():
                from symbolizer.sources.archive import Archive

                opened = SearchPath(path, archive=Archive(root, path), problem=problem)
            else:
                folder = Folder(root, progress)
                packages = Packages(folder, scratch, progress) if path.is_dir() else None
                opened = SearchPath(path, folder, packages, problem=problem)
    except FileError as error:
        opened = SearchPath(path, problem=f"not searched: {error.cause}")
    if opened.problem:
        _log.warning("%s: %s", path, opened.problem)
    return opened


def _unpacked(path: Path, scratch: Scratch, progress: Progress) -> tuple[Path, str | None]:
    from symbolizer.sources.tarball import is_packed, unpack

    if not is_packed(path):
        return path, None
    folder, task, size = (
        scratch.new_folder(path.name),
        f"Unpacking {path.name}",
        path.stat().st_size,
    )
    try:
        return folder, unpack(path, folder, lambda done: progress(task, done, size + 1))
    finally:
        progress(task, size, size)
