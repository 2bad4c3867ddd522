"""Locking that survives fork: a child never inherits a lock that another thread holds."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

_T = TypeVar("_T")
_locks: "weakref.WeakSet[ForkSafeLock]" = weakref.WeakSet()


class ForkSafeLock:
    """Reentrant. A child gets a fresh lock, though another thread may have been halfway through
    the guarded code: so that code builds its result aside, and publishes it in one assignment.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()


def _renew_all() -> None:
    for lock in _locks:
        # The forking thread can acquire the locks that are free, and those that it holds itself.
        if lock._lock.acquire(blocking=False):
            lock._lock.release()
        else:
            lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_all)


class cached_property(functools.cached_property[_T]):
    """Without Python 3.11's lock, which all instances share and a forked child could inherit."""

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        super().__init__(compute)
        self.lock = nullcontext()
