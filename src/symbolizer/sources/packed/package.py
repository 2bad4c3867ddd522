"""A package or an image as a source: to search, or as the recording machine's root.

It is read only when the cache cannot answer for it, and by one thread while the others wait.
"""

import errno
import logging
import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from symbolizer import compression
from symbolizer.cache.listings import CachedListing
from symbolizer.errors import FileError, FormatError, TransientErrors, blame, skipping
from symbolizer.files import unsettled_seconds, version_of
from symbolizer.locks import ForkSafeLock, Once, lazy_property
from symbolizer.model.provenance import Attempt, Candidate, Origin
from symbolizer.sources.folder import walk
from symbolizer.sources.machine import RootFolder
from symbolizer.sources.packed.formats import format_by_name, open_reader
from symbolizer.sources.packed.listing import ListedFile, Listing, Outline
from symbolizer.sources.packed.store import FileStore
from symbolizer.sources.perf_cache import cached_kallsyms_id
from symbolizer.sources.protocol import NO_CLUES, Artifact, Clues, Extent, Source

if TYPE_CHECKING:
    from symbolizer.sources.packed.reader import Reader
    from symbolizer.sources.packed.unpacking import Unpacking

LONGEST_WAIT_SECONDS = 600
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_log = logging.getLogger(__name__)


class Match(NamedTuple):
    """A candidate that is not yet unpacked."""

    package: "Package"
    file: ListedFile
    origin: Origin
    needs_proof: bool = False


class Package(Source):
    """It stands for the file as it was when this was made. What is wrong with it is a warning."""

    def __init__(self, path: Path, store: FileStore, *, is_given: bool = False) -> None:
        """`is_given`: the user named it, and did not just have it in a folder."""
        self.path, self._store, self._is_given = path, store, is_given
        self._statuses = _statuses(str(path))
        self._version = _version(self._statuses)
        self._cached = CachedListing(store.cache, os.path.normpath(path), self._version)
        self._lock = ForkSafeLock()
        self._was_listed = self._has_failed = False
        self.is_likely = is_given
        """Some file of it will probably be wanted."""
        self.progress = store.progress
        self.listing = Once(self._listing)

    def by_path(self, recorded: str, clues: Clues = NO_CLUES) -> Iterator[Candidate]:
        return unpacked(self.matches(recorded, clues), clues)

    def by_name(self, name: str) -> Iterator[Path]:
        return self.files(file for _, file in self.listing().named(name))

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        listing = self.listing()
        if artifact != "kallsyms":
            return self.files(listing.by_build_id.get(build_id.hex(), ()))
        named = listing.named("kallsyms") + listing.named(build_id.hex())
        return self.files(
            file for path, file in named if cached_kallsyms_id(PurePosixPath(path)) == build_id
        )

    def by_extent(self, extents: Collection[Extent] | None) -> Iterator[Path]:
        return self.files(
            file
            for file in self.listing().files
            if any(extents is None or tuple(extent) in extents for extent in file.extents)
        )

    def matches(self, recorded: str, clues: Clues) -> list[Match]:
        """The files at a recorded path, and then the others of its base name.

        Wheels and conda packages are installed anywhere. So if a file's path is the end of the
        recorded one, the other files of that name need proof.
        """
        listing = self.listing()
        rooted = listing.at(recorded, clues)
        named = listing.named(recorded.rpartition("/")[2], clues)
        likely = [file for path, file in named if "/" in path and recorded.endswith(f"/{path}")]
        matches = [Match(self, file, Origin.ROOTED) for file in rooted]
        for _, file in named:
            if file not in rooted:
                needs_proof = bool(likely) and file not in likely
                matches.append(Match(self, file, Origin.NAMESAKE, needs_proof))
        return matches

    @lazy_property
    def _remembered(self) -> dict[str, Any]:
        """Its listing if it has `files`, or its outline if it has `names`."""
        return self._cached.load() or {}

    @property
    def is_listed(self) -> bool:
        return self._was_listed or "files" in self._remembered

    @property
    def problem(self) -> str | None:
        return self._problem_of(self.listing())

    def outline(self) -> Outline | None:
        """None if it has no list of its own, or if its listing is at hand anyway."""
        if self._remembered:
            return Outline(**self._remembered) if "names" in self._remembered else None
        if not ((named := format_by_name(self.path.name)) and named.has_list):
            return None
        with skipping(self.path), suppress(EOFError), compression.codec_errors():
            with self._reading() as reader:
                paths = reader.listed_paths()
            if paths is not None:
                outline = Outline.of_paths(paths)
                if self._cached.load() is None:
                    self._cached.store(outline._asdict())
                return outline
        return None

    def files(self, listed: Iterable[ListedFile]) -> Iterator[Path]:
        """Each is unpacked only when the iterator reaches it."""
        return filter(None, map(self.file, listed))

    def file_at(self, path: str) -> Path | None:
        return next(self.files(self.listing().at(path)), None)

    def file(self, file: ListedFile) -> Path | None:
        transient_errors = TransientErrors()
        try:
            with self._lock, blame(self.path):
                if (kept := self._take(file)) or self._has_failed:
                    return kept
                with self._unpacking_lock():
                    return self._take(file) or self._unpack_again(file)
        except FileError as error:
            _log.warning("%s: %s cannot be unpacked: %s", self.path, file.path, error.cause)
            self._has_failed = not transient_errors.occurred
            return None

    def _take(self, file: ListedFile) -> Path | None:
        return self._store.take(self._cached.key, self.path.name, file)

    def _listing(self) -> Listing:
        try:
            with blame(self.path):
                is_known = "files" in self._remembered
                listing = Listing.from_json(self._remembered) if is_known else self._list()
        except FileError as error:  # of the machine or the moment, so it is not remembered
            listing = Listing(problem=f"not searched: {error.cause}")
        self._was_listed = True
        if problem := self._problem_of(listing):
            _log.warning("%s: %s", self.path, problem)
        return listing

    def _problem_of(self, listing: Listing) -> str | None:
        if listing.problem or not self._is_given:
            return listing.problem
        if listing.inner_package and all(file.build_id is None for file in listing.files):
            return f"packages inside it, such as {listing.inner_package}, are not opened; unpack it"
        return None if listing.files else "it holds no binaries"

    def _list(self) -> Listing:
        with self._unpacking_lock():
            if "files" in (by_now := self._cached.load() or {}):
                return Listing.from_json(by_now)
            transient_errors = TransientErrors()
            with self._store.workspace() as workspace:
                try:
                    with self._reading() as reader, self._unpacking(reader, workspace) as unpacking:
                        listing = unpacking.list_all()
                except FormatError as error:
                    listing = Listing(problem=f"not searched: {error}")
                if self.is_likely or self._store.staged_size < self._store.cache.limit:
                    self._store.stage(self._cached.key, workspace, listing.files)
            if not transient_errors.occurred:
                self._cached.store(listing.to_json())
            return listing

    def _unpack_again(self, file: ListedFile) -> Path | None:
        """Where getting to one file means decompressing all, all are staged."""
        with self._store.workspace() as workspace:
            with self._reading() as reader, self._unpacking(reader, workspace) as unpacking:
                files = [other for other in self.listing().files if other.part == file.part]
                files = [file] if reader.skips_cheaply else files
                unpacking.write_again(file.part, files)
            self._store.stage(self._cached.key, workspace, files)
        return self._take(file)

    @contextmanager
    def _unpacking_lock(self) -> Iterator[None]:
        """It also blames a lack of room on the cache, and not on the package."""
        cache = self._store.cache
        try:
            self._store.hold_staged(self._cached.key)  # or the lock's holder may remove them
            with cache.making(self._cached.path, LONGEST_WAIT_SECONDS):
                yield
        except OSError as error:
            if error.errno not in _OUT_OF_ROOM:
                raise
            advice = "set SYMBOLIZER_CACHE_DIR to a folder with room"
            raise FileError(self.path, f"{error.strerror} in {cache.folder}; {advice}") from error

    @contextmanager
    def _reading(self) -> Iterator["Reader"]:
        time.sleep(max(map(unsettled_seconds, self._statuses.values()), default=0))
        try:
            with closing(open_reader(self.path)) as reader:
                yield reader
        finally:
            if _version(_statuses(str(self.path))) != self._version:
                raise FileError(self.path, "it changed while it was in use")

    @contextmanager
    def _unpacking(self, reader: "Reader", workspace: Path) -> Iterator["Unpacking"]:
        from symbolizer.sources.packed.unpacking import Unpacking

        size = sum(status.st_size for status in self._statuses.values())
        task, progress = f"Unpacking {self.path.name}", self.progress
        try:
            yield Unpacking(reader, workspace, lambda done: progress(task, done, size + 1))
        finally:
            progress(task, size, size)


class PackedRoot(RootFolder):
    """Its files are found at their paths and by build-id, but not by name alone."""

    def __init__(self, path: Path, store: FileStore) -> None:
        super().__init__(path)
        self._package = Package(path, store, is_given=True)

    def at(self, recorded: str) -> Candidate:
        return next(iter(self.by_path(recorded)))

    def by_path(self, recorded: str, clues: Clues = NO_CLUES) -> Iterator[Candidate]:
        files = self._package.listing().at(recorded, clues)
        found = unpacked([Match(self._package, file, Origin.ROOTED) for file in files], clues)
        yield next(found, None) or super().at(recorded)  # no file, but a place to report
        yield from found

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        yield from self._package.by_build_id(build_id, artifact)
        yield from super().by_build_id(build_id, artifact)

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        problem = self._package.problem
        return [Attempt(str(self._package.path), problem)] if problem else ()


def unpacked(matches: Iterable[Match], clues: Clues) -> Iterator[Candidate]:
    """The recorded build comes first, so that as a rule no other is unpacked."""
    build_ids = {build_id.hex() for build_id in clues.build_ids}
    for match in sorted(matches, key=lambda match: match.file.build_id not in build_ids):
        if path := match.package.file(match.file):
            yield Candidate(path, match.origin, match.needs_proof)


def _statuses(path: str) -> dict[str, os.stat_result]:
    """Of the file, or of each in the folder."""
    statuses = {}
    for file in walk(path):
        with suppress(OSError):  # reading it will say why
            statuses[file] = os.stat(file)  # noqa: PTH116 (a pool has thousands)
    return statuses


def _version(statuses: dict[str, os.stat_result]) -> str:
    return " ".join(map(version_of, statuses.values()))
