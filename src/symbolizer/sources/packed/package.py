"""A packed file or folder. It is read when the cache cannot answer for it, and by one process."""

import errno
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from symbolizer import compression
from symbolizer.errors import FileError, FormatError, PassingErrors, blame, skipping
from symbolizer.locks import ForkSafeLock, Once, lazy_property
from symbolizer.sources.folder import walk
from symbolizer.sources.listing_cache import CachedListing, unsettled_seconds, version_of
from symbolizer.sources.packed.formats import format_by_name, open_reader
from symbolizer.sources.packed.listing import ListedFile, Listing, Outline
from symbolizer.sources.packed.store import FileStore

if TYPE_CHECKING:
    from symbolizer.sources.packed.reader import Reader
    from symbolizer.sources.packed.unpacking import Unpacking

LONGEST_WAIT_SECONDS = 600
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_log = logging.getLogger(__name__)


class Package:
    """It stands for the file as it was when this was made. What is wrong with it is a warning."""

    def __init__(self, path: Path, store: FileStore, *, is_given: bool = False) -> None:
        """`is_given`: the user named it, and did not just have it in a folder."""
        self.path, self._store, self._is_given = path, store, is_given
        self._statuses = _statuses(str(path))
        self._version = _version(self._statuses)
        self._cached = CachedListing(store.cache, os.path.normpath(path), self._version)
        self._lock = ForkSafeLock()
        self._was_listed = self._is_spoilt = False
        self.is_likely = is_given
        """Some file of it will probably be wanted."""
        self.progress = store.progress
        self.listing = Once(self._listing)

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
        """Each is unpacked only when its turn comes."""
        return filter(None, map(self.file, listed))

    def file_at(self, path: str) -> Path | None:
        return next(self.files(self.listing().at(path)), None)

    def file(self, file: ListedFile) -> Path | None:
        passing = PassingErrors()
        try:
            with self._lock, blame(self.path):
                with suppress(FileNotFoundError):  # as when another process took the same spare
                    if (kept := self._take(file)) or self._is_spoilt:
                        return kept
                with self._turn():
                    return self._take(file) or self._unpack_again(file)
        except FileError as error:
            _log.warning("%s: %s cannot be unpacked: %s", self.path, file.path, error.cause)
            self._is_spoilt = not passing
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
        with self._turn():
            if "files" in (by_now := self._cached.load() or {}):
                return Listing.from_json(by_now)
            passing = PassingErrors()
            with self._store.workspace() as workspace:
                try:
                    with self._reading() as reader, self._unpacking(reader, workspace) as unpacking:
                        listing = unpacking.list_all()
                except FormatError as error:
                    listing = Listing(problem=f"not searched: {error}")
                if self.is_likely or self._store.spare_size < self._store.cache.limit:
                    self._store.add_spares(self._cached.key, workspace, listing.files)
            if not passing:
                self._cached.store(listing.to_json())
            return listing

    def _unpack_again(self, file: ListedFile) -> Path | None:
        """Where getting to one file means decompressing all, all become spares."""
        with self._store.workspace() as workspace:
            with self._reading() as reader, self._unpacking(reader, workspace) as unpacking:
                files = [other for other in self.listing().files if other.part == file.part]
                files = [file] if reader.skips_cheaply else files
                unpacking.write_again(file.part, files)
            self._store.add_spares(self._cached.key, workspace, files)
        return self._take(file)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """To unpack into the cache. A lack of room there is not the package's fault."""
        cache = self._store.cache
        try:
            self._store.hold_spares(self._cached.key)  # or whoever we wait for may leave with them
            with cache.turn_to_make(self._cached.path, LONGEST_WAIT_SECONDS):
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


def _statuses(path: str) -> dict[str, os.stat_result]:
    """Of the file, or of each in the folder."""
    statuses = {}
    for file in walk(path):
        with suppress(OSError):  # reading it will say why
            statuses[file] = os.stat(file)  # noqa: PTH116 (a pool has thousands)
    return statuses


def _version(statuses: dict[str, os.stat_result]) -> str:
    return " ".join(map(version_of, statuses.values()))
