"""Takes addresses and times in the forms that users have them."""

import operator
from array import array
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import LAST, U64
from symbolizer.errors import UsageError

Integers: TypeAlias = Iterable[SupportsIndex] | NDArray[np.integer[Any]]


def as_uint64(numbers: Integers, what: str = "addresses") -> U64:
    """A uint64 array is not copied. A negative number wraps, as a signed kernel address should,
    and one too large for 64 bits becomes the last address, where nothing lies.
    """
    if hasattr(numbers, "__array__"):
        column = np.asarray(numbers)
        if column.ndim != 1:
            raise UsageError(f"{what} must be a flat sequence of integers")
        if column.dtype.kind in "iu":
            return np.require(column, np.uint64, ("C", "A"))
    try:
        listed: Any = numbers if isinstance(numbers, list) else _listed(numbers)
        try:
            return np.frombuffer(array("Q", listed), np.uint64)
        except OverflowError:
            exact = map(operator.index, listed)
            return np.array(
                [n & LAST if -(1 << 63) <= n <= LAST else LAST for n in exact], np.uint64
            )
    except TypeError as error:
        raise UsageError(f"{what} must be a sequence of integers: {error}") from error


def _listed(numbers: Integers) -> list[SupportsIndex]:
    if isinstance(numbers, str | bytes):
        raise TypeError("got text")
    return list(numbers)
