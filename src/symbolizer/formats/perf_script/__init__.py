"""The text that `perf script` prints, with any choice of fields."""

import os
import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import I32, LAST, NONE, U32, Indexes
from symbolizer.columns.ids import groups, present, renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, decode, distinct_rows
from symbolizer.errors import FormatError
from symbolizer.formats import UnknownFormat, signatures
from symbolizer.formats.input import Input, scan_text
from symbolizer.formats.perf_script.placing import Printed, PrintedFiles
from symbolizer.formats.placing_files import unplaced
from symbolizer.formats.processes import WAITS, Processes, add_waits
from symbolizer.model.changes import KERNEL_MODULE_NAME, KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.names import Names
from symbolizer.model.profile import Event, Profile, Samples, Sites, System
from symbolizer.model.provenance import Attempt
from symbolizer.model.status import Status
from symbolizer.native.recorder import KERNEL_PID, TAG_SHIFT, Scanned
from symbolizer.native.scan import FRAME_OFFSET, Scan, SideRecords, TextTables

MOST_MODULES = 1 << 16
_ON_HEADING, _IN_CHAIN, _STATED_OFFSET = range(3)
_JIT_MAP = re.compile(r".*/perf-(\d{1,9})\.map|\[JIT\] tid (\d{1,9})")
_NO_PROCESS = -2
_LOWEST_RUN_TIME_ADDRESS, _HIGHEST_OFFSET = 0x8000, 1 << 31
_ID, _HEX = rb"(-1|\d{1,9})", rb"(?:0x)?([0-9a-f]{1,16})"
_MMAP = re.compile(
    rb"MMAP2? %b/%b: \[%b\(%b\) @ %b(?: <((?:[0-9a-f]{2}){1,20})>|[^]]*)\]: (\S+) ?(.*)"
    % (_ID, _ID, _HEX, _HEX, _HEX)
)
_COMM = re.compile(rb"COMM( exec)?: (.*):%b/%b" % (_ID, _ID))
_FORK = re.compile(rb"FORK\(%b:%b\):\(%b:%b\)" % (_ID, _ID, _ID, _ID))
_LOST = re.compile(rb"LOST lost (\d{1,18})")
_SYSTEM_FIELDS = {"hostname": "hostname", "os release": "release", "arch": "machine"}
_CLOCKS = ("cpu-clock", "task-clock")


def read(source: Input) -> Profile:
    scan = Scan("perf_script")
    warnings = scan_text(source, scan)
    records = _SideLines(scan.side_records(), timed=scan.has_times)
    scanned, tables = scan.recorder.finish(), scan.tables()
    if not len(scanned.samples) and (scan.is_cut or scan.skipped):
        if not signatures.has_script_lines(source.head):
            raise UnknownFormat("it has perf's messages, but no sample")
        raise FormatError("cut short or damaged before its first sample")
    event_names = tables.events.decoded()
    waits = add_waits(scanned, event_names)
    scanned = waits.scanned
    event_names.append(WAITS.name)
    samples = Samples.of_scan(scanned, timed=scan.has_times)
    samples = replace(samples, pid=records.processes_of(samples.pid))
    if tables.comms.sizes.any():
        used, comm = renumber(scanned.samples["tag"].copy(), len(tables.comms))
        samples, comms = replace(samples, comm=comm), tables.comms.take(used).decoded()
    else:
        samples, comms = records.threads.apply(samples)
    frames = _PrintedSites(scanned, tables, records)
    used, event = renumber(samples.event, len(event_names))
    chained = present(event[scanned.stacks.lengths[samples.stack] > 1], len(used))
    events = [
        _event(event_names[old], has_periods=scan.has_periods, has_chains=new in chained)
        for new, old in enumerate(used.tolist())
    ]
    if records.lost:
        warnings.append(f"perf lost {records.lost:,} samples")
    profile = Profile(
        path=source.path,
        format="perf-script",
        events=events or [_event("", has_periods=False, has_chains=False)],
        samples=replace(samples, event=event),
        stacks=scanned.stacks,
        sites=frames.sites,
        comms=comms,
        changes=[records.kernel, *records.changes],
        hooks=PrintedFiles(frames.loads),
        system=records.system,
        pinned=frames.pinned,
        recorded_names=frames.names,
        lost=records.lost,
        warnings=[*warnings, *waits.warnings],
    )
    return waits.with_recorded_fingerprint(profile)


def _event(name: str, *, has_periods: bool, has_chains: bool) -> Event:
    if name == WAITS.name:
        return WAITS
    _, _, modifiers = name.replace("/", ":").rpartition(":")
    only_user = "u" in modifiers and not modifiers.strip("upPHG")
    unit = "nanoseconds" if has_periods and name.startswith(_CLOCKS) else "count"
    return Event(name or "samples", unit, has_chains, only_user, weighs_by_count=not has_periods)


class _SideLines(Processes):
    """The lines that `--header`, `--show-mmap-events` and `--show-task-events` add."""

    def __init__(self, lines: SideRecords, *, timed: bool) -> None:
        super().__init__(System(), RecordedFile(KERNEL_PATH, Kind.KERNEL))
        self.mappings: dict[str, list[Mapping]] = defaultdict(list)
        """By path."""
        self.lost = 0
        self._process_of: dict[int, int] = {}
        for when, line in zip(lines.clocks(timed=timed).tolist(), lines.data, strict=True):
            if line.startswith(b"#"):
                key, _, value = decode(line[1:]).partition(":")
                self._comment(key.strip(), value.strip())
            elif match := _MMAP.fullmatch(line):
                self._mmap(when, match)
            elif match := _COMM.fullmatch(line):
                pid, tid = int(match[3]), int(match[4])
                self._process_of[tid] = pid
                self.rename(when, pid, tid, decode(match[2]), is_exec=bool(match[1]))
            elif match := _FORK.fullmatch(line):
                pid, tid, parent, parent_tid = map(int, match.groups())
                self._process_of[tid] = pid
                # perf invents a fork, at time 0, for each process that is already running.
                if when:
                    self.fork(when, pid, tid, parent, parent_tid)
            elif match := _LOST.fullmatch(line):
                self.lost += int(match[1])

    def processes_of(self, ids: I32) -> I32:
        """By default perf prints the tid alone, which stands for the pid unless a record has it."""
        threads = sorted((tid, pid) for tid, pid in self._process_of.items() if tid != pid >= 0)
        if not threads:
            return ids
        tids, pids = np.array(threads, np.int32).T
        rows = np.minimum(np.searchsorted(tids, ids), len(tids) - 1)
        return np.where((tids[rows] == ids) & (ids >= 0), pids[rows], ids)

    def _comment(self, key: str, value: str) -> None:
        if key in _SYSTEM_FIELDS:
            self.system = self.system._replace(**{_SYSTEM_FIELDS[key]: value})  # type: ignore[arg-type]
        elif key == "captured on":
            # In the time zone where perf script ran, which the text does not give.
            with suppress(ValueError, OverflowError):
                self.system = self.system._replace(recorded_at=time.mktime(time.strptime(value)))

    def _mmap(self, when: int, match: re.Match[bytes]) -> None:
        pid, path = int(match[1]), os.fsdecode(match[8])
        start, size, offset = (int(number, 16) for number in match.group(3, 4, 5))
        build_id = bytes.fromhex(match[6].decode()) if match[6] and match[6].strip(b"0") else None
        self._process_of[int(match[2])] = pid
        if path.startswith(KERNEL_PATH):
            file = RecordedFile(KERNEL_PATH, Kind.KERNEL, build_id)
            self.map_kernel(file, path, range(start, start + size), offset)
            return
        if pid == KERNEL_PID:
            file, offset = RecordedFile(path, Kind.KERNEL_MODULE), 0
        elif b"x" in match[7]:
            file = RecordedFile.of_user_path(path)
        else:
            return
        end = min(start + size, LAST + 1)
        mapping = Mapping(when, pid, start, end, file._replace(build_id=build_id), offset)
        self.changes.append(mapping)
        self.mappings[path].append(mapping)


class _PrintedSites:
    """The frames of a text as sites, each with its module and the names that perf gave it."""

    def __init__(self, scanned: Scanned, tables: TextTables, records: _SideLines) -> None:
        if len(tables.modules) > MOST_MODULES:
            raise FormatError(f"names more than {MOST_MODULES:,} modules")
        self._tables, self._records = tables, records
        self.pinned: list[Mapping] = []
        self.loads: list[Printed] = []
        tag = scanned.sites["flags"] >> TAG_SHIFT
        holders = tables.entries["frame"][np.cumsum(tables.group_lengths, dtype=np.int64) - 1]
        self._frame = tables.frames[holders[tag >> 1]]
        self._place = np.where(self._frame["flags"] & FRAME_OFFSET, _STATED_OFFSET, tag & 1)
        self._is_named = tables.names.sizes[self._frame["name"]] > 0
        self.names, group_row = _names(tables)
        sites = Sites.of_scan(scanned)
        self._pins = np.full(len(sites), NONE, np.uint32)
        pid = records.processes_of(sites.pid)
        self.sites = replace(sites, pid=pid, pinned=self._pins, name=group_row[tag >> 1])
        modules = [
            (os.fsdecode(tables.modules.take(np.array([number])).join().tobytes()), rows)
            for number, rows in groups(self._frame["module"])
        ]
        self._chains_hold_offsets = self._dialect(modules)
        for path, rows in modules:
            self._add_module(path, rows)

    def _dialect(self, modules: list[tuple[str, Indexes]]) -> bool | None:
        """Whether call chains hold file offsets. That has changed several times in perf."""
        in_file = np.zeros(len(self.sites), bool)
        for path, rows in modules:
            in_file[rows] = _user_file(path).kind is Kind.FILE and path.startswith("/")
        found = self.sites.address[in_file & ~self.sites.in_kernel & (self._place == _IN_CHAIN)]
        low = bool((found < _LOWEST_RUN_TIME_ADDRESS).any())
        high = bool((found >= _HIGHEST_OFFSET).any())
        return low if low != high else None

    def _add_module(self, path: str, rows: Indexes) -> None:
        sites, file = self.sites, _user_file(path)
        listed = self._records.mappings.get(path, [])
        if not path:
            # A low address in a chain may be an offset into any file.
            is_low = sites.address[rows] < _HIGHEST_OFFSET
            is_doubtful = is_low & (self._place[rows] == _IN_CHAIN) & ~sites.in_kernel[rows]
            if self._chains_hold_offsets is not False:
                sites.pid[rows[is_doubtful]] = _NO_PROCESS
        elif path == "[unknown]":
            pass  # perf found no mapping, so it printed the run-time address
        elif path.startswith(KERNEL_PATH):
            self._pin(rows, self._records.kernel)
        elif sites.in_kernel[rows].all() and KERNEL_MODULE_NAME.fullmatch(path):
            self._add_kernel_module(path, rows, listed)
        elif file.kind is Kind.ANONYMOUS:
            if match := _JIT_MAP.fullmatch(path):
                sites.pid[rows] = int(match[1] or match[2])
            for pid, own in groups(sites.pid[rows]):
                self._pin(rows[own], Mapping(0, pid, 0, LAST + 1, file))
        else:
            self._add_file(file, rows, listed)

    def _add_kernel_module(self, path: str, rows: Indexes, listed: list[Mapping]) -> None:
        file = unplaced(RecordedFile(path, Kind.KERNEL_MODULE), path)
        self._pin(rows, self._records.kernel._replace(file=file))
        if len(listed) == 1:
            address = self.sites.address[rows]
            self._pin(rows[(address >= listed[0].start) & (address < listed[0].end)], listed[0])

    def _add_file(self, file: RecordedFile, rows: Indexes, listed: list[Mapping]) -> None:
        builds = {mapping.file for mapping in listed} or {file}
        if len(builds) > 1:
            tried = Attempt(file.path, "the text lists several builds with this path")
            file = file.refused(Status.WRONG_BUILD, tried)
        elif self._is_named[rows].all():
            file = builds.pop().refused(Status.NO_SYMBOLS)  # there is nothing to add
        else:
            file = builds.pop()
        for place, own in groups(self._place[rows]):
            if not file.refusal:
                chains = None if self.sites.in_kernel[rows].any() else self._chains_hold_offsets
                are_offsets = {_ON_HEADING: False, _IN_CHAIN: chains, _STATED_OFFSET: True}[place]
                named = rows[own][self._is_named[rows[own]]]
                load = Printed(
                    pinned=len(self.pinned),
                    are_offsets=are_offsets,
                    named=self.sites.take(named),
                    names=self._tables.names.take(self._frame["name"][named]),
                    name_offsets=self._frame["name_offset"][named],
                    mappings=tuple(listed),
                )
                self.loads.append(load)
            self._pin(rows[own], Mapping(0, 0, 0, LAST + 1, file))

    def _pin(self, rows: Indexes, mapping: Mapping) -> None:
        self._pins[rows] = len(self.pinned)
        self.pinned.append(mapping)


def _user_file(path: str) -> RecordedFile:
    return RecordedFile.of_user_path("//anon" if _JIT_MAP.fullmatch(path) else path)


def _names(tables: TextTables) -> tuple[Names, U32]:
    """The distinct chains of names, and each group's row among them."""
    entries, lengths = tables.entries, tables.group_lengths
    function = tables.frames["name"][entries["frame"]]
    files, file_ids = Strings.concatenate([tables.files, Strings.of([""])]).distinct()
    file = file_ids.take(entries["file"], mode="clip")
    kept, frame_ids = distinct_rows(function, file, entries["line"])
    is_named = tables.names.sizes[function[np.cumsum(lengths, dtype=np.int64) - 1]] > 0
    named_lengths = np.append(np.int64(0), np.where(is_named, lengths, 0))
    named_frames = frame_ids[np.repeat(is_named, lengths)]
    chains, rows = Ragged.of_lengths(named_lengths, named_frames).distinct()
    names = Names(chains, function[kept], file[kept], entries["line"][kept], tables.names, files)
    return names, rows[1:]
