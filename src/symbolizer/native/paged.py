"""Bytes of a file that C reads a page at a time, as it needs them."""

import errno
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from symbolizer.columns.arrays import U8
from symbolizer.errors import FileError, blame
from symbolizer.files import Descriptor, StrPath
from symbolizer.native._core import ffi, lib


@dataclass(frozen=True, eq=False)
class PagedFile:
    """`check` raises `FileError` if it has changed."""

    path: StrPath
    descriptor: Descriptor
    check: Callable[[], None] = lambda: None


@dataclass(frozen=True, eq=False)
class PagedBytes:
    """Slices share their pages. Give them to one decoder at a time."""

    _file: PagedFile
    _handle: Any
    _range: range

    @classmethod
    def of(cls, file: PagedFile, offset: int, size: int) -> Self:
        if not (handle := lib.sym_paged_open(file.descriptor.number, offset, size)):
            with blame(file.path):
                raise OSError(errno.ENOMEM, "its debug information does not fit in memory")
        return cls(file, ffi.gc(handle, lib.sym_paged_close), range(size))

    def __len__(self) -> int:
        return len(self._range)

    def __getitem__(self, part: slice) -> Self:
        return replace(self, _range=self._range[part])

    def lend(self) -> tuple[Any, int, Any]:
        """As a `sym_debug_section`, valid while this lives."""
        return lib.sym_paged_data(self._handle) + self._range.start, len(self), self._handle

    def check(self) -> None:
        """Raises `FileError` unless all that C has read is from the file as it was opened."""
        self._file.check()
        with blame(self._file.path):
            if (failure := lib.sym_paged_failure(self._handle)) == lib.SYM_FILE_ENDED:
                raise FileError(self._file.path, "the file is cut short")
            if failure:
                raise OSError(failure, os.strerror(failure))


SectionBytes: TypeAlias = U8 | PagedBytes
