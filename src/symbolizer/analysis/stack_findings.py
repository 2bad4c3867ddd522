"""Findings about a recording's stacks and about how it was made."""

import re
from collections.abc import Iterator

import numpy as np

from symbolizer.analysis.findings import Advice, Finding
from symbolizer.analysis.labels import placeholder
from symbolizer.columns.arrays import U32, Indexes, Mask
from symbolizer.columns.ragged import Ragged
from symbolizer.model.changes import Kind
from symbolizer.model.resolved import Resolved
from symbolizer.model.stack_copies import Cut
from symbolizer.model.status import STATUSES, Status

_NOTABLE_SHARE = 0.05
_PERF_MAX_STACK = 127
_FIRST_FUNCTION = re.compile(
    r"_*(main|start|libc_start_(call_)?main\w*|start_thread|thread_start|(GI_+)?clone3?|dl_start\w*"
    r"|start_context|runtime\.(goexit|main|mstart|rt0_go|mcall|systemstack)[.\w]*)"
)
_MORE_STACK = "perf record --call-graph dwarf,65528 ..."
_CUTS = {
    Cut.SHORT_COPY: Advice(
        "the copy of the stack ran out", "Have perf copy more of it:", [_MORE_STACK]
    ),
    Cut.NO_COPY: Advice(
        "the kernel could not copy the rest of the stack, as during exec and exit, or in a signal "
        "handler on a stack of its own"
    ),
    Cut.MISSING_FILE: Advice(
        "a file is missing, damaged or another build", "Pass the build that ran with --search."
    ),
    Cut.NO_RULES: Advice(
        "the code has neither unwind tables nor frame pointers",
        "Pass its debug file with --search, or build it with -fasynchronous-unwind-tables or "
        "-fno-omit-frame-pointer. For Java, use -XX:+PreserveFramePointer.",
    ),
    Cut.BAD_FRAME: Advice(
        "the unwind rules lead to no caller, as in hand-written assembly and switched stacks"
    ),
    Cut.UNSUPPORTED: Advice(
        "only x86-64 and aarch64 processes can be unwound",
        "Build with -fno-omit-frame-pointer, and record with frame pointers:",
        ["perf record --call-graph fp ..."],
    ),
    Cut.TOO_DEEP: Advice("they are deeper than the limit"),
}


def findings(resolved: Resolved) -> Iterator[Finding]:
    profile = resolved.profile
    if profile.samples.cut is not None:
        yield from _cut_stacks(resolved)
    elif profile.system.os == "linux" and any(event.has_chains for event in profile.events):
        yield from _short_chains(resolved)
    if profile.format != "perf.data" or not len(profile):
        return
    if not any(event.has_chains for event in profile.events):
        advice = Advice(
            "The samples have no call stacks.",
            "To see callers, record with:",
            ["perf record -g ..."],
        )
        yield Finding("no-stacks", len(profile), advice)
    if all(event.excludes_kernel for event in profile.events):
        advice = Advice(
            "The kernel was left out, by :u on the event or by perf_event_paranoid.",
            "For kernel frames, record as root, or allow them first:",
            ["sudo sysctl kernel.perf_event_paranoid=1 kernel.kptr_restrict=0"],
        )
        yield Finding("no-kernel", len(profile), advice)
    files = [record.recorded for record in resolved.modules if record.recorded.kind is Kind.FILE]
    if unidentified := sum(file.build_id is None for file in files):
        advice = Advice(
            f"The recording has no build-id for {unidentified} of its {len(files)} files.",
            "With build-ids, a file can be found under any name and is always verified:",
            ["perf record --buildid-mmap ..."],
        )
        yield Finding("no-build-ids", len(profile), advice)


def _outermost(stacks: Ragged, rows: Indexes) -> U32:
    """The last site of each of these stacks that has one."""
    rows = rows[stacks.lengths[rows] > 0]
    return stacks.items.take(stacks.starts[rows + 1].astype(np.int64) - 1)


def _holding(stacks: Ragged, sites: Mask) -> Ragged:
    """Each stack with only these of its sites."""
    return stacks.compose(Ragged.of_lengths(sites.view(np.uint8), np.flatnonzero(sites)))


def _places(resolved: Resolved, last_sites: U32) -> str:
    """The modules that hold most of these sites, as the end of a sentence."""
    module_of = np.array([region.module for region in resolved.regions])
    counts = np.bincount(module_of[resolved.site_region[last_sites]])
    busiest = [m for m in np.argsort(-counts, kind="stable")[:3] if counts[m] * 10 >= counts.max()]
    names = (placeholder(resolved.modules[m].recorded.path)[1:-1] for m in busiest if m)
    listed = ", ".join(dict.fromkeys(name.replace("unknown", "generated code") for name in names))
    return f" They end mostly in {listed}." if listed else ""


def _cut_stacks(resolved: Resolved) -> Iterator[Finding]:
    samples, stacks = resolved.profile.samples, resolved.profile.stacks
    for cut, advice in _CUTS.items():
        if len(rows := np.flatnonzero(samples.cut == cut)):
            count = int(samples.counts[rows].sum())
            share = _share(count, len(resolved.profile))
            blames_code = cut in (Cut.MISSING_FILE, Cut.NO_RULES, Cut.BAD_FRAME)
            where = (
                _places(resolved, _outermost(stacks, samples.stack[rows])) if blames_code else ""
            )
            cause = f"{share} are cut: {advice.cause}.{where}"
            kind = f"cut-{cut.name.lower().replace('_', '-')}"
            yield Finding(kind, count, Advice(cause, advice.cure, advice.commands))


def _short_chains(resolved: Resolved) -> Iterator[Finding]:
    """A frame-pointer chain does not say where it broke, so go by the frame that it ends with."""
    profile, locations = resolved.profile, resolved.locations
    samples, in_user = profile.samples, ~profile.sites.in_kernel
    names = locations.names.raw_names.decoded()
    is_first = np.array([*(bool(_FIRST_FUNCTION.fullmatch(name)) for name in names), False])
    is_first = is_first[locations.names.holders()[resolved.site_location]] & in_user
    is_whole = _holding(profile.stacks, is_first).lengths > 0
    is_deep = ~is_whole & (profile.stacks.lengths == _PERF_MAX_STACK)
    # An unnamed frame at the end of a longer chain may well be a stripped start_thread.
    status = locations.status[resolved.site_location]
    is_known = np.isin(status, [STATUSES.index(Status.OK), STATUSES.index(Status.UNMAPPED)])
    user = _holding(profile.stacks, in_user)
    is_short = user.lengths == 1
    is_short[user.lengths > 0] |= is_known[_outermost(user, np.arange(len(user)))]
    is_short &= ~is_whole & ~is_deep

    short, deep = (int(samples.counts[mask[samples.stack]].sum()) for mask in (is_short, is_deep))
    if short > _NOTABLE_SHARE * len(profile):
        mapped = _holding(user, resolved.site_region != 0)
        where = _places(resolved, _outermost(mapped, samples.stack[is_short[samples.stack]]))
        advice = Advice(
            f"{_share(short, len(profile))} end before the thread's first function, as in code "
            f"without frame pointers.{where}",
            "Build with -fno-omit-frame-pointer, or have the stacks unwound from copies:",
            ["perf record --call-graph dwarf ..."],
        )
        yield Finding("short-stacks", short, advice)
    if deep > _NOTABLE_SHARE * len(profile):
        advice = Advice(
            f"{_share(deep, len(profile))} stop at the kernel's limit of {_PERF_MAX_STACK} frames.",
            "Raise it, and record again:",
            ["sudo sysctl kernel.perf_event_max_stack=1024"],
        )
        yield Finding("deep-stacks", deep, advice)


def _share(count: int, total: int) -> str:
    return f"{count / max(total, 1):.1%} of the stacks ({count:,})"
