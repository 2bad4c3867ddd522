"""Opening untrusted paths, and writing files whole or not at all."""

import os
import stat
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

from symbolizer.errors import FileError, UsageError, blame

StrPath: TypeAlias = str | os.PathLike[str]
_SECOND = 10**9
_NOT_OWNER = stat.S_IRWXG | stat.S_IRWXO
_SEARCHED_MAGICS = b"\x7fELF", b"!<arch>", b"\xed\xab\xee\xdb", b"PK\3\4"
"""Binaries, and Debian, RPM and zip packages."""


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


class Readers(NamedTuple):
    """Who may read a file, beside its owner. By default the umask decides."""

    denied: int = 0
    """The bits that its mode must not have."""
    groups: frozenset[int] = frozenset()
    """Those that alone could read a source. Any other group is denied."""

    @classmethod
    def of(cls, status: os.stat_result) -> "Readers":
        if not status.st_mode & stat.S_IRGRP:
            return PRIVATE
        if not status.st_mode & stat.S_IROTH:
            return cls(stat.S_IRWXO, frozenset([status.st_gid]))
        return cls()

    def narrowed(self, other: "Readers") -> "Readers":
        return Readers(self.denied | other.denied, self.groups | other.groups)

    def limit(self, mode: int, group: int) -> int:
        """What a file of this group may keep of a mode."""
        denied = self.denied if self.groups <= {group} else _NOT_OWNER
        return stat.S_IMODE(mode) & ~denied


ANYONE, PRIVATE = Readers(), Readers(_NOT_OWNER)


class OutputIsInput(UsageError, FileError):
    """An output that would replace a file which the run reads."""


class Inputs(NamedTuple):
    """What a run has read. Whatever is written for a user passes `output`."""

    recordings: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    """Binaries, side files and searched folders."""
    readers: Readers = ANYONE

    @classmethod
    def of_binary(cls, path: StrPath) -> "Inputs":
        """For an output that holds what this file does."""
        with blame(path):
            return cls(readers=Readers.of(Path(path).stat())).with_files([path])

    def with_files(self, paths: Iterable[StrPath]) -> "Inputs":
        return self._replace(files=self.files.union(os.fspath(path) for path in paths))

    def joined(self, *others: "Inputs") -> "Inputs":
        readers = self.readers
        for other in others:
            readers = readers.narrowed(other.readers)
        return Inputs(
            recordings=self.recordings.union(*(other.recordings for other in others)),
            files=self.files.union(*(other.files for other in others)),
            readers=readers,
        )

    def output(self, path: StrPath) -> AbstractContextManager[BinaryIO]:
        """An `atomic_output` that replaces no input, and has no more readers than they do."""
        self.refuse_to_replace(path)
        return atomic_output(path, self.readers)

    def refuse_to_replace(self, path: StrPath) -> None:
        if not (target := _status_of(os.fspath(path))) or not stat.S_ISREG(target.st_mode):
            return

        def is_among(paths: Iterable[str]) -> bool:
            statuses = filter(None, map(_status_of, paths))
            return any(os.path.samestat(target, status) for status in statuses)

        if is_among(self.recordings):
            cause = "it is the recording itself, one of the inputs"
        elif is_among(self.files) or self._is_searched(path):
            cause = "it is one of the inputs"
        else:
            return
        raise OutputIsInput(path, f"{cause}; give the output another name")

    def _is_searched(self, path: StrPath) -> bool:
        """A binary or package in a searched folder is read, even if it turns out to be no use."""
        with suppress(FileError), open_regular(path) as stream:
            if stream.read(8).startswith(_SEARCHED_MAGICS):
                folders = set(map(str, Path(path).resolve().parents))
                return not folders.isdisjoint(map(os.path.realpath, self.files))
        return False


@contextmanager
def atomic_output(path: StrPath, readers: Readers = ANYONE) -> Iterator[BinaryIO]:
    """Write to a file that takes the name `path` only once the block has ended well."""
    with blame(path):
        if Path(path).exists() and not Path(path).is_file():
            with Path(path).open("wb") as device:
                yield device
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.part")
        try:
            with _open_draft(draft, 0o666 & ~readers.denied) as stream:
                status = os.fstat(stream.fileno())
                mode = readers.limit((_status_of(str(target)) or status).st_mode, status.st_gid)
                if mode != stat.S_IMODE(status.st_mode):
                    os.fchmod(stream.fileno(), mode)
                yield stream
                stream.flush()
                if not draft.exists():
                    _name_draft(stream, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def make_private_folder(folder: Path) -> None:
    """Make it, or close one that exists to others. As XDG asks, new parents are private too."""
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(stat.S_IRWXU, exist_ok=True)
    if (mode := folder.stat().st_mode) & _NOT_OWNER:
        folder.chmod(stat.S_IMODE(mode) & ~_NOT_OWNER)


def close_cache_to_others(folder: Path, is_own: Callable[[str], object]) -> None:
    """Make a cache that exists private: whole or, if the folder serves others too, its own part."""
    with suppress(OSError):
        if (mode := folder.stat().st_mode) & _NOT_OWNER:
            entries = list(folder.iterdir())
            own = [entry for entry in entries if is_own(entry.name)]
            is_shared = own != entries or mode & stat.S_ISVTX
            for private in filter(Path.is_dir, own if is_shared else [folder]):
                make_private_folder(private)


def _open_draft(draft: Path, mode: int) -> BinaryIO:
    # A file with no name vanishes even when the process is killed. Not every file system has them.
    if sys.platform == "linux" and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(draft.parent, os.O_TMPFILE | os.O_RDWR, mode), "w+b")
    return os.fdopen(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode), "w+b")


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

    def __init__(self, path: StrPath) -> None:
        self._own(_open_regular(path))

    @classmethod
    def duplicate(cls, number: int) -> "Descriptor":
        descriptor = cls.__new__(cls)
        descriptor._own(os.dup(number))
        return descriptor

    def _own(self, number: int) -> None:
        self.number = number
        # While a `__del__` closed it, a weak reference could still give it to another thread.
        weakref.finalize(self, os.close, number).atexit = False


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
