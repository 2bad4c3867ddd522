"""A column of byte strings that are decoded only when someone asks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import U8, U32, U64, Buffer, Indexes
from symbolizer.native import loops

LONGEST_NAME = 1 << 16
MOST_NAME_BYTES = 1 << 31

decode: Callable[[bytes], str] = methodcaller("decode", "utf-8", "backslashreplace")
"""Bytes from a profile or binary as text."""


@dataclass(frozen=True, eq=False, repr=False)
class Strings:
    """String i is the `sizes[i]` bytes at `blob[starts[i]]`. Strings may share bytes."""

    blob: U8
    starts: U64
    sizes: U32

    @classmethod
    def packed_in(cls, blob: Buffer, sizes: Indexes) -> Self:
        """Strings that follow each other in `blob`."""
        sizes = sizes.astype(np.uint32, copy=False)
        return cls(np.frombuffer(blob, np.uint8), np.cumsum(sizes, dtype=np.uint64) - sizes, sizes)

    @classmethod
    def adopt(cls, interner: Any) -> Self:
        """Take over those of a `sym_interner`."""
        return cls.packed_in(*loops.adopt_strings(interner))

    @classmethod
    def of_bytes(cls, items: Sequence[bytes]) -> Self:
        return cls.packed_in(b"".join(items), np.fromiter(map(len, items), np.uint32, len(items)))

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        listed = list(texts)
        if (joined := "".join(listed)).isascii():
            sizes = np.fromiter(map(len, listed), np.uint32, len(listed))
            return cls.packed_in(joined.encode(), sizes)
        return cls.of_bytes([text.encode("utf-8", "backslashreplace") for text in listed])

    @classmethod
    def terminated(cls, table: Buffer, offsets: Indexes) -> Self:
        """The NUL-terminated strings at `offsets`; one that overruns the table is empty."""
        blob, starts = np.frombuffer(table, np.uint8), offsets.astype(np.uint64)
        sizes = loops.measure_strings(
            blob, starts, longest=LONGEST_NAME, most_bytes=MOST_NAME_BYTES
        )
        return cls(blob, np.minimum(starts, np.uint64(len(blob))), sizes)

    @classmethod
    def concatenate(cls, columns: Sequence["Strings"]) -> Self:
        """The strings of every column, copied into one blob."""
        return cls.packed_in(
            np.concatenate([np.empty(0, np.uint8), *(column.join() for column in columns)]),
            np.concatenate([np.empty(0, np.uint32), *(column.sizes for column in columns)]),
        )

    def __len__(self) -> int:
        return len(self.sizes)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the bytes that no string uses, unless strings share so many that it pays."""
        if self.sizes.sum(dtype=np.uint64) > len(self.blob):
            return Strings, (self.blob, self.starts, self.sizes)
        return Strings.packed_in, (self.join(), self.sizes)

    def __getitem__(self, index: int) -> str:
        start = self.starts.item(index)
        return decode(self.blob[start : start + self.sizes.item(index)].tobytes())

    def decoded(self) -> list[str]:
        """Every string, as text."""
        steps = self.sizes + np.uint64(1)
        terminated = np.zeros(int(steps.sum()), np.uint8)
        loops.place_strings(self, steps.cumsum() - steps, terminated)
        texts = decode(terminated.tobytes()).split("\0")
        texts.pop()
        holds_nul = len(texts) > len(self)
        return [self[index] for index in range(len(self))] if holds_nul else texts

    def take(self, indexes: Indexes) -> "Strings":
        return Strings(self.blob, self.starts.take(indexes), self.sizes.take(indexes))

    def after_empty(self) -> "Strings":
        """An empty string, and then these."""
        starts, sizes = np.append(np.uint64(0), self.starts), np.append(np.uint32(0), self.sizes)
        return Strings(self.blob, starts, sizes)

    def join(self, ids: U32 | None = None) -> U8:
        """The bytes of strings `ids`, by default of all, one after the other."""
        if ids is None:
            ids = np.arange(len(self), dtype=np.uint32)
        return loops.join_strings(self, ids)

    def numbers(self) -> U32:
        """A number for each string that equal ones share, from 0 in order of first sight."""
        return loops.number_strings(self)

    def distinct(self) -> tuple["Strings", U32]:
        """The distinct strings, and where each string is among them."""
        ids = self.numbers()
        return self.take(first_sights(ids)), ids

    def leading(self, byte: bytes) -> U32:
        """How many times each string repeats `byte` at its start."""
        return loops.span_strings(self, byte, equal=True)

    def before(self, byte: bytes) -> "Strings":
        """Each string up to its first `byte`."""
        return Strings(self.blob, self.starts, loops.span_strings(self, byte, equal=False))

    def after_word(self) -> "Strings":
        """Each string without its first word and the spaces after that."""
        rest = self._without(loops.span_strings(self, b" ", equal=False))
        return rest._without(rest.leading(b" "))

    def equal_to(self, wanted: bytes) -> Indexes:
        """The places of the strings that are `wanted`."""
        rows = np.flatnonzero(self.sizes == len(wanted))
        letters = self.take(rows).join().reshape(len(rows), len(wanted))
        return np.compress((letters == np.frombuffer(wanted, np.uint8)).all(axis=1), rows)

    def _without(self, counts: U32) -> "Strings":
        return Strings(self.blob, self.starts + counts, self.sizes - counts)


def first_sights(ids: U32) -> Indexes:
    """Where each id first stands, for ids that are numbered in order of first sight."""
    highest, is_first = np.maximum.accumulate(ids), np.ones(len(ids), bool)
    is_first[1:] = highest[1:] != highest[:-1]
    return np.flatnonzero(is_first)


def distinct_rows(*columns: NDArray[Any]) -> tuple[Indexes, U32]:
    """Where each distinct row of these columns first stands, and each row's number among those."""
    return loops.number_rows(columns)
