"""Small numbers that stand for rows of another table."""

from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import U32, U64, Indexes, Mask
from symbolizer.native import loops

_Number = TypeVar("_Number", np.uint32, np.uint64, np.int32, np.int64)
_WORTH_C = 4096


def present(ids: U32, limit: int) -> U32:
    """The distinct ids below `limit`, ascending, without sorting `ids`."""
    if len(ids) < 8 or len(ids) * 64 < limit:
        return ascending(ids[ids < limit])
    return np.flatnonzero(loops.mark(ids, limit)).astype(np.uint32)


def renumber(ids: U32, limit: int) -> tuple[U32, U32]:
    """The distinct ids, all below `limit`, and each id's position among them."""
    used = present(ids, limit)
    positions = np.empty(limit, np.uint32)
    positions[used] = np.arange(len(used), dtype=np.uint32)
    if len(ids) < _WORTH_C:
        return used, positions[ids]
    return used, loops.gather(positions, ids)


def ascending(values: NDArray[_Number]) -> NDArray[_Number]:
    """The distinct values. `np.unique` hashes them, which is slower, and imports `numpy.ma`."""
    ordered = np.sort(values)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def is_among(values: U64, known: U64) -> Mask:
    """As `np.isin`, without the costs of `np.unique`."""
    if not len(known):
        return np.zeros(len(values), bool)
    known = np.sort(known)
    found: Mask = known.take(np.searchsorted(known, values), mode="clip") == values
    return found


def count_between(ordered: U64, firsts: U64, lasts: U64) -> Indexes:
    """For each inclusive range, how many of these ascending values lie in it."""
    return np.searchsorted(ordered, lasts, side="right") - np.searchsorted(ordered, firsts)


def groups(keys: Indexes) -> list[tuple[int, Indexes]]:
    """Each distinct key, ascending, with the positions at which it stands."""
    if not len(keys):
        return []
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    starts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist()]
    spans = zip(ordered[starts].tolist(), starts, [*starts[1:], len(keys)], strict=True)
    return [(int(key), order[start:end]) for key, start, end in spans]


def add_up(keys: Indexes, weights: U64, key_count: int) -> U64:
    """The sum of the weights of each key."""
    sums = np.zeros(key_count, np.uint64)
    # An array that was unpickled has a copy of its dtype, for which `at` is ten times slower.
    np.add.at(sums, keys, weights.astype(np.uint64, copy=False).view(np.uint64))
    return sums


def highest(keys: Indexes, values: U64, key_count: int) -> U64:
    """The highest value of each key; 0 for a key that has none."""
    found = np.zeros(key_count, np.uint64)
    np.maximum.at(found, keys, values)
    return found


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
        numbers = self._numbers
        found = [numbers.setdefault(item, len(numbers)) for item in items]
        newest_first = list(islice(reversed(numbers), len(numbers) - len(self.items)))
        self.items += reversed(newest_first)
        return np.array(found, np.uint32)

    def copy(self) -> Self:
        twin = type(self)()
        twin.items, twin._numbers = self.items.copy(), self._numbers.copy()
        return twin

    def keeping(self, numbers: U32) -> tuple[Self, U32]:
        """A table of only item 0 and these, and the number that each of these has there."""
        kept = type(self)(self.items[:1])
        return kept, kept.numbers(map(self.items.__getitem__, numbers.tolist()))
