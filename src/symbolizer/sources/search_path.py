"""What the user gave to search: a file, a folder, a package, an image or an archive.

Most folders have no packages or archives, so the modules for those are imported on use.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from symbolizer.cache.folder import Leases
from symbolizer.errors import FileError, blame
from symbolizer.locks import Once
from symbolizer.model.provenance import Attempt, Candidate, Reason
from symbolizer.sources.folder import Folder, grouped
from symbolizer.sources.packed import formats
from symbolizer.sources.protocol import MANIFEST_NAME, NO_CLUES, Artifact, Clues, Priority, Source
from symbolizer.threads import cores, thread_pool

if TYPE_CHECKING:
    from symbolizer.sources.packed.listing import Outline
    from symbolizer.sources.packed.package import Package

_MOST_PROBLEMS_SHOWN = 4
_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class SearchPath(Source):
    """Speaks for a search path in a diagnosis. `contents` are the sources that it holds.

    One that is damaged gives a warning, and whatever of it is sound.
    """

    def __init__(self, path: Path, leases: Leases, *, is_given: bool = True) -> None:
        """`is_given`: the user named it, and did not just have it in a folder."""
        self._path, self._leases, self._is_given = path, leases, is_given
        self._problem: str | None = None
        try:
            with blame(path):
                self.contents = self._open()
        except FileError as error:
            self.contents, self._problem = [], f"not searched: {error.cause}"
            _log.warning("%s: %s", path, self._problem)

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        place = str(self._path)
        if self._problem:
            return [Attempt(place, self._problem, Reason.FAILED)]
        if build_ids:
            return [Attempt(place, "no fitting file of that build-id", Reason.LACKS_BUILD_ID)]
        return [Attempt(place, "no fitting file of that name", Reason.NOT_THERE)]

    def _open(self) -> list[Source]:
        path, progress = self._path, self._leases.settings.progress
        if path.is_file():
            itself = Folder(path, progress)  # a zip, too, may be the file that was mapped
            return [itself] if formats.is_usable_as_it_is(path) else self._open_packed(itself)
        if not path.is_dir():
            raise FileError(path, "it is neither a regular file nor a folder")
        if (path / MANIFEST_NAME).is_file():
            return self._open_archive(path.joinpath)
        folder = Folder(path, progress, self._leases.cache)
        if formats.is_packed_folder(path):
            return self._open_packed(folder)
        sources: list[Source] = [folder, PackagePool(folder, self._leases)]
        unpacked = [manifest.parent for manifest in folder.by_name(MANIFEST_NAME)]
        for archive in [*map(Path, folder.packed(formats.PackedKind.ARCHIVE)), *unpacked]:
            sources += SearchPath(archive, self._leases, is_given=False).contents
        return sources

    def _open_packed(self, itself: Folder) -> list[Source]:
        from symbolizer.sources.packed.package import Package

        package = Package(self._path, self._leases, is_given=self._is_given)
        self._problem = package.listing().problem
        if package.listing().at(MANIFEST_NAME) and self._path.is_file():
            return self._open_archive(package.file_at)
        return [itself, package]

    def _open_archive(self, file_at: Callable[[str], Path | None]) -> list[Source]:
        from symbolizer.sources.archive import Archive

        return [Archive(file_at, self._path, is_given=self._is_given)]


class PackagePool(Source):
    """The packages and images in a folder. Each is read only once an answer depends on it."""

    priority = Priority.PACKAGES

    def __init__(self, folder: Folder, leases: Leases) -> None:
        self._folder, self._leases, self._progress = folder, leases, leases.settings.progress
        self._outlines = Once(self._read_outlines)
        self._by_name = Once(self._index_by_name)
        self._by_id = Once(lambda: self._index_by_id(list(self._outlines())))
        self._by_hidden_id = Once(lambda: self._index_by_id(self._hiding_debug_files()))
        self._problems: dict[Path, str] = {}

    def by_path(self, recorded: str, clues: Clues = NO_CLUES) -> Iterator[Candidate]:
        """A package with the recorded build comes first, so that as a rule no other is unpacked."""
        packages = self._with_file_named(name := recorded.rpartition("/")[2])
        for package in sorted(packages, key=lambda one: not one.has_recorded_build(name, clues)):
            yield from package.by_path(recorded, clues)

    def by_name(self, name: str) -> Iterator[Path]:
        for package in self._with_file_named(name):
            yield from package.by_name(name)

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        for package in self._holding(build_id, artifact):
            yield from package.by_build_id(build_id, artifact)

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        problems = list(self._problems.items())[:_MOST_PROBLEMS_SHOWN]
        return [Attempt(str(path), problem) for path, problem in problems]

    def _holding(self, build_id: bytes, artifact: Artifact) -> Iterator["Package"]:
        """Paths show the ids of debug files. To find a program's, every package must be read."""
        if artifact == "kallsyms":
            yield from self._with_file_named("kallsyms")
            yield from self._with_file_named(build_id.hex())
        elif artifact == "executable":
            yield from self._by_id().get(build_id.hex(), ())
        else:
            yield from self._with_file_named(f"{build_id[1:].hex()}.debug")
            yield from self._by_hidden_id().get(build_id.hex(), ())

    def _with_file_named(self, name: str) -> Sequence["Package"]:
        packages = self._by_name().get(name, ())
        for package in packages:
            package.is_likely = True
        self._list(packages)
        return packages

    def _find_packages(self) -> Iterator["Package"]:
        archives = set(self._folder.packed(formats.PackedKind.ARCHIVE))
        by_content = set(self._folder.packed(formats.PackedKind.PACKAGE))
        others = (path for path in self._folder.paths() if path not in archives)
        for path in formats.packed_among(others, by_content):
            from symbolizer.sources.packed.package import Package

            yield Package(path, self._leases)

    def _read_outlines(self) -> Mapping["Package", "Outline"]:
        outlines = {one: one.outline() for one in self._counted(list(self._find_packages()))}
        self._list([package for package, outline in outlines.items() if outline is None])
        return {one: outline or one.listing().outline for one, outline in outlines.items()}

    def _hiding_debug_files(self) -> list["Package"]:
        return [one for one, outline in self._outlines().items() if outline.hides_debug_files]

    def _index_by_name(self) -> Mapping[str, Sequence["Package"]]:
        outlines = self._outlines().items()
        return grouped((name, package) for package, outline in outlines for name in outline.names)

    def _index_by_id(self, packages: Sequence["Package"]) -> Mapping[str, Sequence["Package"]]:
        self._list(packages)
        return grouped((key, one) for one in packages for key in one.listing().by_build_id)

    def _list(self, packages: Sequence["Package"]) -> None:
        """Load or make their listings, and note their problems."""
        if len(unread := [package for package in packages if not package.is_listed]) > 1:
            self._read_side_by_side(unread)
        self._problems.update(
            {one.path: text for one in packages if (text := one.listing().problem)}
        )

    def _read_side_by_side(self, packages: Sequence["Package"]) -> None:
        """Only this thread reports progress. The others stop with it, as after Ctrl-C."""
        from concurrent.futures import CancelledError

        def check_stop(task: str, done: int, total: int, /) -> None:
            if stop.is_set():
                raise CancelledError

        stop, threads = threading.Event(), thread_pool(cores())
        try:
            for package in packages:
                package.progress = check_stop
            for future in self._counted([threads.submit(one.listing) for one in packages]):
                future.result()
        finally:
            stop.set()
            threads.shutdown(cancel_futures=True)
            for package in packages:
                package.progress = self._progress

    def _counted(self, items: Sequence[_T]) -> Iterator[_T]:
        task = f"Reading the packages in {self._folder.root.name}"
        for done, item in enumerate(items, 1):
            yield item
            self._progress(task, done, len(items))
