"""What a packed format must do, the limits that hold for all, and tar, which most build on."""

import io
import os
import tarfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from symbolizer import compression
from symbolizer.errors import FormatError, check_limit
from symbolizer.files import open_regular

MOST_MEMBERS = 150_000
MOST_EXPANSION = 100
"""Unpacked bytes for each packed one, beyond `ALWAYS_UNPACKED`. Binaries shrink about fivefold."""
ALWAYS_UNPACKED = 1 << 30
LARGEST_UNPACKED = 64 << 30
LONGEST_PATH = 4096
CHUNK = 1 << 20
_LONGEST_HEADER = 1 << 16
_MOST_HEADER_WORK = 12_000_000
_TAR_ERRORS = tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError


class MemberKind(Enum):
    FILE = auto()
    FOLDER = auto()
    SYMBOLIC_LINK = auto()
    HARD_LINK = auto()
    OTHER = auto()


class Member(NamedTuple):
    name: str
    """Unchecked."""
    kind: MemberKind
    size: int = 0
    read: Callable[[int], bytes] = bytes
    """Exactly that many more bytes of a file, until the next member is taken."""
    target: str = ""
    """Of a link."""


class LayerStack(NamedTuple):
    """The parts that make up one file system, the lowest first."""

    parts: Sequence[str] = ("",)
    platform: str | None = None
    """As images write it: `linux/amd64`."""


class Reader:
    """Reads one packed file or folder, and writes nothing.

    A fault raises `FormatError`. `EOFError` means that the members so far are whole.
    """

    is_layered = False
    """Its parts are an image's layers, each of which can delete the files of those below."""
    problem: str | None = None
    """What it had to leave out."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: io.BufferedReader | None = None
        self._closed_size = self._packed_size = self._unpacked_size = 0

    def members(self, part: str) -> Iterator[Member]:
        raise NotImplementedError

    def file_systems(self) -> Sequence[LayerStack]:
        return [LayerStack()]

    def place(self, part: str) -> int | None:
        """Parts are quickest to read in this order. None if there is no such part."""
        return 0

    def skips_cheaply(self) -> bool:
        """Whether one member can be had without decompressing those before it."""
        return False

    def listed_paths(self) -> Sequence[str] | None:
        """The paths of its files, if it has a list that is much quicker to read than they are."""
        return None

    def open(self, path: Path | None = None) -> io.BufferedReader:
        """The packed file, or the next one of a packed folder. The limit grows with its size."""
        self.close()
        self._file = open_regular(path or self.path)
        self._closed_size = self._packed_size if path else 0
        self._packed_size = self._closed_size + os.fstat(self._file.fileno()).st_size
        return self._file

    @property
    def position(self) -> int:
        """How many packed bytes have been read."""
        return self._closed_size + (self._file.tell() if self._file else 0)

    def count_unpacked(self, size: int) -> None:
        """Called before the bytes are decompressed, so that too many are refused at once."""
        limit = min(ALWAYS_UNPACKED + MOST_EXPANSION * self._packed_size, LARGEST_UNPACKED)
        self._unpacked_size += size
        if self._unpacked_size > limit:
            raise FormatError(f"it unpacks to more than the limit of {limit >> 20:,} MiB")

    def close(self) -> None:
        if self._file:
            self._file.close()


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


class Forward:
    """Goes once through a file's content. It counts what is decompressed, and notices a cut."""

    def __init__(self, file: io.BufferedReader, reader: Reader) -> None:
        self._stream, self._reader = compression.decompressed(file), reader
        self._can_skip = self._stream is file and file.seekable()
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
            self._reader.count_unpacked(end - self._counted)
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
        self.expect(len(data := self._stream.read(size)))
        self._position += len(data)
        return data


class TarStream(Forward):
    """What tarfile reads from. It holds the limits, and tells a cut file from a whole one."""

    def __init__(self, file: io.BufferedReader, reader: Reader) -> None:
        super().__init__(file, reader)
        self._header_work, self._last_header = 0, b""

    def members(self) -> Iterator[Member]:
        try:
            with tarfile.TarFile(fileobj=cast(IO[bytes], self)) as tar:
                count = 0
                for member in tar:
                    # Global headers are copied into each member.
                    count += 1 + len(tar.pax_headers) // 16
                    check_limit(count, MOST_MEMBERS, "members")
                    yield self._member(member)
        except _TAR_ERRORS as error:
            raise FormatError(f"it is no tar archive, or a damaged one ({error})") from error
        if any(self._last_header):  # tarfile takes a damaged header for the end
            raise FormatError("the tar archive is damaged (a header is unreadable)")
        self.drain()

    def read(self, size: int) -> bytes:
        """Part of a header. tarfile holds an extended one whole, and parses it line by line."""
        if not 0 <= size <= _LONGEST_HEADER:
            raise FormatError("the tar archive is damaged (a header is too long)")
        self._last_header = self.content(size)
        self._header_work += size // 16 + 4 * self._last_header.count(b"\n")
        if self._header_work > _MOST_HEADER_WORK:
            raise FormatError("its headers are larger than the limit")
        return self._last_header

    def seekable(self) -> bool:
        return True

    def _member(self, member: tarfile.TarInfo) -> Member:
        if member.issparse():
            sparse = _SparseFile(member, self.content, self._reader.count_unpacked)
            return Member(member.name, MemberKind.FILE, max(member.size, 0), sparse.read)
        if member.isreg():
            self.expect(size := max(member.size, 0))
            return Member(member.name, MemberKind.FILE, size, self.content)
        if member.issym() or member.islnk():
            kind = MemberKind.SYMBOLIC_LINK if member.issym() else MemberKind.HARD_LINK
            return Member(member.name, kind, target=member.linkname)
        return Member(member.name, MemberKind.FOLDER if member.isdir() else MemberKind.OTHER)


class _SparseFile:
    """A member that is stored without its holes, as by `tar -S` and bsdtar."""

    def __init__(
        self,
        member: tarfile.TarInfo,
        read_stored: Callable[[int], bytes],
        count_unpacked: Callable[[int], None],
    ) -> None:
        self._read_stored, self._count_unpacked = read_stored, count_unpacked
        self._position, self._uncounted = 0, member.size
        stored = cast(list[tuple[int, int]], member.sparse)
        self._stretches = deque((start, start + size) for start, size in stored if size > 0)

    def read(self, size: int) -> bytes:
        # A look at its first bytes is free: /var/log/lastlog can be a hole of a terabyte.
        if self._position:
            self._count_unpacked(self._uncounted)
            self._uncounted = 0
        data, end = bytearray(), self._position + size
        while self._stretches and self._stretches[0][0] < end:
            start, stop = self._stretches.popleft()
            if start < self._position + len(data):
                raise FormatError("the tar archive is damaged (a sparse member's parts overlap)")
            if stop > end:
                self._stretches.appendleft((end, stop))
            data += bytes(start - self._position - len(data))
            data += self._read_stored(min(stop, end) - start)
        self._position = end
        return bytes(data.ljust(size, b"\0"))


class Tarball(Reader):
    """Plain or compressed. An Alpine package is one, in three gzip streams."""

    def members(self, part: str) -> Iterator[Member]:
        return TarStream(self.open(), self).members()
