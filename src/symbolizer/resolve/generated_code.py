"""The layers of a recording that name generated code: JIT files, BPF programs, translations.

They lie apart from the mappings, so that remapping anonymous memory does not erase them.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Indexes, Mask
from symbolizer.columns.ids import groups
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError
from symbolizer.model.changes import CodeSymbol, Exec, Fork
from symbolizer.model.names import Names
from symbolizer.model.profile import Profile
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.model.status import Trust
from symbolizer.native.timeline import WRITE, Timeline, Writes, writes_of
from symbolizer.resolve.binary_cache import BinaryCache
from symbolizer.resolve.jit_search import Companion, Companions
from symbolizer.resolve.regions import lifecycle_writes
from symbolizer.symbols.jit import JitCode, read_jit_file
from symbolizer.symbols.translations import Translations, read_translations

_CLOCK_MONOTONIC = 1


@dataclass(frozen=True, eq=False)
class JitNames:
    """The names from one file. Value `base + row` in the layer stands for that row."""

    base: int
    names: Names
    trust: Trust | None = None
    used: UsedFile | None = None
    untimed: JitCode | None = None
    """The file's ranges, if they were placed without times."""

    def ambiguous(self, addresses: U64) -> Mask:
        """Which addresses the file gives several names, with no times to choose by."""
        none = np.zeros(len(addresses), bool)
        if (code := self.untimed) is None:
            return none
        order = np.argsort(code.first)
        if (code.first[order][1:] > np.maximum.accumulate(code.last[order])[:-1]).all():
            return none
        rows = np.flatnonzero(code.row)
        function = self.names.holders()[code.row[rows]] + 1
        history = Timeline(
            writes_of(
                time=rows + 1, pid=0, first=code.first[rows], last=code.last[rows], value=function
            )
        )
        pids, zeros = np.zeros(len(addresses), np.int32), np.zeros(len(addresses), np.uint64)
        first_named = history.query(pids, addresses, zeros).steady_until + np.uint64(1)
        renamed: Mask = history.query(pids, addresses, first_named).steady_until != LAST
        return renamed


class Generated:
    def __init__(self, profile: Profile, library: BinaryCache, *, lines: bool) -> None:
        self._profile, self._settings, self._lines = profile, library.settings, lines
        self._companions = Companions(profile, library.places)
        self._births: dict[int, int] = {}
        for change in profile.changes:
            if isinstance(change, Fork | Exec):
                self._births[change.pid] = max(change.time, self._births.get(change.pid, 0))
        self._batches: list[JitNames] = []
        self._writes: list[Writes] = []
        self.tried = self._companions.tried
        self.used: dict[int, list[UsedFile]] = defaultdict(list)
        self.warnings: list[str] = []
        self._add_code_symbols()
        self._add_jit_files()
        self.timeline = self._layer(self._writes)
        self.translations, self.origins = self._translation_layer()

    def by_batch(self, values: U32) -> Iterator[tuple[JitNames, Indexes]]:
        """Each batch that these values of the layer, none 0, are from, and their positions."""
        bases = [batch.base for batch in self._batches]
        for number, positions in groups(np.searchsorted(bases, values, side="right") - 1):
            yield self._batches[number], positions

    def _layer(self, writes: list[Writes]) -> Timeline | None:
        if not writes:
            return None
        return Timeline(np.concatenate([lifecycle_writes(self._profile.changes), *writes]))

    @property
    def _next_base(self) -> int:
        return self._batches[-1].base + len(self._batches[-1].names) if self._batches else 0

    def _add_code_symbols(self) -> None:
        symbols = [
            s for s in self._profile.changes if isinstance(s, CodeSymbol) and s.start < s.end
        ]
        if symbols:
            names, ids = Strings.of(symbol.name or "" for symbol in symbols).distinct()
            rows = [
                (s.time, s.start, s.end - 1, s.pid, number + 1 if s.name else 0)
                for s, number in zip(symbols, ids.tolist(), strict=True)
            ]
            self._batches.append(JitNames(0, Names.of_functions(names)))
            self._writes.append(np.array(rows, WRITE))

    def _add_jit_files(self) -> None:
        given: dict[int, list[tuple[Path, JitCode]]] = defaultdict(list)
        for pid, path in self._settings.jit_maps:
            code = read_jit_file(path, lines=self._lines)
            owners = (
                [pid] if pid is not None else self._companions.owners(path, code.pid, code.first)
            )
            if len(owners) == 1:
                given[owners[0]].append((path, code))
            else:
                fits = f"processes {', '.join(map(str, owners[:8]))}" if owners else "no process"
                self.warnings.append(
                    f"{path} fits {fits}; say whose it is, as in --jit-map PID=FILE"
                )
        for pid in sorted({*self._companions.processes(), *given}):
            for path, code in given.get(pid, ()):
                self._add_jit_code(pid, Companion(path, True), code)
            for companion in [] if pid in given else self._companions.jit_files(pid):
                try:
                    self._add_jit_code(
                        pid, companion, read_jit_file(companion.path, lines=self._lines)
                    )
                except FileError as error:
                    self.tried[pid].append(Attempt(error.path, error.cause))
                    self.warnings.append(str(error))

    def _add_jit_code(self, pid: int, companion: Companion, code: JitCode) -> None:
        path, is_vouched_for = companion
        used = self._use("jit", pid, companion)
        if self._settings.strict and not is_vouched_for:
            self.tried[pid].append(
                Attempt(
                    str(path), "only its name agrees, so --strict needs it given with --jit-map"
                )
            )
            return
        if code.warning:
            self.warnings.append(f"{path}: {code.warning}")
        times = self._recording_times(code, pid)
        if times is None and code.time is not None and len(code.time):
            self.warnings.append(
                f"{path}: its clock is not the recording's, so code is matched by address alone; "
                "record with `perf record -k mono`"
            )
        order = (
            np.arange(len(code.row)) if code.time is None else np.argsort(code.time, kind="stable")
        )
        if times is None:  # what was moved away may have been sampled before it moved
            order = order[code.row[order] != 0]
        base, trust = self._next_base, None if is_vouched_for else Trust.ASSUMED
        writes = writes_of(
            time=np.uint64(self._births.get(pid, 0)) if times is None else times,
            pid=pid,
            first=code.first,
            last=code.last,
            value=np.where(code.row, code.row + np.uint32(base), 0),
        )
        self._writes.append(writes[order])
        self._batches.append(
            JitNames(base, code.names, trust, used, code if times is None else None)
        )

    def _use(self, role: str, pid: int, companion: Companion) -> UsedFile:
        number = sum(used.role == role for used in self.used[pid])
        sought_as = self._companions.archived_as(role, pid, number, companion.is_vouched_for)
        self.used[pid].append(UsedFile(role, companion.path, sought_as))
        return self.used[pid][-1]

    def _recording_times(self, code: JitCode, pid: int) -> U64 | None:
        """A jitdump's times on the recording's clock, if the two can be shown to agree."""
        system, samples, times = self._profile.system, self._profile.samples, code.time
        if (
            times is None
            or not len(times)
            or not len(samples)
            or (samples.clock != samples.time).any()
        ):
            return None
        if code.counts_cycles and system.tsc and system.clock_id is None and system.tsc.shift < 64:
            shift, multiplier, zero = map(np.uint64, system.tsc)
            whole = times >> shift
            times = zero + whole * multiplier + ((times - (whole << shift)) * multiplier >> shift)
        elif code.counts_cycles or system.clock_id != _CLOCK_MONOTONIC:
            return None
        overlaps = times.min() <= samples.time.max() and times.max() >= self._births.get(pid, 0)
        return times if overlaps else None

    def _translation_layer(self) -> tuple[Timeline | None, U64]:
        files: list[tuple[int, Path, Translations]] = []
        for pid, path in self._settings.translations:
            ranges = read_translations(path)
            owners = [pid] if pid is not None else self._companions.owners(path, None, ranges.first)
            files += [(owner, path, ranges) for owner in owners]
            if not owners:
                self.warnings.append(
                    f"{path} fits no process; say whose it is, as in --translate PID=FILE"
                )
        for pid in [] if files or not self._settings.search else self._companions.processes():
            files += [
                (pid, path, read_translations(path))
                for path, _ in self._companions.archived("translation", pid)
            ]
        writes, origins, base = [], [np.zeros(1, np.uint64)], 1
        for pid, path, (first, last, origin) in files:
            self._use("translation", pid, Companion(path, True))
            birth, values = (
                np.uint64(self._births.get(pid, 0)),
                np.arange(base, base := base + len(origin)),
            )
            writes.append(writes_of(time=birth, pid=pid, first=first, last=last, value=values))
            origins.append(origin)
        return self._layer(writes), np.concatenate(origins)
