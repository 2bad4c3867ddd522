"""Our name for each frame beside the one that the guest's `perf script` printed.

Each difference needs a reason that the guest's own files bear out.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from symbolizer import Result
from symbolizer.columns.arrays import NONE

_SAMPLE = re.compile(r"^ *(\d+) +(\d+)\.(\d+): *\n((?:\t.*\n)*)", re.MULTILINE)
_FRAME = re.compile(r"\t *(\w+) (.*?)(?:\+0x(\w+))? \((.*)\)\n")
_LINK_REGISTER = 30


class Reason(StrEnum):
    ALIAS = "another symbol at the same address"
    LABEL = "perf gives a label within the function, as kallsyms has no sizes"
    MISPLACED = "perf misplaces a module's sections; kallsyms agrees with us"
    BPF = "perf takes the BPF program for part of a module"
    DEBUG_FILE = "we have a debug file, or name a stub"
    EXEC = "perf keeps the mappings that exec has removed"
    TRAMPOLINE = "perf's unwinder names the byte before a signal trampoline"
    NO_CALLER = "the second frame is whatever register 14 held, here a function's address"
    STALE_LINK = "perf adds the link register, though the function has saved it"
    GUESSED_LINK = "perf adds the link register, though no rule says that it has the caller"
    MISSED_LINK = "perf leaves out the link register, though the rules say that it has the caller"
    PAST_TRAMPOLINE = "perf's unwinder adds junk after a trampoline that has no rules"
    NO_CHAIN = "perf prints no frame where the kernel made no chain"
    NOT_UNWOUND = "we do not unwind stack copies of s390x"


class Printed(NamedTuple):
    address: int
    """A run-time address in the kernel, and a file offset in a user's file."""
    function: str | None
    offset: int | None
    module: str


class Named(NamedTuple):
    address: int
    function: str | None
    offset: int | None
    """From the function's start to the recorded address."""
    module: str | None
    in_kernel: bool


@dataclass
class Comparison:
    frames: int = 0
    explained: Counter[Reason] = field(default_factory=Counter)
    unexplained: list[str] = field(default_factory=list)


class Judge:
    def __init__(self, kallsyms: Path, root: Path, labels: Set[str] = frozenset()) -> None:
        """`root` has the guest's binaries, and `labels` are its vmlinux's symbols without sizes."""
        self._root, self._labels = root, labels
        self._listed = defaultdict(set)
        for address, _, name, *_ in map(str.split, kallsyms.read_text().splitlines()):
            if not name.startswith("$"):
                self._listed[int(address, 16)].add(name)
        self._starts = sorted(self._listed)

    def compare(self, result: Result, script: str) -> Comparison:
        ours, theirs, outcome = _our_stacks(result), _perfs_stacks(script), Comparison()
        machine = result.resolved.profile.system.machine
        modules = result.resolved.modules
        with_debug = {m.recorded.path for m in modules if any(u.role == "debug" for u in m.used)}
        outcome.unexplained += [f"only one has the sample {key}" for key in ours.keys() ^ theirs]
        for key in ours.keys() & theirs:
            named, printed = ours[key], theirs[key]
            if len(named) != len(printed):
                if (reason := self._align(machine, named, printed)) is None:
                    outcome.unexplained.append(f"{named} has another length than {printed}")
                    continue
                outcome.explained[reason] += 1
            for depth, (one, other) in enumerate(zip(named, printed, strict=False)):
                outcome.frames += 1
                if one.function == other.function and _start_together(one, other):
                    continue
                if one.in_kernel:
                    reason = self._in_kernel(one, other, machine == "s390x" and depth == 1)
                else:
                    reason = _in_process(one, other, named, one.module in with_debug)
                if reason:
                    outcome.explained[reason] += 1
                else:
                    outcome.unexplained.append(f"{one} against {other}")
        return outcome

    def _align(self, machine: str, named: list[Named], printed: list[Printed]) -> Reason | None:
        """Why two stacks have different lengths. An extra frame amid one is removed."""
        kernel_depth, extra = sum(one.in_kernel for one in named), len(printed) - len(named)
        if not printed and len(named) == 1:
            return Reason.NO_CHAIN
        if machine == "s390x" and extra > 0 and len(named) == max(kernel_depth, 1):
            return Reason.NOT_UNWOUND
        if extra == 1 and named[-1].function == "signal_trampoline" and not printed[-1].function:
            return Reason.PAST_TRAMPOLINE
        if machine == "aarch64" and abs(extra) == 1 and len(printed) > kernel_depth:
            leaf = printed[kernel_depth]
            del (printed if extra > 0 else named)[kernel_depth + 1]
            doubt = _why_link_is_no_caller(self._root / leaf.module.lstrip("/"), leaf.address)
            if extra > 0:
                return doubt
            return None if doubt else Reason.MISSED_LINK
        return None

    def _in_kernel(self, one: Named, other: Printed, is_from_register: bool) -> Reason | None:
        start = self._starts[bisect_right(self._starts, one.address) - 1]
        listed = self._listed[start]
        if one.function in listed and one.offset == one.address - start:
            if other.function in listed:
                return Reason.ALIAS
            return None if one.module == "[kernel.kallsyms]" else Reason.MISPLACED
        if other.function in listed & self._labels and one.offset is not None:
            is_listed = one.function in self._listed.get(one.address - one.offset, ())
            return Reason.LABEL if is_listed else None
        if re.fullmatch(r"bpf_prog_\w+_count_down", one.function or "") and not other.function:
            return Reason.BPF
        return Reason.NO_CALLER if is_from_register and one.address == start else None


def _in_process(one: Named, other: Printed, stack: list[Named], has_debug: bool) -> Reason | None:
    if one.module is None:
        return Reason.EXEC if any("execve" in (frame.function or "") for frame in stack) else None
    if one.function is None:
        return None
    if other.function == "never_runs":
        return Reason.TRAMPOLINE if one.function == "signal_trampoline" else None
    if other.function in (None, "@plt"):
        return Reason.DEBUG_FILE if has_debug or one.function.endswith("@plt") else None
    return Reason.ALIAS if one.offset == other.offset and one.module != "/workload" else None


def _start_together(one: Named, other: Printed) -> bool:
    """perf's unwinder gives the byte before a return address."""
    if one.offset is None or other.offset is None:
        return True
    return one.offset - other.offset in ((0,) if one.in_kernel else (0, 1))


@cache
def _unwind_rules(binary: Path) -> tuple[list[FDE], int]:
    """Its entries, and what makes a link-time address of an offset in its code."""
    with binary.open("rb") as stream:
        file = ELFFile(stream)
        code = next(file.iter_segments("PT_LOAD"))
        entries = file.get_dwarf_info().EH_CFI_entries()
    return [one for one in entries if isinstance(one, FDE)], code["p_vaddr"] - code["p_offset"]


@cache
def _why_link_is_no_caller(binary: Path, file_offset: int) -> Reason | None:
    entries, shift = _unwind_rules(binary)
    address = file_offset + shift
    for entry in entries:
        if 0 <= address - entry["initial_location"] < entry["address_range"]:
            rows = [row for row in entry.get_decoded().table if row["pc"] <= address]
            return Reason.STALE_LINK if rows and _LINK_REGISTER in rows[-1] else None
    return Reason.GUESSED_LINK


def _perfs_stacks(script: str) -> dict[tuple[int, int], list[Printed]]:
    """By thread and time."""
    return {
        (int(tid), int(seconds + nanoseconds)): [
            Printed(int(address, 16), *((name, int(offset, 16)) if offset else (None, None)), file)
            for address, name, offset, file in _FRAME.findall(frames)
        ]
        for tid, seconds, nanoseconds, frames in _SAMPLE.findall(script)
    }


def _our_stacks(result: Result) -> dict[tuple[int, int], list[Named]]:
    resolved, profile = result.resolved, result.resolved.profile
    sites, samples, named = profile.sites, profile.samples, []
    columns = sites.address, sites.is_return, sites.in_kernel, resolved.site_offset
    for row, address, is_return, in_kernel, offset in zip(
        *(column.tolist() for column in (resolved.site_location, *columns)), strict=True
    ):
        location, offset = resolved.locations[row], None if offset == NONE else offset + is_return
        named.append(Named(address, location.raw_name, offset, location.module, in_kernel))
    return {
        (tid, time): [named[site] for site in profile.stacks[stack].tolist()]
        for tid, time, stack in zip(
            samples.tid.tolist(), samples.time.tolist(), samples.stack.tolist(), strict=True
        )
    }
