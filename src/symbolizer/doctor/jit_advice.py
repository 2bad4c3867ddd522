"""Why generated code is unnamed, and the next step."""

from dataclasses import replace

from symbolizer.doctor.commands import Commands, shown
from symbolizer.doctor.findings import Advice, first_attempt, first_failure
from symbolizer.doctor.runtimes import DYNAMORIO, JVM, PYTHON, QEMU, Processes, Running, is_jitdump
from symbolizer.model.provenance import REFUSALS, Reason
from symbolizer.model.resolved import ModuleRecord
from symbolizer.runtimes.dynamorio import DUMP_OPTIONS

_BY_TIME = "-k mono"


class JitAdviser:
    def __init__(self, commands: Commands, processes: Processes) -> None:
        self._commands, self._processes = commands, processes

    def advise(self, record: ModuleRecord) -> Advice:
        running = self._processes.runtime(record.pid)
        if log := first_attempt(record, Reason.UNVERIFIED):
            cause = f"{shown(log.place)} is withheld, as {log.detail}."
            return self._commands.advice(cause, "If it is of this run, say so", ["--assume"])
        if first_attempt(record, Reason.FREED_CODE):
            return self._freed(running)
        if running and running.runtime is DYNAMORIO:
            return self._dynamorio(record, running)
        if log := first_attempt(record, Reason.NO_GUEST, Reason.REUSED_ADDRESSES):
            return self._qemu(record, running, log.reason)
        if any(used.role in ("jit", "translation") for used in record.used):
            return self._not_covered(record, running)
        return self._no_map(record, running)

    def assumed(self, record: ModuleRecord) -> Advice:
        return Advice("Its JIT map is only assumed to be of this process.")

    def _freed(self, running: Running | None) -> Advice:
        cause = (
            "The JVM's map lacks the methods that it had freed. Names that may be those of their "
            "successors are withheld."
        )
        again = running.command(JVM.writes_map) if running else JVM.writes_map.format(JVM.program)
        return Advice(cause, "Record again with no code freed:", [self._commands.record(again)])

    def _no_map(self, record: ModuleRecord, running: Running | None) -> Advice:
        commands, given = self._commands, ["--jit-map", _with_pid(record, "FILE")]
        cause = f"This is generated code with no usable JIT map.{first_failure(record)}"
        if refusal := first_attempt(record, Reason.CONTRADICTED):
            cause += f" {shown(refusal.place)} is refused: {refusal.detail}."
        paths = (mapping.file.path for mapping in self._processes.mappings(record.pid))
        if dump := next((path for path in paths if "/jit-" in path and ".dump" in path), None):
            return commands.advice(cause, f"The process wrote {dump}; pass that file", given)
        if running is None or running.runtime is PYTHON:
            # Python's own trampolines exist only under -X perf, so it is no cure for these.
            cure = "Have what generated it write a perf map or a jitdump, and pass that"
            if running and not running.lacks_flag:
                cure += "; under -X perf, Python wrote one to /tmp"
            if running:
                return commands.advice(cause, cure, given)
            cure += "; or, for a code cache, lines of START SIZE ORIGIN"
            advice = commands.advice(cause, cure, given, ["--translate", _with_pid(record, "FILE")])
            return replace(advice, needs_regions=True)
        runtime = running.runtime
        if running.lacks_flag:
            return commands.advice(
                f"{cause} This version of {runtime.name} has no flag to write one.",
                f"Record with {runtime.since} or later, or pass a map that another tool made",
                given,
            )
        return commands.advice(
            cause,
            f"Record again with {runtime.name} writing its map, or pass the map that you have",
            given,
            first=[commands.record(running.command(runtime.writes_map))],
        )

    def _not_covered(self, record: ModuleRecord, running: Running | None) -> Advice:
        if running and running.runtime is QEMU:
            return Advice("QEMU's log leaves out the slow paths and exits of its blocks.")
        cause = "Its map does not cover these addresses: their code was freed or never logged."
        has_dump = any(map(is_jitdump, record.used))
        if running is None or has_dump or running.runtime is PYTHON:
            return Advice(cause)
        return self._freed(running) if running.runtime is JVM else self._with_dump(cause, running)

    def _with_dump(self, cause: str, running: Running | None) -> Advice:
        if not (running and running.runtime.writes_dump and self._commands.is_perf):
            return Advice(cause)
        again = self._commands.record(running.command(running.runtime.writes_dump), _BY_TIME)
        return Advice(cause, "Record a jitdump, which logs code as it comes and goes:", [again])

    def _qemu(self, record: ModuleRecord, running: Running | None, reason: Reason) -> Advice:
        if reason is Reason.REUSED_ADDRESSES:
            cause = (
                "QEMU used these addresses for several pieces of code, and its log has no times."
            )
            return self._with_dump(cause, running)
        cause = "QEMU's log gives only guest addresses, and the recording does not map the guest."
        if refusal := first_attempt(record, *REFUSALS):
            path = shown(refusal.place)
            return Advice(
                f"{cause} {path} is unused: {refusal.detail}.",
                "Pass the build that ran, or give its load bias, which QEMU's `-d page` shows:",
                [
                    self._commands.report("--origin", "FILE", without=[path]),
                    self._commands.report("--origin", f"{path}@BIAS", without=[path]),
                ],
            )
        has_some = any(used.role == "binary" for used in record.used)
        cure = "Pass its other libraries too" if has_some else "Pass the guest and its libraries"
        return self._commands.advice(cause, f"{cure}, each with --origin", ["--origin", "FILE"])

    def _dynamorio(self, record: ModuleRecord, running: Running) -> Advice:
        logs = [used.path.name for used in record.used if used.role == "translation"]
        forks = self._processes.is_parent_or_child(record.pid)
        options = f"{'-thread_private ' if forks else ''}{DUMP_OPTIONS}"
        drrun = f"{running.program} -logdir logs {options} --"
        again = [f"mkdir -p logs && {self._commands.record(drrun)}"]
        cause = "DynamoRIO ran this code from its cache"
        if not logs:
            return self._commands.advice(
                f"{cause}, and no log of this run was found.{first_failure(record)}",
                "Record again with its traces dumped, or pass the logs that you have",
                ["--translate", "FOLDER"],
                first=again,
            )
        if log := first_attempt(record, Reason.SAMPLES_ONLY, Reason.NO_TRACES):
            cause += f". Its log does not help, as {log.outcome}."
            return Advice(cause, "Record again with its traces dumped:", again)
        if forks and not any(name.startswith("traces.") for name in logs):
            cause += ", and dumps no shared traces of a forked child."
            return Advice(cause, "Record again with a dump for each thread:", again)
        if log := first_attempt(record, Reason.REUSED_ADDRESSES):
            return Advice(f"{cause}. Its log does not help, as {log.outcome}.")
        return Advice(
            f"{cause}, outside its traces: basic blocks and branch lookups are not dumped."
        )


def _with_pid(record: ModuleRecord, path: str) -> str:
    return path if record.pid is None else f"{record.pid}={path}"
