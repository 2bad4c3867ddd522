"""The cache folder: its entries, the size limit that they share, and leases on those in use."""

import logging
import os
import re
import stat
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from enum import StrEnum
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

from symbolizer.errors import FileError, UsageError, blame, is_transient
from symbolizer.files import (
    PRIVATE,
    StrPath,
    atomic_output,
    close_cache_to_others,
    make_private_folder,
    remove_tree,
)
from symbolizer.locks import FileLock, ForkSafeLock, file_locked, lazy_property
from symbolizer.settings import Settings

DEFAULT_LIMIT_MIB = 2048
LONGEST_WAIT_SECONDS = 15
_DAY = 24 * 3600
_TRIMMED_TO = 0.9
"""Of the limit, so that a full cache is not listed again for the very next entry."""
_LISTING_VERSION = 2
"""Goes up whenever the same files would get another listing."""

_log = logging.getLogger(__name__)


class Subfolder(StrEnum):
    INDEXES = "index"
    LISTINGS = "listings"
    """What each package, image or folder holds."""
    UNPACKED = "unpacked"
    """A folder for each file that was wanted."""
    STAGED = "staged"
    """A folder for the other binaries of each package. It stays only while it is leased."""
    LEASES = "leases"
    """A folder for each lease, with its `lock` and the list of the entries `held`. The cache's own
    lock and running total lie here too."""


_ENTRY_NAME = re.compile(
    r"\.?(([0-9a-f]+|content)-)?[0-9a-f]{32}\.(index|lock|listing|file|staged)(\.[0-9a-f]+\.part)?"
)
_LEASE_NAME = re.compile("[0-9a-f]{32}")


class Entry(NamedTuple):
    last_used: float
    size: int
    path: Path


class DiskCache(NamedTuple):
    folder: Path
    limit: int
    """In bytes. Past it, the entries that were used longest ago are removed."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        limit = os.environ.get("SYMBOLIZER_CACHE_LIMIT_MIB") or str(DEFAULT_LIMIT_MIB)
        if not limit.isdecimal():
            raise UsageError(f"SYMBOLIZER_CACHE_LIMIT_MIB must be a whole number, not {limit!r}")
        close_cache_to_others(settings.cache_folder, lambda name: name in list(Subfolder))
        return cls(settings.cache_folder.absolute(), int(limit) << 20)

    @property
    def leases(self) -> Path:
        return self.folder / Subfolder.LEASES

    @contextmanager
    def writing(self, path: Path) -> Iterator[BinaryIO]:
        """Make an entry that is one file, whole or not at all."""
        make_private_folder(path.parent)
        if path.is_symlink() or not path.is_file():  # or it would be written through
            path.unlink(missing_ok=True)
        with atomic_output(path, PRIVATE) as stream:
            yield stream
            size = stream.tell()
        self.add_to_total(size)

    def add_to_total(self, size: int) -> None:
        with self.locked():
            self._update_total(size)

    def locked(self, wait_seconds: float = LONGEST_WAIT_SECONDS) -> AbstractContextManager[bool]:
        """Nobody else removes entries, or changes the total or a lease, meanwhile."""
        return locked_in_private(self.leases / "lock", wait_seconds)

    def making(
        self, entry: Path, wait_seconds: float = LONGEST_WAIT_SECONDS
    ) -> AbstractContextManager[bool]:
        """Wait for any other thread or process that is making this entry, and make them wait."""
        return locked_in_private(entry.with_suffix(".lock"), wait_seconds)

    def tidy(self) -> None:
        """Remove what only ended leases kept: staged files, and whatever is over the limit."""
        # The garbage collector may call this in a thread that has the lock, so the wait is short.
        with self.locked(wait_seconds=2) as is_locked:
            if is_locked:
                leased = self._leased_names()
                for staged in self._listed(Subfolder.STAGED):
                    if staged.name not in leased:
                        remove_tree(staged.path)
                self._update_total(0)

    def entries(self, *subfolders: Subfolder) -> list[Entry]:
        """They include the unfinished ones that a killed process left."""
        entries = []
        for subfolder in subfolders:
            for found in self._listed(subfolder):
                with suppress(FileNotFoundError):
                    entries.append(_entry(found))
        return entries

    def clear(self) -> list[Entry]:
        """Remove the entries that are not in use, and nothing else that the folder may hold."""
        with self.locked() if self.leases.is_dir() else nullcontext():
            leased = self._leased_names()
            entries = [entry for entry in self.entries(*Subfolder) if entry.path.name not in leased]
            for entry in entries:
                with blame(entry.path):
                    _remove(entry.path)
            with suppress(OSError):
                (self.leases / "size").unlink()
        return entries

    def _listed(self, subfolder: Subfolder) -> list[os.DirEntry[str]]:
        folder = self.folder / subfolder
        with blame(folder), suppress(FileNotFoundError, NotADirectoryError):
            return [found for found in os.scandir(folder) if _ENTRY_NAME.fullmatch(found.name)]
        return []

    def _leased_names(self) -> set[str]:
        """The entries that running processes hold. The leases of dead ones are removed."""
        names: set[str] = set()
        for lease in self.leases.glob("*"):
            if not _LEASE_NAME.fullmatch(lease.name) or lease.is_symlink():
                continue
            if _is_abandoned(lease):
                remove_tree(lease)
            else:
                with suppress(OSError):
                    names.update((lease / "held").read_text(errors="replace").split())
        return names

    def _update_total(self, added: int) -> None:
        """With a running total, the cache is listed only when it is full, or once a day."""
        tally = self.leases / "size"
        total, counted_at = self.limit + 1, 0
        with suppress(OSError, ValueError):
            total, counted_at = map(int, tally.read_text().split())
        total += added
        if total > self.limit or not 0 <= time.time() - counted_at < _DAY:
            total, counted_at = self._trim(), int(time.time())
        tally.unlink(missing_ok=True)
        tally.write_text(f"{total} {counted_at}\n")

    def _trim(self) -> int:
        """Returns the size that is left. Leased entries stay, and push out no others."""
        entries = self.entries(Subfolder.INDEXES, Subfolder.LISTINGS, Subfolder.UNPACKED)
        if (total := sum(entry.size for entry in entries)) <= self.limit:
            return total
        leased = self._leased_names()
        free = [entry for entry in entries if entry.path.name not in leased]
        if (free_size := sum(entry.size for entry in free)) <= self.limit:
            return total
        for entry in sorted(free, key=self._worth):
            if free_size <= self.limit * _TRIMMED_TO:
                break
            with suppress(OSError):
                _remove(entry.path)
            free_size -= entry.size
            total -= entry.size
        return total

    def _worth(self, entry: Entry) -> tuple[bool, float]:
        """Listings are small and slow to make, so they stay a week longer."""
        bonus = 7 * _DAY if entry.path.suffix == ".listing" else 0
        return entry.size <= self.limit, entry.last_used + bonus


class CachedListing:
    """What a package, image or folder holds, as JSON behind a checksum. A fault only costs speed.

    Most runs need none, so json and xxhash are imported on use.
    """

    def __init__(self, cache: DiskCache, *subject: str) -> None:
        self.key = _digest(ascii((_LISTING_VERSION, subject)).encode())
        self._cache = cache
        self.path = f"{cache.folder}/{Subfolder.LISTINGS}/{self.key}.listing"

    def load(self) -> Any:
        """None unless it is there and whole."""
        import json

        with suppress(OSError), open(self.path, "rb", buffering=0) as file:  # noqa: PTH123 (quicker)
            checksum, _, text = file.read().partition(b"\n")
            if checksum == self._checksum(text):
                mark_used(self.path)
                return json.loads(text.decode())
        return None

    def store(self, value: object) -> None:
        import json

        text = json.dumps(value, separators=(",", ":")).encode()
        try:
            # ext4 writes a file to disk before it lets that replace another.
            (path := Path(self.path)).unlink(missing_ok=True)
            with self._cache.writing(path) as stream:
                stream.writelines([self._checksum(text), b"\n", text])
        except (OSError, FileError) as error:
            _log.info("the listing is not kept: %s", error)

    def _checksum(self, text: bytes) -> bytes:
        return _digest(self.key.encode() + text).encode()


class Lease:
    """Keeps others from removing the entries that a running process reads.

    It is a folder with a lock, which the system frees when the process ends, however it ends.
    """

    def __init__(self, cache: DiskCache) -> None:
        """If `cache` cannot be written, `self.cache` is a temporary one that ends with this."""
        self.pid, self._is_temporary = os.getpid(), False
        self._held: set[str] = set()
        self.staged_size = 0
        try:
            self._begin(cache)
        except OSError as error:
            import tempfile

            if is_transient(error):
                raise
            self._is_temporary = True
            self._begin(cache._replace(folder=Path(tempfile.mkdtemp(prefix="symbolizer-"))))

    def _begin(self, cache: DiskCache) -> None:
        for subfolder in (Subfolder.LEASES, Subfolder.STAGED, Subfolder.UNPACKED):
            make_private_folder(cache.folder / subfolder)
        self.cache = cache
        self.folder = cache.leases / os.urandom(16).hex()
        """Its owner may work here. It goes with the lease."""
        self._lock = FileLock(self.folder / "lock")
        with cache.locked():
            self._lock.try_acquire()

    def hold(self, subfolder: Subfolder, name: str) -> Path:
        """The path of an entry, which need not exist yet. Nobody removes it from now on."""
        if name not in self._held:
            with self.cache.locked():
                self.folder.mkdir(parents=True, exist_ok=True)
                with (self.folder / "held").open("a") as names:
                    names.write(f"{name}\n")
            self._held.add(name)
        return self.cache.folder / subfolder / name

    def end(self) -> None:
        """A forked child cannot end its parent's."""
        if os.getpid() != self.pid:
            return
        remove_tree(self.cache.folder if self._is_temporary else self.folder)
        self._lock.release()
        if self.cache.folder.exists():
            with suppress(OSError, FileError):
                self.cache.tidy()


class Leases:
    """One Symbolizer's. What they hold stays until this is closed. Any thread may use it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._lease: Lease | None = None
        self._lock = ForkSafeLock()

    @lazy_property
    def cache(self) -> DiskCache:
        return DiskCache.of(self.settings)

    def current(self) -> Lease:
        """Each process has its own, since a forked child may outlast its parent's."""
        with self._lock:
            if self._lease is None or self._lease.pid != os.getpid():
                lease = Lease(self.cache)
                self._lease, self._end = lease, weakref.finalize(self, lease.end)
            return self._lease

    def close(self) -> None:
        with self._lock:
            if self._lease:
                self._lease = None
                self._end()


def _digest(data: bytes) -> str:
    import xxhash

    return xxhash.xxh3_128_hexdigest(data)


def locked_in_private(lock: Path, wait_seconds: float) -> AbstractContextManager[bool]:
    """As `file_locked`, in a folder that only its owner can read."""
    with suppress(OSError):  # whoever writes there next will say why
        make_private_folder(lock.parent)
    return file_locked(lock, wait_seconds=wait_seconds)


def mark_used(path: StrPath) -> None:
    """File systems seldom keep the time of access themselves, and listing a folder sets it."""
    with suppress(OSError):
        status, now = os.stat(path), time.time_ns()  # noqa: PTH116
        os.utime(path, ns=(now, now if stat.S_ISDIR(status.st_mode) else status.st_mtime_ns))


def _remove(path: Path) -> None:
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


def _is_abandoned(lease: Path) -> bool:
    """A lease whose lock cannot be tested counts as live."""
    with file_locked(lease / "lock", wait_seconds=0) as was_free:
        return was_free
