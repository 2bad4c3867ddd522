"""The C scan of gperftools' profiles and of jemalloc's heap dumps."""

import numpy as np

from symbolizer.columns.arrays import U64, Buffer
from symbolizer.native.buffers import adopt
from symbolizer.native.scan import Scan


class GperftoolsScan(Scan):
    def __init__(self, counts_per_stack: int) -> None:
        super().__init__("gperftools")
        self._c.counts_per_stack = counts_per_stack

    def words(self, data: Buffer, word_size: int, *, big_endian: bool) -> int:
        """Scan the whole records of a CPU profile, and return how many bytes they took."""
        self._call("words", data, word_size, big_endian)
        return int(self._c.used)

    @property
    def in_map(self) -> bool:
        """The stacks have ended."""
        return bool(self._c.in_map)

    def counts(self) -> U64:
        """Hand over a row of counts for each sample."""
        return adopt(self._c.counts, np.uint64).reshape(-1, self._c.counts_per_stack)
