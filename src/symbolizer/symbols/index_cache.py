"""The folder of indexes. Whatever goes wrong with it costs speed, and nothing else."""

import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from symbolizer.errors import FileError, UsageError, blame
from symbolizer.files import atomic_output
from symbolizer.settings import Settings
from symbolizer.symbols.index import Index, read_index, write_index

log = logging.getLogger(__name__)

DEFAULT_LIMIT_MIB = 2048
LONGEST_WAIT_SECONDS = 15
_POLL_SECONDS = 0.02
_OUR_NAMES = re.compile(r"\.?([0-9a-f]+|content)-[0-9a-f]{32}\.(index|lock)(\.[0-9a-f]+\.part)?")


class Entry(NamedTuple):
    last_used: float
    size: int
    path: Path


@dataclass(frozen=True)
class IndexCache:
    folder: Path
    limit: int
    """In bytes. Past it, the indexes that were used longest ago are removed."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        limit = os.environ.get("SYMBOLIZER_CACHE_LIMIT_MIB") or str(DEFAULT_LIMIT_MIB)
        if not limit.isdecimal():
            raise UsageError(f"SYMBOLIZER_CACHE_LIMIT_MIB must be a whole number, not {limit!r}")
        return cls(settings.cache_folder / "index", int(limit) << 20)

    def load(self, key: str) -> Index | None:
        path = self.folder / f"{key}.index"
        try:
            index = read_index(path, key)
        except FileError as error:
            log.debug("no usable index: %s", error)
            return None
        with suppress(OSError):  # file systems seldom keep the time of access themselves
            os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
        return index

    def store(self, key: str, index: Index) -> None:
        if index.size > self.limit:
            return
        path = self.folder / f"{key}.index"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if path.is_symlink() or not path.is_file():  # or the index would be written through it
                path.unlink(missing_ok=True)
            with atomic_output(path) as stream:
                write_index(index, key, stream)
            self._trim()
        except (OSError, FileError) as error:
            log.info("the index is not kept: %s", error)

    @contextmanager
    def turn_to_build(self, key: str) -> Iterator[None]:
        """Wait a while for whoever is building this index. Two builders would only waste time."""
        import fasteners

        path = self.folder / f"{key}.lock"
        lock = fasteners.InterProcessLock(path)
        with ExitStack() as cleanup:
            with suppress(OSError, threading.ThreadError):
                if path.is_symlink():  # or the lock would be made where it leads
                    path.unlink()
                if lock.acquire(max_delay=_POLL_SECONDS, timeout=LONGEST_WAIT_SECONDS):
                    cleanup.callback(lock.release)
                    cleanup.callback(_remove, path)
            yield

    def entries(self) -> list[Entry]:
        """The indexes, and whatever a killed builder left; the least recently used first."""
        entries = []
        with blame(self.folder), suppress(FileNotFoundError, NotADirectoryError):
            for path in self.folder.iterdir():
                with suppress(FileNotFoundError):
                    if _OUR_NAMES.fullmatch(path.name):
                        status = path.lstat()
                        entries.append(Entry(status.st_atime, status.st_size, path))
        return sorted(entries)

    def clear(self) -> list[Entry]:
        """Remove the entries, and nothing else that the folder may hold."""
        entries = self.entries()
        for entry in entries:
            with blame(entry.path):
                entry.path.unlink(missing_ok=True)
        return entries

    def _trim(self) -> None:
        entries = self.entries()
        excess = sum(entry.size for entry in entries) - self.limit
        for entry in entries:
            if excess <= 0:
                break
            _remove(entry.path)
            excess -= entry.size


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
