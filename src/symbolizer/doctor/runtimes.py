"""The runtimes that generate code: which one a process has, and how to make it write its names."""

import re
import shlex
from collections import defaultdict
from contextlib import suppress
from functools import cache
from mmap import ACCESS_READ, mmap
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from symbolizer.errors import FileError
from symbolizer.files import open_regular
from symbolizer.locks import lazy_property
from symbolizer.model.changes import DELETED, Exec, Fork, Mapping
from symbolizer.model.provenance import UsedFile
from symbolizer.model.resolved import Resolved


class Runtime(NamedTuple):
    name: str
    file_name: str
    """A pattern for a file that it maps."""
    program: str
    """Quoted for a shell. `Processes.runtime` gives the path that was recorded."""
    writes_map: str
    """A command line, in which `{}` stands for the program."""
    since: str = ""
    """The first version that can."""
    flag_text: bytes = b""
    """What its file holds if it can."""
    too_old: str = "(?!)"
    """A pattern for a path that shows an earlier version."""
    writes_dump: str = ""
    keeps_frames: str = ""
    """What makes its generated code keep frame pointers, if it does not by itself."""
    lacks_flag: bool = False
    """The version that was recorded cannot write a map."""

    def command(self, template: str) -> str:
        return template.format(self.program)


_UNKNOWN = Runtime("", "", "", "")
DYNAMORIO = Runtime("DynamoRIO", r"libdynamorio\.so.*", "drrun", "")
QEMU = Runtime(
    name="QEMU",
    file_name=r"qemu-.*",
    program="QEMU",
    writes_map="{} -perfmap",
    since="QEMU 8.0",
    flag_text=b"perfmap",
    writes_dump="{} -jitdump",
)
PYTHON = Runtime(
    name="Python",
    file_name=r"(lib)?python[23][\d.]*[dt]*(\.?so.*)?",
    program="python",
    writes_map="{} -X perf",
    since="Python 3.12",
    too_old=r"python(2|3\.(\d|1[01]))(?!\d)[^/]*$",
    writes_dump="{} -X perf_jit",
)
PYTHON_DUMP_OPTIONS = "-k mono --call-graph dwarf,32768"
_KEEP_FRAMES = "-XX:+PreserveFramePointer"
_DUMP_ALL_CODE = "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:-MethodFlushing"
JVM = Runtime(
    name="the JVM",
    file_name=r"libjvm\.so",
    program="java",
    writes_map=f"{{}} {_DUMP_ALL_CODE} {_KEEP_FRAMES}",
    since="JDK 16",
    flag_text=b"DumpPerfMapAtExit",
    too_old=r"(java-|jdk-?|jre-?)(1\.)?([6-9]|1[0-5])(?!\d)",
    keeps_frames=f"{{}} {_KEEP_FRAMES}",
)
_RUNTIMES = (
    DYNAMORIO,
    QEMU,
    JVM,
    Runtime(
        name="Node",
        file_name=r"node(js)?|libnode\.so.*",
        program="node",
        writes_map="{} --perf-basic-prof",
        writes_dump="{} --perf-prof",
    ),
    Runtime(
        name="V8",
        file_name=r"chrom(e|ium)|electron",
        program="chromium",
        writes_map="{} --no-sandbox --js-flags=--perf-basic-prof",
    ),
    Runtime(".NET", r"libcoreclr\.so", "dotnet", "DOTNET_PerfMapEnabled=1 {}"),
    Runtime("Erlang", r"beam\.smp", "erl", "{} +JPperf true"),
    Runtime("Julia", r"libjulia.*", "julia", "ENABLE_JITPROFILING=1 {}"),
    Runtime(
        name="Ruby",
        file_name=r"(lib)?ruby[\d.-]*(so.*)?",
        program="ruby",
        writes_map="{} --yjit-perf",
        since="Ruby 3.3",
        flag_text=b"yjit-perf",
        too_old=r"ruby[^/\d]*(2\.\d|3\.[0-2])(?!\d)[^/]*$",
    ),
    Runtime("PHP", r"opcache\.so", "php", "{} -d opcache.jit_debug=0x10"),
    Runtime("Mono", r"mono(-sgen)?", "mono", "{} --jitmap"),
    Runtime("Wasmtime", r"wasmtime", "wasmtime", "{} --profile=perfmap"),
    PYTHON,
)


def is_jitdump(used: UsedFile) -> bool:
    return ".dump" in Path(used.path).name


class Processes:
    def __init__(self, resolved: Resolved) -> None:
        self._profile = resolved.profile
        self._files = {record.recorded: record.file for record in resolved.modules}
        self._holds = cache(_holds)

    @lazy_property
    def _mappings(self) -> dict[int | None, list[Mapping]]:
        mappings: dict[int | None, list[Mapping]] = defaultdict(list)
        for change in (*self._profile.changes, *self._profile.pinned):
            if isinstance(change, Mapping):
                mappings[change.pid].append(change)
        return mappings

    @lazy_property
    def _parents(self) -> dict[int | None, int]:
        """Of the processes that were forked, and ran no other program."""
        changes = self._profile.changes
        execed = {change.pid for change in changes if isinstance(change, Exec)}
        return {c.pid: c.parent for c in changes if isinstance(c, Fork) and c.pid not in execed}

    def mappings(self, pid: int | None) -> list[Mapping]:
        return self._mappings.get(pid, [])

    def is_parent_or_child(self, pid: int | None) -> bool:
        return pid in self._parents or pid in self._parents.values()

    def runtime(self, pid: int | None) -> Runtime:
        """As this process had it. An unknown one has no name."""
        mappings = self.mappings(pid) + self.mappings(self._parents.get(pid, -1))
        paths = {m.file: m.file.path.removesuffix(DELETED) for m in mappings}
        names = {file: PurePosixPath(path).name for file, path in paths.items()}
        for runtime in _RUNTIMES:
            own = [file for file, name in names.items() if re.fullmatch(runtime.file_name, name)]
            if not own:
                continue
            programs = (
                paths[file]
                for file, name in names.items()
                if name == runtime.program or (file in own and runtime in (QEMU, PYTHON))
            )
            program = next((path for path in programs if ".so" not in path), runtime.program)
            lacks_flag = any(re.search(runtime.too_old, paths[file]) for file in own)
            if runtime.flag_text:
                # The library is mapped after the program, and is the runtime if there is one.
                library = Path(self._files.get(own[-1]) or paths[own[-1]])
                with suppress(FileError, OSError, ValueError):
                    lacks_flag = not self._holds(library, runtime.flag_text)
            if runtime is PYTHON and (lacks_flag or any("python3.12" in paths[f] for f in own)):
                runtime = runtime._replace(writes_dump="")  # it came with 3.13
            return runtime._replace(program=shlex.quote(program), lacks_flag=lacks_flag)
        return _UNKNOWN


def _holds(file: Path, text: bytes) -> bool:
    with open_regular(file) as stream, mmap(stream.fileno(), 0, access=ACCESS_READ) as content:
        return content.find(text) >= 0
