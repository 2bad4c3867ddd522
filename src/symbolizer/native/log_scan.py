"""The C scan for the frames in a log."""

from typing import NamedTuple

from symbolizer.columns.arrays import Records
from symbolizer.columns.strings import Strings
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.loops import adopt_strings

LOG_RETURN: int = lib.SYM_LOG_RETURN
LOG_FILE_OFFSET: int = lib.SYM_LOG_FILE_OFFSET
LOG_NAMED: int = lib.SYM_LOG_NAMED
LOG_BARE: int = lib.SYM_LOG_BARE
LOG_FROM_START: int = lib.SYM_LOG_FROM_START

_FRAME = record_type("sym_log_frame")


class LogFrames(NamedTuple):
    """`core/scan/log_frames.h` describes the records."""

    records: Records
    words: Strings


class LogScan:
    def __init__(self) -> None:
        self._c = ffi.gc(ffi.new("sym_log_scan *"), lib.sym_log_scan_free)

    def frames_in(self, whole_lines: bytes) -> LogFrames:
        """For the next lines of the log."""
        scan = self._c
        check(lib.sym_log_scan_lines(scan, pointer(whole_lines), len(whole_lines)), "a line")
        return LogFrames(adopt(scan.frames, _FRAME), Strings.packed_in(*adopt_strings(scan.words)))
