"""The readers of Debian and RPM packages, and of zip files such as wheels and conda packages."""

import os
import re
import stat
import struct
import zipfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from enum import IntEnum
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import IO, NamedTuple

import arpy

from symbolizer.cache.folder import Leases
from symbolizer.errors import FormatError, check_limit, skipping
from symbolizer.locks import lazy_property
from symbolizer.sources.packed.listing import member_key
from symbolizer.sources.packed.package import Package
from symbolizer.sources.packed.reader import (
    LONGEST_PATH,
    MOST_MEMBERS,
    Forward,
    Member,
    MemberKind,
    Reader,
    TarStream,
    span,
)

_MOST_AR_MEMBERS = 16
_LARGEST_LIST = 32 << 20
_CHECKSUM_COLUMNS = 34

_LEAD_SIZE = 96
_HEADER_START = struct.Struct(">3s5xII")
_HEADER_MAGIC = b"\x8e\xad\xe8"
_INDEX_ENTRY = struct.Struct(">I4xII")
_MOST_TAGS, _LARGEST_HEADER = 1 << 16, 256 << 20
_RPMFILE_GHOST = 1 << 6
_NEWC, _STRIPPED, _TRAILER = (b"070701", b"070702"), b"07070X", "TRAILER!!!"
_DAMAGED = "the package is cut short or damaged"

_LOCAL_HEADER = struct.Struct("<26xHH")
"""It ends with the sizes of the name and of the extra field, which follow it."""
_ENCRYPTED = 1
_CONDA_PAYLOAD = re.compile(r"pkg-[^/]*\.tar\.zst")


class DebianPackage(Reader):
    """An ar archive of two tarballs."""

    def members(self, part: str) -> Iterator[Member]:
        return self._tarball(b"data.tar").members()

    def listed_paths(self) -> Sequence[str] | None:
        for member in self._tarball(b"control.tar").members():
            if member.name.removeprefix("./") == "md5sums" and member.size <= _LARGEST_LIST:
                lines = member.read(member.size).splitlines()
                return [os.fsdecode(line[_CHECKSUM_COLUMNS:]) for line in lines]
        return None

    def _tarball(self, name: bytes) -> TarStream:
        file = self.open()
        with suppress(arpy.ArchiveFormatError, arpy.ArchiveAccessError, ValueError):
            for member in islice(arpy.Archive(fileobj=file), _MOST_AR_MEMBERS):
                if (header := member.header).size < 0:
                    break
                if header.name.startswith(name):
                    file.seek(header.file_offset)
                    return TarStream(span(file.read, header.size), self)
        raise FormatError(f"the package is cut short or damaged: it has no {name.decode()}")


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
    """A lead, two headers, and a compressed cpio archive.

    The libraries for them hold a whole zstd payload in memory, or lack the form for large files.
    """

    def listed_paths(self) -> Sequence[str]:
        return _Header.main(self.open()).paths()

    def members(self, part: str) -> Iterator[Member]:
        header = _Header.main(file := self.open())
        payload = span(file.read, os.fstat(file.fileno()).st_size)
        stream = Forward(payload, self)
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
        magic, tags, size = _HEADER_START.unpack(_header_bytes(file, _HEADER_START.size))
        if magic != _HEADER_MAGIC or tags > _MOST_TAGS or size > _LARGEST_HEADER:
            raise FormatError(f"{_DAMAGED}: it has no RPM header")
        index = _INDEX_ENTRY.iter_unpack(_header_bytes(file, tags * _INDEX_ENTRY.size))
        self._places = {tag: (offset, length) for tag, offset, length in index}
        self._data = _header_bytes(file, size)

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
        check_limit(length, MOST_MEMBERS, "members")
        return offset, length


def _cpio_entries(stream: Forward, header: _Header) -> Iterator[_CpioEntry]:
    """At each, the stream is at its content."""
    listed: list[_CpioEntry] = []
    for number in count():
        check_limit(number, MOST_MEMBERS, "members")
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


def _header_bytes(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise FormatError(f"{_DAMAGED}: it ends in its header")
    return data


class StoredMember(NamedTuple):
    name: str
    offset: int
    """Where its data starts in the zip file."""
    path: Path
    """A copy of it, in the cache."""


class ZipArchive(Reader):
    @lazy_property
    def archive(self) -> zipfile.ZipFile:
        with _zip_errors():
            archive = zipfile.ZipFile(self.open())
        check_limit(len(archive.infolist()), MOST_MEMBERS, "members")
        return archive

    def skips_cheaply(self) -> bool:
        return self._conda_payload() is None

    def members(self, part: str) -> Iterator[Member]:
        if payload := self._conda_payload():
            return TarStream(span(self._reading(payload), payload.file_size), self).members()
        return self._own_members()

    def _conda_payload(self) -> zipfile.ZipInfo | None:
        """The tarball in a conda package. Those of the older kind are plain tarballs."""
        names = self.archive.namelist()
        payload = next(filter(_CONDA_PAYLOAD.fullmatch, names), None)
        return self.archive.getinfo(payload) if payload and "metadata.json" in names else None

    def _own_members(self) -> Iterator[Member]:
        for info in self.archive.infolist():
            if info.filename.endswith("/"):
                yield Member(info.filename, MemberKind.FOLDER)
                continue
            if info.filename.endswith(".class"):  # most of a jar, and slow to open one by one
                yield Member(info.filename, MemberKind.OTHER)
                continue
            self.count_unpacked(info.file_size)
            read = self._reading(info)
            if stat.S_ISLNK(info.external_attr >> 16) and info.file_size <= LONGEST_PATH:
                target = os.fsdecode(read(info.file_size))
                yield Member(info.filename, MemberKind.SYMBOLIC_LINK, target=target)
            else:
                yield Member(info.filename, MemberKind.FILE, info.file_size, read)

    def _reading(self, info: zipfile.ZipInfo) -> Callable[[int], bytes]:
        if info.flag_bits & _ENCRYPTED:
            raise FormatError("it is encrypted; unpack it first")
        # With the other methods, zipfile puts no limit on what one read decompresses.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError("it is compressed by another method than deflate; unpack it first")
        if info.header_offset < 0:
            raise FormatError("the zip file is damaged (a member lies before its start)")
        with _zip_errors():
            return partial(_exactly, self.archive.open(info))


def stored_member(path: Path, offset: int, leases: Leases) -> StoredMember | None:
    """The binary that lies uncompressed at a file offset of a zip, so that it can be mapped."""
    with skipping(path), closing(ZipArchive(path)) as reader:
        members = enumerate(reader.archive.infolist())
        before = [(number, info) for number, info in members if 0 <= info.header_offset <= offset]
        if not before:
            return None
        number, info = max(before, key=lambda member: member[1].header_offset)
        file = reader.open()
        file.seek(info.header_offset)
        name_size, extra_size = _LOCAL_HEADER.unpack(_exactly(file, _LOCAL_HEADER.size))
        start = file.tell() + name_size + extra_size
        if info.compress_type == zipfile.ZIP_STORED and start <= offset < start + info.file_size:
            package, key = Package(path, leases), member_key("", number)
            for copy in package.files(f for f in package.listing().files if f.key == key):
                return StoredMember(info.filename, start, copy)
    return None


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        raise FormatError(f"it is no zip file, or is cut short or damaged ({error})") from error


def _exactly(content: IO[bytes], size: int) -> bytes:
    with _zip_errors():
        if len(data := content.read(size)) < size:
            raise FormatError("the zip file is damaged (a member is shorter than it says)")
    return data
