"""Finds the frames that a recording lists as callers, though no call ends at their addresses.

A caller is named by the byte before its address. For these frames that is another line, or
another function:

- the instruction at which an interrupt, a fault or Go's preemption stopped the code;
- the trampoline that a signal handler returns to, and what the signal stopped.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import U32, U64, Indexes, Mask
from symbolizer.columns.ids import ascending, groups, highest, renumber
from symbolizer.columns.stack_tree import StackTree
from symbolizer.engine.layers import Layers, Placed
from symbolizer.errors import FileError, skipping
from symbolizer.model.changes import Kind
from symbolizer.model.names import NO_SYMBOLS, NameTable
from symbolizer.model.object_file import ObjectFile, Processor
from symbolizer.model.profile import Profile
from symbolizer.modules.call_sites import follows_call
from symbolizer.modules.modules import OpenModule
from symbolizer.native.loops import gather, mark
from symbolizer.native.recorder import SITE_RETURN
from symbolizer.native.tree import Route, follow_routes

_IN_KERNEL = Kind.KERNEL, Kind.KERNEL_MODULE
_INTERRUPT_ENTRY = re.compile(
    # x86-64 since Linux 5.8, and before
    r"asm_(sysvec_\w+|exc_\w+|(common|spurious)_interrupt|fred_entrypoint_kernel)|end_repeat_nmi"
    r"|(apic_timer|common|reschedule|call_function(_single)?|irq_work)_interrupt"
    r"|ret_from_intr|(async_)?page_fault"
    # arm64 since Linux 5.14, and before
    r"|el1[ht]_64_(irq|fiq|sync|error)|el1_(irq|sync|da)"
    # s390
    r"|(ext|io|mcck)_int_handler|pgm_check_handler"
)
_FIRST_RELEASE = (4, 14)
"""In the chains of older kernels, what follows such an entry may be a real caller."""
_GO_PREEMPTION = re.compile(r"runtime\.asyncPreempt(\.abi0)?")
_PADDING = re.compile(r"__(pfx|cfi)_.*")
"""Linux on x86 has a symbol for the bytes before each function."""
_TRAMPOLINE = re.compile(r"__restore(_rt)?|__kernel_(rt_)?sigreturn|__default_(rt_)?sa_restorer")
_SIGRETURN = {
    Processor.X86_64: ("48c7c00f000000 0f05", "b80f000000 0f05"),  # mov $15, %rax; syscall
    Processor.X86: ("b8ad000000 cd80", "58 b877000000 cd80"),  # mov $173 or $119, %eax; int $0x80
    Processor.AARCH64: ("681180d2 010000d4",),  # mov x8, #139; svc #0
}


def find_exact_frames(
    profile: Profile, modules: dict[int, OpenModule], site_module: U32, links: U64
) -> tuple[Indexes, Indexes]:
    """The nodes that are exact, and those whose parents are. One address may be a real caller too.

    `links` has each site's link-time address as placed: for a caller, that of the byte before.
    """
    is_return, stacks = profile.sites.is_return, profile.stacks
    can_tell = np.zeros(max(modules) + 1, bool)
    can_tell[[number for number, module in modules.items() if _can_tell(module)]] = True
    site_module = site_module * can_tell[site_module]
    is_entry, is_trampoline, is_exact = np.zeros((3, len(is_return)), bool)
    for module, own in _worth_asking(modules, site_module, links, is_return):
        roles = _roles(module, links[own], is_return[own], profile)
        is_entry[own], is_trampoline[own], is_exact[own] = roles
    is_exact &= is_return
    if not (is_entry.any() or is_exact.any()):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    callees = np.flatnonzero(stacks.at_leaves(is_entry | is_trampoline) & (stacks.parent != 0))
    callee_sites, caller_sites = stacks.site[callees], stacks.site[stacks.parent[callees]]
    is_stopped = is_entry[callee_sites] & ~is_entry[caller_sites]
    is_signalled = is_trampoline[callee_sites]
    # A frame-pointer chain lacks the frame that a signal stopped, and goes on with its caller.
    is_no_caller = _follow_no_call(modules, site_module, links, caller_sites[is_signalled])
    is_stopped |= is_signalled & is_no_caller[caller_sites]
    interrupters = callees[is_stopped & is_return[caller_sites] & ~is_exact[caller_sites]]
    return np.flatnonzero(stacks.at_leaves(is_exact)), interrupters


def _can_tell(module: OpenModule) -> bool:
    """Generated code has names, but none that mark an entry or a trampoline."""
    is_known = module.binary is not None or module.record.recorded.kind in _IN_KERNEL
    return is_known and module.source is not NO_SYMBOLS


def _worth_asking(
    modules: dict[int, OpenModule], site_module: U32, links: U64, is_return: Mask
) -> Iterator[tuple[OpenModule, Indexes]]:
    """The modules in which a site may have a role, with their sites. One pass finds them all.

    Outside the kernel and Go, only a return address at the edge of a symbol has one.
    """
    by_module, routes = groups(site_module), {}
    for number, _ in by_module:
        binary = modules[number].binary
        routes[number] = Route(0, binary.symbols.tree) if binary else Route(0)
    rows, next_rows = site_module.copy(), site_module.copy()
    follow_routes(routes, rows, links)
    follow_routes(routes, next_rows, links + np.uint64(1))
    with_edge = set(ascending(site_module[(rows != next_rows) & is_return]).tolist())
    for number, own in by_module:
        module = modules[number]
        if number in with_edge or module.record.recorded.kind in _IN_KERNEL or _is_go(module):
            yield module, own


def _is_go(module: OpenModule) -> bool:
    try:
        return module.binary is not None and bool(module.binary.file.section(".go.buildinfo"))
    except FileError:
        return False


def _roles(
    module: OpenModule, link: U64, is_return: Mask, profile: Profile
) -> tuple[Mask, Mask, Mask]:
    """Which sites are in code that interrupts enter by, which a trampoline, and which exact."""
    symbols = module.binary.symbols if module.binary else module.source
    both, table = symbols.lookup(np.append(link, link + np.uint64(1)), 0)
    rows, next_rows = np.split(both, 2)
    is_entry, is_trampoline, is_after_padding = np.zeros((3, len(link)), bool)
    edges = np.flatnonzero((rows != next_rows) & is_return)
    if module.record.recorded.kind in _IN_KERNEL:
        if _release_of(profile) >= _FIRST_RELEASE:
            is_entry = _named(table, rows, _INTERRUPT_ENTRY)
        is_after_padding[edges] = _named(table, rows[edges], _PADDING)
    elif module.binary:
        file = module.binary.file
        is_trampoline[edges] = _named(table, next_rows[edges], _TRAMPOLINE)
        with skipping(file.path):
            for edge in edges.tolist():
                is_trampoline[edge] |= _returns_from_signal(file, link.item(edge) + 1)
        if _is_go(module):
            is_entry = _named(table, rows, _GO_PREEMPTION)
    return is_entry, is_trampoline, is_trampoline | is_after_padding


def _release_of(profile: Profile) -> tuple[int, int]:
    found = re.match(r"(\d{1,4})\.(\d{1,4})", profile.system.release or "")
    return (int(found[1]), int(found[2])) if found else _FIRST_RELEASE


def _named(table: NameTable, rows: U32, pattern: re.Pattern[str]) -> Mask:
    if not len(rows):
        return np.empty(0, bool)
    distinct, places = np.unique_inverse(rows)
    names = table.take(distinct)
    fits = [bool(pattern.fullmatch(name)) for name in names.raw_names.decoded()]
    return np.array([*fits, False])[names.holders()[places]]


def _returns_from_signal(file: ObjectFile, link_address: int) -> bool:
    forms = tuple(map(bytes.fromhex, _SIGRETURN.get(file.processor, ())))
    return file.has_code and file.bytes_at(link_address, 16).tobytes().startswith(forms)


def _follow_no_call(
    modules: dict[int, OpenModule], site_module: U32, links: U64, sites: U32
) -> Mask:
    """Marks those of these sites whose files show that no call ends there."""
    answers, sites = np.zeros(len(links), bool), ascending(sites)
    for number, among in groups(site_module[sites]):
        if binary := modules[number].binary:
            with skipping(binary.file.path):
                follows = follows_call(binary.file, links[sites[among]] + np.uint64(1))
                answers[sites[among]] = False if follows is None else ~follows
    return answers


def made_exact(
    profile: Profile, layers: Layers, placed: Placed, exact_nodes: Indexes, interrupters: Indexes
) -> tuple[Profile, Placed]:
    """Give sites of their own to these nodes, and to the interrupters' callers, and place them.

    The sites that are left unused are dropped.
    """
    samples, site_count = profile.samples, len(profile.sites)
    stacks, moved = _with_own_parents(profile.stacks, interrupters, samples.stack)
    samples = replace(samples, stack=moved.take(samples.stack))
    changed = np.append(moved[exact_nodes], stacks.parent[moved[interrupters]])
    copied, copies = renumber(stacks.site[changed], site_count)
    stacks.site[changed] = copies + np.uint32(site_count)
    stacks, used = stacks.renumber_sites(site_count + len(copied))
    origins = np.append(np.arange(site_count, dtype=np.uint32), copied)[used]
    sites, placed = profile.sites.take(origins), placed.take(origins)
    made = slice(-len(copied), None)
    sites.flags[made] &= ~np.uint8(SITE_RETURN)
    times = highest(copies, stacks.highest(samples.stack, samples.clock)[changed], len(copied))
    pinned = None if sites.pinned is None else sites.pinned[made]
    anew = layers.place(sites.pid[made], sites.address[made], times, pinned)
    for name in Placed._fields:
        getattr(placed, name)[made] = getattr(anew, name)
    return replace(profile, samples=samples, stacks=stacks, sites=sites), placed


def _with_own_parents(tree: StackTree, children: Indexes, stacks: U32) -> tuple[StackTree, U32]:
    """Move these nodes to a copy of their parent, if that has other children or is in `stacks`.

    Also returns each node's new number. This is several times as fast as building the tree anew.
    """
    other_parents = tree.parent.copy()
    other_parents[children] = 0
    is_shared = mark(other_parents, len(tree)) | mark(stacks, len(tree))
    leaving = children[is_shared[tree.parent[children]]]
    is_copied = mark(tree.parent[leaving], len(tree))
    # Each copy stands just before its original, and so before its children.
    moved = np.arange(len(tree), dtype=np.uint32) + np.cumsum(is_copied, dtype=np.uint32)
    parent, copied = gather(moved, tree.parent), np.flatnonzero(is_copied)
    parent[leaving] -= 1
    parent = np.insert(parent, copied, parent[copied])
    return StackTree(parent, np.insert(tree.site, copied, tree.site[copied])), moved
