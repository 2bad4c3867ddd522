"""Why a module's frames are unnamed or unverified, and the next step."""

import os
import re
import shlex
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from symbolizer.doctor.commands import Commands, shown
from symbolizer.doctor.debug_packages import ANY_SERVER, DebugPackages
from symbolizer.doctor.findings import Advice, ModuleDiagnosis
from symbolizer.doctor.runtimes import DYNAMORIO, JVM, PYTHON, QEMU, Processes, Runtime, is_jitdump
from symbolizer.errors import FileError
from symbolizer.locks import lazy_property
from symbolizer.model.changes import DELETED, Kind, Mapping
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.provenance import REFUSALS, Attempt, Reason
from symbolizer.model.resolved import ModuleRecord, Resolved
from symbolizer.model.status import Status, Trust
from symbolizer.objects import open_object
from symbolizer.objects.gsym import GsymFile
from symbolizer.runtimes.dynamorio import DUMP_OPTIONS
from symbolizer.settings import Settings

SEARCH = "--search", "FILE_FOLDER_OR_PACKAGE"
_SYSTEM_FOLDERS = "/usr/", "/lib", "/bin/", "/sbin/"
_FIRST_KERNEL_WITH_MAPPED_IDS = 5, 12
_STRAY_SHARE = 0.1
"""Stubs and padding take no more of a file's samples."""
_ROUTINE = (
    Reason.ACCEPTED,
    Reason.ASSUMED,
    Reason.NO_SUCH_FILE,
    Reason.LACKS_BUILD_ID,
    Reason.NOT_THERE,
    Reason.NOT_RECORDED_SYSTEM,
)


class Adviser:
    def __init__(self, resolved: Resolved, settings: Settings) -> None:
        self._resolved, self._profile = resolved, resolved.profile
        self.commands, self.processes = Commands(resolved.profile, settings), Processes(resolved)
        self._packages = DebugPackages(settings)

    def advise(self, record: ModuleRecord, module: ModuleDiagnosis, *, may_prove: bool) -> Advice:
        """`may_prove` says that enough of it was sampled to tell its file by its code."""
        unnamed, is_assumed = module.unnamed, record.trust is Trust.ASSUMED
        if unnamed is None and not is_assumed:
            return Advice()
        if advice := self._named_elsewhere(record, unnamed):
            return advice
        if unnamed is None:
            return self._assumed(record)
        if unnamed is Status.UNMAPPED:
            return self._unmapped(record)
        if unnamed is Status.UNVERIFIED or first_attempt(record, Reason.WITHHELD):
            return self._withheld(record)
        if unnamed is Status.NO_JIT_MAP:
            advice = self._generated_code(record)
        elif unnamed is Status.NO_KERNEL_SYMBOLS:
            advice = self._no_kernel_symbols(record)
        elif unnamed is Status.NO_SYMBOLS:
            advice = self._no_symbols(record, module)
        elif _base_name(record).lower().endswith(".dll"):
            advice = self._windows_file(record)
        else:
            advice = self._no_file(record, unnamed, may_prove)
        if not is_assumed or advice.cure:
            return advice
        doubt = self._assumed(record)
        return replace(doubt, cause=f"{advice.cause} {doubt.cause}")

    def would_record_id(self, record: ModuleRecord) -> bool:
        """Whether `perf record --buildid-mmap` would give it the build-id that it lacks."""
        recorded = record.recorded
        # A guest program is opened, and not mapped.
        lacks_id = recorded.kind is Kind.FILE and not recorded.build_id and not recorded.opened
        if not (lacks_id and self._can_record_ids):
            return False
        return (file := _opened(record)) is None or file.build_id is not None

    @lazy_property
    def _can_record_ids(self) -> bool:
        """With `--buildid-mmap`, a mapping has an id in the place of its inode."""
        version = re.match(r"(\d+)\.(\d+)", self._profile.system.release or "")
        if version and tuple(map(int, version.groups())) < _FIRST_KERNEL_WITH_MAPPED_IDS:
            return False
        files = (change.file for change in self._profile.changes if isinstance(change, Mapping))
        was_done = any(f.kind is Kind.FILE and f.build_id and not f.inode for f in files)
        return self._profile.format == "perf.data" and self.commands.is_perf and not was_done

    def _named_elsewhere(self, record: ModuleRecord, unnamed: Status | None) -> Advice | None:
        """An export keeps no files, and a merged result no processes."""
        commands, is_merged = self.commands, self._profile.format == "merged"
        lacks_map = record.recorded.kind is Kind.ANONYMOUS and record.unnamed is Status.NO_JIT_MAP
        if not ((is_merged and lacks_map) or first_attempt(record, Reason.NOT_SOUGHT)):
            return None
        what, how = "unnamed" if unnamed else "unverified", "merged" if is_merged else "exported"
        cause = f"It was already {what} in the profile that this one was {how} from."
        if not commands.has_file:
            return Advice(cause)
        original = shlex.quote(commands.recordings[0]) if commands.has_original else "PROFILE"
        return Advice(cause, "Ask about that one:", [f"symbolizer doctor {original}"])

    def _unmapped(self, record: ModuleRecord) -> Advice:
        if record.tried:
            cause = f"Its addresses cannot be placed: {record.tried[0].outcome}."
            if self._profile.format != "perf-script":
                return Advice(cause)
            cure = "Name the perf.data itself, or print it with its mappings:"
            return Advice(cause, cure, ["perf script --show-mmap-events ..."])
        if self._profile.format == "folded":
            return Advice("The text has neither a name nor a file for these frames.")
        cause = (
            "Nothing was mapped at these addresses. A caller's is mostly junk from code without "
            "frame pointers; a sample's own means that a mapping is lacking."
        )
        if self.commands.has_file:
            return Advice(cause)
        return Advice(cause, "Add each with AddressSpace.add_mapping or add_proc_maps.")

    def _withheld(self, record: ModuleRecord) -> Advice:
        commands = self.commands
        if not (attempt := first_attempt(record, Reason.UNVERIFIED, Reason.WITHHELD)):
            return Advice("Too little spoke for its file when the archive was made.")
        file, cure = shown(attempt.place), "If you know it to be the file that ran"
        if attempt.reason is Reason.UNVERIFIED:
            cause = f"Too little speaks for {file}, so its names are withheld: {attempt.detail}."
            advice = commands.advice(cause, f"{cure}, say so", ["--assume"])
            if not (commands.has_file and self.would_record_id(record)):
                return advice
            again = commands.record(options="--buildid-mmap")
            cure += ", say so; or record again with build-ids:"
            return Advice(cause, cure, [*advice.commands, again])
        cause = f"Nothing proves {file}, so --strict withholds it."
        if not commands.has_file:
            return Advice(cause, f"{cure}, leave out --strict.")
        instead = [] if record.trust else ["--assume"]
        again = commands.report(*instead, without=["--strict"])
        return Advice(cause, f"{cure}, leave out --strict:", [again])

    def _assumed(self, record: ModuleRecord) -> Advice:
        if record.recorded.kind is Kind.ANONYMOUS and record.pid is not None:
            return Advice("Its JIT map is only assumed to be of this process.")
        cause = "No build-id shows that this is the file that ran, so it is only assumed."
        if self.would_record_id(record):
            cure = "Next time, record with build-ids"
            return self.commands.record_again(cause, cure, options="--buildid-mmap")
        file = _opened(record) if record.recorded.kind is Kind.FILE else None
        if file is None or file.build_id:
            return Advice(cause)
        cause = "The file has no build-id, so it is only assumed."
        if self.commands.is_perf and not any(event.has_chains for event in self._profile.events):
            cure = "Link it with -Wl,--build-id, or record call stacks to check it by"
            return self.commands.record_again(cause, cure, options="-g")
        can_use_id = self._profile.format in ("perf.data", "pprof", "address-space")
        return Advice(cause, "Link it with -Wl,--build-id." if can_use_id else "")

    def _no_file(self, record: ModuleRecord, unnamed: Status, may_prove: bool) -> Advice:
        recorded, commands = record.recorded, self.commands
        if unnamed is Status.MISSING_FILE and recorded.path.startswith("["):
            return self._no_kernel_image(record)
        cause = _why_no_file(record, unnamed)
        if unproven := first_attempt(record, Reason.UNPROVEN, Reason.AMBIGUOUS):
            insist = "--map", f"{self._map_key(record)}={shown(unproven.place)}"
            cure = "Pass the build that ran or, if you know this file to be it, say so"
            if unproven.reason == Reason.UNPROVEN and _base_name(record) and not recorded.build_id:
                return commands.advice(cause, cure, SEARCH, insist)
            return commands.advice(cause, "If you know this file to be right, say so", insist)
        by_hand = "--map", f"{self._map_key(record)}=FILE"
        if not _base_name(record) and not recorded.build_id:
            if may_prove and not commands.settings.search:
                cure = "Pass a folder that holds the binary, or name the file for this mapping"
                return commands.advice(cause, cure, ("--search", "FOLDER"), by_hand)
            return commands.advice(cause, "Name the file for this mapping", by_hand)
        tried, maps = {attempt.place for attempt in record.tried}, commands.settings.maps
        if given := [f"{name}={shown(path)}" for name, path in maps if str(path) in tried]:
            again = [commands.report(*by_hand, without=given)] if commands.has_file else []
            return Advice(cause, "Give --map the build that ran:", again)
        cure, choices = "Pass the build that ran", [SEARCH]
        if recorded.path.startswith("/") and not commands.settings.sysroot:
            cure += ", or the root or image of its machine or container"
            choices.append(("--sysroot", "ROOT"))
        if not recorded.build_id:
            cure += ", or name the file if it is now called otherwise"
            return commands.advice(cause, cure, *choices, by_hand)
        advice = commands.advice(cause, cure, *choices)
        is_linux = self._profile.system.os == "linux"
        return self._with_debuginfod(advice, record) if is_linux else advice

    def _windows_file(self, record: ModuleRecord) -> Advice:
        cause = "It is a PE file, whose names are not read."
        processes = (self.processes.mappings(one.pid) for one in self._mappings_of(record))
        if any(one.file.path.endswith("/ntdll.so") for own in processes for one in own):  # Wine
            return Advice(cause)
        return Advice(
            f"{cause} .NET names such precompiled code only in its jitdump.",
            "Have it write one, or have it compile this code as it runs:",
            [
                self.commands.record("DOTNET_PerfMapEnabled=1 dotnet", "-k mono"),
                self.commands.record("DOTNET_PerfMapEnabled=1 DOTNET_ReadyToRun=0 dotnet"),
            ],
        )

    def _mappings_of(self, record: ModuleRecord) -> list[Mapping]:
        mappings = (region.mapping for region in self._resolved.regions)
        return [mapping for mapping in mappings if mapping.file == record.recorded]

    def _no_kernel_image(self, record: ModuleRecord) -> Advice:
        if all(map(is_32_bit_vdso, self._mappings_of(record))):
            return Advice("This is the vdso of 32-bit processes, which no archive can hold.")
        cause = "The kernel supplies this code, and no copy of the recorded kernel's was found."
        is_identified = record.recorded.build_id or self._profile.system.release
        if not (record.recorded.kind is Kind.VDSO and is_identified and self.commands.has_file):
            return Advice(cause)
        # On the recording machine, the profile's folder may be another.
        profile = shlex.quote(f"./{PurePosixPath(self.commands.recordings[0]).name}")
        cure = "Make an archive on the recording machine, and pass it here"
        archive = f"symbolizer archive {profile} -o a.tar.zst"
        return self.commands.advice(cause, cure, ("--search", "a.tar.zst"), first=[archive])

    def _with_debuginfod(self, advice: Advice, record: ModuleRecord, server: str = "") -> Advice:
        """Offers this server, or for a system's file any, unless debuginfod was asked already."""
        if not (server or record.recorded.path.startswith(_SYSTEM_FOLDERS)):
            return advice
        commands = self.commands
        was_asked = any("://" in attempt.place for attempt in record.tried)
        has_servers = bool(os.environ.get("DEBUGINFOD_URLS", "").strip())
        if was_asked or (commands.settings.debuginfod and has_servers) or not commands.has_file:
            return advice
        command = commands.report("--debuginfod", without=["--debuginfod"])
        command = command if has_servers else f"DEBUGINFOD_URLS={server or ANY_SERVER} {command}"
        cure = f"{advice.cure[:-1]}, or ask a debuginfod server:"
        return replace(advice, cure=cure, commands=[*advice.commands, command])

    @lazy_property
    def _paths_by_name(self) -> Counter[str]:
        distinct = {record.recorded.path: record for record in self._resolved.modules}
        return Counter(map(_base_name, distinct.values()))

    def _map_key(self, record: ModuleRecord) -> str:
        """The shortest thing that `--map` knows this module by, and no other."""
        name, path = _base_name(record), record.recorded.path.removesuffix(DELETED)
        if name and "=" not in path:
            return name if self._paths_by_name[name] == 1 else path
        return next((hex(mapping.start) for mapping in self._mappings_of(record)), "START")

    def _no_symbols(self, record: ModuleRecord, module: ModuleDiagnosis) -> Advice:
        commands, kind = self.commands, record.recorded.kind
        if kind is Kind.VDSO:
            return Advice("The vdso has names only for its entry points.")
        if kind in (Kind.KERNEL, Kind.KERNEL_MODULE):
            cause = (
                "The kernel's symbols do not cover these addresses, which may be generated code."
            )
            if any(used.role == "kallsyms" for used in record.used):
                return Advice(cause)
            cure = "A copy of /proc/kallsyms from the recorded boot names the most"
            return commands.advice(cause, cure, ("--kallsyms", "FILE"))
        file = _opened(record)
        has_debug_file = any(used.role == "debug" for used in record.used)
        if isinstance(file, GsymFile) and not file.segments:
            cause = "Its symbol file does not say where the code lay in the binary."
            return commands.advice(cause, "Pass the binary too", ("--search", "FILE"))
        is_stray = module.unnamed_samples <= _STRAY_SHARE * module.samples
        is_stray &= module.frames - module.named <= _STRAY_SHARE * module.frames
        if file is None or (is_stray and (file.has_symbol_table or has_debug_file)):
            return Advice("Its symbols do not cover these addresses, as with stubs and padding.")
        if file.has_lines or has_debug_file:
            # With an index of unwind rules, the DWARF has been asked already.
            if self._resolved.lines or len(file.function_starts()) or not commands.has_file:
                return Advice("Neither its symbols nor its debug data name this code.")
            return commands.advice("Its symbols lack this code.", "Ask its DWARF", ["--lines"])
        state = "Some of its symbols were stripped" if file.has_symbol_table else "It is stripped"
        cause = f"{state}, and no debug file was found.{_first_failure(record)}"
        if package := self._packages.of(file, record.recorded.path.removesuffix(DELETED)):
            steps = list(package.commands)
            if package.download and commands.has_file:
                steps.append(f"{commands.report('--search')} {package.download}")
            advice = Advice(cause, f"{package.cure}:", steps, preparation=package.commands)
            if package.server:
                return self._with_debuginfod(advice, record, package.server)
            return advice
        if not file.build_id:
            by_hand = "--map", f"{self._map_key(record)}=FILE"
            cause += " It has no build-id to find one by."
            return commands.advice(cause, "Name an unstripped copy of the same build", by_hand)
        cure = "Pass its debug file, its debug package or an unstripped copy of the same build"
        return self._with_debuginfod(commands.advice(cause, cure, SEARCH), record)

    def _no_kernel_symbols(self, record: ModuleRecord) -> Advice:
        system = self._profile.system
        when = "on the recording machine" if system.kernel_anchor else "in the recorded boot"
        release = f" ({system.release})" if system.release else ""
        return self.commands.advice(
            f"No kallsyms or vmlinux of the recorded kernel{release} was found."
            f"{_first_failure(record)}",
            f"Save kallsyms {when}, as root or with kernel.kptr_restrict=0, "
            "or pass that kernel's vmlinux",
            ("--kallsyms", "kallsyms"),
            ("--vmlinux", "FILE"),
            first=["sudo cat /proc/kallsyms > kallsyms"],
        )

    # Generated code

    def _generated_code(self, record: ModuleRecord) -> Advice:
        runtime = self.processes.runtime(record.pid)
        if log := first_attempt(record, Reason.UNVERIFIED):
            cause = f"{shown(log.place)} is withheld, as {log.detail}."
            return self.commands.advice(cause, "If it is of this run, say so", ["--assume"])
        if first_attempt(record, Reason.FREED_CODE):
            return self._freed_code(runtime)
        if runtime.name == DYNAMORIO.name:
            return self._dynamorio(record, runtime)
        if log := first_attempt(record, Reason.NO_GUEST, Reason.REUSED_ADDRESSES):
            if log.reason is Reason.NO_GUEST:
                return self._no_guest(record)
            cause = (
                "QEMU used these addresses for several pieces of code, and its log has no times."
            )
            return self._with_jitdump(cause, runtime)
        if not any(used.role in ("jit", "translation") for used in record.used):
            return self._no_map(record, runtime)
        if runtime.name == QEMU.name:
            return Advice("QEMU's log leaves out the slow paths and exits of its blocks.")
        cause = "Its map does not cover these addresses: their code was freed or never logged."
        if runtime.name == PYTHON.name or any(map(is_jitdump, record.used)):
            return Advice(cause)
        if runtime.name == JVM.name:
            return self._freed_code(runtime)
        return self._with_jitdump(cause, runtime)

    def _freed_code(self, runtime: Runtime) -> Advice:
        cause = (
            "The JVM's map lacks the methods that it had freed. Names that may be those of their "
            "successors are withheld."
        )
        java = (runtime if runtime.name else JVM).command(JVM.writes_map)
        return self.commands.record_again(cause, "Record again with no code freed", java)

    def _no_map(self, record: ModuleRecord, runtime: Runtime) -> Advice:
        commands, file = self.commands, "FILE" if record.pid is None else f"{record.pid}=FILE"
        cause = f"This is generated code with no usable JIT map.{_first_failure(record)}"
        if refusal := first_attempt(record, Reason.CONTRADICTED):
            cause += f" {shown(refusal.place)} is refused: {refusal.detail}."
        paths = (mapping.file.path for mapping in self.processes.mappings(record.pid))
        cure, first = "Have what generated it write a perf map or a jitdump, and pass that", []
        if dump := next((path for path in paths if "/jit-" in path and ".dump" in path), None):
            cure = f"The process wrote {dump}; pass that file"
        elif not runtime.name:
            cure += "; or, for a code cache, lines of START SIZE ORIGIN"
            advice = commands.advice(cause, cure, ("--jit-map", file), ("--translate", file))
            return replace(advice, needs_regions=True)
        elif runtime.name == PYTHON.name:
            # Python's own trampolines exist only under -X perf, so it is no cure for these.
            if not runtime.lacks_flag:
                cure += "; under -X perf, Python wrote one to /tmp"
        elif runtime.lacks_flag:
            cause += f" This version of {runtime.name} has no flag to write one."
            cure = f"Record with {runtime.since} or later, or pass a map that another tool made"
        else:
            cure = (
                f"Record again with {runtime.name} writing its map, or pass the map that you have"
            )
            first = [commands.record(runtime.command(runtime.writes_map))]
        return commands.advice(cause, cure, ("--jit-map", file), first=first)

    def _with_jitdump(self, cause: str, runtime: Runtime) -> Advice:
        if not (runtime.writes_dump and self.commands.is_perf):
            return Advice(cause)
        cure = "Record a jitdump, which logs code as it comes and goes"
        program = runtime.command(runtime.writes_dump)
        return self.commands.record_again(cause, cure, program, "-k mono")

    def _no_guest(self, record: ModuleRecord) -> Advice:
        cause = "QEMU's log gives only guest addresses, and the recording does not map the guest."
        if refusal := first_attempt(record, *REFUSALS):
            path = shown(refusal.place)
            guests = "FILE", f"{path}@BIAS"
            return Advice(
                f"{cause} {path} is unused: {refusal.detail}.",
                "Pass the build that ran, or give its load bias, which QEMU's `-d page` shows:",
                [self.commands.report("--origin", guest, without=[path]) for guest in guests],
            )
        has_some = any(used.role == "binary" for used in record.used)
        cure = "Pass its other libraries too" if has_some else "Pass the guest and its libraries"
        return self.commands.advice(cause, f"{cure}, each with --origin", ["--origin", "FILE"])

    def _dynamorio(self, record: ModuleRecord, runtime: Runtime) -> Advice:
        logs = [PurePosixPath(used.path).name for used in record.used if used.role == "translation"]
        forks = self.processes.is_parent_or_child(record.pid)
        options = f"{'-thread_private ' if forks else ''}{DUMP_OPTIONS}"
        drrun = f"{runtime.program} -logdir logs {options} --"
        again = [f"mkdir -p logs && {self.commands.record(drrun)}"]
        cause = "DynamoRIO ran this code from its cache"
        if not logs:
            cause += f", and no log of this run was found.{_first_failure(record)}"
            cure = "Record again with its traces dumped, or pass the logs that you have"
            return self.commands.advice(cause, cure, ["--translate", "FOLDER"], first=again)
        if log := first_attempt(record, Reason.SAMPLES_ONLY, Reason.NO_TRACES):
            cause += f". Its log does not help, as {log.outcome}."
            return Advice(cause, "Record again with its traces dumped:", again)
        if forks and not any(name.startswith("traces.") for name in logs):
            cause += ", and dumps no shared traces of a forked child."
            return Advice(cause, "Record again with a dump for each thread:", again)
        if log := first_attempt(record, Reason.REUSED_ADDRESSES):
            return Advice(f"{cause}. Its log does not help, as {log.outcome}.")
        cause += ", outside its traces: basic blocks and branch lookups are not dumped."
        return Advice(cause)


def first_attempt(record: ModuleRecord, *reasons: Reason) -> Attempt | None:
    return next((attempt for attempt in record.tried if attempt.reason in reasons), None)


def _first_failure(record: ModuleRecord) -> str:
    """A sentence on the first place that failed, as a damaged package or a server may; or none."""
    failed = (attempt for attempt in record.tried if attempt.reason not in _ROUTINE)
    return next((f" {str(attempt).rstrip('.')}." for attempt in failed), "")


def is_32_bit_vdso(mapping: Mapping) -> bool:
    return mapping.file.kind is Kind.VDSO and 0 < mapping.start < 1 << 32


def _why_no_file(record: ModuleRecord, unnamed: Status) -> str:
    if refusal := first_attempt(record, *REFUSALS):
        return f"{shown(refusal.place)} was refused: {refusal.detail}."
    if unnamed is not Status.MISSING_FILE:
        return f"No file that was found can be used.{_first_failure(record)}"
    if not record.recorded.path and record.recorded.build_id:
        cause = "Only its build-id was recorded, and no file with it was found."
    elif not _base_name(record):
        cause = "The file was deleted, and its name is lost."
    elif record.recorded.path.endswith(DELETED):
        cause = "The file was deleted while it ran, and no copy was found."
    else:
        cause = "It is not here, and no copy was found."
    return cause + _first_failure(record)


def _base_name(record: ModuleRecord) -> str:
    return PurePosixPath(record.recorded.path.removesuffix(DELETED.strip())).name.strip()


def _opened(record: ModuleRecord) -> ObjectFile | None:
    if record.file:
        with suppress(FileError):
            file = open_object(record.file)
            # These are read now, so that they cannot fail later.
            _ = file.build_id, file.has_symbol_table, file.function_starts()
            return file
    return None
