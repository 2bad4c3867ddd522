"""The streams that packed formats are read through."""

import io
from collections.abc import Callable
from typing import IO, Any, cast

from symbolizer import compression
from symbolizer.errors import FormatError

CHUNK = 1 << 20
BZIP2, LZMA = b"BZh", b"\x5d\0\0"
TAR_MAGIC_END = 262


class _Span(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes], size: int) -> None:
        self._read, self._left = read, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(min(len(buffer), self._left))
        buffer[: len(data)] = data
        self._left -= len(data)
        return len(data)


def span(read: Callable[[int], bytes], size: int) -> io.BufferedReader:
    """The next `size` bytes that `read` gives, as a file of their own."""
    return io.BufferedReader(_Span(read, max(size, 0)), 1 << 16)


def decompressed(file: io.BufferedReader) -> IO[bytes]:
    import bz2
    import lzma

    head = file.peek(compression.MAGIC_SIZE)
    if head.startswith(BZIP2):  # what `perf archive` writes
        return bz2.open(file)
    if head.startswith(LZMA):  # in SUSE's older packages
        return lzma.open(file)
    if compression.is_compressed(head):
        return cast(IO[bytes], compression.decompressing(file, head))
    return file


class Forward:
    """Goes through a stream once. It counts what is decompressed, and notices a cut."""

    def __init__(self, stream: IO[bytes], count_unpacked: Callable[[int], None]) -> None:
        self._stream, self._count_unpacked = stream, count_unpacked
        self._can_skip = isinstance(stream, io.BufferedReader) and stream.seekable()
        self._position = self._counted = 0

    def tell(self) -> int:
        return self._position

    def content(self, size: int) -> bytes:
        if len(data := self._take(size)) < size:
            raise EOFError
        return data

    def expect(self, size: int) -> None:
        """Count the next bytes now, so that too many are refused before any is read."""
        if (end := self._position + size) > self._counted:
            self._count_unpacked(end - self._counted)
            self._counted = end

    def seek(self, position: int) -> None:
        if position < self._position:
            raise FormatError("it is damaged (a member has a negative size)")
        self.expect(position - self._position)
        if self._can_skip:
            self._stream.seek(position - self._position, io.SEEK_CUR)
            self._position = position
        while self._position < position:
            self.content(min(position - self._position, CHUNK))

    def drain(self) -> None:
        """Read on to the end, where the codec compares its checksum."""
        while self._take(CHUNK):
            pass

    def _take(self, size: int) -> bytes:
        try:
            data = self._stream.read(size)
        except OSError as error:
            if error.errno:
                raise
            raise FormatError(f"the compressed data is damaged ({error})") from error
        self.expect(len(data))
        self._position += len(data)
        return data
