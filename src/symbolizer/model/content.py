"""The bytes of a binary, read on demand."""

import os
import weakref
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from symbolizer.columns.arrays import U8
from symbolizer.errors import FileError, blame
from symbolizer.files import Descriptor, FileStamp

HEAD_SIZE = 8192
"""So much is read as a file is opened, and kept: the headers of any file, and all of a tiny one."""
_CHANGED = "the file changed while it was in use"

_known: "weakref.WeakValueDictionary[Hashable, OnDisk]" = weakref.WeakValueDictionary()


class OnDisk:
    """One state of a file, whatever paths lead to it.

    It is opened anew for each read, so that no descriptor stays in use unless someone holds one.
    It is never mapped: touching a mapping of a file that was cut short kills the process.
    """

    def __init__(self, path: Path, status: os.stat_result, head: bytes) -> None:
        self.stamp, self.changed_ns = FileStamp.of(status), status.st_ctime_ns
        self.size, self.head = status.st_size, head
        self._first_path = self._newest_path = path
        self._held: weakref.ref[Descriptor] | None = None

    @classmethod
    def at(cls, path: Path, status: os.stat_result, head: bytes) -> "OnDisk":
        """Any write to a file changes its ctime. Its first bytes tell more where that is coarse."""
        new = cls(path, status, head)
        content = _known.setdefault((new.stamp, new.changed_ns, head), new)
        content._newest_path = path
        return content

    def hold(self) -> Descriptor:
        """Keep the file readable for as long as the answer is referenced."""
        descriptor = self._open()
        self._held = weakref.ref(descriptor)
        return descriptor

    def read(self, offset: int, size: int) -> U8:
        """Bytes that lie within `self.size`."""
        if offset + size <= len(self.head):
            return np.frombuffer(self.head, np.uint8, size, offset)
        data, descriptor, filled = np.empty(size, np.uint8), self._open(), 0
        with blame(self._newest_path):
            while filled < size:
                count = os.preadv(descriptor.number, [data.data[filled:]], offset + filled)
                if not count:
                    raise FileError(self._newest_path, _CHANGED)
                filled += count
        self.check(descriptor)
        return data

    def check(self, descriptor: Descriptor) -> None:
        """Raises `FileError` if the file that was opened has been written to."""
        with blame(self._newest_path):
            if FileStamp.of(os.fstat(descriptor.number)) != self.stamp:
                raise FileError(self._newest_path, _CHANGED)

    def _open(self) -> Descriptor:
        if self._held and (held := self._held()):
            return held
        if self._first_path != self._newest_path:
            with suppress(FileError):
                return self._open_at(self._first_path)
        return self._open_at(self._newest_path)

    def _open_at(self, path: Path) -> Descriptor:
        descriptor = Descriptor(path)
        self.check(descriptor)
        return descriptor


@dataclass(frozen=True, eq=False)
class InMemory:
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    @property
    def head(self) -> bytes:
        return self.data[:HEAD_SIZE]

    def read(self, offset: int, size: int) -> U8:
        return np.frombuffer(self.data, np.uint8, size, offset)


Content: TypeAlias = OnDisk | InMemory
