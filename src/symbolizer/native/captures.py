"""Registers and stack bytes, in the form that the C unwinder takes."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple, Self

from symbolizer.columns.arrays import Buffer
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import pointer


class Machine(IntEnum):
    OTHER = lib.SYM_OTHER_MACHINE
    X86_64 = lib.SYM_X86_64
    AARCH64 = lib.SYM_AARCH64

    @classmethod
    def named(cls, name: str) -> "Machine":
        """By the name that `uname -m` prints, on Linux or another system."""
        x86_64 = dict.fromkeys(("x86_64", "x86-64", "amd64"), cls.X86_64)
        aarch64 = dict.fromkeys(("aarch64", "aarch64_be", "arm64"), cls.AARCH64)
        return (x86_64 | aarch64).get(name.lower(), cls.OTHER)


class Captures(NamedTuple):
    """An array of `sym_capture`."""

    c: Any
    length: int
    owners: object
    """Keeps alive the array, and the bytes that it points into."""

    @classmethod
    def single(
        cls, machine: Machine, registers: Mapping[int, int], stack: Buffer, stack_start: int
    ) -> Self:
        """From registers by DWARF number, and little-endian bytes from a run-time address."""
        capture, lent = ffi.new("sym_capture *"), pointer(stack)
        for number, value in registers.items():
            capture.registers[number] = value
            capture.known |= 1 << number
        capture.stack, capture.stack_size, capture.stack_start = lent, len(lent), stack_start
        capture.machine = machine
        return cls(capture, 1, lent)
