"""The layers of a recording that name generated code: JIT files and translations."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.errors import FileError
from symbolizer.locks import lazy_property
from symbolizer.model.changes import Kind, Mapping
from symbolizer.model.object_file import FileFinder
from symbolizer.model.profile import Profile
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.status import Status, Trust
from symbolizer.modules.table import ModuleTable
from symbolizer.native.timeline import Writes
from symbolizer.runtimes.jit_search import JitFile, JitSearch, rows_by_mapping
from symbolizer.runtimes.jit_table import JitTable, count_holders

if TYPE_CHECKING:
    from symbolizer.runtimes.code_caches import CodeCaches
    from symbolizer.runtimes.jit import JitCode

_CLOCK_MONOTONIC = 1
_MOST_STRAY_MAPS = 32


class GeneratedCode:
    """Finds and reads a recording's JIT and translation files, and makes writes of them."""

    def __init__(self, profile: Profile, table: ModuleTable, *, lines: bool) -> None:
        self._profile, self._settings, self._lines = profile, table.settings, lines
        self._search = JitSearch(profile, table.sources, table.settings)
        self.notes = self._search.notes
        self._has_qemu = False
        self.guest_mappings: list[Mapping] = []
        """Those that `translations` leads to, besides the recording's own."""

    @lazy_property
    def _caches(self) -> "CodeCaches":
        from symbolizer.runtimes.code_caches import CodeCaches

        return CodeCaches(self._search)

    def jit_files(self) -> tuple[JitTable, list[Writes]]:
        table, writes = JitTable(), []
        for pid, file, code in self._read_jit_files():
            verdict = self._search.judge("jit", pid, file, code.first)
            if verdict.status is Status.OK:
                writes.append(self._add(table, pid, JitFile(file.path, verdict.trust), code))
            elif verdict.status is Status.UNVERIFIED:
                withheld = table.withhold(code, verdict.trust)
                withheld["pid"], withheld["time"] = pid, self._search.birth(pid)
                writes.insert(0, withheld)
        return table, writes

    def _add(self, table: JitTable, pid: int, file: JitFile, code: "JitCode") -> Writes:
        from symbolizer.runtimes import qemu

        if code.warning:
            self.notes.warnings.append(f"{file.path}: {code.warning}")
        times = self._recording_times(code, pid)
        if times is None and code.time is not None and len(code.time):
            self.notes.warnings.append(
                f"{file.path}: its clock is not the recording's, so code is matched by address "
                "alone; record with `perf record -k mono`"
            )
        if qemu.wrote(code):
            self._has_qemu = True
            code = self._caches.add_qemu(pid, file.path, code, times)
            times = code.time
        corrections = None
        if code.is_snapshot:
            from symbolizer.runtimes.jvm import FreedCode

            if corrections := FreedCode(code, self._profile, pid).corrections():
                self.notes.tried[pid].insert(0, Attempt(str(file.path), reason=Reason.FREED_CODE))
        writes = table.add(code, times, file.trust, self.notes.used[pid][-1], corrections)
        writes["pid"] = pid
        if times is None:
            writes["time"] = self._search.birth(pid)
        return writes

    def translations(self, finder: FileFinder) -> tuple[U64, list[Writes]]:
        """The origin of each value, and the writes. QEMU's need `jit_files` to be asked first."""
        settings, search = self._settings, self._search
        is_given = settings.translations or settings.origins
        archived = (any(search.archived("translation", pid)) for pid in search.processes())
        is_archived = settings.search and any(archived)
        if not (is_given or is_archived or self._has_qemu or search.dynamorio_libraries):
            return np.zeros(1, np.uint64), []
        writes, origins, self.guest_mappings = self._caches.layer(finder)
        return origins, writes

    def _read_jit_files(self) -> Iterator[tuple[int, JitFile, "JitCode"]]:
        """For each process, those that the user gave, or else those that are found."""
        given: dict[int, list[tuple[int, JitFile, JitCode]]] = defaultdict(list)
        paths = list(self._settings.jit_maps)
        if self._settings.translations:
            paths += self._caches.given_as_jit
        for pid, path in paths:
            code = self._read(path)
            owners = [pid] if pid is not None else self._search.owners(path, code.pid, code.first)
            if len(owners) == 1:
                given[owners[0]].append((owners[0], JitFile(path, Trust.ASSUMED), code))
            else:
                fits = f"processes {', '.join(map(str, owners[:8]))}" if owners else "no process"
                self.notes.warnings.append(
                    f"{path} fits {fits}; say whose it is, as in --jit-map PID=FILE"
                )
        served = set(given)
        for pid in sorted({*self._search.processes(), *given}):
            if pid in given:
                yield from given[pid]
                continue
            for file in self._search.jit_files(pid):
                served.add(pid)
                try:
                    yield pid, file, self._read(file.path)
                except FileError as error:
                    self.notes.add_failure(pid, error)
        if others := self._search.without_files(served):
            yield from self._container_maps(others)

    def _container_maps(self, pids: set[int]) -> Iterator[tuple[int, JitFile, "JitCode"]]:
        """For each of these processes, the one map that covers most of its sampled anonymous code.

        A map from a container is named by the pid that its process has there.
        """
        search = self._search
        fitting: dict[int, list[tuple[Path, JitCode]]] = defaultdict(list)
        for path in search.stray_maps()[:_MOST_STRAY_MAPS]:
            with suppress(FileError):
                code = self._read(path)
                for pid in filter(pids.__contains__, search.holders(code.first)):
                    # At a fixed address, the map of any earlier run would fit too.
                    is_random = search.is_placed_at_random(pid, code.first)
                    if (is_random or path.name == "perf-1.map") and self._covers_most(code, pid):
                        fitting[pid].append((path, code))
        for pid, ((path, code), *others) in fitting.items():
            if all(np.array_equal(code.first, other.first) for _, other in others):
                yield pid, JitFile(path), code

    def _covers_most(self, code: "JitCode", pid: int) -> bool:
        addresses = self._profile.sites.address[self._profile.sites.pid == pid]
        is_anonymous = np.zeros(len(addresses), bool)
        for mapping, rows in rows_by_mapping(self._search.mappings_of(pid), addresses):
            is_anonymous[rows] = mapping.file.kind is Kind.ANONYMOUS
        holders = count_holders(code.first, code.last, addresses[is_anonymous])
        return 2 * int(np.count_nonzero(holders)) > len(holders)

    def _read(self, path: Path) -> "JitCode":
        from symbolizer.runtimes.jit import read_jit_file

        return read_jit_file(path, lines=self._lines)

    def _recording_times(self, code: "JitCode", pid: int) -> U64 | None:
        """A jitdump's times on the recording's clock, if the two can be shown to agree."""
        system, samples, times = self._profile.system, self._profile.samples, code.time
        if (
            times is None
            or not len(times)
            or not samples.time.any()
            or ((samples.clock != samples.time) & (samples.time != 0)).any()  # off-cpu totals
        ):
            return None
        if code.counts_cycles and system.tsc and system.clock_id is None and system.tsc.shift < 64:
            shift, multiplier, zero = map(np.uint64, system.tsc)
            quotient = times >> shift
            remainder = times - (quotient << shift)
            times = zero + quotient * multiplier + ((remainder * multiplier) >> shift)
        elif code.counts_cycles or system.clock_id != _CLOCK_MONOTONIC:
            return None
        overlaps = times.min() <= samples.time.max() and times.max() >= self._search.birth(pid)
        return times if overlaps else None
