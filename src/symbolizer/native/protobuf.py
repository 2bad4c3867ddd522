"""Protocol buffers as columns. Each string of a `Strings` is one encoded message.

A subclass of `Messages` declares a type of message. On the class, a field encodes a column; on an
instance, it is the column that was read:

    class Line(Messages):
        function = Number(1)

    encoded = Line.function.encode(ids)
    ids = Line(encoded).function
"""

from functools import reduce
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, overload

import numpy as np

from symbolizer.columns import text
from symbolizer.columns.arrays import U64, Buffer, Indexes, Mask
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer
from symbolizer.native.loops import lend_strings

MOST_NUMBERS = 1 << 27
MOST_MESSAGES = 1 << 23
_VARINT, _FIXED64, _DELIMITED = 0, 1, 2
_Column = TypeVar("_Column")


class RepeatedNumbers(NamedTuple):
    counts: Indexes
    """How many each message has."""
    values: U64

    def last(self) -> U64:
        """For each message, its last number, or 0."""
        return np.append(np.uint64(0), self.values)[np.cumsum(self.counts) * (self.counts > 0)]


class Repeated(NamedTuple):
    """The strings or inner messages of one field."""

    counts: Indexes
    """How many each message has."""
    items: Strings

    def joined(self) -> Strings:
        """For each message, its items as one string."""
        rows = Ragged.of_lengths(self.counts, np.arange(len(self.items)))
        return text.join_rows(rows, self.items)

    def single(self) -> Strings:
        """For a field that is not repeated: as `joined`, but as a rule without a copy."""
        return self.items if (self.counts == 1).all() else self.joined()

    def owners(self) -> Indexes:
        """For each item, its message."""
        return owners(self.counts)


class Field(Generic[_Column]):
    """To be encoded, its number must be below 16."""

    kind: ClassVar[int]
    most: ClassVar[int] = MOST_NUMBERS

    def __init__(self, number: int, of: "type[Messages] | None" = None) -> None:
        """`of` is the type of an inner message, for a format that has a JSON form too."""
        self.number, self.of = number, of

    @overload
    def __get__(self, messages: None, owner: type) -> Self: ...
    @overload
    def __get__(self, messages: "Messages", owner: type) -> _Column: ...
    def __get__(self, messages: "Messages | None", owner: type) -> Any:
        return self  # an instance has the column as an attribute of its own

    def encode_lists(self, lists: Any) -> Strings:
        """For each message, the field with its own list of values."""
        raise NotImplementedError


class Delimited(Field[_Column]):
    """A field that is written as a size and then its content."""

    def encode(self, *parts: Strings) -> Strings:
        """For each row, the field with these parts as its content."""
        sizes = reduce(np.add, (part.sizes for part in parts))
        return text.paste(varints(sizes, tag=self.number << 3 | _DELIMITED), *parts)


class Number(Field[U64]):
    """A varint. It is 0 where a message lacks it."""

    kind = lib.SYM_PROTO_NUMBER

    def encode(self, values: Indexes | Mask) -> Strings:
        return text.only(values != 0, varints(values, tag=self.number << 3 | _VARINT))

    def encode_lists(self, lists: RepeatedNumbers) -> Strings:
        return self.encode(lists.last())


class OneOfNumber(Number):
    """A member of a `oneof`, which is written even if it is 0."""

    def encode_lists(self, lists: RepeatedNumbers) -> Strings:
        return text.only(lists.counts > 0, varints(lists.last(), tag=self.number << 3 | _VARINT))


class Numbers(Delimited[RepeatedNumbers]):
    """A repeated varint."""

    kind = lib.SYM_PROTO_NUMBERS

    def encode_lists(self, lists: RepeatedNumbers) -> Strings:
        """For each message, the field with its numbers packed."""
        words = _fixed(lists.values) if isinstance(self, FixedNumbers) else varints(lists.values)
        return text.only(lists.counts > 0, self.encode(Repeated(lists.counts, words).joined()))


class PackedNumbers(Numbers):
    """As `Numbers`, but a number that stands alone makes the message a damaged one."""

    kind = lib.SYM_PROTO_PACKED_NUMBERS


class FixedNumbers(Numbers):
    """A repeated fixed64."""

    kind = lib.SYM_PROTO_FIXED_NUMBERS


class FixedNumber(FixedNumbers):
    """One that is not repeated, and so must not be packed."""

    def encode_lists(self, lists: RepeatedNumbers) -> Strings:
        return text.paste(bytes([self.number << 3 | _FIXED64]), _fixed(lists.last()))


class Contents(Delimited[Repeated]):
    """A string or an inner message, which may be repeated."""

    kind = lib.SYM_PROTO_CONTENTS
    most = MOST_MESSAGES

    def encode_lists(self, lists: Repeated) -> Strings:
        """For each message, the field once for each of its items."""
        fields = self.encode(lists.items)  # they follow each other in a new blob
        bounds = np.append(fields.starts, np.uint64(len(fields.blob)))[np.cumsum(lists.counts)]
        return Strings.packed_in(fields.blob, np.diff(bounds, prepend=np.uint64(0)))


class Messages:
    """Messages of one type. Reading them raises `FormatError` if one is damaged."""

    fields: ClassVar[dict[str, Field[Any]]] = {}

    def __init_subclass__(cls) -> None:
        cls.fields = {name: field for name, field in vars(cls).items() if isinstance(field, Field)}

    def __init__(self, encoded: Strings) -> None:
        self.encoded = encoded
        vars(self).update(_read(encoded, self.fields))

    def __len__(self) -> int:
        return len(self.encoded)


def whole_size(data: Buffer) -> int:
    """How many of these bytes are whole fields."""
    return int(lib.sym_proto_whole(pointer(data), len(data)))


def without(messages: Strings, *fields: Field[Any]) -> Strings:
    """Each message with every field but these, byte for byte."""
    by_name = {"others": Contents(0)} | {str(field.number): field for field in fields}
    others: Repeated = _read(messages, by_name)["others"]
    return others.joined()


def owners(counts: Indexes) -> Indexes:
    """For each item of a repeated field, its message."""
    return np.repeat(np.arange(len(counts)), counts)


def _fixed(values: U64) -> Strings:
    return Strings.packed_in(values.astype("<u8").view(np.uint8), np.full(len(values), 8))


def varints(values: Indexes | Mask, tag: int = 0) -> Strings:
    """Each after the byte `tag`, if that is given."""
    wide = np.ascontiguousarray(values).astype(np.uint64, copy=False)
    out = np.empty(len(wide) * (1 + lib.SYM_LONGEST_VARINT), np.uint8)
    sizes = np.empty(len(wide), np.uint32)
    lib.sym_proto_varints(pointer(wide), len(wide), tag, pointer(out), pointer(sizes))
    return Strings.packed_in(out[: int(sizes.sum(dtype=np.uint64))], sizes)


def _read(messages: Strings, fields: dict[str, Field[Any]]) -> dict[str, Any]:
    outputs = ffi.new("sym_proto_column[]", max([field.number for field in fields.values()]) + 1)
    count = len(messages)
    cells = np.zeros((len(fields), count), np.uint64)
    lent, columns = pointer(cells), dict[str, Any](zip(fields, cells, strict=True))
    for row, field in enumerate(fields.values()):
        outputs[field.number] = field.kind, field.most, lent + row * count
    error = lib.sym_proto_read([lend_strings(messages)], outputs, len(outputs))
    for name, field in fields.items():
        if isinstance(field, Number):
            continue
        output, counts = outputs[field.number], columns[name].view(np.int64)
        values = adopt(output.values, np.uint64)
        if isinstance(field, Numbers):
            columns[name] = RepeatedNumbers(counts, values)
        else:
            items = Strings(messages.blob, values, adopt(output.sizes, np.uint32))
            columns[name] = Repeated(counts, items)
    check(error, "a table of the profile")
    return columns
