"""The packages and images in a searched folder. Each is read only once an answer depends on it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from symbolizer.locks import Once
from symbolizer.model.provenance import Attempt, Candidate
from symbolizer.settings import Progress
from symbolizer.sources.folder import Folder
from symbolizer.sources.packed.formats import PackedKind, packed_among
from symbolizer.sources.protocol import NO_CLUES, Artifact, Clues, Priority, Source
from symbolizer.threads import cores, thread_pool

if TYPE_CHECKING:  # Most folders have no packages, and then these are never imported.
    from symbolizer.sources.packed.package import Package
    from symbolizer.sources.packed.store import FileStore

_MOST_PROBLEMS_SHOWN = 4
_T = TypeVar("_T")


class _Survey(NamedTuple):
    packages: Sequence["Package"]
    by_name: Mapping[str, Sequence["Package"]]
    listed: Sequence["Package"]
    """Those whose outline does not tell which debug files they have, or that have none."""


class PackagePool(Source):
    priority = Priority.PACKAGES

    def __init__(
        self, folder: Folder, store: Callable[[], "FileStore"], progress: Progress
    ) -> None:
        self._folder, self._store, self._progress = folder, store, progress
        self._survey = Once(self._take_survey)
        self._some_by_id = Once(lambda: self._index_by_id(self._survey().listed))
        self._all_by_id = Once(lambda: self._index_by_id(self._survey().packages))
        self._problems: dict[Path, str] = {}

    def by_path(self, recorded: str, clues: Clues = NO_CLUES) -> Iterator[Candidate]:
        if packages := self._with_file_named(recorded.rpartition("/")[2]):
            from symbolizer.sources.packed.package import unpacked

            matches = [one for package in packages for one in package.matches(recorded, clues)]
            yield from unpacked(matches, clues)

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
            yield from self._all_by_id().get(build_id.hex(), ())
        else:
            yield from self._with_file_named(f"{build_id[1:].hex()}.debug")
            yield from self._some_by_id().get(build_id.hex(), ())

    def _with_file_named(self, name: str) -> Sequence["Package"]:
        packages = self._survey().by_name.get(name, ())
        for package in packages:
            package.is_likely = True
        self._list(packages)
        return packages

    def _take_survey(self) -> _Survey:
        archives = set(self._folder.packed(PackedKind.ARCHIVE))
        others = (path for path in self._folder.paths() if path not in archives)
        if not (paths := list(packed_among(others, set(self._folder.packed(PackedKind.PACKAGE))))):
            return _Survey(packages=[], by_name={}, listed=[])
        from symbolizer.sources.packed.package import Package

        packages = [Package(path, self._store()) for path in paths]
        outlines = [package.outline() for package in self._counted(packages)]
        pairs = list(zip(packages, outlines, strict=True))
        self._list([package for package, outline in pairs if outline is None])
        by_name = defaultdict(list)
        for package, outline in pairs:
            names = outline.names if outline else package.listing().names
            for name in names:
                by_name[name].append(package)
        listed = [package for package, outline in pairs if not outline or outline.hides_debug_files]
        return _Survey(packages, by_name, listed)

    def _index_by_id(self, packages: Sequence["Package"]) -> Mapping[str, Sequence["Package"]]:
        self._list(packages)
        by_id = defaultdict(list)
        for package in packages:
            for build_id in package.listing().by_build_id:
                by_id[build_id].append(package)
        return by_id

    def _list(self, packages: Sequence["Package"]) -> None:
        """Load or make their listings, and note their problems."""
        if len(unread := [package for package in packages if not package.is_listed]) > 1:
            self._read_side_by_side(unread)
        self._problems.update({one.path: text for one in packages if (text := one.problem)})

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
