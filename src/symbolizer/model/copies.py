"""The registers and stack bytes that `--call-graph dwarf` records instead of call chains."""

from typing import Protocol


class StackCopies(Protocol):
    def __len__(self) -> int: ...
