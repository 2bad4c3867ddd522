"""Linux perf.data, in file, pipe and directory mode."""

from pathlib import Path

from symbolizer.errors import FormatError
from symbolizer.formats.input import Input, open_input
from symbolizer.formats.perf.header import Header
from symbolizer.formats.perf.process_records import ProcessRecords
from symbolizer.formats.perf.second_pass import PerfCopies
from symbolizer.formats.perf.stream import scan_recording
from symbolizer.model.profile import Profile, Samples, Sites
from symbolizer.native.perf_scan import PerfScan


def read(source: Input) -> Profile:
    header = Header(source)
    scan = PerfScan(big_endian=header.order == ">")
    warnings = header.warnings
    thread_files = [open_input(part, len) for part in _thread_files(source.path, header)]
    for _ in scan_recording(header, scan, source, thread_files):
        pass
    if not header.attrs:
        raise FormatError("cut short or damaged: it describes no event")
    processes = ProcessRecords(header)
    processes.replay(list(scan.side_records()))
    scanned = scan.finish()
    if not len(scanned.samples) and header.is_cut:
        raise FormatError("cut short before its first sample")
    samples, comms = processes.threads.apply(Samples.of_scan(scanned, timed=header.is_timed))
    if scan.unreadable:
        warnings.append(f"{scan.unreadable:,} damaged samples were left out")
    if scan.lost:
        warnings.append(f"perf lost {scan.lost:,} samples; a larger --mmap-pages avoids that")
    copies = PerfCopies(source, thread_files, header.machine, len(samples), scan.capture_count)
    return Profile(
        path=source.path,
        format="perf.data",
        events=header.events(),
        samples=samples,
        stacks=scanned.stacks,
        sites=Sites.of_scan(scanned),
        comms=comms,
        changes=processes.changes,
        system=header.system,
        stack_copies=copies or None,
        lost=scan.lost,
        warnings=warnings,
    )


def _thread_files(path: Path, header: Header) -> list[Path]:
    """The files that `perf record --threads` writes beside the header, one for each thread."""
    if not (path.is_dir() or header.is_directory):
        return []
    folder = path if path.is_dir() else path.parent
    parts = sorted(p for p in folder.glob("data.*") if p.suffix[1:].isdigit() and p.is_file())
    if header.is_directory and not parts:
        header.warnings.append("its samples are in files data.0, data.1 ..., which are missing")
    return parts
