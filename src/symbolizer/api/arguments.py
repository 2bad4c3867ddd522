"""Takes arguments in the forms that users have them, or says which one is wrong and why."""

import operator
import os
import re
import reprlib
from array import array
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import LAST, U64
from symbolizer.columns.strings import decode
from symbolizer.errors import UsageError, WrongType
from symbolizer.model.build_ids import GO_ID

Integers: TypeAlias = Iterable[SupportsIndex] | NDArray[np.integer[Any]]

_SPELLED_ID = re.compile(rb"([0-9a-fA-F]{2}){8,83}")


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
        raise WrongType(f"{what} must be a sequence of integers: {error}") from error


def _listed(numbers: Integers) -> list[SupportsIndex]:
    if isinstance(numbers, str | bytes | bytearray):
        raise TypeError("got text")
    return list(numbers)


def unsigned_column(numbers: Integers, what: str) -> U64:
    """For times, weights and lengths, none of which may be negative."""
    listed = numbers if hasattr(numbers, "__len__") else _sequence(numbers, what)
    column = as_uint64(listed, what)
    if len(column) and column.max() >> np.uint64(63):
        suspects = np.asarray(listed, object if isinstance(listed, list | tuple) else None)
        if suspects.min() < 0 or suspects.max() > LAST:
            raise UsageError(f"{what} must not be negative, and must fit in 64 bits")
    return column


def _sequence(values: Any, what: str) -> list[Any]:
    if not isinstance(values, Iterable):
        raise WrongType(f"{what} must be a sequence, not {_kind(values)}")
    return list(values)


def integer(value: Any, what: str, low: int = 0, high: int = LAST) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not hasattr(value, "__index__") or np.ndim(value):
            raise WrongType(f"{what} must be an integer, not {_kind(value)}")
        value = operator.index(value)
    if not low <= value <= high:
        if (low, high) == (0, LAST):
            raise UsageError(f"{what} must fit in 64 bits without a sign, but is {value}")
        raise UsageError(f"{what} must be from {low} to {high}, but is {value}")
    return int(value)


def bias_of(value: Any) -> int:
    """A load bias may be negative."""
    return integer(value, "bias", -LAST, LAST)


def process_id(value: Any, what: str = "pid") -> int:
    """Also in decimal digits, as /proc and command lines have it."""
    is_digits = isinstance(value, str) and value.isascii() and value.strip().isdigit()
    pid = integer(int(value) if is_digits else value, what, -LAST)
    if not 0 <= pid < 1 << 31:
        raise UsageError(f"{what}: {pid} is not a process id")
    return pid


def flag(value: Any, what: str) -> bool:
    """Python would take the text "false" for true."""
    if type(value) is bool:
        return value
    is_denial = isinstance(value, str) and value.lower() in ("false", "no", "off", "0")
    if is_denial or np.ndim(value):
        raise WrongType(f"{what} must be True or False, not {_kind(value)}")
    return bool(value)


def text_of(value: Any, what: str) -> str:
    if isinstance(value, bytes | bytearray):
        return decode(bytes(value))
    if not isinstance(value, str):
        raise WrongType(f"{what} must be text, not {_kind(value)}")
    return str(value)


def path_of(value: Any, what: str = "path") -> str:
    try:
        return os.fsdecode(value)
    except TypeError:
        raise WrongType(f"{what} must be a path, not {_kind(value)}") from None


def paths_of(values: Any, what: str) -> list[Any]:
    """One path or several, or with None no path. The entries are left to check."""
    if values is None or isinstance(values, str | bytes | os.PathLike):
        return [] if values is None else [values]
    return _sequence(values, what)


def build_id_of(value: Any, what: str = "build_id") -> bytes | None:
    """From hex, Go's text, or bytes, which may themselves spell those. None for an empty one."""
    if isinstance(value, bytes | bytearray | memoryview):
        value = bytes(value)
        return bytes.fromhex(value.decode()) if _SPELLED_ID.fullmatch(value) else value or None
    if value is not None and not isinstance(value, str):
        raise WrongType(f"{what} must be hex or bytes, not {_kind(value)}")
    if value and GO_ID.fullmatch(value.strip()):
        return value.strip().encode()
    try:
        return bytes.fromhex((value or "").replace("-", "").lower().removeprefix("0x")) or None
    except ValueError as error:
        raise UsageError(f"{what} must be a build-id in hex, but {value!r} is not hex") from error


def _kind(value: object) -> str:
    return "None" if value is None else f"{type(value).__name__} {reprlib.repr(value)}"


def times_for(count: int, times: Integers | int | None, what: str = "addresses") -> U64 | None:
    """One for each of `count` addresses or stacks, from as many or from a single one."""
    if times is None:
        return None
    if not isinstance(times, Iterable):
        return np.full(count, integer(times, "times"), np.uint64)
    if len(column := unsigned_column(times, "times")) != count:
        raise UsageError(f"there are {count} {what} but {len(column)} times")
    return column
