"""Opens what the user gave to search: a file, a folder, a tarball, a package or an archive."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

from symbolizer.errors import FileError, blame
from symbolizer.model.provenance import Attempt
from symbolizer.progress import Progress
from symbolizer.sources.folder import Folder
from symbolizer.sources.package_pool import PackagePool
from symbolizer.sources.protocol import MANIFEST_NAME, Source
from symbolizer.sources.scratch import Scratch

_log = logging.getLogger(__name__)

# The modules that unpack a file, in the order in which they are asked. Each has
# `recognizes(path) -> bool` and `unpack(path, folder, advance) -> warning or None`.
_PACKED_FORMATS = ("debian", "tarball")


class SearchPath(Source):
    """Speaks for a search path in a diagnosis. `contents` are the sources that it holds."""

    def __init__(self, path: Path, contents: Sequence[Source], problem: str | None) -> None:
        self._path, self.contents, self._problem = path, contents, problem

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        nothing = f"no fitting file of that {'build-id' if build_ids else 'name'}"
        return [Attempt(str(self._path), self._problem or nothing)]


def open_search_path(path: Path, scratch: Scratch, progress: Progress) -> SearchPath:
    """One that is damaged gives a warning, and whatever of it is sound."""
    root, problem = path, None
    contents: list[Source] = []
    try:
        with blame(path):
            if path.is_file():
                root, problem = _unpacked(path, scratch, progress)
            if (root / MANIFEST_NAME).is_file():
                from symbolizer.sources.archive import Archive

                contents = [Archive(root, path)]
            else:
                contents = [folder := Folder(root, progress)]
                if path.is_dir():
                    opened = partial(open_search_path, scratch=scratch, progress=progress)
                    contents.append(PackagePool(folder, lambda one: opened(one).contents))
    except FileError as error:
        problem = f"not searched: {error.cause}"
    if problem:
        _log.warning("%s: %s", path, problem)
    return SearchPath(path, contents, problem)


def _unpacked(path: Path, scratch: Scratch, progress: Progress) -> tuple[Path, str | None]:
    formats = (import_module(f"{__package__}.{name}") for name in _PACKED_FORMATS)
    if (packing := next((one for one in formats if one.recognizes(path)), None)) is None:
        return path, None
    folder, task = scratch.new_folder(path.name), f"Unpacking {path.name}"
    size = path.stat().st_size
    try:
        return folder, packing.unpack(path, folder, lambda done: progress(task, done, size + 1))
    finally:
        progress(task, size, size)
