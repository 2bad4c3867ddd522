"""A table that grows one item at a time."""

from collections.abc import Hashable, Iterable
from typing import Generic, Self, TypeVar

import numpy as np

from symbolizer.columns.arrays import U32

T = TypeVar("T", bound=Hashable)


class Numbering(Generic[T]):
    """Equal items get one number, from 0 in order of first sight. Items keep their numbers."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self.items: list[T] = []
        self._numbers: dict[T, int] = {}
        for item in items:
            self.number(item)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, number: int) -> T:
        return self.items[number]

    def number(self, item: T) -> int:
        if (number := self._numbers.get(item)) is None:
            self.items.append(item)
            number = self._numbers[item] = len(self.items) - 1
        return number

    def numbers(self, items: Iterable[T]) -> U32:
        return np.fromiter(map(self.number, items), np.uint32)

    def copy(self) -> Self:
        twin = type(self)()
        twin.items, twin._numbers = self.items.copy(), self._numbers.copy()
        return twin

    def keeping(self, numbers: U32) -> tuple[Self, U32]:
        """A table of only item 0 and these, and the number that each of these has there."""
        kept = type(self)(self.items[:1])
        return kept, kept.numbers(map(self.items.__getitem__, numbers.tolist()))
