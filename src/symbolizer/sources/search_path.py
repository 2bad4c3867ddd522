"""Opens what the user gave to search: a file, a folder, a package, an image or an archive."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from symbolizer.cache.folder import DiskCache
from symbolizer.errors import FileError, blame
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.settings import Settings
from symbolizer.sources.folder import Folder
from symbolizer.sources.packed.formats import PackedKind, is_packed_folder, is_usable_as_it_is
from symbolizer.sources.packed.pool import PackagePool
from symbolizer.sources.protocol import MANIFEST_NAME, Source

if TYPE_CHECKING:
    from symbolizer.sources.packed.store import FileStore

_log = logging.getLogger(__name__)


class SearchPath(Source):
    """Speaks for a search path in a diagnosis. `contents` are the sources that it holds."""

    def __init__(self, path: Path, contents: Sequence[Source], problem: str | None = None) -> None:
        self._place, self.contents, self._problem = str(path), contents, problem

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        if self._problem:
            return [Attempt(self._place, self._problem, Reason.FAILED)]
        if build_ids:
            return [Attempt(self._place, "no fitting file of that build-id", Reason.LACKS_BUILD_ID)]
        return [Attempt(self._place, "no fitting file of that name", Reason.NOT_THERE)]


def open_search_path(
    path: Path, settings: Settings, store: Callable[[], "FileStore"]
) -> SearchPath:
    """One that is damaged gives a warning, and whatever of it is sound."""
    try:
        with blame(path):
            return _open(path, settings, store)
    except FileError as error:
        _log.warning("%s: not searched: %s", path, error.cause)
        return SearchPath(path, [], f"not searched: {error.cause}")


def _open(path: Path, settings: Settings, store: Callable[[], "FileStore"]) -> SearchPath:
    if path.is_file():
        itself = Folder(path, settings.progress)  # a zip, too, may be the file that was mapped
        if is_usable_as_it_is(path):
            return SearchPath(path, [itself])
        return _open_packed(itself, store())
    if not path.is_dir():
        raise FileError(path, "it is neither a regular file nor a folder")
    if (path / MANIFEST_NAME).is_file():
        from symbolizer.sources.archive import Archive

        return SearchPath(path, [Archive(path.joinpath, path)])
    folder = Folder(path, settings.progress, DiskCache.of(settings))
    if is_packed_folder(path):
        return _open_packed(folder, store())
    pool = PackagePool(folder, store, settings.progress)
    return SearchPath(path, [*_archives_in(folder, store), folder, pool])


def _archives_in(folder: Folder, store: Callable[[], "FileStore"]) -> Iterator[Source]:
    """Those that are packed, and those that were unpacked into a folder of their own."""
    manifests = (manifest.parent for manifest in folder.by_name(MANIFEST_NAME))
    for path in chain(map(Path, folder.packed(PackedKind.ARCHIVE)), manifests):
        from symbolizer.sources.archive import Archive
        from symbolizer.sources.packed.package import Package

        try:
            with blame(path):
                file_at = path.joinpath if path.is_dir() else Package(path, store()).file_at
                yield Archive(file_at, path, is_given=False)
        except FileError as error:
            _log.warning("%s: not searched: %s", path, error.cause)


def _open_packed(itself: Folder, store: "FileStore") -> SearchPath:
    from symbolizer.sources.packed.package import Package

    path = itself.root
    package = Package(path, store, is_given=True)
    if (listing := package.listing()).at(MANIFEST_NAME) and path.is_file():
        from symbolizer.sources.archive import Archive

        return SearchPath(path, [Archive(package.file_at, path)], listing.problem)
    return SearchPath(path, [itself, package], package.problem)
