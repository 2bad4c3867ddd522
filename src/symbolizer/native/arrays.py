"""Array types, and the passing of arrays and errors between Python and C."""

import os
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from symbolizer.errors import FormatError
from symbolizer.native._core import ffi, lib

U8: TypeAlias = NDArray[np.uint8]
U32: TypeAlias = NDArray[np.uint32]
U64: TypeAlias = NDArray[np.uint64]
I32: TypeAlias = NDArray[np.int32]
Mask: TypeAlias = NDArray[np.bool_]
Indexes: TypeAlias = NDArray[np.integer[Any]]
Buffer: TypeAlias = bytes | bytearray | memoryview | U8

NONE = 0xFFFF_FFFF
"""The uint32 that stands for no row."""
LAST = 0xFFFF_FFFF_FFFF_FFFF
"""The last address or time; also the mask that wraps a Python integer to 64 bits."""

_C_TYPES = {
    np.dtype(name): ffi.typeof(f"{name}_t[]")
    for name in ("uint8", "uint16", "uint32", "uint64", "int32", "int64")
} | {np.dtype(bool): ffi.typeof("_Bool[]")}
_BYTES = _C_TYPES[np.dtype(np.uint8)]
_CAUSES = {lib.SYM_MALFORMED: "is damaged", lib.SYM_TOO_LARGE: "is larger than the limit"}


def pointer(array: NDArray[Any] | Buffer) -> Any:
    """Lend a contiguous array or bytes to C. cffi refuses a dtype that is not the parameter's."""
    if isinstance(array, np.ndarray):
        return ffi.from_buffer(_C_TYPES[array.dtype], array)
    if isinstance(array, memoryview):
        # Early Python 3.12 crashes if it collects a cycle with a memoryview that is still lent.
        # The collector does not look into an array, so that keeps the view out of any cycle.
        array = np.frombuffer(array, np.uint8)
    return ffi.from_buffer(_BYTES, array)


def adopt(vec: Any, dtype: DTypeLike) -> NDArray[Any]:
    """Take over a `sym_vec`'s memory without a copy, and leave the vec empty."""
    size = vec.length * np.dtype(dtype).itemsize
    owner = ffi.gc(vec.data, lib.sym_free, size)
    vec.data, vec.length, vec.capacity = ffi.NULL, 0, 0
    return np.frombuffer(ffi.buffer(owner, size), dtype) if size else np.empty(0, dtype)


def check(error: int, subject: str) -> None:
    """Raise for a `sym_error`. `subject` starts the message, as in "the symbol table"."""
    if error == lib.SYM_NO_MEMORY:
        raise MemoryError(f"no memory for {subject}")
    if error:
        raise FormatError(f"{subject} {_CAUSES[error]}")


def cores() -> int:
    """How many threads one call may use."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 16)


def last_addresses(first: U64, size: U64) -> U64:
    """For ranges that are not empty. One that would wrap ends at the last address."""
    lasts: U64 = first + np.minimum(size - np.uint64(1), ~first)
    return lasts


def present(ids: U32, limit: int) -> U32:
    """The distinct ids below `limit`, ascending, without sorting `ids`."""
    if len(ids) < 8 or len(ids) * 64 < limit:
        ordered = np.sort(ids[ids < limit])
        return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    seen = np.zeros(limit, bool)
    lib.sym_mark(pointer(np.ascontiguousarray(ids)), len(ids), pointer(seen), limit)
    return np.flatnonzero(seen).astype(np.uint32)


def renumber(ids: U32, limit: int) -> tuple[U32, U32]:
    """The distinct ids, all below `limit`, and each id's position among them."""
    used = present(ids, limit)
    positions = np.empty(limit, np.uint32)
    positions[used] = np.arange(len(used), dtype=np.uint32)
    return used, positions[ids]


def groups(keys: Indexes) -> list[tuple[int, Indexes]]:
    """Each distinct key, ascending, with the positions at which it stands."""
    if not len(keys):
        return []
    order = np.argsort(keys, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return [(int(keys[part[0]]), part) for part in parts]
