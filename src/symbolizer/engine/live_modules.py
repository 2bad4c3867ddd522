"""The files of a live address space: each is noted when mapped, and opened at its first lookup."""

import logging
import os
import resource
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from symbolizer.engine.layers import KERNEL_START, Regions
from symbolizer.engine.naming import target_in
from symbolizer.engine.opener import Opener
from symbolizer.engine.routing import Target
from symbolizer.errors import TransientErrors, skipping
from symbolizer.files import FileStamp, is_regular
from symbolizer.locks import ForkSafeLock
from symbolizer.model.changes import KERNEL_MODULE_NAME, KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.object_file import ObjectFile, OpenedFile
from symbolizer.model.profile import System
from symbolizer.model.resolved import Region
from symbolizer.model.status import PROVEN
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.geometry import shows_code
from symbolizer.modules.modules import Boot, OpenModule
from symbolizer.modules.policy import PathHistory
from symbolizer.modules.table import ModuleTable
from symbolizer.objects import open_object
from symbolizer.sources import running_kernel
from symbolizer.sources.recorded_names import mapped_by_hand

MOST_HELD = 256
"""Descriptors that one Symbolizer keeps for running processes; at most a quarter of the limit."""
MOST_KEPT = 4096

_log = logging.getLogger(__name__)
_FileKey = tuple[RecordedFile, Path | None, int, bool]


def file_at(path: str, start: int, build_id: bytes | None = None) -> RecordedFile:
    """For a path and the run-time address at which it is mapped."""
    in_kernel = start >= KERNEL_START and path != "[vsyscall]"
    if in_kernel and (path.startswith(KERNEL_PATH) or KERNEL_MODULE_NAME.fullmatch(path)):
        return RecordedFile.of_kernel_path(path)._replace(build_id=build_id)
    recorded = RecordedFile(path) if build_id and not path else RecordedFile.of_user_path(path)
    if build_id or recorded.kind is not Kind.FILE:
        return recorded._replace(build_id=build_id)
    return stamped(path)


def stamped(path: str) -> RecordedFile:
    """With the state of what lies at its path now, so that a later replacement is refused."""
    try:
        return RecordedFile(path, stamp=FileStamp.of(os.stat(path)))  # noqa: PTH116 (for speed)
    except (OSError, ValueError):
        return RecordedFile(path)


def saved_file(path: str, start: int, inode: int, saved_at: float) -> RecordedFile:
    """For a line of a copy of /proc/PID/maps, which may be older than the file now at its path."""
    recorded = file_at(path, start)
    if recorded.stamp and inode:
        as_saved = recorded._replace(inode=(0, 0, inode))
        if PathHistory.of(Path(path), as_saved, System(recorded_at=saved_at)).change:
            return recorded._replace(stamp=FileStamp(0, inode, 0, 0))
    return recorded


class RunningFiles:
    """The files of running processes, each opened once and held while any space maps it.

    /proc reaches even a deleted file or one in a container, but only until the process exits.
    """

    def __init__(self) -> None:
        self._opened: weakref.WeakValueDictionary[Hashable, OpenedFile] = (
            weakref.WeakValueDictionary()
        )
        self._lock = ForkSafeLock()

    def note(self, process: str, path: str, start: int, end: int, inode: int) -> RecordedFile:
        """`process` is its folder in /proc."""
        with skipping(path):
            if file := _reach(process, path, start, end, inode):
                opened = self._held(file)
                return RecordedFile.of_user_path(path)._replace(
                    build_id=file.build_id, opened=opened
                )
        return file_at(path, start)

    def close(self) -> None:
        with self._lock:
            for opened in list(self._opened.values()):
                opened.descriptor = None

    def _held(self, file: ObjectFile) -> OpenedFile:
        # An image's file has another inode in each container, so the build-id is a better key.
        stamp = file.stamp
        key: Hashable = stamp or file.identity
        if file.build_id:
            key = file.build_id, file.size, stamp and stamp.modified_ns
        with self._lock:
            opened = self._opened.get(key)
            if opened is None or (
                stamp and not opened.descriptor and opened.file.identity != file.identity
            ):
                opened = self._opened[key] = OpenedFile(file)
            if stamp and not opened.descriptor:
                self._make_room()
                opened.descriptor = file.hold()
            return opened

    def _make_room(self) -> None:
        """Let go of the oldest descriptor, of a file that is still at its path if there is one."""
        most = min(MOST_HELD, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        holding = [opened for opened in list(self._opened.values()) if opened.descriptor]
        if len(holding) >= max(most, 1):
            reachable = (
                one
                for one in holding
                if not one.file.path.is_relative_to("/proc") and is_regular(one.file.path)
            )
            next(reachable, holding[0]).descriptor = None


def _reach(process: str, path: str, start: int, end: int, inode: int) -> ObjectFile | None:
    if path == "[vdso]":
        is_64_bit = start >= 1 << 32
        own = running_kernel.own_vdso() if is_64_bit else None
        return own[0] if own else None
    if not inode:
        return None
    for route in f"{process}/root{path}", f"{process}/map_files/{start:x}-{end:x}":
        with skipping(route):
            if (status := Path(route).stat()).st_ino == inode:
                is_ours_too = is_regular(path) and os.path.samestat(status, Path(path).stat())
                return open_object(path if is_ours_too else route)
    return None


class LiveModules:
    """Holds the modules of one space, so that names outlast their files. Any thread may call."""

    def __init__(self, table: ModuleTable, boot: Boot) -> None:
        self.table, self.boot = table, boot
        self._by_file: dict[_FileKey, OpenModule] = {}
        self._by_region: dict[tuple[int, bool], tuple[Region, Target]] = {}

    def copy(self, boot: Boot | None = None) -> "LiveModules":
        """With a `boot`, each region is opened again, as the kernel's names may differ."""
        twin = LiveModules(self.table, boot or self.boot)
        twin._by_file = self._by_file.copy()
        if boot is None:
            twin._by_region = self._by_region.copy()
        return twin

    def keeping(self, regions: Regions) -> "LiveModules":
        """With only the files that these regions show."""
        kept, files = LiveModules(self.table, self.boot), {r.mapping.file for r in regions.items}
        kept._by_file = {key: one for key, one in self._by_file.copy().items() if key[0] in files}
        return kept

    def target_at(self, regions: Regions, number: int, *, lines: bool) -> Target:
        region = regions.items[number]
        known_region, target = self._by_region.get((number, lines), (None, None))
        if target and known_region is region:
            return target
        mappings, is_transient = [region.mapping], False
        if (module := self.held(mappings, lines=lines)) is None:
            transient, opener = TransientErrors(), LiveOpener(self, lines=lines)
            module = opener.open(Evidence(region.mapping.file, mappings, self.boot.system))
            for warning in opener.warnings:
                _log.warning("%s", warning)
            is_transient = transient.occurred
        target = target_in(region, module, self.table.settings)
        if not is_transient:
            _keep(self._by_region, (number, lines), (region, target))
        return target

    def held(self, mappings: Sequence[Mapping], *, lines: bool) -> OpenModule | None:
        """For mappings of one file. One that is not proven must fit them too."""
        module = self._by_file.get(self._key(mappings, lines))
        if module and module.binary and module.record.trust not in PROVEN:
            return module if shows_code(module.binary.file, mappings) else None
        return module

    def hold(self, mappings: Sequence[Mapping], module: OpenModule, *, lines: bool) -> None:
        _keep(self._by_file, self._key(mappings, lines), module)

    def _key(self, mappings: Sequence[Mapping], lines: bool) -> _FileKey:
        recorded = mappings[0].file
        by_hand = mapped_by_hand(self.table.settings.maps, recorded, mappings)
        return recorded, by_hand, mappings[0].offset_in_zip, lines


class LiveOpener(Opener):
    """Judges files as a recording's are judged, unless the space already holds them."""

    is_for_recording = False

    def __init__(self, modules: LiveModules, *, lines: bool) -> None:
        super().__init__(modules.table, modules.boot, lines=lines)
        self._modules = modules

    def open(self, evidence: Evidence) -> OpenModule:
        held = self._modules.held(evidence.mappings, lines=self.lines)
        if held and not _is_to_be_judged_again(held, evidence):
            return held
        transient = TransientErrors()
        # A profiler may add the mappings of a file's data too.
        module = super().open(replace(evidence, maps_only_code=False, is_path_given=True))
        if module.binary and evidence.recorded.kind is Kind.FILE and not transient.occurred:
            self._modules.hold(evidence.mappings, module, lines=self.lines)
        return module


def _is_to_be_judged_again(held: OpenModule, evidence: Evidence) -> bool:
    """A file that is not proven is judged by new samples, as long as it can still be read."""
    has_samples = len(evidence.return_addresses) or len(evidence.sampled_addresses)
    if has_samples and held.binary and held.record.trust not in PROVEN:
        with skipping(held.binary.file.path):
            held.binary.file.read(0, 1)
            return True
    return False


def _keep(kept: dict[Any, Any], key: Hashable, value: object) -> None:
    if len(kept) >= MOST_KEPT:
        for oldest in list(kept)[: MOST_KEPT // 4]:
            kept.pop(oldest, None)
    kept[key] = value
