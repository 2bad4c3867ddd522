"""Finds the JIT and translation files of a recording, says whose each is, and judges it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path, PurePosixPath
from time import time as time_now
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U64, Indexes
from symbolizer.columns.ids import ascending, count_between
from symbolizer.errors import FileError, blame, skipping
from symbolizer.files import is_regular
from symbolizer.locks import lazy_property
from symbolizer.model.changes import DELETED, Exec, Fork, Kind, Mapping
from symbolizer.model.profile import Profile
from symbolizer.model.provenance import Attempt, Reason, UsedFile
from symbolizer.model.status import Status, Trust
from symbolizer.modules.policy import Refusal, Verdict, under_settings
from symbolizer.settings import Settings
from symbolizer.sources.binary_keys import PAGE_SIZES
from symbolizer.sources.search_order import SearchOrder

# Bun puts a thread's id before the pid.
_DUMP = re.compile(r"jit-(?:\d+-)?(\d{1,10})\.dump")
_MAP = re.compile(r"perf-(\d{1,10})\.map")
_PID_IN_NAME = re.compile(r"(?:perf|jit)-(?:\d+-)?(\d{1,10})\.(?:map|dump)")
_FEW_PROCESSES = 256
_ARCHIVED_TRUSTS = {"": Trust.ASSUMED, "-assumed": Trust.ASSUMED, "-original": Trust.ORIGINAL}
"""By how a file's name in an archive ends."""
_SLACK_SECONDS = 10
"""A recording ends a while after its last sample."""
_RANDOMIZED = range(1 << 40, 0x7FFF_0000_0000)
"""Without ASLR, Linux puts mappings above this. Programs choose low or round addresses."""
_ROUND = 1 << 28


@dataclass
class ProcessNotes:
    """What came of the search for each process's JIT and translation files."""

    tried: dict[int, list[Attempt]] = field(default_factory=lambda: defaultdict(list))
    used: dict[int, list[UsedFile]] = field(default_factory=lambda: defaultdict(list))
    warnings: list[str] = field(default_factory=list)

    def add_failure(self, pid: int, error: FileError) -> None:
        self.tried[pid].append(Attempt(error.path, error.cause))
        self.warnings.append(str(error))


class JitFile(NamedTuple):
    path: Path
    trust: Trust | None = None
    """What the user or an archive says of it. None for one that is yet to be judged."""


class JitSearch:
    def __init__(self, profile: Profile, sources: SearchOrder, settings: Settings) -> None:
        self.profile, self.sources, self.settings = profile, sources, settings
        self.notes = ProcessNotes()
        self.beside = [] if profile.path.name == "<stream>" else [profile.path.parent]
        """The recording's folder, if it has one."""
        self._births: dict[int, int] = {}
        self._parents: dict[int, int] = {}
        self._mappings: dict[int, list[Mapping]] = defaultdict(list)
        self._anonymous: dict[int, list[Mapping]] = defaultdict(list)
        self._dumps: dict[int, dict[str, int]] = defaultdict(dict)
        self._first_pages: dict[int, set[str]] = defaultdict(set)
        for change in profile.changes:
            if isinstance(change, Mapping):
                self._add_mapping(change)
            elif isinstance(change, Fork | Exec) and change.time >= self.birth(change.pid):
                parent = change.parent if isinstance(change, Fork) else change.pid
                self._births[change.pid], self._parents[change.pid] = change.time, parent
        pids = ascending(profile.samples.pid)
        self._sampled: set[int] = set(pids[pids > 0].tolist())

    def _add_mapping(self, mapping: Mapping) -> None:
        self._mappings[mapping.pid].append(mapping)
        if mapping.file.kind is Kind.ANONYMOUS:
            self._anonymous[mapping.pid].append(mapping)
        elif ".dump" in mapping.file.path or _shows_one_page(mapping):
            # A runtime maps its jitdump for just this purpose: to say where the file is.
            path = mapping.file.path.removesuffix(DELETED)
            if named := _DUMP.fullmatch(PurePosixPath(path).name):
                self._dumps[mapping.pid][path] = int(named[1])
            else:
                self._first_pages[mapping.pid].add(path)

    def processes(self) -> list[int]:
        """Those that may have generated code."""
        pids = {*self._anonymous, *self._dumps}
        # In pprof and OTLP, an address belongs to no process.
        if len(self._sampled) <= _FEW_PROCESSES and (self.profile.sites.pid > 0).any():
            pids |= self._sampled
        return sorted(pids)

    @lazy_property
    def known_processes(self) -> set[int]:
        return self._sampled | self._mappings.keys()

    @lazy_property
    def dynamorio_libraries(self) -> list[PurePosixPath]:
        paths = {mapping.file.path for own in self._mappings.values() for mapping in own}
        return [PurePosixPath(path) for path in sorted(paths) if "/libdynamorio.so" in path]

    def birth(self, pid: int) -> int:
        """The time of its last fork or exec."""
        return self._births.get(pid, 0)

    def mappings_of(self, pid: int) -> list[Mapping]:
        """Every mapping of a process and of its ancestors, the oldest ancestor's first."""
        ancestors = {pid: None}  # an ordered set
        while (pid := self._parents.get(pid, pid)) not in ancestors:
            ancestors[pid] = None
        return [mapping for one in reversed(ancestors) for mapping in self._mappings.get(one, ())]

    def anonymous_in(self, pid: int) -> list[Mapping]:
        return [mapping for mapping in self.mappings_of(pid) if mapping.file.kind is Kind.ANONYMOUS]

    @lazy_property
    def processes_by_thread(self) -> dict[int, int]:
        tids, rows = np.unique(self.profile.samples.tid, return_index=True)
        return dict(zip(tids.tolist(), self.profile.samples.pid[rows].tolist(), strict=True))

    def judge(self, role: str, pid: int, file: JitFile, addresses: U64) -> Verdict:
        """Judge a file whose code lies at these run-time addresses, and `use` it if it passes."""
        trust, grounds = file.trust, "it was given"
        try:
            if not trust:
                trust, grounds = self._trust(pid, file.path, addresses)
            verdict = Verdict(Status.OK, [Attempt(str(file.path), grounds)], trust=trust)
            verdict = under_settings(verdict, self.settings)
        except Refusal as refusal:
            verdict = Verdict(Status.WRONG_BUILD, [refusal.attempt_at(file.path)])
        if verdict.status is Status.OK:
            self.use(role, pid, JitFile(file.path, verdict.trust))
        else:
            self.notes.tried[pid].insert(0, verdict.tried[0])
        return verdict

    def _trust(self, pid: int, path: Path, addresses: U64) -> tuple[Trust | None, str]:
        """With its grounds. Pids come round again, so a file's name is no proof."""
        if self.is_placed_at_random(pid, addresses):
            return Trust.ORIGINAL, "its code lies where that process had memory placed at random"
        with blame(path):
            status = path.stat()
        profile, birth = self.profile, self.birth(pid)
        clock, ended = profile.samples.clock, profile.system.recorded_at or time_now()
        last = int(clock.max(initial=0))
        began = ended - (last - (birth or int(clock.min(initial=last)))) / 1e9
        if status.st_mtime < began - _SLACK_SECONDS:
            if birth and profile.samples.time.any():
                raise Refusal("it was last written before the process started")
            return None, "it was last written before the recording began"
        if status.st_mtime > ended + _SLACK_SECONDS:
            return None, "it was written after the recording"
        # A recording does not say whose a process was. These may have run it, or copied its files.
        users = {0, os.geteuid()}
        with suppress(OSError, ValueError):
            users.add(profile.path.stat().st_uid)
        if status.st_uid not in users:
            return None, f"it belongs to another user, {status.st_uid}"
        return Trust.ORIGINAL, "it was written while the process ran"

    def is_placed_at_random(self, pid: int, addresses: U64) -> bool:
        """Whether any of these lies in anonymous memory that ASLR placed for the process."""
        random = [m for m in self.anonymous_in(pid) if m.start in _RANDOMIZED and m.start % _ROUND]
        return _holds_any(random, np.sort(addresses))

    def use(self, role: str, pid: int, file: JitFile, content: bytes | None = None) -> None:
        """Note a file, so that an archive holds it and `archived` finds it there."""
        used = self.notes.used[pid]
        number = sum(earlier.role == role for earlier in used)
        mark = "-original" if file.trust is Trust.ORIGINAL else ""
        used.append(UsedFile(role, file.path, self._archived_as(role, pid, number) + mark, content))

    @lazy_property
    def _fingerprint(self) -> str:
        return self.profile.fingerprint

    def _archived_as(self, role: str, pid: int, number: int) -> str:
        return f"[{role}]/{self._fingerprint}/{pid}/{number}"

    def archived(self, role: str, pid: int) -> Iterator[JitFile]:
        for number in count():
            found = [
                JitFile(path, trust)
                for mark, trust in _ARCHIVED_TRUSTS.items()
                for path in self.sources.by_path(self._archived_as(role, pid, number) + mark)
                if is_regular(path)
            ]
            if not found:
                return
            yield found[0]

    def jit_files(self, pid: int) -> list[JitFile]:
        """A process's perf map, then its jitdumps, which know better where both name an address."""
        if archived := list(self.archived("jit", pid)):
            return archived
        pages = sorted(self._first_pages.get(pid, ())) if pid in self._anonymous else []
        dumps = self._dumps.get(pid, {}) | {path: pid for path in pages if self._is_jitdump(path)}
        # A container's runtime names its files by the pid that it has inside.
        maps = (f"/tmp/perf-{own_pid}.map" for own_pid in (pid, *dumps.values()))
        found = [self._first(pid, maps)]
        found += [self._first(pid, [dump]) for dump in dumps or [f"/tmp/jit-{pid}.dump"]]
        return [file for file in found if file]

    def _first(self, pid: int, recorded_paths: Iterable[str]) -> JitFile | None:
        for recorded in recorded_paths:
            for path in self._places(recorded):
                if is_regular(path):
                    return JitFile(path, Trust.ASSUMED if self._is_given(path, recorded) else None)
                self.notes.tried[pid].append(Attempt(str(path), reason=Reason.NO_SUCH_FILE))
        return None

    def _places(self, recorded: str) -> list[Path]:
        name = PurePosixPath(recorded).name
        paths = [folder / name for folder in self.beside]
        paths += self.sources.by_path(recorded)
        paths += self.sources.by_path(f"/tmp/{name}")
        return list(dict.fromkeys(paths))

    def _is_jitdump(self, recorded: str) -> bool:
        from symbolizer.runtimes.jit import is_jitdump

        return any(map(is_jitdump, filter(is_regular, self._places(recorded))))

    def without_files(self, served: set[int]) -> set[int]:
        """The other sampled processes that have anonymous code."""
        return self._sampled.intersection(self._anonymous) - served

    def stray_maps(self) -> list[Path]:
        """The perf maps that are named for no process that has anonymous code, by rising pid."""
        paths, settings = self._places("/tmp/perf-1.map"), self.settings
        for place in filter(None, (*self.beside, *settings.search, settings.sysroot)):
            paths.append(place)
            for folder in place, place / "tmp":
                with skipping(folder):
                    names = os.listdir(folder)  # noqa: PTH208 (it may hold thousands of profiles)
                    paths += [folder / name for name in filter(_MAP.fullmatch, names)]
        pids = {path: int(named[1]) for path in paths if (named := _MAP.fullmatch(path.name))}
        strays = (path for path, pid in pids.items() if pid not in self._anonymous)
        return sorted(filter(is_regular, strays), key=pids.__getitem__)

    def _is_given(self, path: Path, recorded: str) -> bool:
        """It is itself a search path, or lies at the recorded path under a root of the user's."""
        is_rooted = str(path).endswith(recorded) and path != Path(recorded)
        return path in self.settings.search or (is_rooted and path.parent not in self.beside)

    def owners(self, path: Path, own_pid: int | None, starts: U64) -> list[int]:
        """The processes that a file may be for, by its name or else by where its code lies."""
        if named := _PID_IN_NAME.search(path.name):
            own_pid = int(named[1])
        if inside := [pid for pid, dumps in self._dumps.items() if own_pid in dumps.values()]:
            return inside
        fitting = self.holders(starts)
        if own_pid is not None and own_pid in (fitting or self._sampled):
            return [own_pid]
        return fitting or (list(self._sampled) if len(self._sampled) == 1 else [])

    def holders(self, addresses: U64) -> list[int]:
        """The processes that mapped anonymous code at any of these run-time addresses."""
        ascending = np.sort(addresses)
        return [pid for pid, own in self._anonymous.items() if _holds_any(own, ascending)]

    def may_hold(self, pid: int, addresses: U64) -> bool:
        """Whether this process is in the recording, and could have had code at these addresses."""
        if len(addresses) and (anonymous := self.anonymous_in(pid)):
            return _holds_any(anonymous, np.sort(addresses))
        return pid in self.known_processes


def rows_by_mapping(
    mappings: Sequence[Mapping], addresses: U64
) -> Iterator[tuple[Mapping, Indexes]]:
    """Each mapping with the rows of the addresses in it. Of two mappings, the later one holds."""
    is_left = np.ones(len(addresses), bool)
    for mapping in reversed(mappings):
        rows = np.flatnonzero(is_left & (addresses >= mapping.start) & (addresses < mapping.end))
        is_left[rows] = False
        if len(rows):
            yield mapping, rows


def _holds_any(mappings: Sequence[Mapping], ascending: U64) -> bool:
    bounds = [(m.start, m.end - 1) for m in mappings if m.start < m.end]
    firsts, lasts = np.array(bounds, np.uint64).reshape(-1, 2).T
    return bool(count_between(ascending, firsts, lasts).any())


def _shows_one_page(mapping: Mapping) -> bool:
    """As a runtime maps its jitdump: only the start of a file that is no library."""
    is_first_page = mapping.offset == 0 and mapping.end - mapping.start in PAGE_SIZES
    file = mapping.file
    return is_first_page and file.kind is Kind.FILE and not (file.build_id or ".so" in file.path)
