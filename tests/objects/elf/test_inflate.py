"""A zlib section that is expanded in pieces, beside zlib's own answer."""

import io
import mmap
import random
import zlib
from functools import cache

import deflate
import numpy as np
import pytest

from symbolizer.errors import FormatError
from symbolizer.native.buffers import move_bytes
from symbolizer.objects.elf import constants, inflate
from symbolizer.objects.elf.headers import Packed

SIZE = 6 << 20


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(inflate, "PIECE_SIZE", SIZE // 6)
    monkeypatch.setattr(inflate, "LEAST_MENDED", 1 << 15)
    monkeypatch.setattr(inflate, "cores", lambda: 2)


@cache
def words(size, seed=1):
    """Bytes whose vocabulary drifts, so that a wrong window is soon forgotten."""
    draw, text = random.Random(seed), bytearray()
    while len(text) < size:
        known = [draw.randbytes(draw.randrange(2, 9)) for _ in range(400)]
        text += b"".join(draw.choices(known, k=1500))
    return bytes(text[:size])


def with_refrain(size):
    """The refrain is only ever copied from its first use, so a wrong window is never forgotten."""
    text = words(size)
    return b"".join(b"THE ONE REFRAIN" + text[at : at + 999] for at in range(0, size, 999))


def with_stream_inside(size):
    """Stored as it is, the inner stream has many block starts that are none of the outer's."""
    return words(size // 4) + zlib.compress(words(2 * size, seed=2)) + words(size // 4, seed=3)


CONTENTS = {
    "words": words,
    "refrain": with_refrain,
    "stream inside": with_stream_inside,
    "uneven": lambda size: words(size // 2) + bytes(2 * size) + words(size // 2, seed=2),
    "noise": lambda size: random.Random(1).randbytes(size),
}


def packed(stream, size):
    data = np.frombuffer(stream, np.uint8)
    return Packed(constants.ELFCOMPRESS_ZLIB, lambda start, end: data[start:end], len(data), size)


def expanded(stream, size):
    return inflate.expand(packed(stream, size)).tobytes()


def expanded_into_file(stream, size):
    inflate.expand_into(file := io.BytesIO(), packed(stream, size))
    return file.getvalue()


BOTH_WAYS = pytest.mark.parametrize("expand", [expanded, expanded_into_file])


@pytest.mark.parametrize("compress", [zlib.compress, deflate.zlib_compress], ids=["zlib", "other"])
@pytest.mark.parametrize("kind", CONTENTS)
def test_pieces_join_to_the_original(kind, compress):
    content = CONTENTS[kind](SIZE)
    stream = compress(content)
    is_same = expanded(stream, len(content)) == expanded_into_file(stream, len(content)) == content
    assert is_same


@pytest.mark.parametrize(
    ("kind", "least", "most"), [("words", 1, 1.5), ("refrain", 1.7, 2)], ids=["soon", "never"]
)
def test_pieces_are_decoded_again_only_until_they_are_right(monkeypatch, kind, least, most):
    content, decode, sizes = CONTENTS[kind](SIZE), inflate._decode, []

    def noting(packed, cut, end, most):
        sizes.append(end - cut.offset)
        return decode(packed, cut, end, most)

    monkeypatch.setattr(inflate, "_decode", noting)
    monkeypatch.delattr(deflate, "zlib_decompress")
    stream = zlib.compress(content)
    is_same = expanded(stream, len(content)) == content
    assert is_same and max(sizes) < len(stream) / 4
    assert least < sum(sizes) / len(stream) <= most


@pytest.mark.parametrize("size", [0, 1, 4 * mmap.PAGESIZE - 1, 4 * mmap.PAGESIZE, 1_000_003])
@pytest.mark.parametrize("source_at", [0, 1, mmap.PAGESIZE - 1])
@pytest.mark.parametrize("at", [0, 1, mmap.PAGESIZE - 1, mmap.PAGESIZE])
def test_moved_bytes_arrive_and_leave_their_neighbours_alone(size, source_at, at):
    before, after, content = b"<" * source_at, b">" * 9999, words(size)
    source = mmap.mmap(-1, source_at + size + len(after), flags=mmap.MAP_PRIVATE)
    source[:] = before + content + after
    target = np.frombuffer(mmap.mmap(-1, at + size + 9999, flags=mmap.MAP_PRIVATE), np.uint8)
    target[:] = ord(".")
    move_bytes(memoryview(source)[source_at : source_at + size], to=target[at:])
    has_arrived = target.tobytes() == b"." * at + content + b"." * 9999
    assert has_arrived and (source[:source_at], source[source_at + size :]) == (before, after)


@pytest.mark.parametrize("share", [0.001, 0.1, 0.5, 0.9, 1])
@BOTH_WAYS
def test_damage_anywhere_is_refused(share, expand):
    stream = bytearray(zlib.compress(words(SIZE)))
    stream[round(share * (len(stream) - 1))] ^= 0x10
    with pytest.raises(FormatError, match=r"damaged|cut short"):
        expand(stream, SIZE)


@pytest.mark.parametrize("stated", [SIZE // 2 + 99_999, SIZE - 1, SIZE + 1])
@BOTH_WAYS
def test_wrong_stated_size_is_refused(stated, expand):
    with pytest.raises(FormatError, match=r"damaged|cut short"):
        expand(zlib.compress(words(SIZE)), stated)


@BOTH_WAYS
def test_stream_that_is_cut_short_is_refused(expand):
    with pytest.raises(FormatError, match=r"damaged|cut short"):
        expand(zlib.compress(words(9999))[:-9], 9999)
