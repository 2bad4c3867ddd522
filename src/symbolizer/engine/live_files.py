"""Notes a file as it is mapped into a live address space. It is read only at the first lookup."""

import os
import resource
import weakref
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

from symbolizer.engine.layers import KERNEL_START
from symbolizer.errors import skipping
from symbolizer.files import FileStamp, is_regular
from symbolizer.locks import ForkSafeLock
from symbolizer.model.changes import KERNEL_MODULE_NAME, KERNEL_PATH, Kind, RecordedFile
from symbolizer.model.object_file import ObjectFile, OpenedFile
from symbolizer.model.profile import System
from symbolizer.modules.path_history import PathHistory
from symbolizer.objects import open_object
from symbolizer.sources import running_kernel

MOST_HELD = 256
"""Descriptors that one Symbolizer keeps for running processes; at most a quarter of the limit."""


def file_at(path: str, start: int, build_id: bytes | None = None) -> RecordedFile:
    """For a path and the run-time address at which it is mapped."""
    in_kernel = start >= KERNEL_START and path != "[vsyscall]"
    if in_kernel and (path.startswith(KERNEL_PATH) or KERNEL_MODULE_NAME.fullmatch(path)):
        return RecordedFile.of_kernel_path(path)._replace(build_id=build_id)
    recorded = RecordedFile(path) if build_id and not path else RecordedFile.of_user_path(path)
    if build_id or recorded.kind is not Kind.FILE:
        return recorded._replace(build_id=build_id)
    return stamped(recorded)


def stamped(recorded: RecordedFile) -> RecordedFile:
    """With the state of what lies at its path now, so that a later replacement is refused."""
    with suppress(OSError, ValueError):
        status = os.stat(recorded.path)  # noqa: PTH116 (for speed)
        return recorded._replace(stamp=FileStamp.of(status))
    return recorded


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
