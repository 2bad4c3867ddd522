"""Protocol buffers a column at a time: each string of a `Strings` is one encoded message."""

from typing import NamedTuple

import numpy as np

from symbolizer.columns import text
from symbolizer.columns.arrays import U32, U64, Buffer, Indexes
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer
from symbolizer.native.loops import lend_strings

MOST_NUMBERS = 1 << 27
MOST_MESSAGES = 1 << 23


class Repeated(NamedTuple):
    """The strings or inner messages of one field, and how many each message has."""

    counts: U32
    items: Strings


def whole_size(data: Buffer) -> int:
    """How many of these bytes are whole fields."""
    return int(lib.sym_proto_whole(pointer(data), len(data)))


def numbers(messages: Strings, field: int) -> tuple[U32, U64]:
    """How many numbers each message has in a repeated field, and all of those."""
    return _collect(messages, 1 << field, lib.SYM_PROTO_NUMBERS, MOST_NUMBERS)


def number(messages: Strings, field: int) -> U64:
    """Each message's number in a field: its last, or 0."""
    counts, values = numbers(messages, field)
    return np.append(np.uint64(0), values)[np.cumsum(counts) * (counts > 0)]


def contents(messages: Strings, field: int) -> Repeated:
    return _slices(messages, 1 << field, lib.SYM_PROTO_CONTENTS)


def without(messages: Strings, *fields: int) -> Strings:
    """Each message with every field but these, byte for byte."""
    return gather(_slices(messages, sum(1 << field for field in fields), lib.SYM_PROTO_OTHERS))


def gather(repeated: Repeated) -> Strings:
    """For each message, its items as one string."""
    rows = Ragged.of_lengths(repeated.counts, np.arange(len(repeated.items)))
    return text.join_rows(rows, repeated.items)


def varints(values: Indexes) -> Strings:
    wide = np.ascontiguousarray(values).astype(np.uint64, copy=False)
    out = np.empty(len(wide) * lib.SYM_LONGEST_VARINT, np.uint8)
    sizes = np.empty(len(wide), np.uint32)
    lib.sym_proto_varints(pointer(wide), len(wide), pointer(out), pointer(sizes))
    return Strings.packed_in(out[: int(sizes.sum(dtype=np.uint64))], sizes)


def encode_number(field: int, values: Indexes) -> Strings:
    """A field numbered below 16, for each value. A zero, being the default, is left out."""
    return text.only(values != 0, text.paste(bytes([field << 3]), varints(values)))


def encode_start(field: int, sizes: Indexes) -> Strings:
    """What comes before each string or inner message of these sizes."""
    return text.paste(bytes([field << 3 | 2]), varints(sizes))


def encode(field: int, *parts: Strings) -> Strings:
    """A string or inner message for each row, made of these parts."""
    content = text.paste(*parts)
    return text.paste(encode_start(field, content.sizes), content)


def _slices(messages: Strings, fields: int, part: int) -> Repeated:
    counts, pairs = _collect(messages, fields, part, MOST_MESSAGES)
    return Repeated(
        counts, Strings(messages.blob, pairs[::2].copy(), pairs[1::2].astype(np.uint32))
    )


def _collect(messages: Strings, fields: int, part: int, most: int) -> tuple[U32, U64]:
    counts, out = np.empty(len(messages), np.uint32), ffi.new("sym_vec *")
    error = lib.sym_proto_collect(
        [lend_strings(messages)], fields, part, most, pointer(counts), out
    )
    values = adopt(out, np.uint64)
    check(error, "a table of the profile")
    return counts, values
