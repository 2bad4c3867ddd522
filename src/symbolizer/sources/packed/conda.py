"""conda packages: a zip file with a tarball in it. Those of the older kind are plain tarballs."""

import re
from collections.abc import Iterator
from contextlib import suppress

from symbolizer.errors import FormatError
from symbolizer.sources.packed.reader import Member
from symbolizer.sources.packed.streams import decompressed, span
from symbolizer.sources.packed.tarball import TarStream
from symbolizer.sources.packed.zip_file import ZipArchive

_PAYLOAD = re.compile(r"pkg-[^/]*\.tar\.zst")


class CondaPackage(ZipArchive):
    skips_cheaply = False

    def recognizes(self, head: bytes) -> bool:
        with suppress(FormatError):
            names = self.directory().namelist() if super().recognizes(head) else []
            return "metadata.json" in names and any(map(_PAYLOAD.fullmatch, names))
        return False

    def members(self, part: str) -> Iterator[Member]:
        archive = self.directory()
        for info in archive.infolist():
            if _PAYLOAD.fullmatch(info.filename):
                payload = span(self.reading(archive, info), info.file_size)
                return TarStream(decompressed(payload), self.spend).members()
        raise FormatError("the package is damaged: it has no pkg-*.tar.zst")
