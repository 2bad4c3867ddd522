"""DynamoRIO's dumps of traces, and the samples of its `-prof_pcs`: reading them, finding them,
and pairing them with processes. Addresses are run-time ones.
"""

import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U64
from symbolizer.compression import read_file
from symbolizer.errors import FileError, FormatError, blame, skipping
from symbolizer.files import StrPath
from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.model.object_file import FileFinder, Processor
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.status import Status, Trust
from symbolizer.native.jit_scan import pc_samples, trace_dump
from symbolizer.native.timeline import without_conflicts
from symbolizer.runtimes.jit_search import JitFile, JitSearch
from symbolizer.runtimes.translations import (
    LARGEST_TRANSLATION_FILE,
    NO_ORIGIN,
    NO_TRANSLATIONS,
    Translations,
)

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
    ranges: Translations = NO_TRANSLATIONS
    sampled_traces: Translations = NO_TRANSLATIONS
    """From `-prof_pcs`: the start of a trace up to a sample, and the origin of that start alone."""
    has_traces: bool = False
    warning: str | None = None
    original_code: Sequence[tuple[int, bytes]] = ()
    """The address and the bytes of some instructions that its traces were made from."""

    @property
    def addresses(self) -> U64:
        """Some that lie in the code cache."""
        return np.append(self.ranges.first, self.sampled_traces.first)


def is_log(head: bytes) -> bool:
    return bool(_TRACE_DUMP.search(head := _clean(head)) or _PC_SAMPLES.search(head))


def read_log(path: StrPath) -> Log:
    text = _clean(read_file(path, LARGEST_TRANSLATION_FILE))
    with blame(path):
        if _PC_SAMPLES.search(head := text[:HEAD_SIZE]):
            return _pc_samples(text)
        return _trace_dump(text) if head.strip() else Log()


def _clean(text: bytes) -> bytes:
    text = text.removeprefix(BOM_UTF8)
    return text if b"\n" in text[:HEAD_SIZE] else text.replace(b"\r", b"\n")


def _trace_dump(text: bytes) -> Log:
    dump = trace_dump(text)
    if dump.is_foreign and not dump.whole:
        raise FormatError("DynamoRIO's traces can be read only for x86")
    if not dump.whole and (dump.without_origins or not dump.damaged):
        raise FormatError(f"it has no traces with their origins; run DynamoRIO with {DUMP_OPTIONS}")
    warning = None
    if left_out := dump.damaged + dump.without_origins:
        total = left_out + dump.whole
        warning = (
            f"{left_out:,} of its {total:,} traces are cut short or damaged, and were left out"
        )
    ranges = Translations._make(dump.ranges[name].copy() for name in Translations._fields)
    code = _original_code(text)
    return Log(ranges, has_traces=dump.whole > 0, warning=warning, original_code=code)


def _original_code(text: bytes) -> list[tuple[int, bytes]]:
    """From the start of each trace, or of an even sample of many."""
    starts = [heading.end() for heading in re.finditer(b"ORIGINAL CODE:", text)]
    found: dict[bytes, bytes] = {}
    for start in starts[:: len(starts) // _MOST_TRACES_COMPARED + 1]:
        listing, _, _ = text[start : start + _TEXT_COMPARED].partition(b"END ORIGINAL")
        found.update(_INSTRUCTION.findall(listing))
    return [(int(address, 16), bytes.fromhex(digits.decode())) for address, digits in found.items()]


def _pc_samples(text: bytes) -> Log:
    samples, damaged = pc_samples(text)
    blocks, traces = (
        Translations(rows["address"] - rows["offset"], rows["address"].copy(), rows["tag"].copy())
        for rows in (samples[samples["is_trace"] == 0], samples[samples["is_trace"] != 0])
    )
    warning = f"left out {damaged:,} lines that are cut short or damaged" if damaged else None
    return Log(blocks, traces, warning=warning)


def first_block_size(code: bytes) -> int:
    """How many bytes of an x86-64 trace are sure to stand for its first basic block.

    `code` is that block and what follows it. Up to its first branch, the copy is no shorter.
    """
    branch = _POSSIBLE_BRANCH.search(code)
    return _SHORTEST_ENTRY_PREFIX + (branch.start() if branch else max(len(code) - 4, 0))


def merged(parts: Sequence[Translations]) -> Translations:
    """Joins logs. They have no times, so an address that two traces used gets no origin."""
    first, last, origin = Translations.concatenate(parts)
    origins, places = np.unique_inverse(origin)
    first, last, value = without_conflicts(first, last, places.astype(np.uint32) + np.uint32(1))
    return Translations(first, last, np.append(NO_ORIGIN, origins)[value])


class DynamoRioLogs:
    def __init__(self, search: JitSearch) -> None:
        self._search, self._notes = search, search.notes
        self._logs: dict[int, list[tuple[JitFile, Log]]] = defaultdict(list)

    def add_given(self, pid: int | None, path: Path) -> bool:
        """A log, or a folder that may hold those of many runs. Returns whether any was paired."""
        if not path.is_dir():
            log = read_log(path)
            owner = self._owner(self._named_pid(path), log) if pid is None else pid
            return self._add(owner, JitFile(path, Trust.ASSUMED), log)
        if not (logs := list(_logs_in(path))):
            raise FileError(path, "it holds no traces*.html or pcsamples*.html of DynamoRIO")
        pids = self._search.known_processes if pid is None else {pid}
        # In a container, the logs have other pids than the recording.
        logs = [one for one in logs if self._named_pid(one) in pids] or logs
        is_one_process = len({one.parent for one in logs}) == 1
        paired = [
            self._add_found(one, pid, is_given=True, trusts_pid=is_one_process) for one in logs
        ]
        return any(paired)

    def add_archived(self, pid: int, file: JitFile) -> None:
        self._add(pid, file, read_log(file.path))

    def add_discovered(self, search_paths: Iterable[Path], skipped: set[int]) -> None:
        """If DynamoRIO ran, seek logs beside the recording, in the search paths and its folder."""
        libraries = self._search.dynamorio_libraries
        if not libraries:
            return
        # The library is ROOT/lib64/release/libdynamorio.so, and drrun's default is ROOT/logs.
        defaults = (self._search.on_machine(one.parent.parent.parent / "logs") for one in libraries)
        folders = dict.fromkeys([*self._search.beside, *search_paths, *defaults])
        wanted = self._search.known_processes - skipped - self._logs.keys()
        for path in dict.fromkeys(log.resolve() for folder in folders for log in _logs_in(folder)):
            if (pid := self._named_pid(path)) in wanted:
                self._add_found(path, pid, is_given=False, trusts_pid=False)

    def translations(self, finder: FileFinder) -> Iterator[tuple[int, Path, Translations]]:
        """For each process, with the path of its first log."""
        for pid, logs in self._logs.items():
            usable = [(f.path, log) for f, log in logs if self._take(pid, f, log)]
            has_traces = any(log.has_traces for _, log in usable)
            parts = [log.ranges for _, log in usable]
            for path, log in usable:
                self._report_code(pid, log.original_code, finder)
                if log.warning:
                    self._notes.warnings.append(f"{path}: {log.warning}")
                if has_traces:
                    continue
                reason = Reason.SAMPLES_ONLY if len(log.addresses) else Reason.NO_TRACES
                self._notes.tried[pid].append(Attempt(str(path), reason=reason))
                parts.append(self._first_blocks(pid, log.sampled_traces, finder))
            if usable:
                yield pid, usable[0][0], merged(parts)

    def _take(self, pid: int, file: JitFile, log: Log) -> bool:
        verdict = self._search.judge(pid, file, log.addresses)
        if verdict.status is Status.OK:
            self._search.use("translation", pid, JitFile(file.path, verdict.trust))
        return verdict.status is Status.OK

    def _report_code(self, pid: int, code: Sequence[tuple[int, bytes]], finder: FileFinder) -> None:
        """Each file is judged by its own instructions. Of two mappings, the later one holds."""
        addresses = np.array([address for address, _ in code], np.uint64)
        is_left = np.ones(len(code), bool)
        for mapping in reversed(list(self._search.mappings_of(pid))):
            rows = np.flatnonzero(
                is_left & (addresses >= mapping.start) & (addresses < mapping.end)
            )
            is_left[rows], shift = False, mapping.offset - mapping.start
            if len(rows) and mapping.file.kind is Kind.FILE:
                own = {(code[row][0] + shift) & LAST: code[row][1] for row in rows.tolist()}
                finder.add_known_code(mapping.file, own)

    def _add(self, pid: int | None, file: JitFile, log: Log) -> bool:
        if pid is not None:
            self._logs[pid].append((file, log))
        return pid is not None

    def _add_found(self, path: Path, pid: int | None, *, is_given: bool, trusts_pid: bool) -> bool:
        """A log in a folder. With `trusts_pid`, it is for `pid` even if its code lies elsewhere."""
        named = self._named_pid(path) if pid is None else pid
        try:
            log = read_log(path)
        except FileError as error:
            self._notes.warnings.append(str(error))
            self._notes.tried[named or 0].append(Attempt(error.path, error.cause))
            return True
        owner = pid if trusts_pid and pid is not None else self._owner(named, log)
        if owner is None or pid not in (None, owner):
            detail = "its code cache lay elsewhere, so it is from another run"
            self._notes.tried[named or 0].append(Attempt(str(path), detail, Reason.CONTRADICTED))
            return False
        return self._add(owner, JitFile(path, Trust.ASSUMED if is_given else None), log)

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
        if not len(tags):
            return NO_TRANSLATIONS
        sizes = np.zeros(len(tags), np.uint64)
        for mapping in self._search.mappings_of(pid):
            rows = np.flatnonzero((tags >= mapping.start) & (tags < mapping.end))
            if mapping.file.kind is not Kind.FILE or not len(rows):
                continue
            sizes[rows] = 0
            file = finder.find(mapping.file, mapping.start)
            if isinstance(file, RecordedFile) or not file.has_code:
                continue
            if file.processor is not Processor.X86_64:
                continue
            with skipping(file.path):
                for row in rows.tolist():
                    offset = tags.item(row) - mapping.start + mapping.offset
                    code = file.read(offset, min(_BLOCK_BYTES_READ, file.size - offset))
                    sizes[row] = first_block_size(code.tobytes())
        rows = np.flatnonzero(sizes[places])
        first = traces.first[rows]
        return Translations(first, first + sizes[places[rows]] - np.uint64(1), traces.origin[rows])


def _logs_in(folder: Path) -> Sequence[Path]:
    """In the folder itself, in the folders of processes in it, and in a log folder in it."""
    with skipping(folder):
        paths = (path for pattern in _LOG_PATTERNS for path in folder.glob(pattern))
        return sorted(path for path in paths if _LOG_NAME.fullmatch(path.name))
    return ()
