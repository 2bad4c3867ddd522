"""Findings about a recording as a whole: stacks that end early, and how it was made."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

import numpy as np

from symbolizer.analysis.kinds import is_jit
from symbolizer.analysis.labels import placeholder
from symbolizer.columns.arrays import U32, Mask
from symbolizer.doctor.advice import SEARCH, Adviser, is_32_bit_vdso
from symbolizer.doctor.findings import Advice, Finding
from symbolizer.doctor.runtimes import PYTHON, PYTHON_DUMP_OPTIONS, is_jitdump
from symbolizer.errors import Error
from symbolizer.files import is_regular
from symbolizer.formats import read_profile
from symbolizer.model.changes import Kind
from symbolizer.model.locations import Mark
from symbolizer.model.profile import Cut
from symbolizer.model.resolved import Resolved
from symbolizer.model.status import STATUSES, Status
from symbolizer.native.captures import Machine

_NOTABLE_SHARE = 0.05
_PERF_MAX_STACK = 127
_FIRST_FUNCTION = re.compile(
    r"_*(main|start|libc_start_(call_)?main\w*|start_thread|thread_start|(GI_+)?clone3?|dl_start\w*"
    r"|start_context|runtime\.(goexit|main|mstart|rt0_go|mcall|systemstack)[.\w]*)"
)
_LARGEST_COPY = 65528
_ROOM_FOR_REGISTERS = 4096
"""perf shortens the largest copy by what else a sample holds."""
_COPIES_MEASURED = 64
_CAUSES = {
    Cut.SHORT_COPY: "the copy of the stack ran out",
    Cut.NO_COPY: "the kernel could not copy the rest of the stack, as during exec and exit, or in "
    "a signal handler on a stack of its own",
    Cut.MISSING_FILE: "a file is missing, damaged or another build",
    Cut.NO_RULES: "the code has neither unwind tables nor frame pointers",
    Cut.BAD_FRAME: "the unwind rules lead to no caller, as in assembly and switched stacks",
    Cut.UNSUPPORTED: "only x86-64 and aarch64 processes can be unwound",
    Cut.TOO_DEEP: "they are deeper than the limit",
}


class RecordingFindings:
    def __init__(self, resolved: Resolved, adviser: Adviser) -> None:
        self._resolved, self._profile, self._adviser = resolved, resolved.profile, adviser
        self._commands, self._processes = adviser.commands, adviser.processes

    def all(self) -> list[Finding]:
        findings: list[Finding] = []
        has_whole_chains = False
        if self._profile.samples.cut is not None:
            findings += self._cut_stacks()
        elif self._commands.is_perf and any(event.has_chains for event in self._profile.events):
            findings += self._short_chains()
            has_whole_chains = all(finding.kind != "short-stacks" for finding in findings)
        findings += self._python_frames(has_whole_chains=has_whole_chains)
        findings += self._recording_options()
        return findings

    def _recording_options(self) -> Iterator[Finding]:
        resolved, commands = self._resolved, self._commands
        profile, total = resolved.profile, len(resolved.profile)
        if profile.format != "perf.data" or not total:
            return
        if not any(event.has_chains for event in profile.events):
            again = f"{'simpleperf' if commands.is_simpleperf else 'perf'} record -g ..."
            cure = "To see callers, record with:"
            advice = Advice("The samples have no call stacks.", cure, [again])
            yield Finding("no-stacks", total, advice, is_loss=False)
        if commands.is_perf and all(event.excludes_kernel for event in profile.events):
            # perf adds `:u` itself where perf_event_paranoid allows no more.
            event = re.sub(r"(?<=[:/])([a-zA-Z]*)u([a-zA-Z]*)$", r"\1\2", profile.events[0].name)
            again = "sudo " + commands.record(options=f"-e {shlex.quote(event.removesuffix(':'))}")
            cure = (
                "For its frames, record without :u, as root or with kernel.perf_event_paranoid=1:"
            )
            advice = Advice("The kernel was left out.", cure, [again])
            yield Finding("no-kernel", total, advice, is_loss=False)
        if lacking := sum(map(self._adviser.would_record_id, resolved.modules)):
            files = sum(record.recorded.kind is Kind.FILE for record in resolved.modules)
            cause = f"No build-id was recorded for {lacking} of {files} files."
            cure = "With build-ids, a file can be found under any name and is always verified"
            advice = commands.record_again(cause, cure, options="--buildid-mmap")
            yield Finding("no-build-ids", total, advice, is_loss=False)

    def _python_frames(self, *, has_whole_chains: bool) -> Iterator[Finding]:
        """Python's functions show only through the trampolines of `-X perf`, which are callers."""
        resolved, commands, processes = self._resolved, self._commands, self._processes
        profile, samples = resolved.profile, resolved.profile.samples
        if not commands.is_perf:
            return
        names = (PurePosixPath(region.mapping.file.path).name for region in resolved.regions)
        is_python = np.array([bool(re.fullmatch(PYTHON.file_name, name)) for name in names])
        in_interpreter = is_python[resolved.site_region]
        holds = profile.stacks.holds(in_interpreter)
        count = int(samples.counts[holds[samples.stack]].sum())
        if count <= _NOTABLE_SHARE * len(profile):
            return
        pids, counts = np.unique(samples.pid[holds[samples.stack]], return_counts=True)
        pid = pids.item(counts.argmax())
        if (python := processes.runtime(pid)).name != PYTHON.name:
            return
        has_map = any(used.role == "jit" for record in resolved.modules for used in record.used)
        has_code = any(mapping.file.kind is Kind.ANONYMOUS for mapping in processes.mappings(pid))
        if (has_map and has_code) or any(record.pid == pid for record in resolved.modules):
            return  # it may have been asked already
        cause = f"{self._share(count)} show Python's interpreter, and not its functions."
        if python.lacks_flag:
            advice = Advice(f"{cause} Naming those needs {PYTHON.since}.")
            yield Finding("python-frames", count, advice, is_loss=False)
            return
        if has_whole_chains:
            cure, flag, options = "Have Python name them", PYTHON.writes_map, "--call-graph fp"
        elif python.writes_dump:
            cure = "Have Python name them in a jitdump, which needs no frame pointers"
            flag, options = PYTHON.writes_dump, PYTHON_DUMP_OPTIONS
        else:
            cure = "Have Python name the innermost; its callers need a build with frame pointers"
            flag, options = PYTHON.writes_map, "--call-graph dwarf"
        advice = commands.record_again(cause, cure, python.command(flag), options)
        yield Finding("python-frames", count, advice)

    def _cut_stacks(self) -> Iterator[Finding]:
        samples, stacks = self._profile.samples, self._profile.stacks
        for cut, why in _CAUSES.items():
            if len(rows := np.flatnonzero(samples.cut == cut)):
                count = int(samples.counts[rows].sum())
                ends = self._last_sites(samples.stack[rows], np.ones(len(stacks), bool))
                cause = f"{self._share(count)} are cut: {why}."
                if cut in (Cut.MISSING_FILE, Cut.NO_RULES, Cut.BAD_FRAME):
                    cause += self._places(ends)
                kind = f"cut-{cut.name.lower().replace('_', '-')}"
                yield Finding(kind, count, self._advice_on_cut(cut, cause, ends))

    def _advice_on_cut(self, cut: Cut, cause: str, last_sites: U32) -> Advice:
        commands = self._commands
        if self._profile.format == "parquet":
            return Advice(cause)
        if cut is Cut.MISSING_FILE:
            return commands.advice(cause, "Pass the build that ran", SEARCH)
        if cut in (Cut.NO_RULES, Cut.BAD_FRAME) and (jit := self._for_generated(cause, last_sites)):
            return jit
        if cut is Cut.NO_RULES:
            cure = "Build it with -fasynchronous-unwind-tables or -fno-omit-frame-pointer."
            return Advice(cause, cure)
        if cut not in (Cut.SHORT_COPY, Cut.UNSUPPORTED) or not commands.is_perf:
            return Advice(cause)
        if cut is Cut.SHORT_COPY:
            if not self._has_largest_copies():
                largest = f"--call-graph dwarf,{_LARGEST_COPY}"
                return commands.record_again(cause, "Have perf copy more of it", options=largest)
            cause += " perf can copy no more."
        cure = "Build with -fno-omit-frame-pointer, and record with frame pointers"
        return commands.record_again(cause, cure, options="--call-graph fp")

    def _has_largest_copies(self) -> bool:
        """A result keeps no copies, so the recording is read again."""
        with suppress(Error):
            path = self._profile.path
            if not is_regular(path) or (copies := read_profile(path).stack_copies) is None:
                return False
            for batch in copies.captures():
                rows = range(0, batch.length, batch.length // _COPIES_MEASURED + 1)
                largest = max((batch.c[row].stack_size for row in rows), default=0)
                if largest > _LARGEST_COPY - _ROOM_FOR_REGISTERS:
                    return True
        return False

    def _for_generated(self, cause: str, last_sites: U32) -> Advice | None:
        """If most of these lie in generated code, which no compiler flag changes."""
        resolved, locations = self._resolved, self._resolved.locations
        in_jit = np.array([is_jit(region.mapping.file) for region in resolved.regions])
        translated = np.array([Mark.TRANSLATED in part.marks for part in locations.parts], bool)
        regions, rows = resolved.site_region[last_sites], resolved.site_location[last_sites]
        is_generated = in_jit[regions] | translated[locations.part[rows]]
        if 2 * is_generated.sum() <= len(last_sites):
            return None
        busiest = resolved.regions[int(np.bincount(regions[is_generated]).argmax())]
        runtime = self._processes.runtime(busiest.mapping.pid)
        has_jitdump = any(map(is_jitdump, resolved.modules[busiest.module].used))
        if runtime.name == PYTHON.name and runtime.writes_dump and not has_jitdump:
            cure = "Have Python write a jitdump, which has unwind rules"
            python = runtime.command(runtime.writes_dump)
            return self._commands.record_again(cause, cure, python, PYTHON_DUMP_OPTIONS)
        if not runtime.keeps_frames:
            return Advice(cause)
        cure = f"Have {runtime.name} keep frame pointers"
        return self._commands.record_again(cause, cure, runtime.command(runtime.keeps_frames))

    def _short_chains(self) -> Iterator[Finding]:
        """A frame-pointer chain does not say where it broke, so go by its last frame."""
        resolved, profile = self._resolved, self._profile
        samples, stacks, in_user = profile.samples, profile.stacks, ~profile.sites.in_kernel
        is_whole = stacks.holds(_in_first_function(resolved) & in_user)
        is_deep = ~is_whole & (stacks.lengths == _PERF_MAX_STACK)
        # An unnamed frame at the end of a longer chain may well be a stripped start_thread.
        status = resolved.locations.status[resolved.site_location]
        is_known = np.isin(status, [STATUSES.index(Status.OK), STATUSES.index(Status.UNMAPPED)])
        is_user_node = stacks.at_leaves(in_user)
        ends_in_known = stacks.at_leaves(is_known)[stacks.outermost(is_user_node)]
        is_short = (stacks.count(is_user_node) == 1) | ends_in_known
        is_short &= ~is_whole & ~is_deep

        short = int(samples.counts[is_short[samples.stack]].sum())
        deep = int(samples.counts[is_deep[samples.stack]].sum())
        if short > _NOTABLE_SHARE * len(profile):
            is_mapped = is_user_node & stacks.at_leaves(resolved.site_region != 0)
            ends = self._last_sites(samples.stack[is_short[samples.stack]], is_mapped)
            cause = f"{self._share(short)} end early, in code without frame pointers."
            cause += self._places(ends)
            advice = self._for_generated(cause, ends) or self._unwind(cause, ends)
            yield Finding("short-stacks", short, advice)
        if deep > _NOTABLE_SHARE * len(profile):
            advice = Advice(
                f"{self._share(deep)} stop at perf's {_PERF_MAX_STACK} frames.",
                "Raise that limit, and record again:",
                ["sudo sysctl kernel.perf_event_max_stack=1024"],
            )
            yield Finding("deep-stacks", deep, advice)

    def _unwind(self, cause: str, last_sites: U32) -> Advice:
        machine = self._profile.system.machine
        if machine == "s390x":
            return Advice(cause, "Build with -mbackchain, and record on Linux 6.7 or later.")
        pids = self._profile.sites.pid[last_sites]
        narrow = [
            pid
            for pid in np.unique_inverse(pids).values.tolist()
            if any(map(is_32_bit_vdso, self._processes.mappings(pid)))
        ]
        are_32_bit = 2 * np.isin(pids, narrow).sum() > len(pids)
        if are_32_bit or (machine and Machine.named(machine) is Machine.OTHER):
            return Advice(cause, "Build with -fno-omit-frame-pointer.")
        cure = "Build with -fno-omit-frame-pointer, or have the stacks unwound from copies"
        return self._commands.record_again(cause, cure, options="--call-graph dwarf")

    def _places(self, last_sites: U32) -> str:
        """A sentence on the modules that hold most of these sites."""
        resolved = self._resolved
        module_of = np.array([region.module for region in resolved.regions])
        counts = np.bincount(module_of[resolved.site_region[last_sites]])
        names = []
        for module in np.argsort(-counts, kind="stable")[:3]:
            if module and counts[module] * 10 >= counts.max():
                recorded = resolved.modules[module].recorded
                is_generated = recorded.kind is Kind.ANONYMOUS
                names.append("generated code" if is_generated else placeholder(recorded.path)[1:-1])
        listed = ", ".join(dict.fromkeys(names))
        return f" They end mostly in {listed}." if listed else ""

    def _share(self, count: int) -> str:
        return f"{count / max(len(self._profile), 1):.1%} of the stacks"

    def _last_sites(self, stacks: U32, is_counted_node: Mask) -> U32:
        """The site of the outermost counted node, for each of these stacks that has one."""
        nodes = self._profile.stacks.outermost(is_counted_node)[stacks]
        sites: U32 = self._profile.stacks.site[nodes[nodes != 0]]
        return sites


def _in_first_function(resolved: Resolved) -> Mask:
    """The sites in a function with which threads begin."""
    names = resolved.locations.names
    matches = [bool(_FIRST_FUNCTION.fullmatch(name)) for name in names.raw_names.decoded()]
    holds: Mask = np.array([*matches, False])[names.holders()[resolved.site_location]]
    return holds
