"""The parts of a Debian package, which is an ar archive."""

import io
import os
from typing import Any

from symbolizer.errors import FormatError

MAGIC = b"!<arch>\ndebian-binary"

_AR_MAGIC_SIZE, _AR_HEADER_SIZE, _MOST_AR_MEMBERS = 8, 60, 16


def part(file: io.BufferedReader, name: str) -> io.BufferedReader:
    """The member `control.tar` or `data.tar`, still compressed."""
    file.seek(_AR_MAGIC_SIZE)
    for _ in range(_MOST_AR_MEMBERS):
        header = file.read(_AR_HEADER_SIZE)
        if not header[48:58].strip().isdigit():
            break
        size = int(header[48:58])
        if header.startswith(name.encode()):
            return io.BufferedReader(_Slice(file, size))
        file.seek(size + size % 2, os.SEEK_CUR)
    raise FormatError(f"the package is cut short or damaged: it has no {name}")


class _Slice(io.RawIOBase):
    """The next `size` bytes of a file."""

    def __init__(self, file: io.BufferedReader, size: int) -> None:
        self._file, self._left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[: self._left])
        self._left -= count
        return count
