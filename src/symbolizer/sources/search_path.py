"""Opens what the user gave to search: a file, a folder, a package, an image or an archive."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from symbolizer.errors import FileError, blame
from symbolizer.model.provenance import Attempt
from symbolizer.sources.folder import Folder
from symbolizer.sources.packed.formats import is_packed_folder, is_usable_as_it_is
from symbolizer.sources.packed.package import Package
from symbolizer.sources.packed.pool import PackagePool
from symbolizer.sources.packed.source import PackageSource
from symbolizer.sources.packed.store import FileStore
from symbolizer.sources.protocol import MANIFEST_NAME, Source

_log = logging.getLogger(__name__)


class SearchPath(Source):
    """Speaks for a search path in a diagnosis. `contents` are the sources that it holds."""

    def __init__(self, path: Path, contents: Sequence[Source], problem: str | None) -> None:
        self._path, self.contents, self._problem = path, contents, problem

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        nothing = f"no fitting file of that {'build-id' if build_ids else 'name'}"
        return [Attempt(str(self._path), self._problem or nothing)]


def open_search_path(path: Path, store: FileStore) -> SearchPath:
    """One that is damaged gives a warning, and whatever of it is sound."""
    try:
        with blame(path):
            return _open_file(path, store) if path.is_file() else _open_folder(path, store)
    except FileError as error:
        _log.warning("%s: not searched: %s", path, error.cause)
        return SearchPath(path, [], f"not searched: {error.cause}")


def _open_file(path: Path, store: FileStore) -> SearchPath:
    itself = Folder(path, store.progress)  # a zip, too, may be the file that was mapped
    if is_usable_as_it_is(path):
        return SearchPath(path, [itself], None)
    package = Package(path, store, is_given=True)
    if (listing := package.listing()).at(MANIFEST_NAME):
        from symbolizer.sources.archive import Archive

        return SearchPath(path, [Archive(package.file_at, path)], listing.problem)
    return SearchPath(path, [itself, PackageSource(package)], package.problem)


def _open_folder(path: Path, store: FileStore) -> SearchPath:
    if not path.is_dir():
        raise FileError(path, "it is neither a regular file nor a folder")
    if (path / MANIFEST_NAME).is_file():
        from symbolizer.sources.archive import Archive

        return SearchPath(path, [Archive(path.joinpath, path)], None)
    folder = Folder(path, store.progress, store.cache)
    if is_packed_folder(path):
        package = Package(path, store, is_given=True)
        return SearchPath(path, [folder, PackageSource(package)], package.problem)
    return SearchPath(path, [folder, PackagePool(folder, store)], None)
