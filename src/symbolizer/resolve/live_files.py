"""Notes a file as it is mapped into a live address space. It is read only at the first lookup."""

import os
from contextlib import suppress
from pathlib import Path

from symbolizer.elf import open_object
from symbolizer.errors import FileError
from symbolizer.files import FileStamp
from symbolizer.model.changes import KERNEL_MODULE_NAME, KERNEL_PATH, Kind, RecordedFile
from symbolizer.resolve.layers import KERNEL_START
from symbolizer.sources import running_kernel


def file_at(path: str, start: int, build_id: bytes | None = None) -> RecordedFile:
    """For a path and the run-time address at which it is mapped."""
    in_kernel = start >= KERNEL_START and path != "[vsyscall]"
    if in_kernel and (path.startswith(KERNEL_PATH) or KERNEL_MODULE_NAME.fullmatch(path)):
        return RecordedFile.of_kernel_path(path)._replace(build_id=build_id)
    recorded = RecordedFile.of_user_path(path)
    if build_id or recorded.kind is not Kind.FILE:
        return recorded._replace(build_id=build_id)
    with suppress(OSError, ValueError):
        return recorded._replace(stamp=FileStamp.of(os.stat(path)))  # noqa: PTH116 (for speed)
    return recorded


def running_file(process: str, path: str, start: int, end: int, inode: int) -> RecordedFile:
    """The files of a running process are reached through /proc, deleted or in a container."""
    file = None
    if path == "[vdso]" and start >> 32 and (own := running_kernel.own_vdso()):
        file = own[0]
    for route in (f"{process}/root{path}", f"{process}/map_files/{start:x}-{end:x}"):
        with suppress(OSError, FileError):
            if not file and inode and Path(route).stat().st_ino == inode:
                file = open_object(route)
    with suppress(FileError):
        if file:
            return RecordedFile.of_user_path(path)._replace(build_id=file.build_id, opened=file)
    return file_at(path, start)
