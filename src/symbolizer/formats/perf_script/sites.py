"""Turns the frames of a text into sites, each with its module and the names that perf gave it."""

import os
import re
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U32, Indexes
from symbolizer.columns.ids import groups
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.errors import FormatError
from symbolizer.formats.perf_script.placing import NamedAddresses, Printed
from symbolizer.formats.perf_script.side_lines import SideLines
from symbolizer.model.changes import KERNEL_MODULE_NAME, KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.names import Names
from symbolizer.model.profile import Sites
from symbolizer.model.provenance import Attempt
from symbolizer.model.status import Status
from symbolizer.native.recorder import TAG_SHIFT, Scanned
from symbolizer.native.scan import FRAME_FILE_OFFSET, ScriptTables

MOST_MODULES = 1 << 16
_ON_HEADING, _IN_CHAIN, _STATED_OFFSET = range(3)
_JIT_MAP = re.compile(r".*/perf-(\d{1,9})\.map|\[JIT\] tid (\d{1,9})")
_NO_PROCESS = -2
_LOWEST_RUN_TIME_ADDRESS, _HIGHEST_OFFSET = 0x8000, 1 << 31


class PrintedSites:
    def __init__(self, scanned: Scanned, tables: ScriptTables, records: SideLines) -> None:
        if len(tables.modules) > MOST_MODULES:
            raise FormatError(f"names more than {MOST_MODULES:,} modules")
        self._tables, self._records = tables, records
        self.pinned: list[Mapping] = []
        self.loads: list[Printed] = []
        tag = scanned.sites["flags"] >> TAG_SHIFT
        holders = tables.entries["frame"][np.cumsum(tables.group_lengths, dtype=np.int64) - 1]
        self._frame = tables.frames[holders[tag >> 1]]
        self._place = np.where(self._frame["flags"] & FRAME_FILE_OFFSET, _STATED_OFFSET, tag & 1)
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
        tried = Attempt(path, "the text does not say where it was loaded")
        file = RecordedFile(path, Kind.KERNEL_MODULE).refused(Status.UNMAPPED, tried)
        self._pin(rows, replace(self._records.kernel, file=file))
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
                named = self._named_addresses(rows[own])
                self.loads.append(Printed(len(self.pinned), are_offsets, named, tuple(listed)))
            self._pin(rows[own], Mapping(0, 0, 0, LAST + 1, file))

    def _named_addresses(self, rows: Indexes) -> NamedAddresses:
        rows = rows[self._is_named[rows]]
        frame = self._frame[rows]
        names = self._tables.names.take(frame["name"])
        return NamedAddresses(
            self.sites.address[rows], self.sites.pid[rows], names, frame["name_offset"]
        )

    def _pin(self, rows: Indexes, mapping: Mapping) -> None:
        self._pins[rows] = len(self.pinned)
        self.pinned.append(mapping)


def _user_file(path: str) -> RecordedFile:
    return RecordedFile.of_user_path("//anon" if _JIT_MAP.fullmatch(path) else path)


def _names(tables: ScriptTables) -> tuple[Names, U32]:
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
