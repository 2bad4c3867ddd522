"""Unpacks tarballs.

Only folders and regular files are ever made, so no member can lead another out of its folder.
"""

import bz2
import os
import re
import tarfile
from collections.abc import Callable
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path, PurePosixPath
from typing import IO, cast

from symbolizer import compression
from symbolizer.elf import MAGIC
from symbolizer.errors import FileError, FormatError, blame
from symbolizer.files import open_regular
from symbolizer.sources.perf_cache import cached_kallsyms_id
from symbolizer.sources.protocol import MANIFEST_NAME

MOST_MEMBERS = 150_000
MOST_EXPANSION = 100
"""Unpacked bytes for each packed one, beyond `ALWAYS_UNPACKED`. Binaries shrink about fivefold."""
ALWAYS_UNPACKED = 1 << 30
LARGEST_UNPACKED = 64 << 30

_CHUNK = 1 << 20
_LONGEST_HEADER = 1 << 16
_MOST_HEADER_WORK = 12_000_000
_SMALL_SIZE, _SMALL_COUNT = 32 << 20, 64
_TAR_ERRORS = tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError
_RPM, _BZIP2 = b"\xed\xab\xee\xdb", b"BZh"
_PACKED_SUFFIXES = {".tar", ".tgz", ".tbz2", ".txz", ".deb", ".ddeb"}
_USEFUL_NAME = re.compile(r"perf-\d+\.map|jit-\d+\.dump|.*\.(ko|debug)\.(gz|xz|zst)", re.DOTALL)


def recognizes(path: Path) -> bool:
    """Whether the file is a tarball, compressed or not."""
    with suppress(FileError), open_regular(path) as file, blame(path), compression.codec_errors():
        head = _decompressed(file).read(512)
        if head.startswith(_RPM) or head[257:262] == b"ustar":
            return True
        if head.startswith(MAGIC):
            return False
    # If it is only named as one, unpacking it will say what is wrong.
    return not _PACKED_SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes[-2:])


def unpack(
    path: Path,
    folder: Path,
    advance: Callable[[int], None],
    tarball_in: Callable[[IO[bytes]], IO[bytes]] = lambda file: file,
) -> str | None:
    """Write the members that can give names into `folder`; `advance` hears the bytes read.

    Of a file that is cut short, the whole members stay, and a warning is returned.
    Any other fault raises `FileError`, and what is in `folder` then cannot be trusted.
    """
    with open_regular(path) as file, blame(path), compression.codec_errors():
        size = os.fstat(file.fileno()).st_size
        limit = min(ALWAYS_UNPACKED + MOST_EXPANSION * size, LARGEST_UNPACKED)
        if file.peek(len(_RPM)).startswith(_RPM):
            raise FormatError("an RPM must be unpacked first, as with rpm2cpio and cpio")
        stream = _Forward(_decompressed(tarball_in(file)), limit, lambda: advance(file.tell()))
        try:
            _extract(stream, folder)
        except EOFError:
            return "it is cut short, so only its first files are used"
        except _TAR_ERRORS as error:
            raise FormatError(f"it is no tar archive, or a damaged one ({error})") from error
    return None


def small_member(tarball: IO[bytes], name: str) -> bytes | None:
    """One of the first members of a small tarball; None if it cannot be read."""
    with compression.codec_errors(), suppress(EOFError, *_TAR_ERRORS):
        stream = _Forward(_decompressed(tarball), _SMALL_SIZE, lambda: None)
        with tarfile.TarFile(fileobj=cast(IO[bytes], stream)) as tar:
            for member in islice(tar, _SMALL_COUNT):
                if _relative(member.name) == PurePosixPath(name):
                    return stream.content(max(0, min(member.size, _SMALL_SIZE)))
    return None


def _decompressed(file: IO[bytes]) -> IO[bytes]:
    head = file.read(compression.MAGIC_SIZE)
    file.seek(0)
    if head.startswith(_BZIP2):  # what `perf archive` writes
        return bz2.open(file)
    if compression.is_compressed(head):
        return cast(IO[bytes], compression.decompressing(file, head))
    return file


class _Forward:
    """What tarfile reads from. It holds the limits, and tells a cut file from a whole one."""

    def __init__(self, stream: IO[bytes], limit: int, advance: Callable[[], None]) -> None:
        self._stream, self._limit, self._advance = stream, limit, advance
        self._position = self._header_work = 0
        self.last_header = b""

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        """Part of a header. tarfile holds an extended one whole, and parses it line by line."""
        if not 0 <= size <= _LONGEST_HEADER:
            raise FormatError("the tar archive is damaged (a header is too long)")
        self.last_header = self.content(size)
        self._header_work += size // 16 + 4 * self.last_header.count(b"\n")
        if self._header_work > _MOST_HEADER_WORK:
            raise FormatError("its headers are larger than the limit")
        return self.last_header

    def content(self, size: int) -> bytes:
        if len(data := self._take(size)) < size:
            raise EOFError
        return data

    def seek(self, position: int) -> None:
        if position < self._position:
            raise FormatError("the tar archive is damaged (a member has a negative size)")
        self._check(position)
        while self._position < position:
            self.content(min(position - self._position, _CHUNK))

    def seekable(self) -> bool:
        return True

    def drain(self) -> None:
        """Read on to the end, where the codec compares its checksum."""
        while self._take(_CHUNK):
            pass

    def _take(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._position += len(data)
        self._check(self._position)
        self._advance()
        return data

    def _check(self, position: int) -> None:
        if position > self._limit:
            raise FormatError(f"it unpacks to more than the limit of {self._limit >> 20:,} MiB")


def _extract(stream: _Forward, folder: Path) -> None:
    is_ours, count = False, 0
    with tarfile.TarFile(fileobj=cast(IO[bytes], stream)) as tar:
        for member in tar:
            is_ours |= count == 0 and member.name == MANIFEST_NAME
            # Global headers are copied into each member.
            if (count := count + 1 + len(tar.pax_headers) // 16) > MOST_MEMBERS:
                raise FormatError(f"it has more than the limit of {MOST_MEMBERS:,} members")
            if (name := _relative(member.name)) is None:
                continue
            if member.islnk() and (source := _relative(member.linkname)):
                with suppress(OSError):  # as when its source was of no use
                    (folder / source).stat()
                    count += _make_parents(folder / name)
                    (folder / name).hardlink_to(folder / source)
            elif member.isreg() and not member.issparse():
                head = stream.content(min(member.size, len(MAGIC)))
                if is_ours or head == MAGIC or _is_useful(name):
                    count += _make_parents(folder / name)
                    _write(folder / name, head, stream, member.size)
    if any(stream.last_header):  # tarfile takes a damaged header for the end
        raise FormatError("the tar archive is damaged (a header is unreadable)")
    stream.drain()


def _relative(name: str) -> PurePosixPath | None:
    path = PurePosixPath(name.lstrip("/"))
    is_plain = 0 < len(path.parts) <= 64 and ".." not in path.parts and "\0" not in name
    return path if is_plain else None


def _is_useful(name: PurePosixPath) -> bool:
    return bool(
        _USEFUL_NAME.fullmatch(name.name) or cached_kallsyms_id(name) or name.name == MANIFEST_NAME
    )


def _make_parents(target: Path) -> int:
    """Returns how many folders it made, as each counts as a member."""
    missing = list(takewhile(lambda parent: not parent.exists(), target.parents))
    for parent in reversed(missing):
        parent.mkdir()
    return len(missing)


def _write(target: Path, head: bytes, stream: _Forward, size: int) -> None:
    target.unlink(missing_ok=True)  # a later member replaces an earlier one, but not its links
    try:
        with target.open("xb") as output:
            output.write(head)
            for left in range(size - len(head), 0, -_CHUNK):
                output.write(stream.content(min(left, _CHUNK)))
    except BaseException:
        target.unlink(missing_ok=True)
        raise
