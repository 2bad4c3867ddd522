"""The program whose stacks are known, and views of unwound recordings."""

import struct
from itertools import pairwise
from typing import NamedTuple

import symbolizer
from symbolizer.model.profile import Cut
from tests.support.perf_data import PRECISE, StackCopyData
from tests.support.tools import PROGRAMS, run

SOURCES = PROGRAMS / "unwind"
DWARF = ("--call-graph", "dwarf,16384", "-F", "3000")
ROUNDS = 20_000_000
"""Enough for a dozen samples in each call of `spin`."""

SIGNAL_STACK = ("main", "interrupted", "faults_at_entry", "restorer", "handler", "spin")
LIBC_SIGNAL_STACK = ("main", "interrupted", "faults_at_entry", "__restore_rt", "handler", "spin")
LIBRARY_STACK = ("main", "library_entry", "spin")
LAST_STACK = ("main", "ends_with_call", "finish", "spin")
THREAD_STACK = ("thread", "spin")
TRUE_STACKS = {
    ("main", "outer", "middle", "spin"),
    ("main", "with_alloca", "middle", "spin"),
    ("main", "realigned", "spin"),
    ("main", *["recurse"] * 6, "spin"),
    ("main", "tail_callee", "spin"),
    ("main", "runs_generated_code", None, "spin"),
    ("main", "runs_generated_code", "without_rules", "spin"),
    *(SIGNAL_STACK, LIBC_SIGNAL_STACK, LIBRARY_STACK, LAST_STACK, THREAD_STACK),
}
"""Every way to `spin` in stacks.c, read from its source. Generated code has no name."""


def build_stacks(folder, *flags, compiler="gcc"):
    """stacks.c and its library, optimized and without frame pointers."""
    flags = ("-O2", "-fomit-frame-pointer", "-pthread", *flags)
    library = SOURCES / "library.c"
    if "-static" not in flags:
        shared = [flag for flag in flags if not str(flag).endswith(".c")]
        run(compiler, "-shared", "-fPIC", *shared, library, "-o", folder / "libentry.so")
        library = folder / "libentry.so"
    run(compiler, SOURCES / "stacks.c", library, *flags, "-o", folder / "stacks")
    return folder / "stacks"


class Stack(NamedTuple):
    """The columns are leaf first."""

    functions: tuple
    modules: tuple
    addresses: tuple
    is_return: tuple
    cut: Cut

    @property
    def own(self):
        """The functions from `main` or `thread` down, or else all of them, root first."""
        names = self.functions[::-1]
        return names[next((i for i, n in enumerate(names) if n in ("main", "thread")), 0) :]


def unwound(path, **options):
    """Each sample's `Stack`."""
    resolved = symbolizer.Symbolizer(**options).symbolize(path).resolved
    profile, locations = resolved.profile, resolved.locations
    found = [locations[row] for row in resolved.site_location.tolist()]
    columns = (
        [location.function for location in found],
        [location.module for location in found],
        profile.sites.address.tolist(),
        profile.sites.is_return.tolist(),
    )
    rows = (profile.stacks[row].tolist() for row in range(len(profile.stacks)))
    stacks = [[tuple(column[site] for site in row) for column in columns] for row in rows]
    return [
        Stack(*stacks[row], Cut(cut))
        for row, cut in zip(profile.samples.stack, profile.samples.cut, strict=True)
    ]


def ways_to_spin(stacks):
    """How the samples in `spin` came there."""
    return {stack.own for stack in stacks if stack.functions[:1] == ("spin",)}


def read_captures(folder, machine):
    """The registers by name, and the stack, of each capture that capture.c wrote."""
    names = StackCopyData.AARCH64
    if machine == "x86_64":
        older = ("di", "si", "bp", "bx", "dx", "ax", "cx", "sp", "ip")
        names = [f"r{name}" for name in (*range(8, 16), *older)]
    data, at = (folder / "captures").read_bytes(), 0
    while at < len(data):
        *values, size = struct.unpack_from("<34Q", data, at)
        at += 34 * 8 + size
        yield dict(zip(names, values, strict=False)), data[at - size : at]


def captures_as_recording(folder, machine, *, precise=False):
    """With `precise`, each capture has the registers and stack of the next, as PEBS gives them."""
    data = StackCopyData(machine)
    for line in (folder / "maps").read_text().splitlines():
        span, rights, offset, _, inode, *path = line.split()
        start, end = (int(number, 16) for number in span.split("-"))
        if "x" in rights and path != ["[vsyscall]"]:
            name = path[0] if path else "//anon"
            data.mmap(1, start, end - start, name, int(offset, 16), inode=int(inode))
    captures = read_captures(folder, machine)
    if precise:
        for (before, _), (registers, stack) in pairwise(captures):
            data.copy(1, registers | {"rip": before["rip"]}, stack, flags=PRECISE)
    for registers, stack in captures:
        data.copy(1, registers, stack)
    return data.write(folder / "perf.data")
