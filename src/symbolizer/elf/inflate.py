"""Expands a compressed section, a large zlib one on several threads.

A deflate block can be decoded given the 32 KiB before it, its window. Decoding from an earlier
block with a window of zeros gives wrong bytes at first, but in debug data those soon die out. So
each thread guesses its window that way, and its piece is kept if the piece before ends with the
guess. The stream's checksum has the last word.
"""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from symbolizer import compression
from symbolizer.columns.arrays import U8, Buffer
from symbolizer.elf import constants as c
from symbolizer.errors import FormatError
from symbolizer.threads import cores, in_order

PIECE_SIZE = 24 << 20
"""About how much one thread expands at a time."""
WARM_UP_SIZE = 1 << 18
"""The least of the stream that is decoded for a guess."""
_WINDOW = 1 << 15
_SEARCH_STEP, _MOST_SEARCHED = 1 << 16, 1 << 21
_TRIAL_SIZE, _MOST_TRIALS = 1 << 10, 256
_EMPTY_LAST_BLOCK = b"\x03\x00"
_ZLIB_HEADER_SIZE = 2
_SHARES = np.array([0, 64, 32, 16, 8, 4, 2, 1], np.uint16)
"""What part of all bit strings, in 128ths, a code of each length takes."""
_SHARES_OF_FOUR = reduce(np.add.outer, [_SHARES] * 4).ravel()


@dataclass(frozen=True)
class Packed:
    """A compressed stream, of which `read` gives the bytes from one offset to another."""

    read: Callable[[int, int], U8]
    size: int
    expanded_size: int


class _Cut(NamedTuple):
    """The start of a block, and what the bytes before it may be."""

    offset: int
    window: bytes


def expand(codec: int | bytes, packed: Packed) -> U8:
    size = packed.expanded_size
    data: Buffer
    if codec in (c.ELFCOMPRESS_ZLIB, b"ZLIB"):
        data = _expand_zlib(packed)
    elif codec == c.ELFCOMPRESS_ZSTD:
        with compression.codec_errors():
            data = compression.zstd().open(io.BytesIO(packed.read(0, packed.size).data)).read(size)
    else:
        raise FormatError(f"unknown compression type {codec!r}")
    if len(data) != size:
        raise FormatError("the compressed data is cut short")
    return np.frombuffer(data, np.uint8)


def _expand_zlib(packed: Packed) -> Buffer:
    import deflate

    pieces = min(packed.expanded_size // PIECE_SIZE, packed.size // (8 * WARM_UP_SIZE))
    with suppress(deflate.DeflateError):
        if pieces > 2 and cores() > 1 and (data := _in_pieces(packed, pieces)) is not None:
            return data.data
    try:
        return deflate.zlib_decompress(packed.read(0, packed.size).data, packed.expanded_size)
    except (deflate.DeflateError, ValueError) as error:
        raise FormatError("the compressed data is damaged") from error


def _in_pieces(packed: Packed, count: int) -> U8 | None:
    """None, or a `DeflateError`, if the stream is damaged or a cut was at no block's start."""
    from concurrent.futures import ThreadPoolExecutor

    import deflate

    def attempt(cut: _Cut, end: int) -> memoryview | None:
        usual = packed.expanded_size * (end - cut.offset) // packed.size
        with suppress(deflate.DeflateError):
            return _decode(packed, cut, end, most=min(2 * usual, packed.expanded_size))
        return None

    step = packed.size // count
    out, filled, checksum = np.empty(packed.expanded_size, np.uint8), 0, 1
    with ThreadPoolExecutor(cores()) as pool:
        guesses = pool.map(lambda n: _guess(packed, n * step, (n + 1) * step), range(1, count))
        cuts = [_Cut(_ZLIB_HEADER_SIZE, b""), *filter(None, guesses)]
        spans = list(zip(cuts, [*(cut.offset for cut in cuts[1:]), packed.size], strict=True))
        attempts = in_order(pool, attempt, spans, cores() + 2)
        for (cut, end), piece in zip(spans, attempts, strict=True):
            window = out[:filled][-_WINDOW:].tobytes()
            if piece is None or window != cut.window:
                piece = _decode(packed, _Cut(cut.offset, window), end, len(out) - filled)
            if len(piece) > len(out) - filled:
                return None
            out[filled : filled + len(piece)] = piece
            filled, checksum = filled + len(piece), deflate.adler32(piece, checksum)
    stated = int.from_bytes(packed.read(packed.size - 4, packed.size).data, "big")
    return out if (filled, checksum) == (len(out), stated) else None


def _decode(packed: Packed, cut: _Cut, end: int, most: int) -> memoryview:
    """libdeflate takes whole streams only, so the window goes first as a stored block."""
    import deflate

    size = len(cut.window)
    stored = struct.pack("<BHH", 0, size, size ^ 0xFFFF), cut.window
    stream = b"".join([*stored, packed.read(cut.offset, end).data, _EMPTY_LAST_BLOCK])
    return memoryview(deflate.deflate_decompress(stream, size + max(most, 1)))[size:]


def _guess(packed: Packed, start: int, end: int) -> _Cut | None:
    import deflate

    first = _next_block(packed, start, end)
    second = first and _next_block(packed, first + WARM_UP_SIZE, end)
    with suppress(deflate.DeflateError):
        if first and second:
            warm_up = _decode(packed, _Cut(first, bytes(_WINDOW)), second, PIECE_SIZE)
            return _Cut(second, warm_up[-_WINDOW:].tobytes())
    return None


def _next_block(packed: Packed, start: int, end: int) -> int | None:
    """Where a block seems to start on a byte's edge, as one in eight does."""
    import zlib

    end = min(end, start + _MOST_SEARCHED, packed.size - _TRIAL_SIZE)
    for at in range(start, end, _SEARCH_STEP):
        size = min(_SEARCH_STEP, end - at)
        data = packed.read(at, at + size + _TRIAL_SIZE)
        for offset in _likely_headers(data, size)[:_MOST_TRIALS]:
            trial = zlib.decompressobj(-zlib.MAX_WBITS, zdict=bytes(_WINDOW))
            with suppress(zlib.error):
                trial.decompress(data[offset : offset + _TRIAL_SIZE].data)
                return at + offset
    return None


def _likely_headers(data: U8, size: int) -> list[int]:
    """Those of a dynamic block, not the last, whose code for code lengths is complete.

    RFC 1951, 3.2.7: 3 bits of type, 5, 5 and 4 of counts, then 4 to 19 lengths of 3 bits.
    """
    at = np.flatnonzero(data[:size] & 7 == 0b100)
    words = np.ndarray(size, "<u8", data, 2, (1,))[at]
    counts = (data[at + 1] >> 5 | (words & 1) << 3) + 4
    lengths = words >> 1 & (1 << 3 * counts) - 1
    fours = (lengths >> shift & 0xFFF for shift in range(0, 57, 12))
    total = sum(_SHARES_OF_FOUR.take(four.view(np.int64)) for four in fours)
    return list(at[total == 128].tolist())
