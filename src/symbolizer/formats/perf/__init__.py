"""perf.data, in file, pipe and directory mode, from Linux's perf or Android's simpleperf."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from symbolizer.columns.arrays import U32
from symbolizer.errors import FormatError
from symbolizer.files import is_regular
from symbolizer.formats.input import Input, Preload, open_input
from symbolizer.formats.perf.header import Header
from symbolizer.formats.perf.process_records import ProcessRecords, without_unsampled_jit_code
from symbolizer.formats.perf.stream import scan_recording
from symbolizer.formats.processes import WAITS, add_waits
from symbolizer.model.changes import KERNEL_PATH, Change, Kind, RecordedFile
from symbolizer.model.profile import NO_HOOKS, Profile, Samples, Sites
from symbolizer.native.captures import Captures, Machine
from symbolizer.native.recorder import Scanned
from symbolizer.native.scan import PerfScan

_FIRST_DUMMY_TIME = 0xFFFF_FFFF << 32
_WORTH_PRELOADING = 4 << 20


def read(source: Input, preload: Preload | None = None) -> Profile:
    header = Header(source)
    if preload and source.size >= _WORTH_PRELOADING:
        preload(_listed_binaries(header))
    thread_files = _thread_files(source, header)
    scan = _scan(header, source, thread_files)
    records, scanned, embedded = scan.side_records(), scan.finish(), None
    captures = _capture_count(scan, header.machine)
    if not captures:  # those bring more addresses later
        records = without_unsampled_jit_code(records, header.order, scanned.sites["address"])
    for record in compress(records.data, records.time == 0):  # those that perf wrote have no time
        header.add_record(record)
    if header.simpleperf_features or header.simpleperf_records:
        from symbolizer.formats.perf import simpleperf

        simpleperf.read_meta_info(header, source)
        embedded = simpleperf.EmbeddedSymbols(header, source)
        scanned = simpleperf.with_true_callers(scanned, header)
    processes = ProcessRecords(header, records, embedded.dex_paths if embedded else ())
    changes = [processes.kernel, *processes.changes]
    if embedded:
        changes += embedded.perf_map_symbols(changes)
    wait_events = [n for n, attr in enumerate(header.attrs) if attr.layout.may_be_off_cpu]
    if wait_events:
        scanned = _with_true_pids(scanned, wait_events, changes)
    events = header.events()
    waits = add_waits(scanned, [event.name for event in events])
    if len(waits.sources):
        scanned, events = waits.scanned, [*events, WAITS]
    samples, comms = processes.threads.apply(Samples.of_scan(scanned, timed=header.is_timed))
    copies = _PerfCopies(
        source=source,
        thread_files=thread_files,
        machine=header.machine,
        sample_count=scan.sample_count,
        capture_count=captures,
        repeated=waits.sources,
    )
    profile = Profile(
        path=source.path,
        format="perf.data",
        events=events,
        samples=samples,
        stacks=scanned.stacks,
        sites=Sites.of_scan(scanned),
        comms=comms,
        changes=changes,
        system=processes.system._replace(kallsyms=_kcore_kallsyms(source.path)),
        hooks=embedded or NO_HOOKS,
        stack_copies=copies or None,
        lost=scan.lost,
        warnings=[*header.warnings, *_scan_warnings(scan), *waits.warnings],
    )
    if wait_events:
        profile = _without_dummy_times(profile, scanned)
    return waits.with_recorded_fingerprint(profile)


def _listed_binaries(header: Header) -> Iterator[RecordedFile]:
    """Those with samples, as a rule, but not the thousands that `perf inject --jit` adds."""
    for path, (build_id, is_padded) in header.build_ids.items():
        if build_id and "/jitted-" not in path and (path == KERNEL_PATH or path.startswith("/")):
            kind = Kind.KERNEL if path == KERNEL_PATH else Kind.FILE
            yield RecordedFile(path, kind, build_id, is_padded)


def _scan(header: Header, source: Input, thread_files: list[Input]) -> PerfScan:
    scan = PerfScan(big_endian=header.order == ">")
    scan.keeps_data_mappings = bool(header.simpleperf_features)
    with scan.recorder.flushing_behind() as flush:
        for _ in scan_recording(header, scan, source, thread_files):
            flush()
    if not header.attrs:
        raise FormatError("cut short or damaged: it describes no event")
    if not scan.sample_count and header.early_end:
        raise FormatError(f"{header.early_end} before its first sample")
    return scan


def _scan_warnings(scan: PerfScan) -> Iterator[str]:
    unknown, first_type = scan.unknown_records, scan.first_unknown_type
    if unknown:
        yield f"stepped over {unknown:,} records of unknown types, the first of type {first_type}"
    if scan.unreadable_samples:
        yield f"{scan.unreadable_samples:,} damaged samples were left out"
    if scan.lost:
        yield f"perf lost {scan.lost:,} samples; a larger --mmap-pages avoids that"


def _kcore_kallsyms(path: Path) -> Path | None:
    """`perf record --kcore` makes a folder, with the file `data` and copies from /proc."""
    folder = path.parent if path.name == "data" and not path.is_dir() else path
    copy = folder / "kcore_dir" / "kallsyms"
    return copy if is_regular(copy) else None


def _thread_files(source: Input, header: Header) -> list[Input]:
    """The files that `perf record --threads` writes beside the header, one for each thread."""
    path = source.path
    if not (path.is_dir() or header.is_directory):
        return []
    folder = path if path.is_dir() else path.parent
    parts = sorted(p for p in folder.glob("data.*") if p.suffix[1:].isdigit() and p.is_file())
    if header.is_directory and not parts:
        header.warnings.append("its samples are in files data.0, data.1 ..., which are missing")
    return [open_input(part, lambda head: source.format) for part in parts]


@dataclass(frozen=True, eq=False, repr=False)
class _PerfCopies:
    """Stack copies and link registers, read in a second pass once the mappings are known."""

    source: Input
    thread_files: Sequence[Input]
    machine: Machine
    sample_count: int
    capture_count: int
    repeated: U32

    def __len__(self) -> int:
        return self.capture_count

    def captures(self) -> Iterator[Captures]:
        header = Header(self.source)
        scan = PerfScan(big_endian=header.order == ">", captures_of=self.machine)
        for _ in scan_recording(header, scan, self.source, self.thread_files):
            if scan.sample_count > self.sample_count:
                break
            yield scan.captures
        counts = scan.sample_count, _capture_count(scan, self.machine)
        if counts != (self.sample_count, self.capture_count):
            raise FormatError("the file changed while it was in use")


def _capture_count(scan: PerfScan, machine: Machine) -> int:
    return scan.copy_count + (scan.link_count if machine is Machine.AARCH64 else 0)


def _with_true_pids(scanned: Scanned, events: Sequence[int], changes: Sequence[Change]) -> Scanned:
    """For `--off-cpu`, perf 6.16's `off_cpu.bpf.c` writes a wait's tid before its pid.

    perf itself writes it after. The one that is a process of the recording is taken for the pid.
    """
    samples, sites = scanned.samples, scanned.sites
    processes = list({change.pid for change in changes})
    is_swapped = np.isin(samples["tid"], processes) & ~np.isin(samples["pid"], processes)
    rows = np.flatnonzero(is_swapped & np.isin(samples["event"], events))
    if not len(rows):
        return scanned
    tids, pids = samples["pid"][rows], samples["tid"][rows]
    samples["pid"][rows], samples["tid"][rows] = pids, tids
    frames = scanned.stacks.rows(samples["stack"][rows])
    sites["pid"][frames.items] = np.repeat(pids, frames.lengths)
    return scanned.with_distinct_sites()


def _without_dummy_times(profile: Profile, scanned: Scanned) -> Profile:
    """For `--off-cpu`, perf adds up short waits at the end, and sorts them last by a made-up time.

    Their clock keeps that, so they are named by the last mappings.
    """
    samples = profile.samples
    as_recorded = replace(samples, tid=scanned.samples["tag"].astype(np.int32))
    fingerprint = replace(profile, samples=as_recorded).fingerprint
    is_total = samples.time >= _FIRST_DUMMY_TIME
    time, cpu = samples.time.copy(), samples.cpu.copy()
    time[is_total], cpu[is_total] = 0, -1
    samples = replace(samples, time=time, cpu=cpu)
    return replace(profile, samples=samples, recorded_fingerprint=fingerprint)
