"""Temporary folders for unpacked files.

One is locked before anything is put in it, so a filled one with no lock is a killed process's.
Its name ends with the host's, as a lock on a network folder holds only on one host.
"""

import fcntl
import os
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from symbolizer.locks import ForkSafeLock

_PREFIX = "symbolizer-unpacked-"


class Scratch:
    """Any thread may use it. Each process removes only the folders that it made."""

    def __init__(self) -> None:
        self._roots: dict[int, tuple[Path, weakref.finalize[..., Scratch]]] = {}
        self._lock = ForkSafeLock()

    def new_folder(self, name: str) -> Path:
        import tempfile

        with self._lock:
            if (pid := os.getpid()) not in self._roots:
                suffix = f"@{os.uname().nodename}"
                _sweep(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*{suffix}"))
                root = Path(tempfile.mkdtemp(suffix, _PREFIX))
                descriptor = os.open(root, os.O_RDONLY)
                self._roots[pid] = root, weakref.finalize(self, _release, root, descriptor, pid)
                with suppress(OSError):  # where nobody can lock, nobody sweeps
                    fcntl.flock(descriptor, fcntl.LOCK_SH)
            folder = Path(tempfile.mkdtemp(dir=self._roots[pid][0]), name)
        folder.mkdir()
        return folder

    def clear(self) -> None:
        with self._lock:
            while self._roots:
                self._roots.popitem()[1][1]()


def _release(root: Path, descriptor: int, owner: int) -> None:
    import shutil

    if os.getpid() == owner:
        shutil.rmtree(root, ignore_errors=True)
    os.close(descriptor)


def _sweep(roots: Iterable[Path]) -> None:
    import shutil

    for root in roots:
        with suppress(OSError):
            descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.geteuid() and any(root.iterdir()):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(root, ignore_errors=True)
            finally:
                os.close(descriptor)
