"""Finds the JIT and translation files of a recording, and the process that each is for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.files import is_regular
from symbolizer.model.changes import DELETED, Kind, Mapping
from symbolizer.model.profile import Profile
from symbolizer.model.provenance import Attempt
from symbolizer.sources.search_order import SearchOrder

_DUMP = re.compile(r"jit-(\d{1,10})\.dump")
_PID_IN_NAME = re.compile(r"(?:perf|jit)-(\d{1,10})\.(?:map|dump)")
_FEW_PROCESSES = 256


class JitFile(NamedTuple):
    path: Path
    is_vouched_for: bool
    """The user gave it, or the process mapped it. Otherwise only its name speaks for it."""


class JitSearch:
    def __init__(self, profile: Profile, sources: SearchOrder) -> None:
        self._profile, self._sources = profile, sources
        self._fingerprint = profile.fingerprint
        self.tried: dict[int, list[Attempt]] = defaultdict(list)
        self._anonymous: dict[int, list[Mapping]] = defaultdict(list)
        self._dumps: dict[int, dict[str, int]] = defaultdict(dict)
        for change in profile.changes:
            if not isinstance(change, Mapping):
                continue
            if change.file.kind is Kind.ANONYMOUS:
                self._anonymous[change.pid].append(change)
            elif ".dump" in change.file.path:
                # A runtime maps its jitdump for just this purpose: to say where the file is.
                path = change.file.path.removesuffix(DELETED)
                if named := _DUMP.fullmatch(PurePosixPath(path).name):
                    self._dumps[change.pid][path] = int(named[1])
        self._sampled = {
            pid for pid in np.unique_inverse(profile.samples.pid).values.tolist() if pid > 0
        }

    def processes(self) -> list[int]:
        """Those that may have generated code."""
        few = self._sampled if len(self._sampled) <= _FEW_PROCESSES else ()
        return sorted({*self._anonymous, *self._dumps, *few})

    def archived_as(self, role: str, pid: int, number: int, is_vouched_for: bool) -> str:
        return f"[{role}]/{self._fingerprint}/{pid}/{number}{'' if is_vouched_for else '-assumed'}"

    def archived(self, role: str, pid: int) -> Iterator[JitFile]:
        for number in count():
            found = [
                JitFile(path, vouched)
                for vouched in (True, False)
                for path in self._sources.by_path(self.archived_as(role, pid, number, vouched))
                if is_regular(path)
            ]
            if not found:
                return
            yield found[0]

    def jit_files(self, pid: int) -> list[JitFile]:
        """A process's perf map, then its jitdumps, which know better where both name an address."""
        if archived := list(self.archived("jit", pid)):
            return archived
        dumps = self._dumps.get(pid, {})
        # A container's runtime names its files by the pid that it has inside.
        maps = (f"/tmp/perf-{own_pid}.map" for own_pid in (pid, *dumps.values()))
        found = [(self._first(pid, maps), False)]
        found += [(self._first(pid, [dump]), True) for dump in dumps]
        if not dumps:
            found.append((self._first(pid, [f"/tmp/jit-{pid}.dump"]), False))
        return [JitFile(path, vouched) for path, vouched in found if path]

    def _first(self, pid: int, recorded_paths: Iterable[str]) -> Path | None:
        recording = self._profile.path
        for recorded in recorded_paths:
            name = PurePosixPath(recorded).name
            beside = [] if recording.name == "<stream>" else [recording.parent / name]
            sources = (
                *beside,
                *self._sources.by_path(recorded),
                *self._sources.by_path(f"/tmp/{name}"),
            )
            for path in dict.fromkeys(sources):
                if is_regular(path):
                    return path
                self.tried[pid].append(Attempt(str(path), "No such file or directory"))
        return None

    def owners(self, path: Path, own_pid: int | None, starts: U64) -> list[int]:
        """The processes that a file may be for, by its name or else by where its code lies."""
        if named := _PID_IN_NAME.search(path.name):
            own_pid = int(named[1])
        if inside := [pid for pid, dumps in self._dumps.items() if own_pid in dumps.values()]:
            return inside
        starts = np.sort(starts)
        fitting = [pid for pid, mappings in self._anonymous.items() if _holds_any(mappings, starts)]
        if own_pid is not None and own_pid in (fitting or self._sampled):
            return [own_pid]
        return fitting or (list(self._sampled) if len(self._sampled) == 1 else [])


def _holds_any(mappings: list[Mapping], ascending: U64) -> bool:
    bounds = np.array(
        [(m.start, m.end - 1) for m in mappings if m.start < m.end], np.uint64
    ).reshape(-1, 2)
    firsts, ends = (
        np.searchsorted(ascending, bounds[:, 0]),
        np.searchsorted(ascending, bounds[:, 1], "right"),
    )
    return bool((firsts < ends).any())
