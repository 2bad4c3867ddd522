"""The layers of a recording that name generated code: BPF programs, JIT files and translations."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from symbolizer.columns.arrays import U32, U64
from symbolizer.columns.numbering import Numbering
from symbolizer.errors import FileError
from symbolizer.model.changes import CodeSymbol, Exec, Fork
from symbolizer.model.names import NameList, NameTable
from symbolizer.model.profile import Profile
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.model.status import Trust
from symbolizer.native.timeline import NO_WRITES, WRITE, Timeline, Writes, writes_of
from symbolizer.resolve.binary_cache import BinaryCache
from symbolizer.resolve.jit_search import JitFile, JitSearch
from symbolizer.resolve.jit_table import JitTable
from symbolizer.resolve.recorded_mappings import lifecycle_writes
from symbolizer.resolve.steps import ProcessNotes
from symbolizer.symbols.jit import JitCode, read_jit_file
from symbolizer.symbols.translations import Translations, read_translations

_CLOCK_MONOTONIC = 1


class GeneratedCode:
    def __init__(self, profile: Profile, cache: BinaryCache, *, lines: bool) -> None:
        self._profile, self._settings, self._lines = profile, cache.settings, lines
        self._search = JitSearch(profile, cache.sources)
        self.notes = ProcessNotes(tried=self._search.tried)
        self._births: dict[int, int] = {}
        for change in profile.changes:
            if isinstance(change, Fork | Exec):
                self._births[change.pid] = max(change.time, self._births.get(change.pid, 0))

    def announced(self) -> tuple[Timeline, NameTable]:
        names = Numbering([""])
        rows = [
            (symbol.time, symbol.start, symbol.end - 1, symbol.pid, names.number(symbol.name or ""))
            for symbol in self._profile.changes
            if isinstance(symbol, CodeSymbol) and symbol.start < symbol.end
        ]
        return self._layer([np.array(rows, WRITE)] if rows else []), NameList(names.items)

    def jit_files(self) -> tuple[Timeline, JitTable]:
        table, writes = JitTable(), []
        for pid, file, code in self._read_jit_files():
            used = self._use("jit", pid, file)
            if self._settings.strict and not file.is_vouched_for:
                outcome = "only its name agrees, so --strict needs it given with --jit-map"
                self.notes.tried[pid].append(Attempt(str(file.path), outcome))
                continue
            if code.warning:
                self.notes.warnings.append(f"{file.path}: {code.warning}")
            times = self._recording_times(code, pid)
            if times is None and code.time is not None and len(code.time):
                self.notes.warnings.append(
                    f"{file.path}: its clock is not the recording's, so code is matched by address "
                    "alone; record with `perf record -k mono`"
                )
            own = table.add(code, times, None if file.is_vouched_for else Trust.ASSUMED, used)
            own["pid"] = pid
            if times is None:
                own["time"] = self._births.get(pid, 0)
            writes.append(own)
        return self._layer(writes), table

    def translations(self) -> tuple[Timeline, Callable[[U32], U64]]:
        writes, origins, base = [], [np.zeros(1, np.uint64)], 1
        for pid, path, (first, last, origin) in self._read_translations():
            self._use("translation", pid, JitFile(path, True))
            birth, values = np.uint64(self._births.get(pid, 0)), base + np.arange(len(origin))
            writes.append(writes_of(time=birth, pid=pid, first=first, last=last, value=values))
            origins.append(origin)
            base += len(origin)
        return self._layer(writes), np.concatenate(origins).take

    def _layer(self, writes: list[Writes]) -> Timeline:
        if not writes:
            return NO_WRITES
        return Timeline(np.concatenate([lifecycle_writes(self._profile.changes), *writes]))

    def _read_jit_files(self) -> Iterator[tuple[int, JitFile, JitCode]]:
        """For each process, those that the user gave, or else those that are found."""
        given: dict[int, list[tuple[Path, JitCode]]] = defaultdict(list)
        for pid, path in self._settings.jit_maps:
            code = read_jit_file(path, lines=self._lines)
            owners = [pid] if pid is not None else self._search.owners(path, code.pid, code.first)
            if len(owners) == 1:
                given[owners[0]].append((path, code))
            else:
                fits = f"processes {', '.join(map(str, owners[:8]))}" if owners else "no process"
                self.notes.warnings.append(
                    f"{path} fits {fits}; say whose it is, as in --jit-map PID=FILE"
                )
        for pid in sorted({*self._search.processes(), *given}):
            yield from ((pid, JitFile(path, True), code) for path, code in given.get(pid, ()))
            for file in [] if pid in given else self._search.jit_files(pid):
                try:
                    yield pid, file, read_jit_file(file.path, lines=self._lines)
                except FileError as error:
                    self.notes.tried[pid].append(Attempt(error.path, error.cause))
                    self.notes.warnings.append(str(error))

    def _read_translations(self) -> list[tuple[int, Path, Translations]]:
        files: list[tuple[int, Path, Translations]] = []
        for pid, path in self._settings.translations:
            ranges = read_translations(path)
            owners = [pid] if pid is not None else self._search.owners(path, None, ranges.first)
            files += [(owner, path, ranges) for owner in owners]
            if not owners:
                self.notes.warnings.append(
                    f"{path} fits no process; say whose it is, as in --translate PID=FILE"
                )
        for pid in [] if files or not self._settings.search else self._search.processes():
            archived = self._search.archived("translation", pid)
            files += [(pid, path, read_translations(path)) for path, _ in archived]
        return files

    def _use(self, role: str, pid: int, file: JitFile) -> UsedFile:
        used = self.notes.used[pid]
        number = sum(earlier.role == role for earlier in used)
        sought_as = self._search.archived_as(role, pid, number, file.is_vouched_for)
        used.append(UsedFile(role, file.path, sought_as))
        return used[-1]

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
