"""The types of columns."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

U8: TypeAlias = NDArray[np.uint8]
U32: TypeAlias = NDArray[np.uint32]
U64: TypeAlias = NDArray[np.uint64]
I32: TypeAlias = NDArray[np.int32]
I64: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Indexes: TypeAlias = NDArray[np.integer[Any]]
Records: TypeAlias = NDArray[np.void]
Buffer: TypeAlias = bytes | bytearray | memoryview | U8

NONE = 0xFFFF_FFFF
"""The uint32 that stands for no row."""
LAST = 0xFFFF_FFFF_FFFF_FFFF
"""The last address or time; also the mask that wraps a Python integer to 64 bits."""


def last_addresses(first: U64, size: U64) -> U64:
    """For ranges that are not empty. One that would wrap ends at the last address."""
    lasts: U64 = first + np.minimum(size - np.uint64(1), ~first)
    return lasts


def records(data: U8, dtype: DTypeLike) -> NDArray[Any]:
    """The whole records in `data`."""
    return np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize)
