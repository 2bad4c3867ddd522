"""Debian packages: an ar archive of two tarballs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import arpy

from symbolizer.errors import FormatError
from symbolizer.sources.packed.reader import Member, Reader
from symbolizer.sources.packed.streams import decompressed, span
from symbolizer.sources.packed.tarball import TarStream

_MOST_AR_MEMBERS = 16
_LARGEST_LIST = 32 << 20
_CHECKSUM_COLUMNS = 34


class DebianPackage(Reader):
    def recognizes(self, head: bytes) -> bool:
        return head.startswith(b"!<arch>\ndebian-binary")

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
                    return TarStream(
                        decompressed(span(file.read, header.size)), self.count_unpacked
                    )
        raise FormatError(f"the package is cut short or damaged: it has no {name.decode()}")
