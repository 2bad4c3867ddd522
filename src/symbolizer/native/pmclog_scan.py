"""The C scan of FreeBSD hwpmc logs, binary or text."""

from collections.abc import Iterable

from symbolizer.native._core import ffi
from symbolizer.native.scan import Scan


class PmclogScan(Scan):
    def __init__(self) -> None:
        super().__init__("pmclog")

    def describe(
        self, *, big_endian: bool, is_short: bool, width: int, wanted: Iterable[int]
    ) -> None:
        """Set a binary log's layout, and the types of record to set aside."""
        self._c.big_endian, self._c.is_short, self._c.width = big_endian, is_short, width
        self._c.wanted = sum(1 << kind for kind in wanted)

    def records(self, data: bytes) -> int:
        """Scan whole records; return how many bytes they took."""
        used = ffi.new("size_t *")
        self._call("records", data, used)
        return int(used[0])

    @property
    def is_damaged(self) -> bool:
        """The scan has met something that is no record."""
        return bool(self._c.is_damaged)
