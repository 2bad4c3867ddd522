"""What a recording says of loaded files, where only the files can make mappings of that."""

from dataclasses import dataclass
from typing import TypeAlias

from symbolizer.columns.arrays import I32, U32, U64
from symbolizer.columns.strings import Strings
from symbolizer.model.changes import Mapping, RecordedFile


@dataclass(frozen=True, slots=True)
class MapIn:
    """An executable segment of a file, or the kernel or a module, starts at a run-time address."""

    time: int
    pid: int
    start: int
    file: RecordedFile
    page_size: int = 4096


@dataclass(frozen=True, slots=True)
class Launch:
    """A process runs a new program, which the kernel loads along with its run-time linker."""

    time: int
    pid: int
    address: int
    """With a `bias`, where the linker's image starts. Without, the first instruction to run."""
    file: RecordedFile
    bias: int | None = None
    """The program's. Before FreeBSD 14 it was not logged."""
    page_size: int = 4096


@dataclass(frozen=True, eq=False)
class NamedAddresses:
    """A row for each address of one file that a text gives a name."""

    address: U64
    """As printed."""
    pid: I32
    name: Strings
    offset: U32
    """How far into its function the address lies, or `NONE`."""


@dataclass(frozen=True, eq=False)
class Printed:
    """Text puts addresses in a file, but not whether they are file offsets or run-time ones.

    Until that is known, their sites are tied to one mapping, which shows the file from address 0.
    """

    pinned: int
    """That mapping's place in `Profile.pinned`."""
    are_offsets: bool | None
    """None unless the text leaves no doubt."""
    named: NamedAddresses
    mappings: tuple[Mapping, ...]
    """Those of this file that the text lists."""


Load: TypeAlias = MapIn | Launch | Printed
