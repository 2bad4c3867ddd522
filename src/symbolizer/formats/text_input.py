"""Feeds a file to a scan, a run of whole lines or records at a time."""

from codecs import BOM_UTF8

from symbolizer.errors import FormatError
from symbolizer.formats.input import CHUNK_SIZE, Input
from symbolizer.native.scan import Scan

LONGEST_LINE = 1 << 22


def scan_records(source: Input, scan: Scan, start: int = 0) -> int:
    """Scan from `start` on, and return where the whole lines or records end."""
    left = 0
    # What is left of one chunk is read again with the next, which spares copying both.
    while not scan.has_stopped and len(data := source.read(start, left + CHUNK_SIZE)) > left:
        used = scan.scan(data)
        start, left = start + used, len(data) - used
        source.check_expansion(scan.record_count)
        if left > LONGEST_LINE:
            raise FormatError(f"a line is longer than the limit of {LONGEST_LINE >> 20} MiB")
    return start


def scan_text(source: Input, scan: Scan) -> list[str]:
    """Scan all of a text, and return what is wrong with it."""
    end = scan_records(source, scan, len(BOM_UTF8) if source.head.startswith(BOM_UTF8) else 0)
    scan.scan(source.read(end, LONGEST_LINE), is_last_line=True)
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
