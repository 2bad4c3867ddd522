"""Zip files, which wheels and the packages of Android and conda are."""

import os
import re
import stat
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from symbolizer.errors import FormatError, skipping
from symbolizer.sources.packed.package import Package
from symbolizer.sources.packed.reader import (
    LONGEST_PATH,
    Member,
    MemberKind,
    Reader,
    check_member_count,
)
from symbolizer.sources.packed.store import FileStore
from symbolizer.sources.packed.streams import decompressed, span
from symbolizer.sources.packed.tarball import TarStream

_LOCAL_HEADER = struct.Struct("<26xHH")
"""It ends with the sizes of the name and of the extra field, which follow it."""
_ENCRYPTED = 1
_CONDA_PAYLOAD = re.compile(r"pkg-[^/]*\.tar\.zst")


class StoredMember(NamedTuple):
    name: str
    offset: int
    """Where its data starts in the zip file."""
    path: Path
    """A copy of it, in the cache."""


class ZipArchive(Reader):
    skips_cheaply = True

    def recognizes(self, head: bytes) -> bool:
        return head.startswith((b"PK\3\4", b"PK\5\6"))

    def members(self, part: str) -> Iterator[Member]:
        archive = self.directory()
        for info in archive.infolist():
            if info.filename.endswith("/"):
                yield Member(info.filename, MemberKind.FOLDER)
                continue
            if info.filename.endswith(".class"):  # most of a jar, and slow to open one by one
                yield Member(info.filename, MemberKind.OTHER)
                continue
            self.count_unpacked(info.file_size)
            read = self.reading(archive, info)
            if stat.S_ISLNK(info.external_attr >> 16) and info.file_size <= LONGEST_PATH:
                target = os.fsdecode(read(info.file_size))
                yield Member(info.filename, MemberKind.SYMBOLIC_LINK, target=target)
            else:
                yield Member(info.filename, MemberKind.FILE, info.file_size, read)

    def directory(self) -> zipfile.ZipFile:
        with _zip_errors():
            archive = zipfile.ZipFile(self.open())
        check_member_count(len(archive.infolist()))
        return archive

    def reading(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Callable[[int], bytes]:
        if info.flag_bits & _ENCRYPTED:
            raise FormatError("it is encrypted; unpack it first")
        # With the other methods, zipfile puts no limit on what one read decompresses.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError("it is compressed by another method than deflate; unpack it first")
        if info.header_offset < 0:
            raise FormatError("the zip file is damaged (a member lies before its start)")
        with _zip_errors():
            return partial(_exactly, archive.open(info))


class CondaPackage(ZipArchive):
    """A zip file with a tarball in it. Those of the older kind are plain tarballs."""

    skips_cheaply = False

    def recognizes(self, head: bytes) -> bool:
        with suppress(FormatError):
            names = self.directory().namelist() if super().recognizes(head) else []
            return "metadata.json" in names and any(map(_CONDA_PAYLOAD.fullmatch, names))
        return False

    def members(self, part: str) -> Iterator[Member]:
        archive = self.directory()
        for info in archive.infolist():
            if _CONDA_PAYLOAD.fullmatch(info.filename):
                payload = span(self.reading(archive, info), info.file_size)
                return TarStream(decompressed(payload), self.count_unpacked).members()
        raise FormatError("the package is damaged: it has no pkg-*.tar.zst")


def stored_member(path: Path, offset: int, store: FileStore) -> StoredMember | None:
    """The binary that lies uncompressed at a file offset of a zip, so that it can be mapped."""
    with skipping(path), closing(ZipArchive(path)) as reader:
        members = enumerate(reader.directory().infolist())
        before = [(number, info) for number, info in members if 0 <= info.header_offset <= offset]
        if not before:
            return None
        number, info = max(before, key=lambda member: member[1].header_offset)
        file = reader.open()
        file.seek(info.header_offset)
        name_size, extra_size = _LOCAL_HEADER.unpack(_exactly(file, _LOCAL_HEADER.size))
        start = file.tell() + name_size + extra_size
        if info.compress_type == zipfile.ZIP_STORED and start <= offset < start + info.file_size:
            package = Package(path, store)
            for copy in package.files(f for f in package.listing().files if f.number == number):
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
