"""The decoder of Go's `pclntab`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symbolizer.columns.arrays import U8
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check
from symbolizer.native.inlines import DecodedUnits, Spans, section

_SUBJECT = "Go's table of functions"


@dataclass(frozen=True, eq=False)
class GoTable:
    data: U8
    big_endian: bool
    text: int
    """From Go 1.18, the link-time address that function entries count from."""
    func_data: int
    """From Go 1.18, the link-time address that their data counts from, or 0 if unknown."""

    def functions(self) -> Spans:
        """Each function's range, and the offset of its name in `data`."""
        vec = ffi.new("sym_vec *")
        error = lib.sym_go_functions(self._lend(self.data[:0], 0), vec)
        spans = Spans.adopt(vec)
        check(error, _SUBJECT)
        return spans

    def decode(self, image: U8, image_start: int, decoded: DecodedUnits, number: int) -> None:
        """Fill one unit with all that is sound, and raise for the rest.

        `image` holds the trees of inlined calls.
        """
        error = lib.sym_go_decode(self._lend(image, image_start), decoded.c + number)
        if error not in (lib.SYM_OK, lib.SYM_MALFORMED):
            lib.sym_decoded_free(decoded.c + number)
        check(error, _SUBJECT)

    def frame_rules(self, *, is_aarch64: bool) -> U8:
        """An entry of .debug_frame for each function; `sym_go_frame_rules` describes their CIE."""
        vec = ffi.new("sym_vec *")
        error = lib.sym_go_frame_rules(self._lend(self.data[:0], 0), is_aarch64, vec)
        entries = adopt(vec, np.uint8)
        check(error, _SUBJECT)
        return entries

    def _lend(self, image: U8, image_start: int) -> Any:
        table = section(self.data), self.big_endian, self.text, self.func_data
        return ffi.new("sym_go *", (*table, section(image), image_start))
