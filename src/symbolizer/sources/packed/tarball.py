"""Tarballs, plain or compressed. An Alpine package is one, in three gzip streams."""

import tarfile
from collections import deque
from collections.abc import Callable, Iterator
from typing import IO, cast

from symbolizer.errors import FormatError
from symbolizer.sources.packed.formats import packed_kind
from symbolizer.sources.packed.reader import Member, MemberKind, Reader, check_member_count
from symbolizer.sources.packed.streams import Forward, decompressed

_LONGEST_HEADER = 1 << 16
_MOST_HEADER_WORK = 12_000_000
_TAR_ERRORS = tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError


class Tarball(Reader):
    def recognizes(self, head: bytes) -> bool:
        """It is asked last, when the other kinds of package are ruled out."""
        return packed_kind(str(self.path), head) is not None

    def members(self, part: str) -> Iterator[Member]:
        return TarStream(decompressed(self.open()), self.count_unpacked).members()


class TarStream(Forward):
    """What tarfile reads from. It holds the limits, and tells a cut file from a whole one."""

    def __init__(self, stream: IO[bytes], count_unpacked: Callable[[int], None]) -> None:
        super().__init__(stream, count_unpacked)
        self._header_work, self._last_header = 0, b""

    def members(self) -> Iterator[Member]:
        try:
            with tarfile.TarFile(fileobj=cast(IO[bytes], self)) as tar:
                count = 0
                for member in tar:
                    # Global headers are copied into each member.
                    check_member_count(count := count + 1 + len(tar.pax_headers) // 16)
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
            sparse = _SparseFile(member, self.content, self._count_unpacked)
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
