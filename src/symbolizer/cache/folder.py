"""The cache folder, and the one size limit that indexes, listings and unpacked files share."""

import os
import re
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from symbolizer.cache.leases import Lease, held_names
from symbolizer.errors import UsageError, blame
from symbolizer.files import StrPath, atomic_output, remove_tree
from symbolizer.locks import ForkSafeLock
from symbolizer.settings import Settings

DEFAULT_LIMIT_MIB = 2048
LONGEST_WAIT_SECONDS = 15
_POLL_SECONDS = 0.02
_DAY = 24 * 3600
_TRIMMED_TO = 0.9
"""Of the limit, so that a full cache is not listed again for the very next entry."""
_thread_guard = ForkSafeLock()


class Shelf(StrEnum):
    """The folders of the cache."""

    INDEXES = "index"
    LISTINGS = "listings"
    """What each package, image or folder holds."""
    UNPACKED = "unpacked"
    """A folder for each file that was wanted."""
    SPARES = "spares"
    """A folder for the other files of each package. It stays only while it is held."""
    LEASES = "leases"
    """With the cache's lock, and its running total."""


_OUR_NAMES = re.compile(
    r"\.?(([0-9a-f]+|content)-)?[0-9a-f]{32}(\.(index|lock|listing|file|spares))"
    r"(\.[0-9a-f]+\.part)?"
)


class Entry(NamedTuple):
    last_used: float
    size: int
    path: Path


@dataclass(frozen=True, slots=True)
class DiskCache:
    folder: Path
    limit: int
    """In bytes. Past it, the entries that were used longest ago are removed."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        limit = os.environ.get("SYMBOLIZER_CACHE_LIMIT_MIB") or str(DEFAULT_LIMIT_MIB)
        if not limit.isdecimal():
            raise UsageError(f"SYMBOLIZER_CACHE_LIMIT_MIB must be a whole number, not {limit!r}")
        return cls(settings.cache_folder.absolute(), int(limit) << 20)

    @property
    def _leases(self) -> Path:
        return self.folder / Shelf.LEASES

    @contextmanager
    def writing(self, path: Path) -> Iterator[BinaryIO]:
        """Make an entry that is one file, whole or not at all."""
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or not path.is_file():  # or it would be written through
            path.unlink(missing_ok=True)
        with atomic_output(path) as stream:
            yield stream
            size = stream.tell()
        self.count(size)

    def count(self, added: int) -> None:
        """Keep a running total, so that the cache is listed only when it is full, or once a day."""
        tally = self._leases / "size"
        with self.guarded():
            total, counted_at = self.limit + 1, 0
            with suppress(OSError, ValueError):
                total, counted_at = map(int, tally.read_text().split())
            total += added
            if total > self.limit or not 0 <= time.time() - counted_at < _DAY:
                total, counted_at = self._trim(), int(time.time())
            tally.unlink(missing_ok=True)
            tally.write_text(f"{total} {counted_at}\n")

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Nobody else removes entries, or changes the total or a lease, meanwhile."""
        with _thread_guard, _locked(self._leases / "lock", LONGEST_WAIT_SECONDS):
            yield

    @contextmanager
    def turn_to_make(self, path: Path, seconds: float = LONGEST_WAIT_SECONDS) -> Iterator[None]:
        """Wait a while for whoever is making this entry. Two makers would only waste time."""
        with _locked(lock := path.with_suffix(".lock"), seconds) as is_ours:
            try:
                yield
            finally:
                if is_ours:
                    with suppress(OSError):
                        lock.unlink()

    def new_lease(self) -> Lease:
        with self.guarded():
            return Lease(self._leases)

    def tidy(self) -> None:
        """Remove what only ended leases kept: spare files, and whatever is over the limit."""
        with self.guarded():
            held = held_names(self._leases)
            for spares in self._listed(Shelf.SPARES):
                if spares.name not in held:
                    remove_tree(spares.path)
        self.count(0)

    def entries(self, *shelves: Shelf) -> list[Entry]:
        """With whatever a killed maker left."""
        entries = []
        for shelf in shelves:
            for found in self._listed(shelf):
                with suppress(FileNotFoundError):
                    entries.append(_entry(found))
        return entries

    def clear(self) -> list[Entry]:
        """Remove the entries that are not in use, and nothing else that the folder may hold."""
        with self.guarded() if self._leases.is_dir() else ExitStack():
            held = held_names(self._leases)
            entries = [entry for entry in self.entries(*Shelf) if entry.path.name not in held]
            for entry in entries:
                with blame(entry.path):
                    remove(entry.path)
            with suppress(OSError):
                (self._leases / "size").unlink(missing_ok=True)
                if not held:
                    (self._leases / "lock").unlink()
        return entries

    def _listed(self, shelf: Shelf) -> list[os.DirEntry[str]]:
        folder = self.folder / shelf
        with blame(folder), suppress(FileNotFoundError, NotADirectoryError):
            return [found for found in os.scandir(folder) if _OUR_NAMES.fullmatch(found.name)]
        return []

    def _trim(self) -> int:
        """Returns the size that is left. What is held stays, and pushes nothing else out yet."""
        entries = self.entries(Shelf.INDEXES, Shelf.LISTINGS, Shelf.UNPACKED)
        if (total := sum(entry.size for entry in entries)) <= self.limit:
            return total
        held = held_names(self._leases)
        free = [entry for entry in entries if entry.path.name not in held]
        free_size = sum(entry.size for entry in free)
        for entry in sorted(free, key=self._worth) if free_size > self.limit else ():
            if free_size <= self.limit * _TRIMMED_TO:
                break
            with suppress(OSError):
                remove(entry.path)
            free_size, total = free_size - entry.size, total - entry.size
        return total

    def _worth(self, entry: Entry) -> tuple[bool, float]:
        """Listings are small and slow to make, so they stay a week longer."""
        bonus = 7 * _DAY if entry.path.suffix == ".listing" else 0
        return entry.size <= self.limit, entry.last_used + bonus


def mark_used(path: StrPath) -> None:
    """File systems seldom keep the time of access themselves, and listing a folder sets it."""
    with suppress(OSError):
        status, now = os.stat(path), time.time_ns()  # noqa: PTH116
        os.utime(path, ns=(now, now if stat.S_ISDIR(status.st_mode) else status.st_mtime_ns))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path, ignore_errors=False)
    else:
        path.unlink(missing_ok=True)


def _entry(found: os.DirEntry[str]) -> Entry:
    status, path = found.stat(follow_symlinks=False), Path(found.path)
    if not stat.S_ISDIR(status.st_mode):
        return Entry(status.st_atime, status.st_size, path)
    files = (f"{parent}/{name}" for parent, _, names in os.walk(path) for name in names)
    return Entry(status.st_mtime, sum(os.lstat(file).st_size for file in files), path)


@contextmanager
def _locked(path: Path, seconds: float) -> Iterator[bool]:
    """Goes on without the lock if it is not to be had, and says whether it was."""
    import fasteners

    lock = fasteners.InterProcessLock(path)
    with suppress(OSError, threading.ThreadError):
        if path.is_symlink():  # or the lock would be made where it leads
            path.unlink()
        lock.acquire(max_delay=_POLL_SECONDS, timeout=seconds)
    try:
        yield lock.acquired
    finally:
        if lock.acquired:
            lock.release()
