"""Why a module's frames are unnamed or unverified, and the next step."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from symbolizer.analysis.debug_packages import DebugPackage, debug_package
from symbolizer.analysis.findings import Advice
from symbolizer.elf import open_object
from symbolizer.errors import FileError
from symbolizer.locks import lazy_property
from symbolizer.model.changes import DELETED, Kind, Mapping
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust

MOST_PACKAGE_QUERIES = 20

# What a process has mapped, its runtime, and how to make that write its names.
_RUNTIMES = (
    (
        r"libjvm\.so",
        "the JVM",
        "java -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer ...",
    ),
    (r"node(js)?|libnode\.so.*", "Node", "node --perf-basic-prof ..."),
    (r"chrom(e|ium)|electron", "V8", "chromium --no-sandbox --js-flags=--perf-basic-prof ..."),
    (r"libcoreclr\.so", ".NET", "DOTNET_PerfMapEnabled=1 dotnet ..."),
    (r"beam\.smp", "Erlang", "erl +JPperf true ..."),
    (r"libjulia.*", "Julia", "ENABLE_JITPROFILING=1 julia ..."),
    (r"(lib)?ruby[\d.-]*(so.*)?", "Ruby", "ruby --yjit-perf ..."),
    (r"opcache\.so", "PHP", "php -d opcache.jit_debug=0x10 ..."),
    (r"mono(-sgen)?", "Mono", "mono --jitmap ..."),
    (r"wasmtime", "Wasmtime", "wasmtime --profile=perfmap ..."),
    (r"qemu-.*", "QEMU", "QEMU -perfmap ..."),
    (r"(lib)?python3[\d.]*d?(\.?so.*)?", "Python", "python -X perf ..."),
)


class Adviser:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._packages: dict[Path, DebugPackage | None] = {}

    def advise(self, record: ModuleRecord, unnamed: Status | None) -> Advice:
        """`unnamed` is the status of its unnamed frames, if it has any."""
        if unnamed is None:
            return self._assumed(record) if record.trust is Trust.ASSUMED else Advice()
        if unnamed is Status.UNMAPPED:
            return _UNMAPPED
        if record.trust is Trust.ASSUMED and unnamed not in (Status.NO_SYMBOLS, Status.NO_JIT_MAP):
            return Advice(
                "Only its name and layout agree with the recording, so --strict withholds it.",
                "Leave out --strict if you know it to be right, or record with build-ids:",
                [_RECORD_WITH_IDS],
            )
        advice = {
            Status.MISSING_FILE: self._missing,
            Status.WRONG_BUILD: self._wrong_build,
            Status.NO_SYMBOLS: self._no_symbols,
            Status.NO_JIT_MAP: self._no_jit_map,
            Status.NO_KERNEL_SYMBOLS: self._no_kernel_symbols,
            Status.BAD_FILE: self._bad_file,
        }[unnamed](record)
        if record.trust is not Trust.ASSUMED:
            return advice
        doubt = self._assumed(record)
        return replace(advice if advice.cure else doubt, cause=f"{advice.cause} {doubt.cause}")

    def _again(self, *options: str) -> str:
        path = str(self._profile.path)
        path = "PROFILE" if path == "<stream>" else f"./{path}" if path.startswith("-") else path
        return shlex.join(["symbolizer", "report", path, *options])

    def _assumed(self, record: ModuleRecord) -> Advice:
        if record.recorded.kind is Kind.ANONYMOUS:
            return Advice(
                "Its JIT map was found by name alone, and may be left from another process.",
                "If it is the right one, say so:",
                [self._again("--jit-map", f"{record.pid}={record.file}")],
            )
        is_perf = self._profile.system.os == "linux"
        return Advice(
            "No build-id shows that this is the file that ran, so its names are unverified.",
            "--strict withholds them." + (" Next time, record with build-ids:" if is_perf else ""),
            [_RECORD_WITH_IDS] if is_perf else [],
        )

    def _missing(self, record: ModuleRecord) -> Advice:
        recorded = record.recorded
        if recorded.kind is Kind.VDSO or recorded.path.startswith("["):
            return Advice(
                "The kernel supplies this code, and no copy of the recorded kernel's was found.",
                "Make an archive on the recording machine, and pass it with --search:",
                [self._archive_command()],
            )
        if not _base_name(record):
            return Advice(
                "The file was deleted and its name is lost, so only its code can identify it.",
                "Pass a folder that holds the binary, or name the file for this mapping:",
                [self._again("--search", "FOLDER"), self._again("--map", self._pairing(record))],
            )
        was_deleted = recorded.path.endswith(DELETED)
        cause = "The file was deleted while it ran, and" if was_deleted else "It is not here, and"
        return self._fetch(record, f"{cause} no copy was found.")

    def _wrong_build(self, record: ModuleRecord) -> Advice:
        why = record.tried[0].outcome.removeprefix("refused: ") if record.tried else "another build"
        return self._fetch(record, f"Every file found was refused: {why}.")

    def _bad_file(self, record: ModuleRecord) -> Advice:
        return self._fetch(record, "The file that was found cannot be read.")

    def _fetch(self, record: ModuleRecord, cause: str) -> Advice:
        commands = [self._again("--search", "FILE_FOLDER_OR_PACKAGE")]
        cure = "Pass the build that ran, or the root of its machine or container"
        commands.append(self._again("--sysroot", "ROOT"))
        if record.recorded.build_id and record.recorded.path.startswith(("/usr/", "/lib", "/bin")):
            cure += ", or download it from the servers in DEBUGINFOD_URLS"
            commands.append(self._again("--debuginfod"))
        elif not record.recorded.build_id and _base_name(record):
            cure += ", or name the file if you know it to be right"
            commands.append(self._again("--map", self._pairing(record)))
        return Advice(cause, f"{cure}:", commands)

    def _pairing(self, record: ModuleRecord) -> str:
        if (name := _base_name(record)) and "=" not in name:
            return f"{name}=FILE"
        mappings = (m for ms in self._mappings.values() for m in ms if m.file == record.recorded)
        return f"{next((hex(mapping.start) for mapping in mappings), 'START')}=FILE"

    def _archive_command(self) -> str:
        return shlex.join(
            ["symbolizer", "archive", f"./{self._profile.path.name}", "-o", "a.tar.zst"]
        )

    def _no_symbols(self, record: ModuleRecord) -> Advice:
        if record.recorded.kind is Kind.VDSO:
            return Advice("The vdso has names only for its entry points.")
        if record.recorded.kind in (Kind.KERNEL, Kind.KERNEL_MODULE):
            return Advice(
                "The kernel's symbols do not cover these addresses, which may be generated code.",
                "A copy of /proc/kallsyms from the recorded boot names the most:",
                [self._again("--kallsyms", "FILE")],
            )
        if any(used.role == "debug" for used in record.used) or _has_symbol_table(record.file):
            return Advice("Its symbols do not cover these addresses, as with stubs and padding.")
        cause = "It is stripped, and no debug file was found."
        if (package := self._package(record)) is None:
            return Advice(
                cause,
                "Pass its debug file, its debug package or an unstripped copy of the same build, "
                "or download one from the servers in DEBUGINFOD_URLS:",
                [self._again("--search", "FILE_FOLDER_OR_PACKAGE"), self._again("--debuginfod")],
            )
        cure = f"Install {package.name}, which has the symbols of {package.owner}"
        commands = [package.command]
        if package.is_download:
            cure = f"Download {package.name}, and pass it with --search"
        if package.name.endswith("-dbgsym"):
            cure += " (apt needs Debian's debian-debug or Ubuntu's ddebs repository)"
        return Advice(cause, f"{cure}:", commands)

    def _package(self, record: ModuleRecord) -> DebugPackage | None:
        if (file := record.file) is None:
            return None
        if file not in self._packages and len(self._packages) < MOST_PACKAGE_QUERIES:
            packages = (debug_package(path.resolve()) for path in _copies(file, record))
            self._packages[file] = next(filter(None, packages), None)
        return self._packages.get(file)

    @lazy_property
    def _mappings(self) -> dict[int | None, list[Mapping]]:
        mappings: dict[int | None, list[Mapping]] = defaultdict(list)
        for change in (*self._profile.changes, *self._profile.pinned):
            if isinstance(change, Mapping):
                mappings[change.pid].append(change)
        return mappings

    def anonymous_mappings(self, record: ModuleRecord) -> list[Mapping]:
        return [m for m in self._mappings.get(record.pid, ()) if m.file == record.recorded]

    def _no_jit_map(self, record: ModuleRecord) -> Advice:
        pair = self._again("--jit-map", f"{record.pid}=FILE")
        if record.file:
            return Advice(
                "Its JIT map does not cover these addresses: their code was freed or never logged.",
                "A jitdump, recorded with `perf record -k mono`, logs code as it comes and goes.",
            )
        cause = f"This is generated code, and process {record.pid} has no usable JIT map."
        paths = {mapping.file.path for mapping in self._mappings.get(record.pid, ())}
        names = {PurePosixPath(path.removesuffix(DELETED)).name for path in paths}
        for pattern, runtime, command in _RUNTIMES:
            if any(re.fullmatch(pattern, name) for name in names):
                cure = (
                    f"Record again with {runtime} writing its map, or pass the map that you have:"
                )
                return Advice(cause, cure, [command, pair])
        return Advice(
            cause,
            f"Have the runtime write /tmp/perf-{record.pid}.map or a jitdump, or pass the one that "
            "you have. For a code cache, as DynamoRIO's, pass lines of START SIZE ORIGIN:",
            [pair, self._again("--translate", f"{record.pid}=FILE")],
        )

    def _no_kernel_symbols(self, record: ModuleRecord) -> Advice:
        if any("kptr_restrict" in attempt.outcome for attempt in record.tried):
            return Advice(
                "kptr_restrict hid the kernel's addresses.",
                "Allow them on the recording machine, and record again:",
                ["sudo sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1"],
            )
        release = f" ({self._profile.system.release})" if self._profile.system.release else ""
        return Advice(
            f"No kallsyms or vmlinux of the recorded kernel{release} was found.",
            "Save kallsyms on the recording machine, as root or with kernel.kptr_restrict=0, "
            "or pass that kernel's vmlinux:",
            [
                "sudo cat /proc/kallsyms > kallsyms",
                self._again("--kallsyms", "kallsyms"),
                self._again("--vmlinux", "FILE"),
            ],
        )


_RECORD_WITH_IDS = "perf record --buildid-mmap -g ..."
_UNMAPPED = Advice(
    "Nothing was mapped at these addresses. A caller's is mostly junk from code without frame "
    "pointers; a sample's own means that a mapping was not recorded."
)


def _base_name(record: ModuleRecord) -> str:
    return PurePosixPath(record.recorded.path.removesuffix(DELETED.strip())).name.strip()


def _has_symbol_table(file: Path | None) -> bool:
    with suppress(FileError):
        return bool(file and open_object(file).section(".symtab"))
    return False


def _copies(file: Path, record: ModuleRecord) -> Iterator[Path]:
    """The chosen file may be a copy, as in perf's cache, of one that is installed."""
    yield file
    with suppress(FileError):
        installed = open_object(record.recorded.path.removesuffix(DELETED))
        if installed.path != file and installed.build_id == (open_object(file).build_id or b""):
            yield installed.path
