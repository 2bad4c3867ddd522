"""Opening untrusted paths, and writing files whole or not at all."""

import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

from symbolizer.errors import FileError, blame

StrPath: TypeAlias = str | os.PathLike[str]
_SECOND = 10**9


def is_regular(path: StrPath) -> bool:
    """Unlike `Path.is_file`, never raises, whatever the path and its permissions."""
    return os.path.isfile(path)  # noqa: PTH113


def open_regular(path: StrPath) -> BufferedReader:
    """Open a path that a recording names. A device or pipe could block, so it is refused."""
    return open(_open_regular(path), "rb")


def remove_tree(folder: StrPath, *, ignore_errors: bool = True) -> None:
    from shutil import rmtree  # with it come all the codecs

    rmtree(folder, ignore_errors=ignore_errors)


def _open_regular(path: StrPath) -> int:
    with blame(path):
        if "\0" in os.fspath(path) or not stat.S_ISREG(os.stat(path).st_mode):  # noqa: PTH116
            raise FileError(path, "not a regular file")
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


@contextmanager
def atomic_output(path: StrPath) -> Iterator[BinaryIO]:
    """Write to a file that takes the name `path` only once the block has ended well."""
    with blame(path):
        if Path(path).exists() and not Path(path).is_file():
            with Path(path).open("wb") as device:
                yield device
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.part")
        try:
            with _open_draft(draft) as stream:
                yield stream
                stream.flush()
                if not draft.exists():
                    _name_draft(stream, draft)
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _open_draft(draft: Path) -> BinaryIO:
    # A file with no name vanishes even when the process is killed. Not every file system has them.
    if sys.platform == "linux" and Path("/proc/self/fd").is_dir():
        try:
            return os.fdopen(os.open(draft.parent, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
        except OSError:
            pass
    return draft.open("x+b")


def _name_draft(stream: BinaryIO, draft: Path) -> None:
    descriptors = os.open("/proc/self/fd", os.O_RDONLY)
    try:
        os.link(str(stream.fileno()), draft, src_dir_fd=descriptors)
    finally:
        os.close(descriptors)


class FileStamp(NamedTuple):
    """What tells one state of a file from another."""

    device: int
    inode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "FileStamp":
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


class Descriptor:
    """An open regular file, closed once nothing refers to this. A reader thus never loses it."""

    number = -1

    def __init__(self, path: StrPath) -> None:
        self.number = _open_regular(path)

    @classmethod
    def duplicate(cls, number: int) -> "Descriptor":
        descriptor = cls.__new__(cls)
        descriptor.number = os.dup(number)
        return descriptor

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.number >= 0:
            close(self.number)


def version_of(status: os.stat_result) -> str:
    """Any write changes it, even one that puts the old size and modification time back."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def unsettled_seconds(status: os.stat_result) -> float:
    """For how long a write could still leave a file's times as they are, since they tick."""
    tick = _SECOND // 50 if status.st_ctime_ns % _SECOND else 2 * _SECOND
    return min(max(status.st_ctime_ns + tick - time.time_ns(), 0), tick) / _SECOND


class FileWatch:
    """Tells whether any of some paths has been written to, replaced, created or removed."""

    __slots__ = ("_versions", "is_reliable")

    def __init__(self) -> None:
        self._versions: dict[str, str | None] = {}
        self.is_reliable = True

    def add(self, path: StrPath) -> None:
        """Call it before reading the file."""
        status = _status_of(name := os.fspath(path))
        self._versions.setdefault(name, version_of(status) if status else None)
        if status and unsettled_seconds(status):
            self.give_up()

    def give_up(self) -> None:
        """For a change that it would not see."""
        self.is_reliable = False

    def is_unchanged(self) -> bool:
        for name, version in self._versions.copy().items():
            status = _status_of(name)
            if (version_of(status) if status else None) != version:
                return False
        return self.is_reliable


def _status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
