"""What a text says of the addresses in one file. Only the file can make mappings of that."""

from dataclasses import dataclass

from symbolizer.columns.arrays import I32, U32, U64
from symbolizer.columns.strings import Strings
from symbolizer.model.changes import Mapping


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
