"""What happened to the address spaces of a recording. Addresses are run-time ones."""

import re
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from symbolizer.columns.arrays import LAST
from symbolizer.files import FileStamp
from symbolizer.model.build_ids import BAZEL_GO_ID
from symbolizer.model.provenance import Attempt
from symbolizer.model.status import Status
from symbolizer.native.timeline import inherited_from

if TYPE_CHECKING:
    from symbolizer.model.object_file import OpenedFile

KERNEL_PATH = "[kernel.kallsyms]"
KERNEL_MODULE_NAME = re.compile(r"\[.*\]|.*\.ko(\.(gz|xz|zst))?")
DELETED = " (deleted)"
_ZIP_ENDS = (".apk", ".jar", ".zip")
_ANONYMOUS = ("//anon", "/dev/zero", "/anon_hugepage", "/memfd:", "/SYSV", "/dev/ashmem", "[")


class Kind(StrEnum):
    FILE = "file"
    ANONYMOUS = "anonymous"
    """Memory that no file on disk backs, where JITs put their code."""
    VDSO = "vdso"
    KERNEL = "kernel"
    """A Linux kernel. FreeBSD's, and its modules, are files like any other."""
    KERNEL_MODULE = "kernel-module"


def kind_of_user_path(path: str) -> Kind:
    if (path and not path.startswith(_ANONYMOUS)) or path in ("[vsyscall]", "[vectors]"):
        return Kind.FILE
    return Kind.VDSO if path.startswith("[vdso") else Kind.ANONYMOUS


class RecordedFile(NamedTuple):
    """What a recording knows of something that was mapped."""

    path: str
    kind: Kind = Kind.FILE
    build_id: bytes | None = None
    padded_id: bool = False
    """The id's length was not recorded, so zeros at its end may be padding."""
    inode: tuple[int, ...] = ()
    """The device's two numbers, the inode's and, if known, its generation.

    It tells apart two files that had one path, and means nothing on another machine.
    """
    refusal: tuple[Status, tuple[Attempt, ...]] | None = None
    """Set if no file may name it: the status of its addresses, and what was tried."""
    stamp: FileStamp | None = None
    """In a live address space, the state of what lay at `path` when it was mapped."""
    opened: "OpenedFile | None" = None
    """In a live address space, the file itself, where it is known."""
    other_ids: tuple[bytes, ...] = ()
    """Go's id and the hash, from an agent. Without a GNU id, the first is `build_id` too."""
    first_module: tuple[str, bytes] | None = None
    """For a kernel module whose id is lost, the path and the build-id of another of its kernel."""

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordedFile, tuple(self._replace(opened=None))

    def refused(self, status: Status, *tried: Attempt) -> "RecordedFile":
        return self._replace(refusal=(status, tried))

    @classmethod
    def of_user_path(cls, path: str) -> "RecordedFile":
        """A mapping in a process, by the name that Linux gives it."""
        return cls(path, kind_of_user_path(path))

    @classmethod
    def of_kernel_path(cls, path: str) -> "RecordedFile":
        """A mapping of Linux itself or of a module, by the name that perf gives it."""
        if path.startswith(KERNEL_PATH):
            return cls(KERNEL_PATH, Kind.KERNEL)
        return cls(path, Kind.KERNEL_MODULE)

    @property
    def may_be_binary(self) -> bool:
        """A memfd usually holds a JIT's code, but binaries are run from them too."""
        return self.kind is not Kind.ANONYMOUS or self.path.startswith("/memfd:")

    @property
    def likely_id(self) -> bytes | None:
        """Without the zeros that old perf pads an id of 8 or 16 bytes with."""
        if not self.padded_id:
            return self.build_id
        usual = [one for one in self.possible_ids if len(one) in (8, 16)]
        return usual[-1] if usual else self.build_id

    @property
    def possible_ids(self) -> tuple[bytes, ...]:
        """The build-ids that the recorded one may stand for, longest first, and `other_ids`."""
        if (recorded := self.build_id) is None:
            return ()
        if recorded == BAZEL_GO_ID:
            return self.other_ids
        if not self.padded_id:
            return tuple(dict.fromkeys([recorded, *self.other_ids])) if recorded else ()
        shortest = len(recorded.rstrip(b"\0"))
        return tuple(recorded[:size] for size in range(len(recorded), max(shortest, 1) - 1, -1))


class Mapping(NamedTuple):
    """Code appears at `start` up to `end`, over whatever was there."""

    time: int
    pid: int
    start: int
    end: int
    file: RecordedFile
    offset: int = 0
    """The file offset of `start`."""
    bias: int | None = None
    """Run-time minus link-time address, where that is known and `offset` is not."""
    has_lost_bias: bool = False
    """It stands for a file that only its own samples can place; see `FormatHooks`."""

    @property
    def offset_in_zip(self) -> int:
        """Tells apart the libraries that are mapped out of one zip file. Otherwise it is 0."""
        is_zip = self.file.path.removesuffix(DELETED).lower().endswith(_ZIP_ENDS)
        return self.offset if is_zip else 0


class Unmap(NamedTuple):
    time: int
    pid: int
    start: int
    end: int


class Fork(NamedTuple):
    """Process `pid` begins, with what `parent` has mapped."""

    time: int
    pid: int
    parent: int


class Exec(NamedTuple):
    """All of a process's mappings go."""

    time: int
    pid: int


class CodeSymbol(NamedTuple):
    """The recording itself names generated code, as it does BPF programs. No name removes it."""

    time: int
    pid: int
    start: int
    end: int
    name: str | None


Change: TypeAlias = Mapping | Unmap | Fork | Exec | CodeSymbol


def timeline_write(change: Change, value: int) -> tuple[int, ...] | None:
    """A row of `native.timeline.WRITE`, or None if the change covers no address."""
    if isinstance(change, (Fork, Exec)):
        value = inherited_from(change.parent) if isinstance(change, Fork) else 0
        return change.time, 0, LAST, change.pid, value
    last = change.end - 1 if change.end <= LAST else LAST
    return (change.time, change.start, last, change.pid, value) if change.start <= last else None


def kernel_anchor(path: str, offset: int) -> tuple[str, int] | None:
    """perf ends the kernel's name with a symbol, and gives that symbol's address as the offset."""
    symbol = path.removeprefix(KERNEL_PATH)
    return (symbol, offset) if symbol and offset else None
