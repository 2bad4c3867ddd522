"""Addresses from text, and their frames as text."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import repeat
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from symbolizer.columns.arrays import U32, U64, Buffer, Records
from symbolizer.columns.strings import Strings, decode
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.inlines import lend_frames
from symbolizer.native.loops import lend_strings
from symbolizer.threads import cores, in_order, thread_pool

_ADDRESSES_PER_WRITE = 4096
_MOST_BYTES_PER_WRITE = 1 << 23
_MOST_THREADS, _WRITES_WORTH_A_THREAD = 4, 8
_OTHER_QUESTION = record_type("sym_other_question")


class Style(NamedTuple):
    """`columns`, with or without `lines`, or else addr2line's layout by its options."""

    columns: bool = False
    lines: bool = False
    addresses: bool = False
    functions: bool = False
    inlines: bool = False
    pretty: bool = False
    base_names: bool = False
    address_digits: int = 16


def parse_addresses(text: Buffer, *, by_line: bool) -> tuple[U64, Iterator[tuple[int, str]]]:
    """An address for each word or line; and the place and text of those that are no hex number."""
    vec, other_vec = ffi.new("sym_vec *"), ffi.new("sym_vec *")
    error = lib.sym_parse_addresses(pointer(text), len(text), by_line, vec, other_vec)
    addresses, others = adopt(vec, np.uint64), adopt(other_vec, _OTHER_QUESTION)
    check(error, "the addresses")
    return addresses, (
        (at, decode(bytes(text[start : start + size]))) for at, start, size in others.tolist()
    )


class Formatter:
    """Writes rows of one table of frames, laid out as `Joined.frames`."""

    def __init__(self, frames: Records, names: Strings, files: Strings, style: Style) -> None:
        self._lent = frames, names, files
        self._style = ffi.new("sym_answer_style *", style._asdict())
        self._style.frames, self._style.frame_count = lend_frames(frames)
        self._style.names, self._style.files = lend_strings(names), lend_strings(files)
        self._spare_buffers: list[Any] = []

    def write(self, addresses: U64, rows: U32, discriminators: U32 | None, out: BinaryIO) -> int:
        """Write the text in pieces, and count the addresses that have no name."""

        def format_from(at: int, end: int) -> Any:
            try:
                answers = self._spare_buffers.pop()
            except IndexError:
                answers = ffi.gc(ffi.new("sym_answers *"), lambda it: lib.sym_free(it.text.data))
            error = lib.sym_format_answers(
                self._style,
                pointer(addresses[at:]),
                pointer(rows[at:]),
                ffi.NULL if discriminators is None else pointer(discriminators[at:]),
                end - at,
                _MOST_BYTES_PER_WRITE,
                answers,
            )
            check(error, "the table of lines")
            return answers

        starts = range(0, len(rows), _ADDRESSES_PER_WRITE)
        shares = [(at, min(at + _ADDRESSES_PER_WRITE, len(rows))) for at in starts]
        threads, unnamed = min(cores(), _MOST_THREADS, len(shares) // _WRITES_WORTH_A_THREAD), 0
        with thread_pool(threads) if threads > 1 else nullcontext() as pool:
            texts = in_order(pool, format_from, shares, 2 * threads) if pool else repeat(None)
            for (at, end), answers in zip(shares, texts, strict=False):
                while at < end:  # What no thread has made ahead is made here.
                    answers = answers or format_from(at, end)
                    out.write(ffi.buffer(answers.text.data, answers.text.length))
                    at, unnamed = at + answers.count, unnamed + answers.unnamed
                    self._spare_buffers.append(answers)
                    answers = None
        return unnamed
