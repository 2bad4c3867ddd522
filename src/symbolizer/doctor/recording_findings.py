"""Findings about how a recording was made."""

import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np

from symbolizer.doctor.advice import Adviser
from symbolizer.doctor.commands import Commands
from symbolizer.doctor.findings import Advice, Finding
from symbolizer.doctor.runtimes import PYTHON, PYTHON_DUMP_OPTIONS, Processes
from symbolizer.doctor.stack_findings import NOTABLE_SHARE, of_stacks
from symbolizer.model.changes import Kind
from symbolizer.model.resolved import Resolved


def option_findings(resolved: Resolved, commands: Commands, adviser: Adviser) -> Iterator[Finding]:
    profile, total = resolved.profile, len(resolved.profile)
    if profile.format != "perf.data" or not total:
        return
    if not any(event.has_chains for event in profile.events):
        again = f"{'simpleperf' if commands.is_simpleperf else 'perf'} record -g ..."
        advice = Advice("The samples have no call stacks.", "To see callers, record with:", [again])
        yield Finding("no-stacks", total, advice, is_loss=False)
    if commands.is_perf and all(event.excludes_kernel for event in profile.events):
        # perf adds `:u` itself where perf_event_paranoid allows no more.
        event = re.sub(r"(?<=[:/])([a-zA-Z]*)u([a-zA-Z]*)$", r"\1\2", profile.events[0].name)
        again = "sudo " + commands.record(options=f"-e {shlex.quote(event.removesuffix(':'))}")
        advice = Advice(
            "The kernel was left out.",
            "For its frames, record without :u, as root or with kernel.perf_event_paranoid=1:",
            [again],
        )
        yield Finding("no-kernel", total, advice, is_loss=False)
    if lacking := sum(map(adviser.would_record_id, resolved.modules)):
        files = sum(record.recorded.kind is Kind.FILE for record in resolved.modules)
        advice = Advice(
            f"No build-id was recorded for {lacking} of {files} files.",
            "With build-ids, a file can be found under any name and is always verified:",
            [commands.record(options="--buildid-mmap")],
        )
        yield Finding("no-build-ids", total, advice, is_loss=False)


def python_findings(
    resolved: Resolved, commands: Commands, processes: Processes, *, has_whole_chains: bool
) -> Iterator[Finding]:
    """Python's functions show only through the trampolines of `-X perf`, which are callers."""
    profile, samples = resolved.profile, resolved.profile.samples
    if not commands.is_perf:
        return
    names = (PurePosixPath(region.mapping.file.path).name for region in resolved.regions)
    is_python = np.array([bool(re.fullmatch(PYTHON.file_name, name)) for name in names])
    in_interpreter = is_python[resolved.site_region]
    holds = profile.stacks.holds(in_interpreter)
    count = int(samples.counts[holds[samples.stack]].sum())
    if count <= NOTABLE_SHARE * len(profile):
        return
    pids, counts = np.unique(samples.pid[holds[samples.stack]], return_counts=True)
    pid = pids.item(counts.argmax())
    running = processes.runtime(pid)
    if running is None or running.runtime is not PYTHON:
        return
    has_map = any(used.role == "jit" for record in resolved.modules for used in record.used)
    has_code = any(mapping.file.kind is Kind.ANONYMOUS for mapping in processes.mappings(pid))
    if (has_map and has_code) or any(record.pid == pid for record in resolved.modules):
        return  # it may have been asked already
    cause = f"{of_stacks(count, len(profile))} show Python's interpreter, and not its functions."
    if running.lacks_flag:
        yield Finding(
            "python-frames",
            count,
            Advice(f"{cause} Naming those needs {PYTHON.since}."),
            is_loss=False,
        )
        return
    if has_whole_chains:
        cure, flag, options = "Have Python name them:", PYTHON.writes_map, "--call-graph fp"
    elif running.has_python_jitdump:
        cure = "Have Python name them in a jitdump, which needs no frame pointers:"
        flag, options = PYTHON.writes_dump, PYTHON_DUMP_OPTIONS
    else:
        cure = "Have Python name the innermost; its callers need a build with frame pointers:"
        flag, options = PYTHON.writes_map, "--call-graph dwarf"
    again = commands.record(running.command(flag), options)
    yield Finding("python-frames", count, Advice(cause, cure, [again]))
