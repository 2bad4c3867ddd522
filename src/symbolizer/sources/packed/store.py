"""Keeps the files that came out of packages, in the cache.

A pass through a package writes into its process's lease. Only once the pass has ended well are its
files staged, where other threads and processes may take them. A staged file that is wanted moves
to an entry of its own, and the rest are removed when no lease holds them.
"""

import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from symbolizer.cache.folder import DiskCache, Subfolder, mark_used
from symbolizer.cache.leases import Lease
from symbolizer.files import remove_tree
from symbolizer.locks import ForkSafeLock
from symbolizer.settings import Settings
from symbolizer.sources.packed.listing import ListedFile

_UNTOUCHED_NS = 946_684_800 * 10**9
"""The modification time of each unpacked file. One that has another has been written to."""
_LONGEST_SHOWN_PATH = 255


def stored_name(part: str, number: int) -> str:
    return f"{xxhash.xxh3_64_hexdigest(ascii(part).encode())}{number:x}"


class FileStore:
    """One Symbolizer's. Any thread may use it. What it has handed out stays until it is closed."""

    def __init__(self, settings: Settings) -> None:
        self.cache, self.progress = DiskCache.of(settings), settings.progress
        self.staged_size = 0
        self._leases: dict[int, Lease] = {}
        self._lock = ForkSafeLock()
        weakref.finalize(self, _end_all, self._leases)

    def take(self, key: str, package: str, file: ListedFile) -> Path | None:
        """A file of the package with this key and name, if it is kept or staged."""
        lease, name = self._lease(), stored_name(file.part, file.number)
        entry = lease.hold(Subfolder.UNPACKED, f"{name}-{key}.file")
        # Messages show this path, so it names the package and the member.
        target = entry / package / _shortened(file.path)
        if not _is_untouched(target, file):
            if _is_untouched(staged := self.hold_staged(key) / name, file):
                target.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    staged.replace(target)
                    lease.cache.add_to_total(file.size)
            # Another thread or process may have moved it there, at any moment up to now.
            if not _is_untouched(target, file):
                return None
        mark_used(entry)
        return target

    def hold_staged(self, key: str) -> Path:
        return self._lease().hold(Subfolder.STAGED, f"{key}.staged")

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        folder = self._lease().folder / os.urandom(8).hex()
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            remove_tree(folder)

    def stage(self, key: str, workspace: Path, files: Iterable[ListedFile]) -> None:
        staged = self.hold_staged(key)
        staged.mkdir(parents=True, exist_ok=True)
        for file in files:
            written = workspace / stored_name(file.part, file.number)
            os.utime(written, ns=(_UNTOUCHED_NS, _UNTOUCHED_NS))
            written.replace(staged / written.name)
            self.staged_size += file.size

    def close(self) -> None:
        with self._lock:
            self.staged_size = 0
            _end_all(self._leases)

    def _lease(self) -> Lease:
        """One for each process, since a forked child may outlast its parent's."""
        with self._lock:
            if (pid := os.getpid()) not in self._leases:
                self._leases[pid] = Lease(self.cache)
            return self._leases[pid]


def _end_all(leases: dict[int, Lease]) -> None:
    while leases:
        _, lease = leases.popitem()
        lease.end()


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
