"""Opens what the user gave to search: a file, a folder, a tarball, a package or an archive."""

import logging
import os
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from symbolizer.errors import FileError, blame
from symbolizer.locate.folder import Folder
from symbolizer.progress import Progress

if TYPE_CHECKING:
    from symbolizer.locate.archive import Archive

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SearchPath:
    path: Path
    folder: Folder | None = None
    archive: "Archive | None" = None
    problem: str | None = None
    """Why it gives nothing, or only part of its files."""


class Scratch:
    """Temporary folders, which only the process that made them removes."""

    def __init__(self) -> None:
        self._removals: list[weakref.finalize[..., Scratch]] = []

    def new_folder(self, name: str) -> Path:
        import tempfile

        parent = Path(tempfile.mkdtemp(prefix="symbolizer-"))
        self._removals.append(weakref.finalize(self, _remove, parent, os.getpid()))
        (parent / name).mkdir()
        return parent / name

    def clear(self) -> None:
        while self._removals:
            self._removals.pop()()


def _remove(folder: Path, owner: int) -> None:
    import shutil

    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def open_search_path(path: Path, scratch: Scratch, progress: Progress) -> SearchPath:
    """One that is damaged gives a warning, and whatever of it is sound."""
    from symbolizer.locate.manifest import MANIFEST_NAME

    root, problem = path, None
    try:
        with blame(path):
            if path.is_file():
                root, problem = _unpacked(path, scratch, progress)
            if (root / MANIFEST_NAME).is_file():
                from symbolizer.locate.archive import Archive

                opened = SearchPath(path, archive=Archive(root, path), problem=problem)
            else:
                opened = SearchPath(path, Folder(root, progress), problem=problem)
    except FileError as error:
        opened = SearchPath(path, problem=f"not searched: {error.cause}")
    if opened.problem:
        _log.warning("%s: %s", path, opened.problem)
    return opened


def _unpacked(path: Path, scratch: Scratch, progress: Progress) -> tuple[Path, str | None]:
    from symbolizer.locate.unpack import is_packed, unpack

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
