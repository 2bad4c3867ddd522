"""The bytes of a binary, read on demand."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from symbolizer.columns.arrays import U8
from symbolizer.errors import FileError, blame
from symbolizer.files import FileStamp, open_regular


class Content(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, offset: int, size: int) -> U8:
        """Bytes that lie within `self.size`."""


@dataclass(frozen=True, slots=True)
class OnDisk:
    """A file that is opened anew for each read, so that no descriptor stays in use.

    It is never mapped: touching a mapping of a file that was cut short kills the process.
    """

    path: Path
    stamp: FileStamp

    @property
    def size(self) -> int:
        return self.stamp.size

    def read(self, offset: int, size: int) -> U8:
        data = np.empty(size, np.uint8)
        with open_regular(self.path) as stream, blame(self.path):
            stream.seek(offset)
            count = stream.readinto(data.data)
            if count != size or FileStamp.of(os.fstat(stream.fileno())) != self.stamp:
                raise FileError(self.path, "the file changed while it was in use")
        return data


@dataclass(frozen=True, slots=True, eq=False)
class InMemory:
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self, offset: int, size: int) -> U8:
        return np.frombuffer(self.data, np.uint8, size, offset)
