"""Finds DynamoRIO's logs, pairs them with processes, and makes translations of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from symbolizer.errors import FileError, skipping
from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.model.object_file import FileFinder, Processor
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.runtimes import dynamorio
from symbolizer.runtimes.dynamorio import Log
from symbolizer.runtimes.jit_search import JitFile, JitSearch
from symbolizer.runtimes.translations import Translations

_LOG_NAME = re.compile(r"(?:traces|traces-shared|pcsamples)\.\d+\.(\d{1,10})\.html(?:\.\w+)?")
_PROCESS_FOLDER = re.compile(r".*\.(\d{1,10})\.\d{8}")
_LOG_PATTERNS = ("*.html*", "*.*.[0-9]*/*.html*", "*/*.*.[0-9]*/*.html*")


class DynamoRioLogs:
    def __init__(self, search: JitSearch) -> None:
        self._search, self._notes = search, search.notes
        self._logs: dict[int, list[tuple[JitFile, Log]]] = defaultdict(list)

    def add_given(self, pid: int | None, path: Path) -> bool:
        """A log, or a folder that may hold those of many runs. Returns whether any was paired."""
        if not path.is_dir():
            log = dynamorio.read_log(path)
            owner = self._owner(self._named_pid(path), log) if pid is None else pid
            return self._add(owner, JitFile(path, True), log)
        if not (logs := list(_logs_in(path))):
            raise FileError(path, "it holds no traces*.html or pcsamples*.html of DynamoRIO")
        pids = self._search.known_processes if pid is None else {pid}
        # In a container, the logs have other pids than the recording.
        logs = [one for one in logs if self._named_pid(one) in pids] or logs
        is_one_process = len({one.parent for one in logs}) == 1
        paired = [self._add_found(one, True, pid, insists=is_one_process) for one in logs]
        return any(paired)

    def add_archived(self, pid: int, file: JitFile) -> None:
        self._add(pid, file, dynamorio.read_log(file.path))

    def add_unasked(self, search_paths: Iterable[Path], skipped: set[int]) -> None:
        """For a recording of DynamoRIO: from beside it, the search paths and DynamoRIO's own."""
        libraries = self._search.dynamorio_libraries
        if not libraries:
            return
        # The library is ROOT/lib64/release/libdynamorio.so, and drrun's default is ROOT/logs.
        defaults = (self._search.on_machine(one.parent.parent.parent / "logs") for one in libraries)
        folders = dict.fromkeys([*self._search.beside, *search_paths, *defaults])
        wanted = self._search.known_processes - skipped - self._logs.keys()
        for path in dict.fromkeys(log.resolve() for folder in folders for log in _logs_in(folder)):
            if (pid := self._named_pid(path)) in wanted:
                self._add_found(path, False, pid, insists=False)

    def translations(self, finder: FileFinder) -> Iterator[tuple[int, Path, Translations]]:
        """For each process, with the path of its first log."""
        for pid, logs in self._logs.items():
            usable = [(f.path, log) for f, log in logs if self._search.take("translation", pid, f)]
            has_traces = any(log.has_traces for _, log in usable)
            parts = [log.ranges for _, log in usable]
            for path, log in usable:
                if log.warning:
                    self._notes.warnings.append(f"{path}: {log.warning}")
                if has_traces:
                    continue
                reason = Reason.SAMPLES_ONLY if len(log.addresses) else Reason.NO_TRACES
                self._notes.tried[pid].append(Attempt(str(path), reason=reason))
                parts.append(self._first_blocks(pid, log.sampled_traces, finder))
            if usable:
                yield pid, usable[0][0], dynamorio.merged(parts)

    def _add(self, pid: int | None, file: JitFile, log: Log) -> bool:
        if pid is not None:
            self._logs[pid].append((file, log))
        return pid is not None

    def _add_found(self, path: Path, is_given: bool, pid: int | None, *, insists: bool) -> bool:
        """One of several logs. With `insists`, it is for `pid` even if its code lies elsewhere."""
        named = self._named_pid(path) if pid is None else pid
        try:
            log = dynamorio.read_log(path)
        except FileError as error:
            self._notes.warnings.append(str(error))
            self._notes.tried[named or 0].append(Attempt(error.path, error.cause))
            return True
        owner = pid if insists and pid is not None else self._owner(named, log)
        if owner is None or pid not in (None, owner):
            detail = "its code cache lay elsewhere, so it is from another run"
            self._notes.tried[named or 0].append(Attempt(str(path), detail, Reason.CONTRADICTED))
            return False
        return self._add(owner, JitFile(path, is_given), log)

    def _named_pid(self, path: Path) -> int | None:
        """That of its folder, or else of the thread that its own name has."""
        if folder := _PROCESS_FOLDER.fullmatch(path.parent.name):
            return int(folder[1])
        named = _LOG_NAME.fullmatch(path.name)
        return self._search.process_of(int(named[1])) if named else None

    def _owner(self, named_pid: int | None, log: Log) -> int | None:
        if named_pid is not None and self._search.may_hold(named_pid, log.addresses):
            return named_pid
        fitting = self._search.holders(log.addresses)
        return fitting[0] if len(fitting) == 1 else None

    def _first_blocks(self, pid: int, traces: Translations, finder: FileFinder) -> Translations:
        """The part of each trace that is sure to be from the block at its tag."""
        tags, places = np.unique_inverse(traces.origin)
        sizes = np.zeros(len(tags), np.uint64)
        for mapping in self._search.mappings_of(pid) if len(tags) else ():
            rows = np.flatnonzero((tags >= mapping.start) & (tags < mapping.end))
            if mapping.file.kind is not Kind.FILE or not len(rows):
                continue
            sizes[rows] = 0
            file = finder.find(mapping.file, mapping.start)
            if isinstance(file, RecordedFile) or not file.has_code:
                continue
            with skipping(file.path):
                for row in rows.tolist() if file.processor is Processor.X86_64 else ():
                    offset = tags.item(row) - mapping.start + mapping.offset
                    code = file.read(offset, min(dynamorio.BLOCK_BYTES_READ, file.size - offset))
                    sizes[row] = dynamorio.first_block_size(code.tobytes())
        rows = np.flatnonzero(sizes[places])
        first = traces.first[rows]
        return Translations(first, first + sizes[places[rows]] - np.uint64(1), traces.origin[rows])


def _logs_in(folder: Path) -> Sequence[Path]:
    """In the folder itself, in the folders of processes in it, and in a log folder in it."""
    with skipping(folder):
        paths = (path for pattern in _LOG_PATTERNS for path in folder.glob(pattern))
        return sorted(path for path in paths if _LOG_NAME.fullmatch(path.name))
    return ()
