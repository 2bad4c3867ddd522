"""What the names in a text say about a file: whether it is the one that ran, and where it lay."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import I32, NONE, U64, Mask
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.formats.perf_script.printed import NamedAddresses
from symbolizer.model.object_file import FunctionSymbols, ObjectFile

_PAGE = np.uint64(4096)


class Agreement(NamedTuple):
    agreeing: int
    contradicting: int

    @property
    def is_refuted(self) -> bool:
        # perf itself misnames a few addresses, such as those of PLT stubs.
        return self.contradicting * 50 > self.agreeing


class NameCheck:
    """A text's named addresses, each paired with the file's only function of that name, if any."""

    def __init__(self, named: NamedAddresses, files: Sequence[ObjectFile]) -> None:
        """`files` are a binary and its debug file. Raises `FileError` if one cannot be read."""
        self.named = named
        starts, sizes, names = _functions(files if len(named.address) else [])
        numbers = Strings.concatenate([names, named.name]).numbers()
        own, given = numbers[: len(names)], numbers[len(names) :]
        rows, _ = distinct_rows(own, starts)
        function = np.zeros(len(numbers), np.int64)
        function[own[rows]] = rows
        self._is_paired = np.bincount(own[rows], minlength=len(numbers))[given] == 1
        self._start, self._size = (
            np.append(a, np.uint64(0))[function[given]] for a in (starts, sizes)
        )
        self._has_offset = named.offset != NONE
        order = np.lexsort((sizes, starts))
        self._starts, self._sizes = (np.append(np.uint64(0), a[order]) for a in (starts, sizes))

    def score(self, link_addresses: U64, is_placed: Mask) -> Agreement:
        """How the names bear out these link-time addresses of the named ones."""
        start = link_addresses - self.named.offset
        agrees = np.where(
            self._has_offset, start == self._start, link_addresses - self._start <= self._size
        )
        counts = self._is_paired & (self._has_offset | (self._size > 0))
        # perf demangles in its own way. Such a name still says where some function starts.
        below = np.searchsorted(self._starts, start, "right") - 1
        into = start - self._starts[below]
        unpaired = ~self._is_paired & self._has_offset & (into < self._sizes[below])
        agrees = np.where(unpaired, into == 0, agrees)
        counts = (counts | unpaired) & is_placed
        return Agreement(int((counts & agrees).sum()), int((counts & ~agrees).sum()))

    def biases(self) -> tuple[I32, U64]:
        """The distinct pairs of a process and a load bias that the names allow.

        A bias is a whole number of pages, so a name fixes it even without an offset, provided that
        the function is smaller than a page.
        """
        rows = np.flatnonzero(self._is_paired & (self._has_offset | (self._size < _PAGE)))
        offset = np.where(self._has_offset, self.named.offset, np.uint32(0))
        bias = (self.named.address - offset - self._start)[rows] // _PAGE * _PAGE
        firsts, _ = distinct_rows(self.named.pid[rows], bias)
        return self.named.pid[rows[firsts]], bias[firsts]


def _functions(files: Sequence[ObjectFile]) -> tuple[U64, U64, Strings]:
    symbols = FunctionSymbols.concatenate([part for file in files for part in file.functions()])
    return symbols.start, symbols.size, symbols.names
