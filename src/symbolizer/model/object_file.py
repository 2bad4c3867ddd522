"""A binary or debug file, whatever its format: its bytes, segments, sections, symbols and id."""

import os
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from pathlib import Path
from typing import NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from symbolizer.columns.arrays import U8, U64
from symbolizer.errors import FileError, blame
from symbolizer.files import Descriptor, FileStamp
from symbolizer.locks import ForkSafeLock, lazy_property
from symbolizer.model.changes import RecordedFile
from symbolizer.model.status import Trust
from symbolizer.native.symbols import FunctionSymbols as FunctionSymbols
from symbolizer.settings import Settings

HEAD_SIZE = 8192
"""So much is read as a file is opened, and kept: the headers of any file, and all of a tiny one."""
_CHANGED = "the file changed while it was in use"

_known: "weakref.WeakValueDictionary[Hashable, OnDisk]" = weakref.WeakValueDictionary()
_holding = ForkSafeLock()


class OnDisk:
    """One state of a file, whatever paths lead to it.

    It is opened anew for each read, so that no descriptor stays in use unless someone holds one.
    It is never mapped: touching a mapping of a file that was cut short kills the process.
    """

    def __init__(self, path: Path, status: os.stat_result, head: bytes) -> None:
        self.stamp, self.changed_ns = FileStamp.of(status), status.st_ctime_ns
        self.size, self.head = status.st_size, head
        self._first_path = self._newest_path = path
        self._held: weakref.ref[Descriptor] | None = None

    @classmethod
    def at(cls, path: Path, status: os.stat_result, head: bytes) -> "OnDisk":
        """Any write to a file changes its ctime. Its first bytes tell more where that is coarse."""
        new = cls(path, status, head)
        content = _known.setdefault((new.stamp, new.changed_ns, head), new)
        content._newest_path = path
        return content

    def hold(self) -> Descriptor:
        """Keep the file readable for as long as the answer is referenced."""
        opened = self._open()
        with _holding:  # Another thread may have begun to hold it meanwhile.
            descriptor = (self._held and self._held()) or opened
            self._held = weakref.ref(descriptor)
        return descriptor

    def read(self, offset: int, size: int) -> U8:
        """Bytes that lie within `self.size`."""
        if offset + size <= len(self.head):
            return np.frombuffer(self.head, np.uint8, size, offset)
        data, descriptor, filled = np.empty(size, np.uint8), self._open(), 0
        with blame(self._newest_path):
            while filled < size:
                count = os.preadv(descriptor.number, [data.data[filled:]], offset + filled)
                if not count:
                    raise FileError(self._newest_path, _CHANGED)
                filled += count
        self.check(descriptor)
        return data

    def check(self, descriptor: Descriptor) -> None:
        """Raises `FileError` if the file that was opened has been written to."""
        with blame(self._newest_path):
            if FileStamp.of(os.fstat(descriptor.number)) != self.stamp:
                raise FileError(self._newest_path, _CHANGED)

    def _open(self) -> Descriptor:
        if self._held and (held := self._held()):
            return held
        if self._first_path != self._newest_path:
            with suppress(FileError):
                return self._open_at(self._first_path)
        return self._open_at(self._newest_path)

    def _open_at(self, path: Path) -> Descriptor:
        descriptor = Descriptor(path)
        self.check(descriptor)
        return descriptor


@dataclass(frozen=True, eq=False, repr=False)
class InMemory:
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    @property
    def head(self) -> bytes:
        return self.data[:HEAD_SIZE]

    def read(self, offset: int, size: int) -> U8:
        return np.frombuffer(self.data, np.uint8, size, offset)


Content: TypeAlias = OnDisk | InMemory


LARGEST_SECTION = 2 << 30
NO_BYTES: U8 = np.empty(0, np.uint8)
_CHUNK_SIZE = 1 << 22


class Processor(Enum):
    X86 = auto()
    X86_64 = auto()
    ARM = auto()
    AARCH64 = auto()
    RISCV = auto()
    MIPS = auto()
    POWERPC = auto()
    POWERPC64 = auto()
    S390 = auto()
    OTHER = auto()


class Linking(Enum):
    FIXED = auto()
    """A program that runs only at its link-time addresses."""
    MOVABLE = auto()
    """A library, or a position-independent program."""
    UNLINKED = auto()
    """An object file, as a kernel module is. Its sections have no addresses until `placed`."""


class Binding(IntEnum):
    LOCAL = 0
    GLOBAL = 1
    WEAK = 2


class Segment(NamedTuple):
    """A part of the file that a loader maps. Its address is a link-time one."""

    offset: int
    address: int
    file_size: int
    memory_size: int
    align: int
    is_code: bool


class Section(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def address(self) -> int: ...
    @property
    def offset(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def is_code(self) -> bool: ...


class FileLink(NamedTuple):
    """A file that another one names, with its CRC or id."""

    path: str
    check: bytes


class DebugLinks(NamedTuple):
    debug_file: FileLink | None = None
    supplement: FileLink | None = None
    """The file into which dwz moved part of the DWARF."""
    own_checksum: bytes | None = None
    """If this file is such a supplement, what DWARF 5 links to it by."""


@dataclass(frozen=True, eq=False, repr=False)
class ObjectFile:
    """`objects.open_object` makes one. Parts are read on first use, and raise `FileError`.

    As it stands here, it is a file with no code, sections or id. A format overrides what it has.
    """

    path: Path
    content: Content
    processor: Processor = Processor.OTHER
    word_size: int = 8
    order: str = "<"
    """`<` or `>`, for struct and numpy."""
    linking: Linking = Linking.MOVABLE
    entry: int = 0

    @classmethod
    def parse(cls, path: Path, content: Content) -> Self | None:
        """None if the content is of another format."""
        raise NotImplementedError

    # The file itself, which is alike for all formats.

    @property
    def size(self) -> int:
        return self.content.size

    @property
    def stamp(self) -> FileStamp | None:
        """None for an image in memory."""
        return self.content.stamp if isinstance(self.content, OnDisk) else None

    @property
    def identity(self) -> Hashable:
        """Equal for two that are sure to give the same names, whatever their paths."""
        if isinstance(self.content, OnDisk):
            return self.content
        return self.path, self.build_id or self

    def hold(self) -> Descriptor | None:
        """Keep it readable for as long as the answer is referenced, though its paths go."""
        return self.content.hold() if isinstance(self.content, OnDisk) else None

    def read(self, offset: int, size: int, what: str = "a section") -> U8:
        """The bytes at a file offset. `what` names them in an error."""
        if offset + size > self.content.size:
            raise FileError(self.path, f"cut short or damaged: {what} lies past the end")
        if size > LARGEST_SECTION:
            raise FileError(self.path, f"{what} is larger than the limit of 2 GiB")
        return self.content.read(offset, size)

    def chunks(self) -> Iterator[U8]:
        """All of the file, a piece at a time."""
        for offset in range(0, self.size, _CHUNK_SIZE):
            yield self.read(offset, min(_CHUNK_SIZE, self.size - offset))

    # What a file of names has.

    @lazy_property
    def build_id(self) -> bytes | None:
        return None

    @property
    def has_symbol_table(self) -> bool:
        """Whether it lists local functions too, and so is not stripped."""
        return False

    @property
    def has_dwarf(self) -> bool:
        return False

    @property
    def has_lines(self) -> bool:
        return self.has_dwarf

    @lazy_property
    def debug_links(self) -> DebugLinks:
        return DebugLinks()

    def functions(self) -> list[FunctionSymbols]:
        """Those of each symbol table."""
        return []

    def variables(self) -> list[FunctionSymbols]:
        """The same for data, but for what each thread has a copy of."""
        return []

    def address_of(self, symbol: str) -> int | None:
        return None

    # What a file that runs has too.

    @lazy_property
    def has_code(self) -> bool:
        """False for a separate debug file, whose code and file offsets are gone."""
        return False

    @lazy_property
    def system(self) -> str | None:
        """`linux` or `freebsd`, if the file says which it was built for."""
        return None

    @property
    def is_dynamic(self) -> bool:
        return False

    @lazy_property
    def interpreter(self) -> str | None:
        return None

    @lazy_property
    def soname(self) -> str | None:
        """The name by which programs ask for this library."""
        return None

    def placed(self, system: str) -> Self:
        """An unlinked file as that system lays it out, from address 0; any other as it is."""
        return self

    def placed_like(self, other: "ObjectFile") -> Self:
        """The debug file of an unlinked file, with its sections where that one's were put."""
        return self

    @lazy_property
    def segments(self) -> Sequence[Segment]:
        return ()

    @lazy_property
    def code_segments(self) -> Sequence[Segment]:
        return tuple(segment for segment in self.segments if segment.is_code)

    def bytes_at(self, link_address: int, size: int) -> U8:
        """Up to `size` loaded bytes; fewer where the segment ends."""
        for segment in self.segments:
            if 0 <= (skipped := link_address - segment.address) < segment.file_size:
                return self.read(segment.offset + skipped, min(size, segment.file_size - skipped))
        return NO_BYTES

    @lazy_property
    def sections(self) -> Sequence[Section]:
        return ()

    def section(self, name: str) -> Section | None:
        """The section of this name, if its bytes are in this file."""
        return None

    def section_bytes(self, name: str) -> U8:
        """Decompressed; empty if there is no such section."""
        return NO_BYTES

    def function_starts(self) -> U64:
        """Link-time addresses from the index of its unwind rules, which outlives `strip`."""
        return np.empty(0, np.uint64)

    def unsized_eh_frame(self) -> int | None:
        """The link-time address of `.eh_frame`, for a file that has no section for it."""
        return None


@dataclass(eq=False, repr=False)
class OpenedFile:
    """A file that is known to be the one that is mapped."""

    file: ObjectFile
    trust: Trust = Trust.ORIGINAL
    """Unless a build-id proves it."""
    descriptor: Descriptor | None = None
    """Keeps it readable, though its paths go."""


class FileFinder(Protocol):
    """For a format whose addresses only its files can place.

    A file found here is not yet believed: it is judged later, by its samples too.
    """

    settings: Settings

    def add_known_code(self, recorded: RecordedFile, code: dict[int, bytes]) -> None:
        """Instructions that ran, by their file offsets, for the file to be judged by."""

    def find(
        self,
        recorded: RecordedFile,
        start: int | None = None,
        fits: Callable[[ObjectFile], bool] | None = None,
    ) -> ObjectFile | RecordedFile:
        """The file, or else `recorded` with the reason why there is none.

        `start` is a run-time address by which the user may have chosen it. `fits` chooses among
        builds that are equally likely.
        """

    def debug_file(self, file: ObjectFile, recorded: RecordedFile) -> ObjectFile | None: ...
