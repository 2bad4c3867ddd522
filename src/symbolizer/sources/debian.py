"""Debian packages: an ar archive of two tarballs."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, BinaryIO, cast

import arpy

from symbolizer.errors import FileError, FormatError, blame
from symbolizer.files import open_regular
from symbolizer.sources import tarball

_MAGIC = b"!<arch>\ndebian-binary"
_MOST_AR_MEMBERS = 16


def recognizes(path: Path) -> bool:
    with open_regular(path) as file:
        return file.read(len(_MAGIC)) == _MAGIC


def unpack(path: Path, folder: Path, advance: Callable[[int], None]) -> str | None:
    return tarball.unpack(path, folder, advance, partial(_member, b"data.tar"))


def listed_names(package: Path) -> set[str] | None:
    """The base names in a package's `md5sums`; None if it has none that can be read."""
    with suppress(FileError), open_regular(package) as file, blame(package):
        if (sums := tarball.small_member(_member(b"control.tar", file), "md5sums")) is not None:
            return {line[34:].rpartition("/")[2] for line in os.fsdecode(sums).splitlines()}
    return None


def _member(name: bytes, file: IO[bytes]) -> IO[bytes]:
    """Still compressed. Of one that is cut short, arpy gives the rest only if told its size."""
    with suppress(arpy.ArchiveFormatError, arpy.ArchiveAccessError, ValueError):
        for member in islice(arpy.Archive(fileobj=cast(BinaryIO, file)), _MOST_AR_MEMBERS):
            if (header := member.header).name.startswith(name):
                left = os.fstat(file.fileno()).st_size - header.file_offset
                header.size = max(min(header.size, left), 0)
                return cast(IO[bytes], member)
    raise FormatError(f"the package is cut short or damaged: it has no {name.decode()}")
