"""The C scan of folded stacks."""

from typing import NamedTuple

from symbolizer.columns.arrays import Records
from symbolizer.columns.strings import Strings
from symbolizer.native._core import lib
from symbolizer.native.buffers import adopt, record_type
from symbolizer.native.loops import adopt_strings
from symbolizer.native.scan import Scan

FOLDED_UNKNOWN: int = lib.SYM_FOLDED_UNKNOWN
FOLDED_OFFSET: int = lib.SYM_FOLDED_OFFSET

_FRAME = record_type("sym_folded_frame")


class FoldedFrames(NamedTuple):
    """The distinct frames. `core/scan/folded.h` describes the records."""

    texts: Strings
    records: Records
    bases: Strings


class FoldedScan(Scan):
    def __init__(self) -> None:
        super().__init__("folded")

    @property
    def rounded(self) -> int:
        """How many counts had a fraction."""
        return int(self._c.rounded)

    def frames(self) -> FoldedFrames:
        """Hand them over. This ends the scan."""
        texts, bases = (
            Strings.packed_in(*adopt_strings(table)) for table in (self._c.texts, self._c.bases)
        )
        return FoldedFrames(texts, adopt(self._c.frames, _FRAME), bases)
