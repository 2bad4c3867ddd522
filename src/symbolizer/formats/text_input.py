"""Feeds a text file to a scan, a run of whole lines at a time."""

from codecs import BOM_UTF8

from symbolizer.errors import FormatError
from symbolizer.formats.input import Input
from symbolizer.native.scan import Scan

LONGEST_LINE = 1 << 22


def scan_text(source: Input, scan: Scan) -> list[str]:
    """Scan all of a file, and return what is wrong with it."""
    pending = b""
    for chunk in source.chunks(len(BOM_UTF8) if source.head.startswith(BOM_UTF8) else 0):
        first, last = chunk.find(b"\n") + 1, chunk.rfind(b"\n") + 1
        if first:
            scan.lines(pending + chunk[:first])
            scan.lines(memoryview(chunk)[first:last])
            pending = b""
        pending += chunk[last:]
        source.check_expansion(scan.record_count)
        if len(pending) > LONGEST_LINE:
            raise FormatError(f"a line is longer than the limit of {LONGEST_LINE >> 20} MiB")
    scan.end(pending)
    warnings = []
    if scan.is_cut:
        warnings.append("cut short: its last sample is incomplete, and was left out")
    if scan.skipped:
        warnings.append(not_understood(scan.skipped, f"line {scan.first_skipped_line:,}"))
    return warnings


def not_understood(count: int, first: str) -> str:
    if count == 1:
        return f"{first} was not understood, and was left out"
    return f"{count:,} lines were not understood, and were left out; the first is {first}"
