"""Locks between threads, which survive a fork, and locks on files, which processes share."""

import fcntl
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from symbolizer.errors import TransientErrors

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.02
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


class lazy_property(Generic[_T]):
    """A property that is worked out on first use. Racing threads may each work it out.

    Python 3.11's `cached_property` has one lock for all instances, which a child could inherit.
    """

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _T:
        if instance is None:
            return cast(_T, self)
        value: _T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


class Once(Generic[_T]):
    """Unlike `lazy_property`, it makes other threads wait, and is safe across a fork.

    A value that was made amid a transient error is not kept.
    """

    def __init__(self, make: Callable[[], _T]) -> None:
        self._make = make
        self._made: tuple[_T] | None = None
        self._lock = ForkSafeLock()

    def __call__(self) -> _T:
        if self._made is not None:
            return self._made[0]
        with self._lock:
            if self._made is None:
                transient_errors = TransientErrors()
                made = self._make()
                if transient_errors.occurred:
                    return made
                self._made = (made,)
            return self._made[0]


class FileLock:
    """Excludes other threads and processes alike, as each holder opens the file anew.

    The file exists only while it is locked, or after a holder was killed. The system then frees it.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def try_acquire(self) -> bool:
        """False if another has it. Raises `OSError` where no lock can be made."""
        if self._path.is_symlink():
            self._path.unlink()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have removed the file since it was opened.
                if os.path.samestat(os.fstat(descriptor), self._path.lstat()):
                    self._descriptor = descriptor
                    return True
            return False
        finally:
            if self._descriptor != descriptor:
                os.close(descriptor)

    def release(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                self._path.unlink()
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # a forked child may still have it open
            os.close(self._descriptor)
            self._descriptor = None


@contextmanager
def file_locked(path: Path, *, wait_seconds: float) -> Iterator[bool]:
    """Goes on without the lock if it cannot be made or is not had in time, and says which."""
    lock, is_held = FileLock(path), False
    deadline, pause = time.monotonic() + wait_seconds, _FIRST_PAUSE_SECONDS
    try:
        with suppress(OSError):
            while not (is_held := lock.try_acquire()) and time.monotonic() < deadline:
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        yield is_held
    finally:
        lock.release()
