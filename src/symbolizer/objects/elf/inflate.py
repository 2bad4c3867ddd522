"""Expands a compressed section, a large zlib one on several threads.

A deflate block can be decoded given the 32 KiB before it, its window. Decoding from an earlier
block with a window of zeros gives wrong bytes at first, but in debug data those soon die out. So
each thread decodes a piece that way, and the start of the piece is mended once its window is known.
The stream's checksum has the last word.
"""

import io
import mmap
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import deflate
import numpy as np

from symbolizer import compression
from symbolizer.columns.arrays import U8
from symbolizer.errors import FormatError
from symbolizer.native.buffers import move_bytes
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.headers import Packed
from symbolizer.threads import cores, in_order, thread_pool

PIECE_SIZE = 16 << 20
"""About how much one thread expands at a time. The allocator would keep smaller pieces."""
LEAST_MENDED = 1 << 17
"""How much of the stream is decoded again at the start of each piece."""
_LARGEST_PIECE = 8 * PIECE_SIZE
_STREAMED_SIZE = 1 << 20
_WINDOW = 1 << 15
_ZEROS = bytes(_WINDOW)
_SEARCH_STEP, _MOST_SEARCHED = 1 << 16, 1 << 21
_TRIAL_SIZE, _MOST_TRIALS = 1 << 10, 256
_DAMAGED, _CUT_SHORT = "the compressed data is damaged", "the compressed data is cut short"
_EMPTY_LAST_BLOCK = b"\x03\x00"
_ZLIB_HEADER_SIZE = 2
_SHARES = np.array([0, 64, 32, 16, 8, 4, 2, 1], np.uint16)
"""What part of all bit strings, in 128ths, a code of each length takes."""
_SHARES_OF_FOUR = reduce(np.add.outer, [_SHARES, _SHARES, _SHARES, _SHARES]).ravel()
_ZLIB = c.ELFCOMPRESS_ZLIB, b"ZLIB"

_Put = Callable[[int, bytes | memoryview], None]
"""Takes the expanded bytes that start at an offset. It may use up a `memoryview`."""


class _Cut(NamedTuple):
    """The start of a block, and the bytes before it."""

    offset: int
    window: bytes


class _Reader(io.RawIOBase):
    def __init__(self, packed: Packed) -> None:
        self._packed, self._at = packed, 0

    def read(self, size: int = -1) -> bytes:
        start, self._at = self._at, min(self._at + size, self._packed.size)
        return self._packed.read(start, self._at).tobytes()


def expand(packed: Packed) -> U8:
    # numpy would ask for huge pages, which a virtual machine can take longer to clear than we do
    # to fill them. This memory costs nothing until it is written.
    pages = mmap.mmap(-1, max(packed.expanded_size, 1), flags=mmap.MAP_PRIVATE)
    out = np.frombuffer(pages, np.uint8, packed.expanded_size)

    def put(at: int, piece: bytes | memoryview) -> None:
        if isinstance(piece, memoryview):
            move_bytes(piece, to=out[at:])
        else:
            pages[at : at + len(piece)] = piece

    if packed.codec not in _ZLIB:
        _as_stream(packed, put)
    elif cores() == 1 or not _in_pieces(packed, put):
        try:
            whole = deflate.zlib_decompress(packed.read(0, packed.size).data, len(out))
        except (deflate.DeflateError, ValueError) as error:
            raise FormatError(_DAMAGED) from error
        if len(whole) != len(out):
            raise FormatError(_CUT_SHORT)
        return np.frombuffer(whole, np.uint8)
    return out


def expand_into(stream: BinaryIO, packed: Packed) -> None:
    """As `expand`, with only a few pieces in memory at a time."""

    def put(at: int, piece: bytes | memoryview) -> None:
        stream.seek(at)
        stream.write(piece)

    if packed.codec not in _ZLIB or not _in_pieces(packed, put):
        _as_stream(packed, put)
    stream.flush()


def _as_stream(packed: Packed, put: _Put) -> None:
    if packed.codec not in (*_ZLIB, c.ELFCOMPRESS_ZSTD):
        raise FormatError(f"unknown compression type {packed.codec!r}")
    filled = 0
    for piece in _zlib_stream(packed) if packed.codec in _ZLIB else _zstd_stream(packed):
        if filled + len(piece) > packed.expanded_size:
            raise FormatError(_DAMAGED)
        put(filled, piece)
        filled += len(piece)
    if filled < packed.expanded_size:
        raise FormatError(_CUT_SHORT)


def _zstd_stream(packed: Packed) -> Iterator[bytes]:
    left = packed.expanded_size
    with compression.codec_errors(), compression.zstd().open(_Reader(packed)) as stream:
        while piece := stream.read(min(left, _STREAMED_SIZE)):
            yield piece
            left -= len(piece)


def _zlib_stream(packed: Packed) -> Iterator[bytes]:
    reader, state = _Reader(packed), zlib.decompressobj()
    while not state.eof:
        data = state.unconsumed_tail or reader.read(_STREAMED_SIZE // 16)
        try:
            piece = state.decompress(data, _STREAMED_SIZE)
        except zlib.error as error:
            raise FormatError(_DAMAGED) from error
        if not data and not piece:
            raise FormatError(_CUT_SHORT)
        yield piece


def _in_pieces(packed: Packed, put: _Put) -> bool:
    """False if the stream is short or damaged, or was not cut at the starts of enough blocks."""
    count = min(packed.expanded_size // PIECE_SIZE, packed.size // (16 * LEAST_MENDED))
    if count <= 2:
        return False
    step = packed.size // count
    found = (_next_block(packed, n * step, (n + 1) * step) for n in range(1, count))
    spans = list(pairwise([_ZLIB_HEADER_SIZE, *filter(None, found), packed.size]))
    if any(end - start > _LARGEST_PIECE for start, end in spans):
        return False

    def draft(start: int, end: int) -> memoryview | None:
        usual = packed.expanded_size * (end - start) // packed.size
        cut = _Cut(start, b"" if start == _ZLIB_HEADER_SIZE else _ZEROS)
        with suppress(deflate.DeflateError):
            return _decode(packed, cut, end, most=min(2 * usual, _LARGEST_PIECE))
        return None

    window, filled, checksum = b"", 0, 1
    with thread_pool(cores()) as pool:
        drafts = in_order(pool, draft, spans, cores() + 2)
        for (start, end), piece in zip(spans, drafts, strict=True):
            try:
                if piece is None:
                    piece = _decode(packed, _Cut(start, window), end, _LARGEST_PIECE)
                elif start != _ZLIB_HEADER_SIZE:
                    _mend(piece, packed, _Cut(start, window), end)
            except deflate.DeflateError:
                return False
            if filled + len(piece) > packed.expanded_size:
                return False
            window, checksum = _window_after(window, piece), deflate.adler32(piece, checksum)
            put(filled, piece)
            filled += len(piece)
    stated = int.from_bytes(packed.read(packed.size - 4, packed.size).data, "big")
    return (filled, checksum) == (packed.expanded_size, stated)


def _mend(draft: memoryview, packed: Packed, cut: _Cut, end: int) -> None:
    """Decode it again from its true window, until a whole window of it was right already."""
    stretch, is_right = LEAST_MENDED, False
    while draft and cut.offset < end and not is_right:
        stop = _next_block(packed, cut.offset + stretch, end) or end
        mended = _decode(packed, cut, stop, most=len(draft))
        size, window = len(mended), _window_after(cut.window, mended)
        is_right = draft[:size][-_WINDOW:].tobytes() == window
        draft[:size] = mended
        draft, cut, stretch = draft[size:], _Cut(stop, window), 2 * stretch


def _window_after(window: bytes, piece: memoryview) -> bytes:
    return (window + piece[-_WINDOW:])[-_WINDOW:]


def _decode(packed: Packed, cut: _Cut, end: int, most: int) -> memoryview:
    """libdeflate takes whole streams only, so the window goes first as a stored block."""
    size = len(cut.window)
    head = (struct.pack("<BHH", 0, size, size ^ 0xFFFF) + cut.window) if size else b""
    tail = _EMPTY_LAST_BLOCK if end < packed.size else b""
    # Reading a little more, and writing over that, spares a copy of the piece.
    around = packed.read(cut.offset - len(head), end + len(tail))
    stream = np.require(around, requirements=["OWNDATA", "WRITEABLE"]).data
    stream[: len(head)], stream[len(stream) - len(tail) :] = head, tail
    return memoryview(deflate.deflate_decompress(stream, size + max(most, 1)))[size:]


def _next_block(packed: Packed, start: int, end: int) -> int | None:
    """Where a block seems to start on a byte's edge, as one in eight does."""
    end = min(end, start + _MOST_SEARCHED, packed.size - _TRIAL_SIZE)
    for at in range(start, end, _SEARCH_STEP):
        size = min(_SEARCH_STEP, end - at)
        data = packed.read(at, at + size + _TRIAL_SIZE)
        for offset in _likely_headers(data, size)[:_MOST_TRIALS]:
            trial = zlib.decompressobj(-zlib.MAX_WBITS, zdict=_ZEROS)
            with suppress(zlib.error):
                trial.decompress(data[offset : offset + _TRIAL_SIZE].data)
                return at + offset
    return None


def _likely_headers(data: U8, size: int) -> list[int]:
    """Those of a dynamic block, not the last, whose code for code lengths is complete.

    RFC 1951, 3.2.7: 3 bits of type, 5, 5 and 4 of counts, then 4 to 19 lengths of 3 bits.
    """
    at = np.flatnonzero((data[:size] & 7) == 0b100)
    words = np.ndarray(size, "<u8", data, 2, (1,))[at]
    counts = ((data[at + 1] >> 5) | ((words & 1) << 3)) + 4
    lengths = (words >> 1) & ((1 << (3 * counts)) - 1)
    fours = ((lengths >> shift) & 0xFFF for shift in range(0, 57, 12))
    total = sum(_SHARES_OF_FOUR.take(four.view(np.int64)) for four in fours)
    return list(at[total == 128].tolist())
