"""DynamoRIO's dumps of traces, and the samples of its `-prof_pcs`: reading them, finding them,
and pairing them with processes. Addresses are run-time ones.
"""

import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U64
from symbolizer.compression import read_file
from symbolizer.errors import FileError, blame, skipping
from symbolizer.files import StrPath
from symbolizer.model.changes import Kind, Mapping, RecordedFile
from symbolizer.model.object_file import FileFinder, Processor
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.status import Status, Trust
from symbolizer.native.jit_scan import Translations, scan_dynamorio
from symbolizer.native.timeline import without_conflicts
from symbolizer.runtimes.jit import LARGEST_TRANSLATION_FILE, NO_ORIGIN
from symbolizer.runtimes.jit_search import JitFile, JitSearch, rows_by_mapping

DUMP_OPTIONS = "-tracedump_text -tracedump_origins"
HEAD_SIZE = 4096
_BLOCK_BYTES_READ = 256
_MOST_TRACES_COMPARED, _TEXT_COMPARED = 2048, 4096

_SHORTEST_ENTRY_PREFIX = 17
"""On x86-64 a trace begins by restoring rax and rcx, and sometimes the flags."""
_TRACE_DUMP = re.compile(rb"^\s*(?:(?:END )?TRACE (?:# )?\d|Trace \d+\s+(?:Fragment|bb 0))", re.M)
_PC_SAMPLES = re.compile(rb"^\s*(?:DynamoRIO library:|ITIMER distribution|pc=0x)", re.M)
# Any bytes that could be a jump, call or return in x86, with the last of their prefixes.
_POSSIBLE_BRANCH = re.compile(
    rb"[\x2e\x3e\x40-\x4f\x66\xf2\xf3]{0,3}"
    rb"(?:[\x70-\x7f\xc2\xc3\xe0-\xe3\xe8\xe9\xeb]|\x0f[\x80-\x8f]"
    rb"|\xff[\x10-\x2f\x50-\x6f\x90-\xaf\xd0-\xef])"
)
_INSTRUCTION = re.compile(rb"0x([0-9a-f]{1,16})  +((?:[0-9a-f]{2} ){1,15})")
_LOG_NAME = re.compile(r"(?:traces|traces-shared|pcsamples)\.\d+\.(\d{1,10})\.html(?:\.\w+)?")
_PROCESS_FOLDER = re.compile(r".*\.(\d{1,10})\.\d{8}")
_LOG_PATTERNS = ("*.html*", "*.*.[0-9]*/*.html*", "*/*.*.[0-9]*/*.html*")


class Log(NamedTuple):
    ranges: Translations
    sampled_traces: Translations
    """From `-prof_pcs`: the start of a trace up to a sample, and the origin of that start alone."""
    has_traces: bool
    warning: str | None
    original_code: Sequence[tuple[int, bytes]]
    """The address and the bytes of some instructions that its traces were made from."""

    @property
    def addresses(self) -> U64:
        """Some that lie in the code cache."""
        return np.append(self.ranges.first, self.sampled_traces.first)


def is_log(head: bytes) -> bool:
    return bool(_TRACE_DUMP.search(head := _clean(head)) or _PC_SAMPLES.search(head))


def read_log(path: StrPath) -> Log:
    text = _clean(read_file(path, LARGEST_TRANSLATION_FILE))
    has_samples = _PC_SAMPLES.search(head := text[:HEAD_SIZE]) is not None
    with blame(path):
        scan = scan_dynamorio(text, has_samples=has_samples)
    if head.strip() and not has_samples and not scan.whole:
        if scan.is_foreign:
            raise FileError(path, "DynamoRIO's traces can be read only for x86")
        if scan.without_origins or not scan.damaged:
            cure = f"run DynamoRIO with {DUMP_OPTIONS}"
            raise FileError(path, f"it has no traces with their origins; {cure}")
    warning, left_out = None, scan.damaged + scan.without_origins
    if left_out and has_samples:
        warning = f"left out {left_out:,} lines that are cut short or damaged"
    elif left_out:
        share = f"{left_out:,} of its {left_out + scan.whole:,} traces"
        warning = f"{share} are cut short or damaged, and were left out"
    code = _original_code(text, scan.listings)
    return Log(scan.ranges, scan.sampled_traces, scan.whole > 0, warning, code)


def _clean(text: bytes) -> bytes:
    text = text.removeprefix(BOM_UTF8)
    return text if b"\n" in text[:HEAD_SIZE] else text.replace(b"\r", b"\n")


def _original_code(text: bytes, listings: U64) -> list[tuple[int, bytes]]:
    """From the start of each trace, or of an even sample of many."""
    found: dict[bytes, bytes] = {}
    for start in listings[:: len(listings) // _MOST_TRACES_COMPARED + 1].tolist():
        listing, _, _ = text[start : start + _TEXT_COMPARED].partition(b"END ORIGINAL")
        found.update(_INSTRUCTION.findall(listing))
    return [(int(address, 16), bytes.fromhex(digits.decode())) for address, digits in found.items()]


def merged(parts: Sequence[Translations]) -> Translations:
    """Joins logs. They have no times, so an address that two traces used gets no origin."""
    first, last, origin = map(np.concatenate, zip(*parts, strict=True))
    origins, places = np.unique_inverse(origin)
    first, last, value = without_conflicts(first, last, places.astype(np.uint32) + np.uint32(1))
    return Translations(first, last, np.append(NO_ORIGIN, origins)[value])


class DynamoRioLogs:
    def __init__(self, search: JitSearch) -> None:
        self._search, self._notes = search, search.notes
        self._logs: dict[int, list[tuple[JitFile, Log]]] = defaultdict(list)

    def add_file(self, pid: int | None, file: JitFile) -> bool:
        """A log that was given or archived. Returns whether it was paired with a process."""
        log = read_log(file.path)
        owner = self._owner(self._named_pid(file.path), log) if pid is None else pid
        if owner is not None:
            self._logs[owner].append((file, log))
        return owner is not None

    def add_folder(self, pid: int | None, path: Path) -> bool:
        """A given one, which may hold the logs of many runs. Returns whether any was paired."""
        if not (logs := _logs_in(path)):
            raise FileError(path, "it holds no traces*.html or pcsamples*.html of DynamoRIO")
        pids = self._search.known_processes if pid is None else {pid}
        # In a container, the logs have other pids than the recording.
        logs = [one for one in logs if self._named_pid(one) in pids] or logs
        is_one_process = len({one.parent for one in logs}) == 1
        paired = [self._add_found(one, pid, Trust.ASSUMED, is_sure=is_one_process) for one in logs]
        return any(paired)

    def add_discovered(self, skipped: set[int]) -> None:
        """If DynamoRIO ran, seek logs beside the recording, in the search paths and its folder."""
        search = self._search
        if not search.dynamorio_libraries:
            return
        # The library is ROOT/lib64/release/libdynamorio.so, and drrun's default is ROOT/logs.
        roots = (library.parent.parent.parent for library in search.dynamorio_libraries)
        defaults = (search.sources.root.at(str(root / "logs")).path for root in roots)
        folders = dict.fromkeys([*search.beside, *search.settings.search, *defaults])
        wanted = search.known_processes - skipped - self._logs.keys()
        for path in dict.fromkeys(log.resolve() for folder in folders for log in _logs_in(folder)):
            if (pid := self._named_pid(path)) in wanted:
                self._add_found(path, pid, None, is_sure=False)

    def translations(self, finder: FileFinder) -> Iterator[tuple[int, Path, Translations]]:
        """For each process, with the path of its first log."""
        for pid, logs in self._logs.items():
            usable = [
                (file.path, log)
                for file, log in logs
                if self._search.judge("translation", pid, file, log.addresses).status is Status.OK
            ]
            has_traces = any(log.has_traces for _, log in usable)
            parts, mappings = [log.ranges for _, log in usable], self._search.mappings_of(pid)
            for path, log in usable:
                _report_code(log.original_code, mappings, finder)
                if log.warning:
                    self._notes.warnings.append(f"{path}: {log.warning}")
                if not has_traces:
                    reason = Reason.SAMPLES_ONLY if len(log.addresses) else Reason.NO_TRACES
                    self._notes.tried[pid].append(Attempt(str(path), reason=reason))
                    parts.append(_first_blocks(log.sampled_traces, mappings, finder))
            if usable:
                yield pid, usable[0][0], merged(parts)

    def _add_found(
        self, path: Path, pid: int | None, trust: Trust | None, *, is_sure: bool
    ) -> bool:
        """A log in a folder. If `is_sure`, it is for `pid` even if its code lies elsewhere."""
        named = self._named_pid(path) if pid is None else pid
        try:
            log = read_log(path)
        except FileError as error:
            self._notes.add_failure(named or 0, error)
            return True
        owner = pid if is_sure and pid is not None else self._owner(named, log)
        if owner is None or pid not in (None, owner):
            detail = "its code cache lay elsewhere, so it is from another run"
            self._notes.tried[named or 0].append(Attempt(str(path), detail, Reason.CONTRADICTED))
            return False
        self._logs[owner].append((JitFile(path, trust), log))
        return True

    def _named_pid(self, path: Path) -> int | None:
        """That of its folder, or else of the thread that its own name has."""
        if folder := _PROCESS_FOLDER.fullmatch(path.parent.name):
            return int(folder[1])
        if named := _LOG_NAME.fullmatch(path.name):
            return self._search.processes_by_thread.get(int(named[1]), int(named[1]))
        return None

    def _owner(self, named_pid: int | None, log: Log) -> int | None:
        if named_pid is not None and self._search.may_hold(named_pid, log.addresses):
            return named_pid
        fitting = self._search.holders(log.addresses)
        return fitting[0] if len(fitting) == 1 else None


def _report_code(
    code: Sequence[tuple[int, bytes]], mappings: list[Mapping], finder: FileFinder
) -> None:
    """Has each file judged by those of these instructions that are its own."""
    addresses = np.array([address for address, _ in code], np.uint64)
    for mapping, rows in rows_by_mapping(mappings, addresses):
        if mapping.file.kind is Kind.FILE:
            shift = mapping.offset - mapping.start
            own = {(code[row][0] + shift) & LAST: code[row][1] for row in rows.tolist()}
            finder.add_known_code(mapping.file, own)


def _first_blocks(
    traces: Translations, mappings: list[Mapping], finder: FileFinder
) -> Translations:
    """The part of each x86-64 trace that is sure to stand for the basic block at its tag.

    Up to that block's first branch, the copy is no shorter than the block.
    """
    tags, places = np.unique_inverse(traces.origin)
    sizes = np.zeros(len(tags), np.uint64)
    for mapping, rows in rows_by_mapping([m for m in mappings if m.file.kind is Kind.FILE], tags):
        file = finder.find(mapping.file, mapping.start)
        if (
            isinstance(file, RecordedFile)
            or not file.has_code
            or file.processor is not Processor.X86_64
        ):
            continue
        with skipping(file.path):
            for row in rows.tolist():
                offset = tags.item(row) - mapping.start + mapping.offset
                code = file.read(offset, min(_BLOCK_BYTES_READ, file.size - offset)).tobytes()
                branch = _POSSIBLE_BRANCH.search(code)
                copied = branch.start() if branch else max(len(code) - 4, 0)
                sizes[row] = _SHORTEST_ENTRY_PREFIX + copied
    rows = np.flatnonzero(sizes[places])
    first = traces.first[rows]
    return Translations(first, first + sizes[places[rows]] - np.uint64(1), traces.origin[rows])


def _logs_in(folder: Path) -> Sequence[Path]:
    """In the folder itself, in the folders of processes in it, and in a log folder in it."""
    with skipping(folder):
        paths = (path for pattern in _LOG_PATTERNS for path in folder.glob(pattern))
        return sorted(path for path in paths if _LOG_NAME.fullmatch(path.name))
    return ()
