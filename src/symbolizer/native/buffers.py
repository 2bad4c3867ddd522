"""The passing of arrays and errors between Python and C."""

from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from symbolizer.columns.arrays import U8, Buffer
from symbolizer.errors import FormatError
from symbolizer.native._core import ffi, lib

_C_TYPES = {
    np.dtype(name): ffi.typeof(f"{name}_t[]")
    for name in ("uint8", "uint16", "uint32", "uint64", "int32", "int64")
} | {np.dtype(bool): ffi.typeof("_Bool[]")}

_BYTES = _C_TYPES[np.dtype(np.uint8)]

_T = TypeVar("_T", int, bool)
_CAUSES = {lib.SYM_MALFORMED: "is damaged", lib.SYM_TOO_LARGE: "is larger than the limit"}


class Member(Generic[_T]):
    """An attribute that is the member of the same name in its object's C struct, `_c`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> _T:
        return getattr(instance._c, self._name)  # type: ignore[no-any-return]

    def __set__(self, instance: Any, value: _T) -> None:
        setattr(instance._c, self._name, value)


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


def record_type(struct: str, **renamed: tuple[str, str]) -> np.dtype[np.void]:
    """The numpy type of a C struct of integers, as the compiler laid it out.

    `renamed` gives a field another name, and another type of the same size.
    """
    names, formats, offsets = [], [], []
    for name, member in ffi.typeof(struct).fields:
        is_array = member.type.kind == "array"
        element = np.dtype((member.type.item if is_array else member.type).cname.removesuffix("_t"))
        own = np.dtype((element, member.type.length)) if is_array else element
        name, kind = renamed.get(name, (name, own))
        if np.dtype(kind).itemsize != ffi.sizeof(member.type):
            raise TypeError(f"{struct}.{name} has another size in C")
        names.append(name)
        formats.append(kind)
        offsets.append(member.offset)
    return np.dtype(
        {"names": names, "formats": formats, "offsets": offsets, "itemsize": ffi.sizeof(struct)}
    )


def move_bytes(source: memoryview, *, to: U8) -> None:
    """Copy into the start of a private anonymous mapping, and leave `source` with any content."""
    if len(source) > len(to) or source.readonly:
        raise ValueError("the bytes must be writable, and must fit")
    check(lib.sym_move_bytes(pointer(to), pointer(source), len(source)), "a section")


def trim_heap(*, from_now_on: bool = False) -> None:
    """Give the system back the freed memory that the allocator would keep for itself."""
    if from_now_on:
        lib.sym_keep_heap_small()
    lib.sym_trim_heap()
