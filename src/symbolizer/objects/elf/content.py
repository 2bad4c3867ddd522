"""The bytes of a binary, read on demand."""

import os
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from symbolizer.columns.arrays import U8
from symbolizer.errors import FileError, blame
from symbolizer.files import Descriptor, FileStamp

_CHANGED = "the file changed while it was in use"


class Content(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, offset: int, size: int) -> U8:
        """Bytes that lie within `self.size`."""


_known: "weakref.WeakValueDictionary[Hashable, OnDisk]" = weakref.WeakValueDictionary()


class OnDisk:
    """One state of a file, whatever paths lead to it.

    It is opened anew for each read, so that no descriptor stays in use unless someone holds one.
    It is never mapped: touching a mapping of a file that was cut short kills the process.
    """

    def __init__(self, stamp: FileStamp) -> None:
        self.stamp, self.size = stamp, stamp.size
        self._paths: tuple[Path, ...] = ()
        self._held: Callable[[], Descriptor | None] = lambda: None

    @classmethod
    def at(cls, path: Path, status: os.stat_result, head: bytes) -> "OnDisk":
        """Any write to a file changes its ctime. Its first bytes tell more where that is coarse."""
        stamp = FileStamp.of(status)
        content = _known.setdefault((stamp, status.st_ctime_ns, head), cls(stamp))
        if path not in content._paths:  # the first path is kept, and the newest
            content._paths = (*content._paths[:1], path)
        return content

    def hold(self) -> Descriptor:
        """Keep the file readable for as long as the answer is referenced."""
        if (descriptor := self._held()) is None:
            descriptor = self._open()
            self._held = weakref.ref(descriptor)
        return descriptor

    def read(self, offset: int, size: int) -> U8:
        data, descriptor, filled = np.empty(size, np.uint8), self._held() or self._open(), 0
        with blame(self._paths[-1]):
            while count := os.preadv(descriptor.number, [data.data[filled:]], offset + filled):
                if (filled := filled + count) == size:
                    break
            if filled != size or not self._is_in(descriptor):
                raise FileError(self._paths[-1], _CHANGED)
        return data

    def check(self, descriptor: Descriptor) -> None:
        """Raises `FileError` if the file that was opened has been written to."""
        with blame(self._paths[-1]):
            if not self._is_in(descriptor):
                raise FileError(self._paths[-1], _CHANGED)

    def _open(self) -> Descriptor:
        first, newest = self._paths[0], self._paths[-1]
        with suppress(FileError):
            if first != newest and self._is_in(descriptor := Descriptor(first)):
                return descriptor
        if not self._is_in(descriptor := Descriptor(newest)):
            raise FileError(newest, _CHANGED)
        return descriptor

    def _is_in(self, descriptor: Descriptor) -> bool:
        return FileStamp.of(os.fstat(descriptor.number)) == self.stamp


@dataclass(frozen=True, eq=False)
class InMemory:
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self, offset: int, size: int) -> U8:
        return np.frombuffer(self.data, np.uint8, size, offset)
