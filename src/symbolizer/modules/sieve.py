"""Narrows many binaries of one extent down to the few that a module's samples could prove.

Each binary is read once, and each module then costs a lookup in two tables. Judging every binary
for every missing module would take the product of their numbers.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from symbolizer.columns.arrays import U8, U64, Mask
from symbolizer.columns.ids import ascending
from symbolizer.errors import FileError
from symbolizer.locks import lazy_property
from symbolizer.model.object_file import ObjectFile
from symbolizer.modules import x86
from symbolizer.modules.call_sites import FEWEST_HITS
from symbolizer.modules.calls import follows_call
from symbolizer.modules.instructions import CLEAR_STARTS, can_decode
from symbolizer.objects import open_object

MOST_BYTES = 128 << 20


class Sieve:
    def __init__(self, paths: Sequence[Path], extent: tuple[int, int]) -> None:
        self._start, self._size = extent[0], extent[1] - extent[0]
        self._paths, self._files = [], []
        for path in paths:
            with suppress(FileError):
                file = open_object(path)
                if file.has_code:
                    self._files.append(file)
                    self._paths.append(path)

    def passing(self, return_offsets: U64, sampled_offsets: U64) -> list[Path]:
        """Those in which enough of these file offsets follow calls, or start instructions."""
        if self._size * len(self._files) > MOST_BYTES:
            return self._paths
        returns, sampled = map(self._columns, (return_offsets, sampled_offsets))
        passes = np.zeros(len(self._files), bool)
        if len(returns) >= FEWEST_HITS:
            passes |= self._after_calls[:, returns].sum(axis=1) >= FEWEST_HITS
        if len(sampled) >= CLEAR_STARTS:
            kinds = self._kinds[:, sampled]
            hits, misses = (
                (kinds == kind).sum(axis=1) for kind in (x86.Byte.START, x86.Byte.INSIDE)
            )
            # Decoding here starts at no function, so even the right file has a few misses.
            passes |= (hits >= CLEAR_STARTS * 3 // 4) & (4 * misses < hits)
        return [self._paths[row] for row in np.flatnonzero(passes).tolist()]

    def _columns(self, offsets: U64) -> U64:
        columns: U64 = ascending(offsets) - np.uint64(self._start)
        return columns[columns < self._size]

    @lazy_property
    def _after_calls(self) -> Mask:
        table = np.zeros((len(self._files), self._size), bool)
        for row, file in enumerate(self._files):
            for column, link_address, size in self._code_of(file):
                with suppress(FileError):
                    ends = np.arange(size, dtype=np.uint64) + np.uint64(link_address)
                    table[row, column : column + size] = follows_call(file, ends)
        return table

    @lazy_property
    def _kinds(self) -> U8:
        table = np.zeros((len(self._files), self._size), np.uint8)
        for row, file in enumerate(self._files):
            for column, link_address, size in self._code_of(file) if can_decode(file) else ():
                with suppress(FileError):
                    code = file.bytes_at(link_address, size).tobytes()
                    (kinds,) = x86.classify([code], x86.BITNESS[file.processor])
                    table[row, column : column + len(kinds)] = kinds
        return table

    def _code_of(self, file: ObjectFile) -> Iterator[tuple[int, int, int]]:
        """The column, link-time address and size of each code segment within the extent."""
        for segment in file.code_segments[:8]:
            if 0 <= (column := segment.offset - self._start) < self._size:
                yield column, segment.address, min(segment.file_size, self._size - column)
