"""The lines that `--header`, `--show-mmap-events` and `--show-task-events` add."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import I32, LAST
from symbolizer.columns.strings import decode
from symbolizer.formats.thread_names import ThreadNames
from symbolizer.model.changes import (
    KERNEL_PATH,
    Change,
    Exec,
    Fork,
    Kind,
    Mapping,
    RecordedFile,
    kernel_anchor,
)
from symbolizer.model.profile import System
from symbolizer.native.recorder import KERNEL_PID
from symbolizer.native.scan import SideRecord

_ID, _HEX = rb"(-1|\d{1,9})", rb"(?:0x)?([0-9a-f]{1,16})"
_MMAP = re.compile(
    rb"MMAP2? %b/%b: \[%b\(%b\) @ %b(?: <((?:[0-9a-f]{2}){1,20})>|[^]]*)\]: (\S+) ?(.*)"
    % (_ID, _ID, _HEX, _HEX, _HEX)
)
_COMM = re.compile(rb"COMM( exec)?: (.*):%b/%b" % (_ID, _ID))
_FORK = re.compile(rb"FORK\(%b:%b\):\(%b:%b\)" % (_ID, _ID, _ID, _ID))
_LOST = re.compile(rb"LOST lost (\d{1,18})")
_SYSTEM_FIELDS = {"hostname": "hostname", "os release": "release", "arch": "machine"}


class SideLines:
    def __init__(self) -> None:
        self.kernel = Mapping(0, KERNEL_PID, 0, LAST + 1, RecordedFile(KERNEL_PATH, Kind.KERNEL))
        self.mappings: dict[str, list[Mapping]] = defaultdict(list)
        """By path."""
        self.threads = ThreadNames()
        self.system = System()
        self.lost = 0
        self._changes: list[Change] = []
        self._process_of: dict[int, int] = {}

    @property
    def changes(self) -> list[Change]:
        return [self.kernel, *self._changes]

    def replay(self, side_records: Iterable[SideRecord], *, timed: bool) -> None:
        for record in side_records:
            when, line = record.time if timed else record.samples_before, record.data
            if line.startswith(b"#"):
                key, _, value = decode(line[1:]).partition(":")
                self._comment(key.strip(), value.strip())
            elif match := _MMAP.fullmatch(line):
                self._mmap(when, match)
            elif match := _COMM.fullmatch(line):
                pid, tid = int(match[3]), int(match[4])
                self._process_of[tid] = pid
                self.threads.rename(when, tid, decode(match[2]))
                if match[1]:
                    self._changes.append(Exec(when, pid))
            elif match := _FORK.fullmatch(line):
                pid, tid, parent, parent_tid = map(int, match.groups())
                self._process_of[tid] = pid
                # perf invents a fork, at time 0, for each process that is already running.
                if when:
                    self.threads.spawn(when, tid, parent_tid)
                if when and pid != parent:
                    self._changes.append(Fork(when, pid, parent))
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
            self.system = replace(self.system, **{_SYSTEM_FIELDS[key]: value})  # type: ignore[arg-type]
        elif key == "captured on":
            # In the time zone where perf script ran, which the text does not give.
            with suppress(ValueError, OverflowError):
                self.system = replace(self.system, recorded_at=time.mktime(time.strptime(value)))

    def _mmap(self, when: int, match: re.Match[bytes]) -> None:
        pid, path = int(match[1]), os.fsdecode(match[8])
        start, size, offset = (int(number, 16) for number in match.group(3, 4, 5))
        build_id = bytes.fromhex(match[6].decode()) if match[6] and match[6].strip(b"0") else None
        self._process_of[int(match[2])] = pid
        if path.startswith(KERNEL_PATH):
            self.kernel = replace(self.kernel, file=self.kernel.file._replace(build_id=build_id))
            if anchor := kernel_anchor(path, offset):
                text = range(start, start + size)
                self.system = replace(self.system, kernel_anchor=anchor, kernel_text=text)
            return
        if pid == KERNEL_PID:
            file, offset = RecordedFile(path, Kind.KERNEL_MODULE), 0
        elif b"x" in match[7]:
            file = RecordedFile.of_user_path(path)
        else:
            return
        end = min(start + size, LAST + 1)
        mapping = Mapping(when, pid, start, end, file._replace(build_id=build_id), offset)
        self._changes.append(mapping)
        self.mappings[path].append(mapping)
