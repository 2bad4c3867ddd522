"""Turns registers and stack bytes into stacks, for a recording or for a single thread."""

import operator
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U32, Mask
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackTree, join_chains
from symbolizer.columns.strings import distinct_rows
from symbolizer.errors import UsageError, blame
from symbolizer.model.profile import Cut, Profile, Sites, Unwound
from symbolizer.native.captures import Captures, Machine
from symbolizer.native.recorder import SITE_LINK, SITE_RETURN
from symbolizer.native.unwinder import CodeFinder, Unwinder

_INFERRED = (
    "{:,} precise samples fell on a `ret`, and have the caller of other samples in the same frame; "
    "its line may be that of another call"
)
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
    registers: Mapping[str, int],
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


def unwind_capture(capture: Captures, finder: CodeFinder, time: int) -> Unwound:
    unwinder = Unwinder(finder, np.zeros(1, np.int32), np.array([time], np.uint64))
    unwinder.unwind(capture)
    frames, cut = unwinder.take_only_stack(), Cut(unwinder.cuts.item())
    is_return = (frames["flags"] & SITE_RETURN) != 0
    unmapped_address = unwinder.last_address if cut is Cut.UNMAPPED else None
    return Unwound(frames["address"].copy(), is_return, cut, unmapped_address)


def unwind_profile(profile: Profile, finder: CodeFinder, highest: int) -> Profile:
    """The profile with its user stacks unwound. `highest` is the highest address of a process."""
    assert profile.stack_copies is not None
    samples, repeated = profile.samples, profile.stack_copies.repeated
    unwinder = Unwinder(finder, samples.pid, samples.clock, highest)
    with blame(profile.path):
        for captures in profile.stack_copies.captures():
            unwinder.unwind(captures)
    scanned, inferred = unwinder.finish()
    if inferred:
        profile = replace(profile, warnings=(*profile.warnings, _INFERRED.format(inferred)))
    waits = np.flatnonzero(repeated != NONE)
    for column in (unwinder.stacks, unwinder.cuts, unwinder.link_callers):
        column[len(samples) - len(repeated) + waits] = column[repeated[waits]]
    sites, numbers = _with_sites_after(profile.sites, Sites.of_scan(scanned))
    stacks, rows, cuts = profile.stacks, samples.stack, None
    if (unwinder.link_callers != NONE).any():
        callers = np.append(numbers, np.uint32(NONE)).take(unwinder.link_callers, mode="clip")
        stacks, rows = _insert_callers(stacks, rows, callers, sites)
    if (unwinder.stacks != NONE).any():
        cuts = unwinder.cuts
        user_stacks = replace(scanned.stacks, site=scanned.stacks.at_leaves(numbers, empty=NONE))
        user_rows = np.where(cuts == Cut.UNSUPPORTED, np.uint32(NONE), unwinder.stacks)
        stacks, rows = join_chains(stacks, rows, user_stacks, user_rows, sites.pid >= 0)
    samples = replace(samples, stack=rows, cut=cuts)
    profile = replace(profile, samples=samples, sites=sites, stack_copies=None)
    return _with_stacks(profile, stacks)[0]


def cut_after(profile: Profile, refused: Mask) -> tuple[Profile, U32]:
    """Take back the callers that were found through a file that may not be the recorded one.

    `refused` has a row for each site. Also returns the old number of each site that is left.
    """
    samples, stacks = profile.samples, profile.stacks
    is_refused = stacks.at_leaves(refused & ~profile.sites.in_kernel)
    is_from_link = stacks.at_leaves(profile.sites.flags & SITE_LINK != 0)
    parent = stacks.parent.copy()
    skips_caller = is_refused & is_from_link[parent]
    parent[skips_caller] = parent[parent[skips_caller]]
    if samples.cut is not None:
        parent[is_refused] = 0  # an unwound stack ends at its first frame in such a file
        is_cut = (stacks.count(is_refused) > 0)[samples.stack] & (samples.cut != Cut.UNSUPPORTED)
        samples = replace(samples, cut=np.where(is_cut, np.uint8(Cut.MISSING_FILE), samples.cut))
    stacks, sample_stack = StackTree(parent, stacks.site).take(samples.stack)
    samples = replace(samples, stack=sample_stack)
    return _with_stacks(replace(profile, samples=samples), stacks)


def _insert_callers(
    tree: StackTree, stacks: U32, callers: U32, sites: Sites
) -> tuple[StackTree, U32]:
    """Put each sample's caller, unless it is `NONE`, after the first user site of its stack.

    Returns the tree, and each sample's stack there. A caller that is there already is not repeated.
    """
    firsts, places = distinct_rows(stacks, callers)
    rows, callers = tree.rows(stacks[firsts]), callers[firsts]
    starts, ends = rows.starts[:-1].view(np.int64), rows.starts[1:].view(np.int64)
    user_frames = np.append(np.flatnonzero((sites.pid >= 0)[rows.items]), len(rows.items))
    gaps = user_frames[np.searchsorted(user_frames, starts)] + 1
    is_added = (callers != NONE) & (gaps <= ends)
    followed = np.flatnonzero(is_added & (gaps < ends))
    next_addresses = sites.address[rows.items[gaps[followed]]]
    is_added[followed] = next_addresses != sites.address[callers[followed]]
    items = np.insert(rows.items, gaps[is_added], callers[is_added])
    tree, stacks = StackTree.of_rows(Ragged.of_lengths(rows.lengths + is_added, items))
    return tree, stacks[places]


def _with_stacks(profile: Profile, stacks: StackTree) -> tuple[Profile, U32]:
    """With these stacks, and only the sites in them, whose old numbers come second."""
    stacks, used = stacks.renumber_sites(len(profile.sites))
    return replace(profile, stacks=stacks, sites=profile.sites.take(used)), used


def _with_sites_after(old: Sites, new: Sites) -> tuple[Sites, U32]:
    """One table of sites, in which the old keep their numbers; and the number of each new one."""
    sites = Sites(
        np.append(old.address, new.address),
        np.append(old.pid, new.pid),
        np.append(old.flags, new.flags),
    )
    firsts, numbers = distinct_rows(sites.address, sites.pid, sites.flags)
    return sites.take(firsts), numbers[len(old) :]
