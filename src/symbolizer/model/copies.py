"""The registers and stack bytes that `--call-graph dwarf` records instead of call chains."""

from enum import IntEnum
from typing import Protocol


class Cut(IntEnum):
    """Why an unwound stack ends where it does. The frames that it has are right in every case."""

    COMPLETE = 0
    """It reaches the thread's first function."""
    SHORT_COPY = 1
    """The copy of the stack ran out. `--call-graph dwarf,65528` copies the most that perf can."""
    NO_COPY = 2
    """The kernel could copy none of the stack, as during exec, exit or a fault on the stack."""
    MISSING_FILE = 3
    """The last frame's file is missing, damaged or another build."""
    NO_RULES = 4
    """The last frame's code has no call frame information, and keeps no frame pointer."""
    BAD_FRAME = 5
    """The last frame's rules lead to no caller: to unmapped memory, or round in a loop."""
    UNSUPPORTED = 6
    """The process is neither x86-64 nor aarch64, as a 32-bit one, or its registers are missing."""
    TOO_DEEP = 7
    """The stack has more frames than the limit."""


class StackCopies(Protocol):
    def __len__(self) -> int: ...
