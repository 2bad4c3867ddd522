"""Leases: how a running process keeps others from removing the cached files that it reads."""

import os
from contextlib import suppress
from pathlib import Path

from symbolizer.cache.folder import DiskCache, Subfolder
from symbolizer.errors import FileError, is_transient
from symbolizer.files import make_private_folder, remove_tree
from symbolizer.locks import FileLock


class Lease:
    """A folder with a lock, which the system frees when the process ends, however it ends."""

    def __init__(self, cache: DiskCache) -> None:
        """If `cache` cannot be written, `self.cache` is a temporary one that ends with this."""
        self._pid, self._is_temporary = os.getpid(), False
        self._held: set[str] = set()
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
        if os.getpid() != self._pid:
            return
        remove_tree(self.cache.folder if self._is_temporary else self.folder)
        self._lock.release()
        if self.cache.folder.exists():
            with suppress(OSError, FileError):
                self.cache.tidy()
