"""Registers by name, as a profiler that embeds the library has them."""

import operator
from collections import abc

from symbolizer.columns.arrays import LAST
from symbolizer.errors import UsageError
from symbolizer.native.captures import Captures, Machine

_X86_64 = {"ax": 0, "dx": 1, "cx": 2, "bx": 3, "si": 4, "di": 5, "bp": 6, "sp": 7, "ip": 16}
_DWARF_NUMBERS = {
    Machine.X86_64: _X86_64
    | {f"r{name}": number for name, number in _X86_64.items()}
    | {f"r{number}": number for number in range(8, 16)}
    | {"fp": 6, "pc": 16},
    Machine.AARCH64: {f"x{number}": number for number in range(31)}
    | {"fp": 29, "lr": 30, "sp": 31, "pc": 32, "vg": 46},
}


def capture_of(
    machine: str | None,
    registers: abc.Mapping[str, int],
    stack: bytes | bytearray | memoryview,
    stack_start: int | None,
) -> Captures:
    """The stack's bytes start at run-time address `stack_start`, or else at the stack pointer.

    Without `machine`, the registers' names tell it. Those that no rule can use are ignored.
    """
    named = {name.lower(): value for name, value in registers.items()}
    if machine is None:
        machine = "x86_64" if named.keys() & {"rip", "ip", "rsp", "rbp"} else "aarch64"
    kind = Machine.named(machine)
    if (numbers := _DWARF_NUMBERS.get(kind)) is None:
        raise UsageError(f"cannot unwind on {machine}; the machines are x86_64 and aarch64")
    values = {numbers[name]: _word(named[name], name) for name in named.keys() & numbers.keys()}
    if not values.keys() >= {numbers["pc"], numbers["sp"]}:
        raise UsageError("the registers must include rip and rsp, or on aarch64 pc and sp")
    start = values[numbers["sp"]] if stack_start is None else _word(stack_start, "stack_start")
    return Captures.single(kind, values, memoryview(stack), start)


def _word(value: int, name: str) -> int:
    """ptrace and ucontext_t give registers as signed numbers."""
    if not -(1 << 63) <= (number := operator.index(value)) <= LAST:
        raise UsageError(f"{name} is {number}, which does not fit in 64 bits")
    return number & LAST
