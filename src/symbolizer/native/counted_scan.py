"""The C scan of bpftrace's and bcc's counted stacks."""

from typing import NamedTuple

from symbolizer.columns.arrays import Records
from symbolizer.columns.strings import Strings
from symbolizer.native.buffers import adopt, record_type
from symbolizer.native.loops import adopt_strings
from symbolizer.native.scan import Scan

_FRAME = record_type("sym_counted_frame")


class CountedTables(NamedTuple):
    """`core/scan/counted.h` describes them."""

    frames: Records
    names: Strings
    modules: Strings
    maps: Strings
    keys: Strings


class CountedScan(Scan):
    def __init__(self) -> None:
        super().__init__("counted")

    def tables(self) -> CountedTables:
        """Hand them over. This ends the scan."""
        c = self._c
        names, modules, maps, keys = (
            Strings.packed_in(*adopt_strings(table))
            for table in (c.names, c.modules, c.maps, c.keys)
        )
        return CountedTables(adopt(c.frames, _FRAME), names, modules, maps, keys)
