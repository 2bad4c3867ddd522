"""A binary or debug file as all but `elf` sees it: segments, sections, symbols and an id."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np

from symbolizer.columns.arrays import LAST, U8, U64, Indexes
from symbolizer.columns.strings import Strings
from symbolizer.files import Descriptor, FileStamp
from symbolizer.model.changes import RecordedFile

if TYPE_CHECKING:
    from symbolizer.native.paged import SectionBytes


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


@dataclass(frozen=True, eq=False)
class FunctionSymbols:
    """Symbols that may name code, at link-time addresses."""

    start: U64
    size: U64
    reach: U64
    """The last address that a sizeless symbol may stretch to."""
    binding: U8
    names: Strings

    @classmethod
    def concatenate(cls, parts: Sequence["FunctionSymbols"]) -> Self:
        nothing = np.empty(0, np.uint64)
        return cls(
            np.concatenate([nothing, *(part.start for part in parts)]),
            np.concatenate([nothing, *(part.size for part in parts)]),
            np.concatenate([nothing, *(part.reach for part in parts)]),
            np.concatenate([nothing.view(np.uint8), *(part.binding for part in parts)]),
            Strings.concatenate([part.names for part in parts]),
        )

    def take(self, rows: Indexes) -> "FunctionSymbols":
        columns = self.start[rows], self.size[rows], self.reach[rows], self.binding[rows]
        return FunctionSymbols(*columns, self.names.take(rows))

    def shifted(self, shift: int) -> "FunctionSymbols":
        moved = np.uint64(shift & LAST)
        return replace(self, start=self.start + moved, reach=self.reach + moved) if shift else self


class FileLink(NamedTuple):
    """A file that another one names, with its CRC or id."""

    path: str
    check: bytes


class JittedFunction(NamedTuple):
    """All that a file of one function says of its name and place."""

    build_id: bytes
    raw_name: bytes
    offset: int
    address: int
    size: int
    has_debug_data: bool


class DebugLinks(NamedTuple):
    debug_file: FileLink | None
    supplement: FileLink | None
    """The file into which dwz moved part of the DWARF."""
    own_checksum: bytes | None
    """If this file is such a supplement, what DWARF 5 links to it by."""


class ObjectFile(Protocol):
    """`elf.open_object` makes one. Parts are read on first use, and raise `FileError`."""

    # What it is.

    @property
    def path(self) -> Path: ...
    @property
    def size(self) -> int: ...
    @property
    def stamp(self) -> FileStamp | None:
        """None for an image in memory."""

    @property
    def identity(self) -> Hashable:
        """Equal for two that are sure to give the same names, whatever their paths."""

    @property
    def build_id(self) -> bytes | None: ...
    @property
    def processor(self) -> Processor: ...
    @property
    def word_size(self) -> int: ...
    @property
    def order(self) -> str:
        """`<` or `>`, for struct and numpy."""

    @property
    def system(self) -> str | None:
        """`linux` or `freebsd`, if the file says which it was built for."""

    # How it is loaded.

    @property
    def linking(self) -> Linking: ...
    @property
    def is_dynamic(self) -> bool: ...
    @property
    def entry(self) -> int: ...
    @property
    def interpreter(self) -> str | None: ...
    @property
    def segments(self) -> Sequence[Segment]: ...
    @property
    def code_segments(self) -> Sequence[Segment]: ...
    @property
    def has_code(self) -> bool:
        """False for a separate debug file, whose code and file offsets are gone."""

    def placed(self, system: str) -> "ObjectFile":
        """An unlinked file as that system lays it out, from address 0; any other as it is."""

    def placed_like(self, other: "ObjectFile") -> "ObjectFile":
        """The debug file of an unlinked file, with its sections where that one's were put."""

    # Its bytes.

    @property
    def sections(self) -> Sequence[Section]: ...
    def section(self, name: str) -> Section | None:
        """The section of this name, if its bytes are in this file."""

    def section_bytes(self, name: str) -> U8:
        """Decompressed; empty if there is no such section."""

    def read(self, offset: int, size: int, what: str = ...) -> U8:
        """The bytes at a file offset. `what` names them in an error."""

    def hold(self) -> Descriptor | None:
        """Keep it readable for as long as the answer is referenced, though its paths go."""

    def chunks(self) -> Iterator[U8]:
        """All of the file, a piece at a time."""

    def bytes_at(self, link_address: int, size: int, *, relocated: bool = False) -> U8:
        """Up to `size` loaded bytes; fewer where the segment ends.

        `relocated` fills in the pointers, as a loader would with a bias of 0.
        """

    def has_note_of(self, owner: str) -> bool: ...

    # Its symbols.

    @property
    def has_symbol_table(self) -> bool:
        """Whether it lists local functions too, and so is not stripped."""

    def functions(self) -> list[FunctionSymbols]:
        """Those of each symbol table."""

    def stubs(self) -> list[FunctionSymbols]:
        """`name@plt`, for the stubs through which it calls other files."""

    def function_starts(self) -> U64:
        """Link-time addresses from the index of its unwind rules, which outlives `strip`."""

    def address_of(self, symbol: str) -> int | None: ...

    # Its debug data.

    @property
    def has_dwarf(self) -> bool: ...
    @property
    def debug_links(self) -> DebugLinks: ...
    def dwarf_sections(self, *, split: bool = False) -> Mapping[str, "SectionBytes"]:
        """Ready to decode, by what follows `.debug_`. With `split`, those that end in `.dwo`.

        A large one is paged, unless the file is unlinked.
        """

    @property
    def has_compressed_dwarf(self) -> bool: ...

    def unsized_eh_frame(self) -> int | None:
        """The link-time address of `.eh_frame`, for a file that has no section for it."""

    def mini_debug_info(self) -> "ObjectFile | None":
        """The symbols that Fedora's packages keep as a compressed file inside the binary."""


@dataclass(eq=False)
class OpenedFile:
    """A file that is known to be the one that is mapped."""

    file: ObjectFile
    descriptor: Descriptor | None = None
    """Keeps it readable, though its paths go."""


class FileFinder(Protocol):
    """For a format whose addresses only its files can place.

    A file found here is not yet believed: it is judged later, by its samples too.
    """

    def find(self, recorded: RecordedFile, start: int | None = None) -> ObjectFile | RecordedFile:
        """The file, or else `recorded` with the reason why there is none.

        `start` is a run-time address by which the user may have chosen it.
        """

    def debug_file(self, file: ObjectFile, recorded: RecordedFile) -> ObjectFile | None: ...
