"""A lock that a forked child never inherits in the locked state."""

import os
import threading
import weakref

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
