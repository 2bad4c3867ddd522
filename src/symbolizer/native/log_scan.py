"""The C scan for the frames in a log."""

from symbolizer.columns.arrays import Records
from symbolizer.columns.strings import Strings
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.loops import adopt_strings

KINDS_OF_FRAME = "is_return", "is_file_offset", "is_from_start", "has_name", "is_bare"
_FRAME = record_type(
    "sym_log_frame", **{flag: (flag, "?") for flag in (*KINDS_OF_FRAME, "is_caller")}
)


class LogScan:
    def __init__(self) -> None:
        self._c = ffi.gc(ffi.new("sym_log_scan *"), lib.sym_log_scan_free)

    def frames_in(self, whole_lines: bytes) -> tuple[Records, Strings]:
        """For the next lines of the log: the records of `core/scan/log_frames.h`, and words."""
        scan = self._c
        check(lib.sym_log_scan_lines(scan, pointer(whole_lines), len(whole_lines)), "a line")
        return adopt(scan.frames, _FRAME), Strings.packed_in(*adopt_strings(scan.words))
