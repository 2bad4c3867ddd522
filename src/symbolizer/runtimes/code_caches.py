"""The layer of translations: what the logs of binary translators say of their code caches."""

from pathlib import Path

import numpy as np

from symbolizer import compression
from symbolizer.columns.arrays import U64, Mask
from symbolizer.columns.ids import count_between
from symbolizer.errors import blame
from symbolizer.files import open_regular
from symbolizer.locks import lazy_property
from symbolizer.model.changes import Fork, Mapping
from symbolizer.model.object_file import FileFinder
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.status import Status, Trust
from symbolizer.native.jit_scan import Translations
from symbolizer.native.timeline import Writes, writes_of
from symbolizer.runtimes import dynamorio, qemu
from symbolizer.runtimes.dynamorio import DynamoRioLogs
from symbolizer.runtimes.guests import GuestPrograms
from symbolizer.runtimes.jit import NO_ORIGIN, JitCode, read_translations
from symbolizer.runtimes.jit_search import JitFile, JitSearch


class CodeCaches:
    def __init__(self, search: JitSearch) -> None:
        self._search, self._profile, self._notes = search, search.profile, search.notes
        self._guests, self._logs = GuestPrograms(search), DynamoRioLogs(search)
        given = search.settings.translations
        self.given_as_jit = [(pid, path) for pid, path in given if qemu.is_log(_head(path))]
        """The files of `--translate` that are read as those of `--jit-map` are."""
        self._plain_pids: set[int] = set()
        self._writes: list[Writes] = []
        self._origins, self._count = [np.zeros(1, np.uint64)], 1

    def add_qemu(self, pid: int, path: Path, code: JitCode, times: U64 | None) -> JitCode:
        """Takes the guest addresses out of its JIT file, and returns the rest, with its times."""
        threaded_since = None if times is not None else self._threaded_since(pid, code)
        found = qemu.split(code, times, self._search.birth(pid), threaded_since)
        ranges, named = found.translations, found.named
        self._guests.place(pid, found.guests, is_complete=True)
        origins, in_guest = self._guests.move(pid, ranges.origin)
        # QEMU never runs guest code in place, so a mapping at a guest address is not the guest's.
        self._add(pid, ranges._replace(origin=np.where(in_guest, origins, NO_ORIGIN)), named.time)
        lacks_guest = (ranges.origin != NO_ORIGIN) & ~in_guest
        shortfalls = {Reason.NO_GUEST: lacks_guest, Reason.REUSED_ADDRESSES: found.is_reused}
        self._note_shortfalls(pid, path, ranges, shortfalls)
        return named

    def layer(self, finder: FileFinder) -> tuple[list[Writes], U64, list[Mapping]]:
        """Its writes, the origin of each value, and the mappings of the guest programs."""
        search = self._search
        given = [pair for pair in search.settings.translations if pair not in self.given_as_jit]
        for pid, path in given:
            if not self._add_file(pid, JitFile(path, Trust.ASSUMED)):
                self._notes.warnings.append(
                    f"{path} fits no process; say whose it is, as in --translate PID=PATH"
                )
        if search.settings.search and not given:
            for pid in search.processes():
                for file in search.archived("translation", pid):
                    # DynamoRIO leaves an empty log if its process is killed.
                    add = self._add_file if _head(file.path) else self._logs.add_file
                    add(pid, file)
        self._logs.add_discovered(skipped=self._plain_pids)
        under_dynamorio = set()
        for pid, path, ranges in self._logs.translations(finder):
            self._add(pid, ranges)
            is_reused = ranges.origin == NO_ORIGIN
            self._note_shortfalls(pid, path, ranges, {Reason.REUSED_ADDRESSES: is_reused})
            under_dynamorio.add(pid)
        # A parent's log also has the traces built after a fork, where the child has other code.
        forks = (change for change in self._profile.changes if isinstance(change, Fork))
        self._writes[:0] = [
            writes_of(time=[fork.time], pid=fork.pid, value=0)
            for fork in forks
            if fork.parent in under_dynamorio
        ]
        return self._writes, np.concatenate(self._origins), self._guests.finish()

    def _add_file(self, pid: int | None, file: JitFile) -> bool:
        """A plain file, or DynamoRIO's log or folder. Returns whether it fits a process."""
        if file.path.is_dir():
            return self._logs.add_folder(pid, file.path)
        if dynamorio.is_log(_head(file.path)):
            return self._logs.add_file(pid, file)
        ranges = read_translations(file.path)
        owners = [pid] if pid is not None else self._search.owners(file.path, None, ranges.first)
        for owner in owners:
            if self._search.judge("translation", owner, file, ranges.first).status is Status.OK:
                self._guests.place(owner, ranges.origin)
                origins, _ = self._guests.move(owner, ranges.origin)
                self._add(owner, ranges._replace(origin=origins))
                self._plain_pids.add(owner)
        return bool(owners)

    def _add(self, pid: int, ranges: Translations, times: U64 | None = None) -> None:
        first, last, origin = ranges
        time = np.uint64(self._search.birth(pid)) if times is None else times
        value = np.where(origin == NO_ORIGIN, 0, self._count + np.arange(len(origin)))
        self._writes.append(writes_of(time=time, pid=pid, first=first, last=last, value=value))
        self._origins.append(origin)
        self._count += len(origin)

    def _note_shortfalls(
        self, pid: int, path: Path, ranges: Translations, rows: dict[Reason, Mask]
    ) -> None:
        """Notes each reason whose `rows` of `ranges` hold samples, that with the most first."""
        held = count_between(self._sampled_addresses, ranges.first, ranges.last)
        costs = {shortfall: int(held[mask].sum()) for shortfall, mask in rows.items()}
        costly = sorted(filter(costs.__getitem__, costs), key=costs.__getitem__, reverse=True)
        self._notes.tried[pid][:0] = [Attempt(str(path), reason=shortfall) for shortfall in costly]

    @lazy_property
    def _leaves(self) -> U64:
        """Each sample's own address, or 0."""
        profile = self._profile
        return profile.stacks.at_leaves(profile.sites.address).take(profile.samples.stack)

    @lazy_property
    def _sampled_addresses(self) -> U64:
        return np.sort(self._leaves)

    def _threaded_since(self, pid: int, code: JitCode) -> int | None:
        """When a thread other than the first was first seen to run a user program's guest code."""
        samples = self._profile.samples
        is_machine = any("qemu-system" in m.file.path for m in self._search.mappings_of(pid))
        if is_machine or not len(code.first):
            return None
        rows = np.flatnonzero((samples.pid == pid) & (samples.tid != pid) & (samples.tid > 0))
        leaves = self._leaves[rows]
        rows = rows[(leaves >= code.first.min()) & (leaves <= code.last.max())]
        return int(samples.clock[rows].min()) if len(rows) else None


def _head(path: Path) -> bytes:
    if path.is_dir():
        return b""
    with open_regular(path) as stream, blame(path), compression.codec_errors():
        magic = stream.peek(compression.MAGIC_SIZE)
        is_compressed = compression.is_compressed(magic)
        content = compression.decompressing(stream, magic) if is_compressed else stream
        return content.read(dynamorio.HEAD_SIZE)
