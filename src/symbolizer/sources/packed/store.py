"""Keeps the files that came out of packages, in the cache.

A pass through a package writes into its process's lease. Only once the pass has ended well do its
files become spares, which other processes may take. A spare that is wanted moves to an entry of
its own, and the rest go when no process holds them.
"""

import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import xxhash

from symbolizer.cache.folder import DiskCache, Shelf, mark_used
from symbolizer.cache.leases import Lease
from symbolizer.errors import FileError, is_passing
from symbolizer.files import remove_tree
from symbolizer.locks import ForkSafeLock, lazy_property
from symbolizer.settings import Settings
from symbolizer.sources.packed.listing import ListedFile

_UNTOUCHED_NS = 946_684_800 * 10**9
"""The modification time of each unpacked file. One that has another has been written to."""
_LONGEST_SHOWN_PATH = 255


def stored_name(part: str, number: int) -> str:
    return f"{xxhash.xxh3_64_hexdigest(ascii(part).encode())}{number:x}"


class _Tenancy(NamedTuple):
    cache: DiskCache
    lease: Lease
    end: "weakref.finalize[..., FileStore]"


class FileStore:
    """One Symbolizer's. Any thread may use it. What it has handed out stays until it is closed."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.progress = settings, settings.progress
        self._tenancies: dict[int, _Tenancy] = {}
        self._lock = ForkSafeLock()
        self.spare_size = 0

    @lazy_property
    def cache(self) -> DiskCache:
        return DiskCache.of(self._settings)

    def take(self, key: str, package: str, file: ListedFile) -> Path | None:
        """A file of the package with this key and name, if it is kept or spare."""
        name = stored_name(file.part, file.number)
        entry = self._hold(Shelf.UNPACKED, f"{name}-{key}.file")
        # Messages show this path, so it names the package and the member.
        target = entry / package / _shortened(file.path)
        if not _is_untouched(target, file):
            if not _is_untouched(spare := self.hold_spares(key) / name, file):
                return None
            target.parent.mkdir(parents=True, exist_ok=True)
            spare.replace(target)
            self._tenancy().cache.count(file.size)
        mark_used(entry)
        return target

    def hold_spares(self, key: str) -> Path:
        return self._hold(Shelf.SPARES, f"{key}.spares")

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        (folder := self._tenancy().lease.folder / os.urandom(8).hex()).mkdir(parents=True)
        try:
            yield folder
        finally:
            remove_tree(folder)

    def add_spares(self, key: str, workspace: Path, files: Iterable[ListedFile]) -> None:
        (spares := self.hold_spares(key)).mkdir(parents=True, exist_ok=True)
        for file in files:
            written = workspace / stored_name(file.part, file.number)
            os.utime(written, ns=(_UNTOUCHED_NS, _UNTOUCHED_NS))
            written.replace(spares / written.name)
            self.spare_size += file.size

    def close(self) -> None:
        with self._lock:
            self.spare_size = 0
            while self._tenancies:
                self._tenancies.popitem()[1].end()

    def _hold(self, shelf: Shelf, name: str) -> Path:
        cache, lease, _ = self._tenancy()
        if name not in lease.held:
            with cache.guarded():
                lease.hold(name)
        return cache.folder / shelf / name

    def _tenancy(self) -> _Tenancy:
        """One for each process, since a forked child inherits no lock."""
        with self._lock:
            if (pid := os.getpid()) not in self._tenancies:
                cache = self.cache
                try:
                    lease = cache.new_lease()
                except OSError as error:
                    import tempfile

                    if is_passing(error):
                        raise
                    # It cannot be written, so this run has one of its own.
                    cache = replace(cache, folder=Path(tempfile.mkdtemp(prefix="symbolizer-")))
                    lease = cache.new_lease()
                end = weakref.finalize(self, _end, cache, lease, pid, cache is not self.cache)
                self._tenancies[pid] = _Tenancy(cache, lease, end)
            return self._tenancies[pid]


def _end(cache: DiskCache, lease: Lease, owner: int, is_temporary: bool) -> None:
    if os.getpid() != owner:
        return
    lease.end()
    if is_temporary:
        remove_tree(cache.folder)
    elif cache.folder.exists():
        with suppress(OSError, FileError):
            cache.tidy()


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
