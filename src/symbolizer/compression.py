"""Decompression, with every codec's errors made into ours."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BufferedReader
from types import ModuleType
from typing import IO, cast

from symbolizer.errors import FormatError, blame
from symbolizer.files import StrPath, open_regular

MAGIC_SIZE = 6
_MOST_UNMEASURED = 128 << 20
"""More than this is read twice: first only to see that it is within its limit."""
_GZIP, _XZ, _ZSTD = b"\x1f\x8b", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE = tuple(bytes([first, 0x2A, 0x4D, 0x18]) for first in range(0x50, 0x60))
"""pzstd starts with such a frame."""
_MAGICS = (_GZIP, _XZ, _ZSTD, *_ZSTD_SKIPPABLE)
_BZIP2, _LZMA = b"BZh", b"\x5d\0\0"
PACKAGE_MAGICS = (*_MAGICS, _BZIP2, _LZMA)
"""`perf archive` writes bzip2, and SUSE's older packages have LZMA."""


def zstd() -> ModuleType:
    """The standard zstd module, imported on use."""
    if sys.version_info >= (3, 14):
        from compression import zstd as module
    else:
        from backports import zstd as module
    return module


def is_compressed(head: bytes) -> bool:
    return head.startswith(_MAGICS)


def decompressing(stream: IO[bytes], head: bytes) -> BufferedIOBase:
    """The content of a compressed stream whose first bytes, still unread, are `head`."""
    import bz2
    import gzip
    import lzma

    codecs = {_GZIP: gzip, _XZ: lzma, _LZMA: lzma, _BZIP2: bz2}
    codec = next((codecs[magic] for magic in codecs if head.startswith(magic)), None) or zstd()
    return cast(BufferedIOBase, codec.open(stream))


def decompressed(file: BufferedReader) -> BufferedIOBase:
    """The content of a package or of its payload, which need not be compressed."""
    head = file.peek(MAGIC_SIZE)
    return decompressing(file, head) if head.startswith(PACKAGE_MAGICS) else file


@contextmanager
def codec_errors() -> Iterator[None]:
    """Turn a codec's complaint into a `FormatError`."""
    try:
        yield
    except Exception as error:
        import gzip
        import lzma
        import zlib

        if isinstance(error, EOFError):
            raise FormatError("the compressed data is cut short") from error
        codecs = gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstd().ZstdError
        is_from_bzip2 = type(error) is OSError and error.errno is None
        if isinstance(error, codecs) or is_from_bzip2:
            raise FormatError(f"the compressed data is damaged ({error})") from error
        raise


def read_whole(stream: IO[bytes], limit: int) -> bytes:
    """All of a seekable stream, decompressed if it is gzip, xz or zstd, up to `limit` bytes."""
    chunks, size = [], 0
    for chunk in _chunks(stream, limit):
        if (size := size + len(chunk)) <= _MOST_UNMEASURED:
            chunks.append(chunk)
    if size > _MOST_UNMEASURED:
        chunks.clear()
        chunks.extend(_chunks(stream, limit))
    return b"".join(chunks)


def read_file(path: StrPath, limit: int) -> bytes:
    """The content of a regular file, which may be compressed."""
    with open_regular(path) as stream, blame(path):
        _check_size(size := os.fstat(stream.fileno()).st_size, limit)
        if not size or is_compressed(stream.read(MAGIC_SIZE)):  # those of /proc have no size
            return read_whole(stream, limit)
        stream.seek(0)
        return stream.read(size)


def _chunks(stream: IO[bytes], limit: int) -> Iterator[bytes]:
    stream.seek(0)
    head = stream.read(MAGIC_SIZE)
    stream.seek(0)
    content, size = decompressing(stream, head) if is_compressed(head) else stream, 0
    with codec_errors():
        while chunk := content.read(1 << 22):
            _check_size(size := size + len(chunk), limit)
            yield chunk


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise FormatError(f"larger than the limit of {limit >> 20} MiB")
