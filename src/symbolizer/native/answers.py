"""Addresses from text, and their frames as text."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from symbolizer.errors import FormatError
from symbolizer.native._core import ffi, lib
from symbolizer.native.arrays import U32, U64, adopt, check, pointer
from symbolizer.native.inlines import Texts, lend_frames
from symbolizer.native.strings import decode

_BYTES_PER_WRITE = 1 << 18
_LONGEST_QUOTE = 40


@dataclass(frozen=True, kw_only=True)
class Style:
    """`columns`, with or without `lines`, or else addr2line's layout by its options."""

    columns: bool = False
    lines: bool = False
    addresses: bool = False
    functions: bool = False
    inlines: bool = False
    pretty: bool = False
    base_names: bool = False
    address_digits: int = 16


def parse_addresses(text: bytes, *, lenient: bool) -> U64:
    """Hex numbers parted by white space; if `lenient`, one from each line, or 0 for want of one."""
    vec, bad = ffi.new("sym_vec *"), ffi.new("size_t *")
    error = lib.sym_parse_addresses(pointer(text), len(text), lenient, vec, bad)
    addresses = adopt(vec, np.uint64)
    if error == lib.SYM_MALFORMED:
        word = text[bad[0] : bad[0] + _LONGEST_QUOTE].split()[0]
        raise FormatError(f"'{decode(word)}' is not a 64-bit address in hex")
    check(error, "the addresses")
    return addresses


class Formatter:
    """Writes rows of one table of frames, laid out as `Joined.frames`."""

    def __init__(self, frames: U32, names: Texts, files: Texts, style: Style) -> None:
        self._lent = frames, names, files
        fields = dict(zip(("frames", "frame_count"), lend_frames(frames), strict=True))
        fields |= {"names": _lend(names), "files": _lend(files)}
        self._style = ffi.new("sym_answer_style *", fields | asdict(style))

    def write(
        self, addresses: U64, rows: U32, discriminators: U32 | None, out: Callable[[Any], object]
    ) -> None:
        text, done, at = ffi.new("sym_vec *"), ffi.new("size_t *"), 0
        try:
            while at < len(rows):
                error = lib.sym_format_answers(
                    *(self._style, pointer(addresses[at:]), pointer(rows[at:])),
                    ffi.NULL if discriminators is None else pointer(discriminators[at:]),
                    *(len(rows) - at, _BYTES_PER_WRITE, text, done),
                )
                check(error, "the table of lines")
                out(ffi.buffer(text.data, text.length))
                at += done[0]
        finally:
            lib.sym_free(text.data)


def _lend(texts: Texts) -> tuple[Any, int, Any, int]:
    return pointer(texts.blob), len(texts.blob), pointer(texts.edges), len(texts)
