"""RPM packages: a lead, two headers, and a compressed cpio archive.

The libraries for them hold a whole zstd payload in memory, or lack the archives of large packages.
"""

import os
import stat
import struct
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from enum import IntEnum
from itertools import count
from typing import IO, NamedTuple

from symbolizer.errors import FormatError
from symbolizer.sources.packed.reader import (
    LONGEST_PATH,
    Member,
    MemberKind,
    Reader,
    check_member_count,
)
from symbolizer.sources.packed.streams import Forward, decompressed, span

_LEAD_SIZE = 96
_HEADER_START = struct.Struct(">3s5xII")
_HEADER_MAGIC = b"\x8e\xad\xe8"
_INDEX_ENTRY = struct.Struct(">I4xII")
_MOST_TAGS, _LARGEST_HEADER = 1 << 16, 256 << 20
_RPMFILE_GHOST = 1 << 6
_NEWC, _STRIPPED, _TRAILER = (b"070701", b"070702"), b"07070X", "TRAILER!!!"
_DAMAGED = "the package is cut short or damaged"


class _Tag(IntEnum):
    FILEMODES = 1030
    FILEFLAGS = 1037
    FILEDEVICES = 1095
    FILEINODES = 1096
    DIRINDEXES = 1116
    BASENAMES = 1117
    DIRNAMES = 1118
    LONGFILESIZES = 5008


class _CpioEntry(NamedTuple):
    name: str
    mode: int
    size: int
    """Of several hard links, only the last has the content."""
    inode: Hashable
    link_count: int


class RpmPackage(Reader):
    def recognizes(self, head: bytes) -> bool:
        return head.startswith(b"\xed\xab\xee\xdb")

    def listed_paths(self) -> Sequence[str]:
        return _Header.main(self.open()).paths()

    def members(self, part: str) -> Iterator[Member]:
        header = _Header.main(file := self.open())
        payload = span(file.read, os.fstat(file.fileno()).st_size)
        stream = Forward(decompressed(payload), self.count_unpacked)
        waiting: dict[Hashable, list[str]] = defaultdict(list)
        for name, mode, size, inode, link_count in _cpio_entries(stream, header):
            if stat.S_ISLNK(mode) and size <= LONGEST_PATH:
                target = os.fsdecode(stream.content(size))
                yield Member(name, MemberKind.SYMBOLIC_LINK, target=target)
            elif not stat.S_ISREG(mode):
                yield Member(name, MemberKind.FOLDER if stat.S_ISDIR(mode) else MemberKind.OTHER)
            elif link_count > 1 and not size:
                waiting[inode].append(name)
            else:
                yield Member(name, MemberKind.FILE, size, stream.content)
                for other in waiting.pop(inode, ()):
                    yield Member(other, MemberKind.HARD_LINK, target=name)
        stream.drain()


class _Header:
    def __init__(self, file: IO[bytes]) -> None:
        magic, tags, size = _HEADER_START.unpack(_exactly(file, _HEADER_START.size))
        if magic != _HEADER_MAGIC or tags > _MOST_TAGS or size > _LARGEST_HEADER:
            raise FormatError(f"{_DAMAGED}: it has no RPM header")
        index = _INDEX_ENTRY.iter_unpack(_exactly(file, tags * _INDEX_ENTRY.size))
        self._places = {tag: (offset, length) for tag, offset, length in index}
        self._data = _exactly(file, size)

    @classmethod
    def main(cls, file: IO[bytes]) -> "_Header":
        """The one after the signatures. It leaves the file at the payload."""
        file.seek(_LEAD_SIZE)
        cls(file)
        file.seek(-file.tell() % 8, os.SEEK_CUR)
        return cls(file)

    def paths(self) -> list[str]:
        folders, numbers = self._strings(_Tag.DIRNAMES), self._numbers(_Tag.DIRINDEXES, "I")
        try:
            names = zip(numbers, self._strings(_Tag.BASENAMES), strict=True)
            return [folders[number] + name for number, name in names]
        except (IndexError, ValueError) as error:
            raise FormatError(f"{_DAMAGED}: its list of files is unreadable") from error

    def entries(self) -> list[_CpioEntry]:
        """For an archive that has only each file's number, as when one has more than 4 GiB."""
        modes, flags = self._numbers(_Tag.FILEMODES, "H"), self._numbers(_Tag.FILEFLAGS, "I")
        devices, inodes = self._numbers(_Tag.FILEDEVICES, "I"), self._numbers(_Tag.FILEINODES, "I")
        files = list(zip(devices, inodes, strict=True))
        links: dict[Hashable, list[int]] = defaultdict(list)
        for number, (file, mode, flag) in enumerate(zip(files, modes, flags, strict=True)):
            if stat.S_ISREG(mode) and not flag & _RPMFILE_GHOST:
                links[file].append(number)
        rows = zip(self.paths(), modes, self._numbers(_Tag.LONGFILESIZES, "Q"), files, strict=True)
        entries = []
        for number, (path, mode, size, file) in enumerate(rows):
            has_content = stat.S_ISLNK(mode) or links[file][-1:] == [number]
            stored_size = size if has_content else 0
            entries.append(_CpioEntry(path, mode, stored_size, file, len(links[file])))
        return entries

    def _strings(self, tag: _Tag) -> list[str]:
        offset, length = self._place(tag)
        strings = self._data[offset:].split(b"\0", length)[:length]
        return [os.fsdecode(string[:LONGEST_PATH]) for string in strings]

    def _numbers(self, tag: _Tag, code: str) -> tuple[int, ...]:
        offset, length = self._place(tag)
        try:
            return struct.unpack_from(f">{length}{code}", self._data, offset)
        except struct.error as error:
            raise FormatError(f"{_DAMAGED}: its header is unreadable") from error

    def _place(self, tag: _Tag) -> tuple[int, int]:
        offset, length = self._places.get(tag, (0, 0))
        check_member_count(length)
        return offset, length


def _cpio_entries(stream: Forward, header: _Header) -> Iterator[_CpioEntry]:
    """At each, the stream is at its content."""
    listed: list[_CpioEntry] = []
    for number in count():
        check_member_count(number)
        try:
            if (magic := stream.content(6)) == _STRIPPED:
                listed = listed or header.entries()
                entry = listed[int(stream.content(8), 16)]
            elif magic in _NEWC:
                entry = _newc_entry(stream)
            else:
                raise FormatError("its payload is no cpio archive, or a damaged one")
        except (ValueError, IndexError) as error:
            raise FormatError(f"{_DAMAGED}: a file's header is unreadable") from error
        if entry.name == _TRAILER:
            return
        stream.seek(start := _aligned(stream.tell()))
        stream.expect(entry.size)
        yield entry
        stream.seek(_aligned(start + entry.size))


def _newc_entry(stream: Forward) -> _CpioEntry:
    fields = struct.unpack(">13I", bytes.fromhex(stream.content(13 * 8).decode()).ljust(52))
    inode, mode, _, _, link_count, _, size, major, minor, _, _, name_size, _ = fields
    if name_size > LONGEST_PATH:
        raise ValueError
    name = os.fsdecode(stream.content(name_size)[:-1])
    return _CpioEntry(name, mode, size, (major, minor, inode), link_count)


def _aligned(position: int) -> int:
    return position + (-position % 4)


def _exactly(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise FormatError(f"{_DAMAGED}: it ends in its header")
    return data
