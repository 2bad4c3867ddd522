"""A package or an image as a source: to search, or as the recording machine's root.

It is read only when the cache cannot answer for it, and by one thread while the others wait.

A pass through it writes into its process's lease. Only once the pass has ended well are its files
staged, where other threads and processes may take them. A staged file that is wanted moves to an
entry of its own in the cache, and the rest are removed when no lease holds them.
"""

import errno
import logging
import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from symbolizer import compression
from symbolizer.cache.folder import CachedListing, Leases, Subfolder, mark_used
from symbolizer.errors import FileError, FormatError, TransientErrors, blame, skipping
from symbolizer.files import remove_tree, unsettled_seconds, version_of
from symbolizer.locks import ForkSafeLock, Once, lazy_property
from symbolizer.model.provenance import Attempt, Candidate, Origin
from symbolizer.sources.binary_keys import extent_keys
from symbolizer.sources.folder import walk
from symbolizer.sources.machine import RootFolder, cached_kallsyms_id
from symbolizer.sources.packed.formats import format_by_name, open_reader
from symbolizer.sources.packed.listing import ListedFile, Listing, Outline
from symbolizer.sources.protocol import NO_CLUES, Artifact, Clues, Extent, Source

if TYPE_CHECKING:
    from symbolizer.sources.packed.reader import Reader
    from symbolizer.sources.packed.unpacking import Unpacking

LONGEST_WAIT_SECONDS = 600
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNTOUCHED_NS = 946_684_800 * 10**9
"""The modification time of each unpacked file. One that has another has been written to."""
_LONGEST_SHOWN_PATH = 255

_log = logging.getLogger(__name__)


class Package(Source):
    """It stands for the file as it was when this was made. What is wrong with it is a warning."""

    def __init__(self, path: Path, leases: Leases, *, is_given: bool = False) -> None:
        """`is_given`: the user named it, and did not just have it in a folder."""
        self.path, self._leases, self._is_given = path, leases, is_given
        self._statuses = _statuses(str(path))
        self._version = _version(self._statuses)
        self._cached = CachedListing(leases.cache, os.path.normpath(path), self._version)
        self._lock = ForkSafeLock()
        self._was_listed = self._has_failed = False
        self.is_likely = is_given
        """Some file of it will probably be wanted."""
        self.progress = leases.settings.progress
        self.listing = Once(self._listing)

    def by_path(self, recorded: str, clues: Clues = NO_CLUES) -> Iterator[Candidate]:
        """The files at a recorded path, and then the others of its base name.

        Wheels and conda packages are installed anywhere. So if a file's path is the end of the
        recorded one, the other files of that name need proof.
        """
        rooted = self.listing().at(recorded, clues)
        named = self.listing().named(recorded.rpartition("/")[2], clues)
        likely = [file for path, file in named if "/" in path and recorded.endswith(f"/{path}")]
        others = [file for _, file in named if file not in rooted]
        for file in _recorded_build_first(rooted + others, clues):
            if not (path := self.file(file)):
                continue
            if file in rooted:
                yield Candidate(path, Origin.ROOTED)
            else:
                yield Candidate(path, Origin.NAMESAKE, bool(likely) and file not in likely)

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
        binaries = (file for file in self.listing().files if file.extents)
        if extents is None:
            return self.files(binaries)
        keys = set(extent_keys(extents))
        return self.files(file for file in binaries if keys.intersection(file.extents))

    def has_recorded_build(self, name: str, clues: Clues) -> bool:
        return any(_is_recorded(file, clues) for _, file in self.listing().named(name, clues))

    @lazy_property
    def _remembered(self) -> dict[str, Any]:
        """Its listing if it has `files`, or its outline if it has `names`."""
        return self._cached.load() or {}

    @property
    def is_listed(self) -> bool:
        return self._was_listed or "files" in self._remembered

    def outline(self) -> Outline | None:
        """None if it has no list of its own, or if its listing is at hand anyway."""
        if "names" in self._remembered:
            return Outline(**self._remembered)
        if self.is_listed or not ((named := format_by_name(self.path.name)) and named.has_list):
            return None
        with skipping(self.path):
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
                with self._workspace() as workspace:
                    return self._take(file) or self._unpack_again(file, workspace)
        except FileError as error:
            _log.warning("%s: %s cannot be unpacked: %s", self.path, file.path, error.cause)
            self._has_failed = not transient_errors.occurred
            return None

    def _take(self, file: ListedFile) -> Path | None:
        """The file, if it is kept or staged."""
        lease = self._leases.current()
        entry = lease.hold(Subfolder.UNPACKED, f"{file.key}-{self._cached.key}.file")
        # Messages show this path, so it names the package and the member.
        target = entry / self.path.name / _shortened(file.path)
        if not _is_untouched(target, file):
            if _is_untouched(staged := self._hold_staged() / file.key, file):
                target.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    staged.replace(target)
                    lease.cache.add_to_total(file.size)
            # Another thread or process may have moved it there, at any moment up to now.
            if not _is_untouched(target, file):
                return None
        mark_used(entry)
        return target

    def _stage(self, files: Iterable[ListedFile], workspace: Path) -> None:
        (staged := self._hold_staged()).mkdir(parents=True, exist_ok=True)
        for file in files:
            os.utime(workspace / file.key, ns=(_UNTOUCHED_NS, _UNTOUCHED_NS))
            (workspace / file.key).replace(staged / file.key)
            self._leases.current().staged_size += file.size

    def _hold_staged(self) -> Path:
        return self._leases.current().hold(Subfolder.STAGED, f"{self._cached.key}.staged")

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
        return replace(listing, problem=problem)

    def _problem_of(self, listing: Listing) -> str | None:
        if listing.problem or not self._is_given:
            return listing.problem
        if listing.inner_package and all(file.build_id is None for file in listing.files):
            return f"packages inside it, such as {listing.inner_package}, are not opened; unpack it"
        return None if listing.files else "it holds no binaries"

    def _list(self) -> Listing:
        with self._workspace() as workspace:
            if "files" in (by_now := self._cached.load() or {}):
                return Listing.from_json(by_now)
            transient_errors = TransientErrors()
            try:
                with self._unpacking(workspace) as unpacking:
                    listing = unpacking.list_all()
            except FormatError as error:
                listing = Listing(problem=f"not searched: {error}")
            if self.is_likely or self._leases.current().staged_size < self._leases.cache.limit:
                self._stage(listing.files, workspace)
            if not transient_errors.occurred:
                self._cached.store(listing.to_json())
            return listing

    def _unpack_again(self, file: ListedFile, workspace: Path) -> Path | None:
        with self._unpacking(workspace) as unpacking:
            written = unpacking.write_again(file, self.listing())
        self._stage(written, workspace)
        return self._take(file)

    @contextmanager
    def _workspace(self) -> Iterator[Path]:
        """An empty folder for one pass, while no other thread or process makes one.

        A lack of room is blamed on the cache, and not on the package.
        """
        cache = self._leases.cache
        try:
            self._hold_staged()  # or the lock's holder may remove them
            with cache.making(Path(self._cached.path), LONGEST_WAIT_SECONDS):
                (folder := self._leases.current().folder / os.urandom(8).hex()).mkdir(parents=True)
                try:
                    yield folder
                finally:
                    remove_tree(folder)
        except OSError as error:
            if error.errno not in _OUT_OF_ROOM:
                raise
            advice = "set SYMBOLIZER_CACHE_DIR to a folder with room"
            raise FileError(self.path, f"{error.strerror} in {cache.folder}; {advice}") from error

    @contextmanager
    def _reading(self) -> Iterator["Reader"]:
        if seconds := max(map(unsettled_seconds, self._statuses.values()), default=0):
            time.sleep(seconds)
        try:
            with compression.codec_errors(), closing(open_reader(self.path)) as reader:
                yield reader
        finally:
            if _version(_statuses(str(self.path))) != self._version:
                raise FileError(self.path, "it changed while it was in use")

    @contextmanager
    def _unpacking(self, workspace: Path) -> Iterator["Unpacking"]:
        from symbolizer.sources.packed.unpacking import Unpacking

        size = sum(status.st_size for status in self._statuses.values())
        task, progress = f"Unpacking {self.path.name}", self.progress
        with self._reading() as reader:
            try:
                yield Unpacking(reader, workspace, lambda done: progress(task, done, size + 1))
            finally:
                progress(task, size, size)


class PackedRoot(RootFolder):
    """Its files are found at their paths and by build-id, but not by name alone."""

    def __init__(self, path: Path, leases: Leases) -> None:
        super().__init__(path)
        self._package = Package(path, leases, is_given=True)

    def at(self, recorded: str) -> Candidate:
        return next(iter(self.by_path(recorded)))

    def by_path(self, recorded: str, clues: Clues = NO_CLUES) -> Iterator[Candidate]:
        files = _recorded_build_first(self._package.listing().at(recorded, clues), clues)
        found = (Candidate(path, Origin.ROOTED) for path in self._package.files(files))
        yield next(found, None) or super().at(recorded)  # no file, but a place to report
        yield from found

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        yield from self._package.by_build_id(build_id, artifact)
        yield from super().by_build_id(build_id, artifact)

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        problem = self._package.listing().problem
        return [Attempt(str(self._package.path), problem)] if problem else ()


def _recorded_build_first(files: Iterable[ListedFile], clues: Clues) -> list[ListedFile]:
    """So that as a rule no other is unpacked."""
    return sorted(files, key=lambda file: not _is_recorded(file, clues))


def _is_recorded(file: ListedFile, clues: Clues) -> bool:
    return any(build_id.hex() == file.build_id for build_id in clues.build_ids)


def _is_untouched(path: Path, file: ListedFile) -> bool:
    with suppress(FileNotFoundError):
        status = path.lstat()
        return (status.st_size, status.st_mtime_ns) == (file.size, _UNTOUCHED_NS)
    return False


def _shortened(path: str) -> str:
    """Its end, if it is so long that a file system could refuse it."""
    if len(raw := os.fsencode(path)) <= _LONGEST_SHOWN_PATH:
        return path
    return os.fsdecode(raw.rpartition(b"/")[2][-_LONGEST_SHOWN_PATH:])


def _statuses(path: str) -> dict[str, os.stat_result]:
    """Of the file, or of each in the folder."""
    statuses = {}
    for file in walk(path):
        with suppress(OSError):  # reading it will say why
            statuses[file] = os.stat(file)  # noqa: PTH116 (a pool has thousands)
    return statuses


def _version(statuses: dict[str, os.stat_result]) -> str:
    return " ".join(map(version_of, statuses.values()))
