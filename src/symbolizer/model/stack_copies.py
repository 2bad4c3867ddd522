"""The registers and stack bytes that `--call-graph dwarf` records instead of call chains."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

from symbolizer.columns.arrays import U32, U64, Mask
from symbolizer.native.captures import Captures


class Cut(IntEnum):
    """Why an unwound stack ends where it does. The frames that it has are right in every case."""

    COMPLETE = 0
    """It reaches the thread's first function."""
    SHORT_COPY = 1
    """The copy of the stack ran out. `--call-graph dwarf,65528` copies the most that perf can."""
    NO_COPY = 2
    """No copy could hold the rest: it was on a page not in memory, on another stack, or popped."""
    MISSING_FILE = 3
    """The last frame's file is missing, damaged or another build."""
    NO_RULES = 4
    """The last frame's code has no call frame information, and keeps no frame pointer."""
    BAD_FRAME = 5
    """The last frame's rules lead to no caller: to where no code can be, or round in a loop."""
    UNSUPPORTED = 6
    """The process is neither x86-64 nor aarch64, as a 32-bit one, or its registers are missing."""
    TOO_DEEP = 7
    """The stack has more frames than the limit."""
    UNMAPPED = 8
    """It leads to an address that an address space lacks, as in a library not added yet."""


class StackCopies(Protocol):
    """They are too large to keep, so a reader gives the means to stream them.

    The link registers that complete aarch64's call chains come the same way.
    """

    @property
    def repeated(self) -> U32:
        """The last samples are waits with the stacks of these samples, or with none for `NONE`."""

    def __len__(self) -> int:
        """How many samples have one."""

    def captures(self) -> Iterator[Captures]:
        """In batches, each valid until the next. A capture names its row of `Profile.samples`."""


@dataclass(frozen=True, eq=False)
class Unwound:
    """One unwound stack, innermost frame first."""

    addresses: U64
    """Run-time addresses."""
    is_return: Mask
    """Which of them follow a call. The first does not, nor one that a signal interrupted."""
    cut: Cut
    unmapped_address: int | None = None
    """With `Cut.UNMAPPED`, the run-time address that no mapping holds."""

    @property
    def lookup_addresses(self) -> U64:
        """The addresses to name: each return address minus 1."""
        return self.addresses - self.is_return

    def __len__(self) -> int:
        return len(self.addresses)
