"""Finds the JIT and translation files of a recording, and the process that each is for."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.errors import skipping
from symbolizer.files import is_regular
from symbolizer.locks import lazy_property
from symbolizer.model.changes import DELETED, Exec, Fork, Kind, Mapping
from symbolizer.model.profile import Profile
from symbolizer.model.provenance import Attempt, Reason, UsedFile
from symbolizer.model.status import Status, Trust
from symbolizer.modules.policy import Verdict, under_settings
from symbolizer.runtimes.jit_trust import holds_any, judge_written_file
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


@dataclass
class ProcessNotes:
    """What came of the search for each process's JIT and translation files."""

    tried: dict[int, list[Attempt]] = field(default_factory=lambda: defaultdict(list))
    used: dict[int, list[UsedFile]] = field(default_factory=lambda: defaultdict(list))
    warnings: list[str] = field(default_factory=list)


class JitFile(NamedTuple):
    path: Path
    trust: Trust | None = None
    """What the user or an archive says of it. None for one that is yet to be judged."""


class JitSearch:
    def __init__(self, profile: Profile, sources: SearchOrder, settings: Settings) -> None:
        self._profile, self._sources, self._settings = profile, sources, settings
        self._fingerprint = profile.fingerprint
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
            if isinstance(change, Fork | Exec) and change.time >= self.birth(change.pid):
                self._births[change.pid] = change.time
                self._parents[change.pid] = (
                    change.parent if isinstance(change, Fork) else change.pid
                )
            if not isinstance(change, Mapping):
                continue
            self._mappings[change.pid].append(change)
            if change.file.kind is Kind.ANONYMOUS:
                self._anonymous[change.pid].append(change)
            elif ".dump" in change.file.path or _shows_one_page(change):
                # A runtime maps its jitdump for just this purpose: to say where the file is.
                path = change.file.path.removesuffix(DELETED)
                if named := _DUMP.fullmatch(PurePosixPath(path).name):
                    self._dumps[change.pid][path] = int(named[1])
                else:
                    self._first_pages[change.pid].add(path)
        self._sampled = {
            pid for pid in np.unique_inverse(profile.samples.pid).values.tolist() if pid > 0
        }

    def processes(self) -> list[int]:
        """Those that may have generated code."""
        pids = {*self._anonymous, *self._dumps}
        if len(self._sampled) <= _FEW_PROCESSES:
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

    def process_of(self, tid: int) -> int:
        return self._processes_by_thread.get(tid, tid)

    @lazy_property
    def _processes_by_thread(self) -> dict[int, int]:
        tids, rows = np.unique(self._profile.samples.tid, return_index=True)
        return dict(zip(tids.tolist(), self._profile.samples.pid[rows].tolist(), strict=True))

    def on_machine(self, recorded: PurePosixPath) -> Path:
        """Where a path of the recording machine lies here."""
        return self._sources.root.at(str(recorded)).path

    def use(self, role: str, pid: int, file: JitFile, content: bytes | None = None) -> UsedFile:
        """Note a file, so that an archive holds it and `archived` finds it there."""
        used = self.notes.used[pid]
        number = sum(earlier.role == role for earlier in used)
        mark = "-original" if file.trust is Trust.ORIGINAL else ""
        used.append(UsedFile(role, file.path, self._archived_as(role, pid, number) + mark, content))
        return used[-1]

    def judge(self, pid: int, file: JitFile, addresses: U64) -> Verdict:
        """Whether names may come from a file whose code lies at these run-time addresses."""
        if file.trust:
            verdict = Verdict(
                Status.OK, [Attempt(str(file.path), "it was given")], trust=file.trust
            )
        else:
            verdict = judge_written_file(
                file.path, addresses, self.mappings_of(pid), self.birth(pid), self._profile
            )
        verdict = under_settings(verdict, self._settings)
        if verdict.status is not Status.OK:
            self.notes.tried[pid].insert(0, verdict.tried[0])
        return verdict

    def _archived_as(self, role: str, pid: int, number: int) -> str:
        return f"[{role}]/{self._fingerprint}/{pid}/{number}"

    def archived(self, role: str, pid: int) -> Iterator[JitFile]:
        for number in count():
            found = [
                JitFile(path, trust)
                for mark, trust in _ARCHIVED_TRUSTS.items()
                for path in self._sources.by_path(self._archived_as(role, pid, number) + mark)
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
        paths += self._sources.by_path(recorded)
        paths += self._sources.by_path(f"/tmp/{name}")
        return list(dict.fromkeys(paths))

    def _is_jitdump(self, recorded: str) -> bool:
        from symbolizer.runtimes.jit import is_jitdump

        return any(map(is_jitdump, filter(is_regular, self._places(recorded))))

    def without_files(self, served: Container[int]) -> set[int]:
        """The other sampled processes that have anonymous code."""
        return {pid for pid in self._sampled.intersection(self._anonymous) if pid not in served}

    def stray_maps(self) -> list[Path]:
        """The perf maps that are named for no process that has anonymous code, by rising pid."""
        paths, settings = self._places("/tmp/perf-1.map"), self._settings
        for place in filter(None, (*self.beside, *settings.search, settings.sysroot)):
            with skipping(place):
                paths += [place, *place.glob("perf-*.map"), *place.glob("tmp/perf-*.map")]
        pids = {path: int(named[1]) for path in paths if (named := _MAP.fullmatch(path.name))}
        strays = (path for path, pid in pids.items() if pid not in self._anonymous)
        return sorted(filter(is_regular, strays), key=pids.__getitem__)

    def _is_given(self, path: Path, recorded: str) -> bool:
        """It is itself a search path, or lies at the recorded path under a root of the user's."""
        is_rooted = str(path).endswith(recorded) and path != Path(recorded)
        return path in self._settings.search or (is_rooted and path.parent not in self.beside)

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
        return [pid for pid, own in self._anonymous.items() if holds_any(own, ascending)]

    def may_hold(self, pid: int, addresses: U64) -> bool:
        """Whether this process is in the recording, and could have had code at these addresses."""
        anonymous = [m for m in self.mappings_of(pid) if m.file.kind is Kind.ANONYMOUS]
        if anonymous and len(addresses):
            return holds_any(anonymous, np.sort(addresses))
        return pid in self.known_processes


def _shows_one_page(mapping: Mapping) -> bool:
    """As a runtime maps its jitdump: only the start of a file that is no library."""
    is_first_page = mapping.offset == 0 and mapping.end - mapping.start in PAGE_SIZES
    file = mapping.file
    return is_first_page and file.kind is Kind.FILE and not (file.build_id or ".so" in file.path)
