"""Leases: how a running process keeps others from removing the cached files that it reads.

A lease is a folder with a lock, which the system frees when the process ends, however it ends.
Making, extending and surveying leases all need `DiskCache.guarded`.
"""

import os
import re
import threading
from contextlib import suppress
from pathlib import Path

from symbolizer.files import remove_tree

_NAME = re.compile("[0-9a-f]{32}")
_own: set[str] = set()
"""This process must not test their locks: it would be granted them, and then give them up."""


class Lease:
    def __init__(self, parent: Path) -> None:
        import fasteners

        self.folder = parent / os.urandom(16).hex()
        """Its owner may work here. It goes with the lease."""
        self.folder.mkdir(parents=True)
        self.held: set[str] = set()
        self._lock = fasteners.InterProcessLock(self.folder / "lock")
        with suppress(threading.ThreadError):  # where nobody can lock, all leases count as live
            self._lock.acquire(blocking=False)
        _own.add(self.folder.name)

    def hold(self, name: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "held").open("a") as names:
            names.write(f"{name}\n")
        self.held.add(name)

    def end(self) -> None:
        remove_tree(self.folder)
        _own.discard(self.folder.name)
        if self._lock.acquired:
            self._lock.release()


def held_names(parent: Path) -> set[str]:
    """The entries that running processes hold. The leases of dead ones are removed."""
    names: set[str] = set()
    for folder in parent.glob("*"):
        if not _NAME.fullmatch(folder.name) or folder.is_symlink():
            continue
        if _is_live(folder):
            with suppress(OSError):
                names.update((folder / "held").read_text(errors="replace").split())
        else:
            remove_tree(folder)
    return names


def _is_live(folder: Path) -> bool:
    import fasteners

    lock = fasteners.InterProcessLock(folder / "lock")
    with suppress(OSError, threading.ThreadError):
        if folder.name not in _own and lock.acquire(blocking=False):
            lock.release()
            return False
    return True
