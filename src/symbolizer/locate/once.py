"""A value that is worked out on first use, by one thread."""

from collections.abc import Callable
from typing import Generic, TypeVar

from symbolizer.locks import ForkSafeLock

T = TypeVar("T")


class Once(Generic[T]):
    """Unlike `cached_property`, it makes other threads wait, and is safe across a fork."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._made: tuple[T] | None = None
        self._lock = ForkSafeLock()

    def __call__(self) -> T:
        with self._lock:
            if self._made is None:
                self._made = (self._make(),)
            return self._made[0]
