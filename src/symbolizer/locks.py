"""Locking that survives fork: a child never inherits a lock that another thread holds."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from symbolizer.errors import PassingErrors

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

    A value that was made amid a passing error is not kept.
    """

    def __init__(self, make: Callable[[], _T]) -> None:
        self._make = make
        self._made: tuple[_T] | None = None
        self._lock = ForkSafeLock()

    def __call__(self) -> _T:
        with self._lock:
            if self._made is None:
                passing, made = PassingErrors(), self._make()
                if passing:
                    return made
                self._made = (made,)
            return self._made[0]
