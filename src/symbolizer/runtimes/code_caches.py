"""The layer of translations: what the logs of binary translators say of their code caches."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from symbolizer import compression
from symbolizer.columns.arrays import U64, Mask
from symbolizer.errors import blame
from symbolizer.files import open_regular
from symbolizer.locks import lazy_property
from symbolizer.model.changes import Fork, Mapping
from symbolizer.model.object_file import FileFinder
from symbolizer.model.profile import Profile
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.status import Status, Trust
from symbolizer.native.timeline import Writes, writes_of
from symbolizer.runtimes import dynamorio, qemu
from symbolizer.runtimes.dynamorio import DynamoRioLogs
from symbolizer.runtimes.guests import GuestPrograms
from symbolizer.runtimes.jit import JitCode
from symbolizer.runtimes.jit_search import JitFile, JitSearch
from symbolizer.runtimes.translations import NO_ORIGIN, Translations, read_translations
from symbolizer.settings import Settings


class CodeCaches:
    def __init__(self, profile: Profile, settings: Settings, search: JitSearch) -> None:
        self._profile, self._settings, self._search = profile, settings, search
        self._notes = search.notes
        self._guests = GuestPrograms(settings, search)
        self.given_as_jit = [pair for pair in settings.translations if qemu.is_log(_head(pair[1]))]
        """The files of `--translate` that are read as those of `--jit-map` are."""
        self._writes: list[Writes] = []
        self._origins, self._count = [np.zeros(1, np.uint64)], 1

    def add_qemu(
        self, pid: int, path: Path, code: JitCode, times: U64 | None
    ) -> tuple[JitCode, U64 | None]:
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
        return named, named.time

    def layer(self, finder: FileFinder) -> tuple[list[Writes], U64, list[Mapping]]:
        """Its writes, the origin of each value, and the mappings of the guest programs."""
        logs, plain_pids = DynamoRioLogs(self._search), set()
        for pid, file, ranges in self._given_or_archived(logs):
            if self._search.judge(pid, file, ranges.first).status is not Status.OK:
                continue
            self._search.use("translation", pid, file)
            self._guests.place(pid, ranges.origin)
            self._add(pid, ranges._replace(origin=self._guests.move(pid, ranges.origin)[0]))
            plain_pids.add(pid)
        logs.add_discovered(self._settings.search, skipped=plain_pids)
        under_dynamorio = set()
        for pid, path, ranges in logs.translations(finder):
            self._add(pid, ranges)
            self._note_shortfalls(
                pid, path, ranges, {Reason.REUSED_ADDRESSES: ranges.origin == NO_ORIGIN}
            )
            under_dynamorio.add(pid)
        # A parent's log also has the traces built after a fork, where the child has other code.
        forks = (change for change in self._profile.changes if isinstance(change, Fork))
        self._writes[:0] = [
            writes_of(time=[fork.time], pid=fork.pid, value=0)
            for fork in forks
            if fork.parent in under_dynamorio
        ]
        return self._writes, np.concatenate(self._origins), self._guests.finish()

    def _given_or_archived(
        self, logs: DynamoRioLogs
    ) -> Iterator[tuple[int, JitFile, Translations]]:
        """The plain files. DynamoRIO's go to `logs`."""
        given = [pair for pair in self._settings.translations if pair not in self.given_as_jit]
        for pid, path in given:
            if path.is_dir() or dynamorio.is_log(_head(path)):
                is_paired = logs.add_given(pid, path)
            else:
                ranges = read_translations(path)
                owners = [pid] if pid is not None else self._search.owners(path, None, ranges.first)
                file = JitFile(path, Trust.ASSUMED)
                yield from ((owner, file, ranges) for owner in owners)
                is_paired = bool(owners)
            if not is_paired:
                self._notes.warnings.append(
                    f"{path} fits no process; say whose it is, as in --translate PID=PATH"
                )
        if given or not self._settings.search:
            return
        for pid in self._search.processes():
            for file in self._search.archived("translation", pid):
                if dynamorio.is_log(head := _head(file.path)) or not head:
                    logs.add_archived(pid, file)
                else:
                    yield pid, file, read_translations(file.path)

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
        leaves = self._sampled_addresses
        held = np.searchsorted(leaves, ranges.last, "right") - np.searchsorted(leaves, ranges.first)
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
