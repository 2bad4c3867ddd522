"""Stack copies and link registers, read in a second pass once the mappings are known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from symbolizer.errors import FormatError
from symbolizer.formats.input import Input
from symbolizer.formats.perf.header import Header
from symbolizer.formats.perf.stream import scan_recording
from symbolizer.native.captures import Captures, Machine
from symbolizer.native.perf_scan import PerfScan


@dataclass(frozen=True, eq=False)
class PerfCopies:
    source: Input
    thread_files: Sequence[Input]
    machine: Machine
    sample_count: int
    capture_count: int

    def __len__(self) -> int:
        return self.capture_count

    def captures(self) -> Iterator[Captures]:
        header = Header(self.source)
        scan = PerfScan(big_endian=header.order == ">", captures_of=self.machine)
        for _ in scan_recording(header, scan, self.source, self.thread_files):
            if scan.sample_count > self.sample_count:
                break
            yield scan.captures
        counts = scan.sample_count, capture_count(scan, self.machine)
        if counts != (self.sample_count, self.capture_count):
            raise FormatError("the file changed while it was in use")


def capture_count(scan: PerfScan, machine: Machine) -> int:
    return scan.copy_count + (scan.link_count if machine is Machine.AARCH64 else 0)
