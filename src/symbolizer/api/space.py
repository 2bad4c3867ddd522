"""One process's address space, described by the profiler that embeds the library."""

import logging
import os
import re
from collections import abc
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NoReturn

import numpy as np

from symbolizer.api.arguments import (
    Integers,
    as_uint64,
    bias_of,
    build_id_of,
    flag,
    integer,
    path_of,
    process_id,
    text_of,
    times_for,
)
from symbolizer.api.lookup_result import Locations
from symbolizer.columns.arrays import LAST
from symbolizer.engine.live_files import RunningFiles, file_at, saved_file, stamped
from symbolizer.engine.live_space import LiveSpace
from symbolizer.engine.opener import Opener
from symbolizer.errors import FileError, UsageError, WrongType, blame
from symbolizer.files import StrPath
from symbolizer.formats.proc_maps import executable_mappings
from symbolizer.model.changes import KERNEL_PATH, Kind, Mapping, RecordedFile, kernel_anchor
from symbolizer.model.profile import System
from symbolizer.model.provenance import UsedFile
from symbolizer.modules.modules import Boot
from symbolizer.modules.table import ModuleTable
from symbolizer.runtimes.jit import read_jit_file
from symbolizer.sources import running_kernel

if TYPE_CHECKING:
    from symbolizer.api.own_samples import Stacks
    from symbolizer.api.result import Result
    from symbolizer.model.stack_copies import Unwound

_RUNNING = re.compile(r"(/proc/[\w/-]+)/maps")
_log = logging.getLogger(__name__)


class AddressSpace:
    """The mappings and JIT code of one process, from `Symbolizer.address_space`.

    Addresses are run-time ones, and ends are exclusive. A change with a `time` holds from then on;
    times may have any unit and come in any order. A change without one holds from the beginning,
    and also covers whatever is there now. Any thread may change the space while others look up. It
    cannot be pickled.
    """

    def __init__(self, table: ModuleTable, pid: int | None = None, comm: str | None = None) -> None:
        self._table, self._space = table, LiveSpace(table)
        self._pid, self._comm = -1, "[unknown]"
        self._set_process(pid, comm)

    def copy(self, *, pid: int | None = None, comm: str | None = None) -> "AddressSpace":
        """A space for a forked child. Later changes to either do not affect the other."""
        twin = AddressSpace(self._table)
        twin._space, twin._pid, twin._comm = self._space.copy(), self._pid, self._comm
        twin._set_process(pid, comm)
        return twin

    def __copy__(self) -> "AddressSpace":
        return self.copy()

    def _set_process(self, pid: int | None, comm: str | None) -> None:
        self._pid = self._pid if pid is None else process_id(pid)
        self._comm = self._comm if comm is None else text_of(comm, "comm")

    def add_mapping(
        self,
        start: int,
        end: int,
        path: StrPath,
        offset: int = 0,
        build_id: str | bytes | None = None,
        time: int | None = None,
    ) -> None:
        """Map the file at `path`, from its `offset` on, between `start` and `end`.

        `build_id` is hex or bytes, and with it `path` may be None. "//anon" is anonymous memory.
        """
        start, end = _range(start, end)
        offset = integer(offset, "offset")
        known_id = None if build_id is None else build_id_of(build_id)
        name = "" if path is None and known_id else path_of(path)
        when = _time(time)
        file = file_at(name, start, known_id)
        if file.kind is Kind.KERNEL:
            self._space.learn_kernel(Boot(System(kernel_anchor=kernel_anchor(name, offset)), file))
        self._space.map(Mapping(0, max(self._pid, 0), start, end, file, offset), when)

    def add_module(
        self,
        path: StrPath,
        bias: int,
        time: int | None = None,
        *,
        build_id: str | bytes | None = None,
    ) -> None:
        """Map each segment of a file at its link-time address plus `bias`.

        The file is sought at once, and with `build_id`, in hex or bytes, only that build will do.
        Raises `FileError` if there is none.
        """
        name, bias, when = path_of(path), bias_of(bias), _time(time)
        known_id = build_id_of(build_id)
        file = RecordedFile(name, build_id=known_id) if known_id else stamped(RecordedFile(name))
        binary = Opener(self._table, Boot(System()), lines=False).file_at_given_path(file)
        if not binary.segments:
            raise FileError(name, "it has no segments to load")
        for segment in binary.segments:
            start = (segment.address + bias) & LAST
            end = min(start + segment.memory_size, LAST + 1)
            self._space.map(Mapping(0, 0, start, end, file, bias=bias), when, unless_there=True)

    def add_proc_maps(self, path: StrPath, time: int | None = None) -> None:
        """Add the executable mappings in `/proc/PID/maps`, or in a saved copy of it.

        A live process's files are reached through `/proc`, also in a container.
        """
        source, when = path_of(path), _time(time)
        lines, running = executable_mappings(source), _RUNNING.fullmatch(source)
        with blame(source):
            saved_at = Path(source).stat().st_mtime if not running else 0
        for start, end, offset, inode, name in lines:
            if running:
                file = self._table.companion(RunningFiles).note(running[1], name, start, end, inode)
            else:
                file = saved_file(name, start, inode, saved_at)
            mapping = Mapping(0, max(self._pid, 0), start, end, file, offset)
            self._space.map(mapping, when, unless_there=True)
        if running and not self._space.knows_kernel:
            self._space.learn_kernel(_this_boot())

    def add_jit_map(self, path: StrPath, time: int | None = None) -> None:
        """Add a perf map or jitdump. A jitdump has its own times, unless `time` is given."""
        name, when = path_of(path), _time(time)
        code = read_jit_file(name, lines=True)
        if code.warning:
            _log.warning("%s: %s", name, code.warning)
        self._space.add_jit_file(code, UsedFile("jit", Path(name), name), when)

    def add_jit_symbol(self, start: int, size: int, name: str, time: int | None = None) -> None:
        """Name `size` bytes of generated code. It outlasts a later anonymous mapping."""
        first, last = _sized(start, size)
        self._space.announce(first, last, name if type(name) is str else _name(name), _time(time))

    def add_translation(self, start: int, size: int, origin: int, time: int | None = None) -> None:
        """Add a range of a code cache, all of which is named as the address `origin` is."""
        self._space.translate(*_sized(start, size), integer(origin, "origin"), _time(time))

    def remove(self, start: int, end: int, time: int | None = None) -> None:
        """Unmap the mappings, JIT symbols and translations in this range."""
        start, end = _range(start, end)
        self._space.remove(start, end - 1, _time(time))

    def forget(self, before: int) -> None:
        """Drop the history before this time. Every address is `unmapped` at earlier times."""
        self._space.forget(integer(before, "before"))

    def lookup(
        self,
        addresses: Integers,
        times: Integers | int | None = None,
        lines: bool = False,
        return_addresses: bool = False,
    ) -> Locations:
        """Name run-time addresses.

        - `times`: the time of each address, or one for all. By default, after the last change.
        - `lines`: add files, lines and inlined frames.
        - `return_addresses`: each follows a call, so the byte before it is named.
        """
        given = as_uint64(addresses)
        lines = flag(lines, "lines")
        step_back = flag(return_addresses, "return_addresses")
        if len(given) == 1:
            return self._lookup_one(given.item(), times, lines, step_back)
        when = times_for(len(given), times)
        answer = self._space.lookup(given - np.uint64(1) if step_back else given, when, lines=lines)
        return Locations(*answer, borrowed=(given, when), step_back=step_back)

    def _lookup_one(
        self, address: int, times: Integers | int | None, lines: bool, step_back: bool
    ) -> Locations:
        if type(times) is list and len(times) == 1:
            times = times[0]
        if type(times) is not int or not 0 <= times <= LAST:
            times = LAST if (column := times_for(1, times)) is None else column.item()
        part, row, link = self._space.lookup_one((address - step_back) & LAST, times, lines=lines)
        ids = np.array([row], np.uint32)
        return Locations(ids, (part,), lambda: np.array([link], np.uint64), step_back=step_back)

    def symbolize(
        self,
        stacks: "Stacks",
        times: Integers | int | None = None,
        weights: Integers | None = None,
        lines: bool = False,
    ) -> "Result":
        """Name a profiler's own samples. Files without a build-id are judged by these stacks.

        - `stacks`: a list of lists of addresses, or the tuple `(addresses, lengths)`. A stack is
          innermost first, and all but its first address are return addresses.
        - `times`, `weights`: one for each stack.
        - `lines`: add files, lines and inlined frames.
        """
        from symbolizer.api.own_samples import profile_of
        from symbolizer.api.result import Result

        profile = profile_of(stacks, times, weights, self._pid, self._comm)
        resolved = self._space.resolve(profile, lines=flag(lines, "lines"))
        return Result(resolved, fetch_source=self._table.sources.source_file)

    def unwind(
        self,
        registers: abc.Mapping[str, int],
        stack: bytes | bytearray | memoryview,
        stack_start: int | None = None,
        *,
        machine: Literal["x86_64", "aarch64"] | None = None,
        time: int | None = None,
    ) -> "Unwound":
        """Walk a thread's stack, from its registers and a copy of its stack memory.

        - `registers`: values by name. On x86-64 these are `rip`, `rsp` and `rax` to `r15`, or
          perf's `ip`, `sp`, `bp` and so on. On aarch64 they are `pc`, `sp`, `x0` to `x30`, `fp`,
          `lr` and `vg`. Other names are ignored. Only the first two are required, but a frame that
          needs a missing one ends the stack with `Cut.UNSUPPORTED`.
        - `stack`, `stack_start`: the bytes, little-endian, and their address. By default that is
          the stack pointer.
        - `machine`: "x86_64" or "aarch64". By default the registers' names tell.
        - `time`: use the mappings of that time. By default, the latest.
        """
        from symbolizer.unwind.registers import capture_of

        if not isinstance(registers, abc.Mapping):
            raise WrongType("registers must be a dict from their names to integers")
        named = {text_of(name, "a name in registers"): value for name, value in registers.items()}
        processor = None if machine is None else text_of(machine, "machine")
        start = None if stack_start is None else integer(stack_start, "stack_start", -1 << 63)
        try:
            content = memoryview(stack)
        except TypeError as error:
            raise WrongType(f"stack must be bytes: {error}") from error
        try:
            capture = capture_of(
                processor, named, content if content.c_contiguous else bytes(content), start
            )
        except TypeError as error:
            raise WrongType(f"registers must hold integers: {error}") from error
        return self._space.unwind(capture, LAST if time is None else integer(time, "time"))

    def __reduce__(self) -> NoReturn:
        raise UsageError("an AddressSpace cannot be pickled; send what it looked up instead")


@cache
def _this_boot() -> Boot:
    host = os.uname()
    system = System(
        machine=host.machine, release=host.release, hostname=host.nodename, is_running=True
    )
    return Boot(system, RecordedFile(KERNEL_PATH, Kind.KERNEL, running_kernel.kernel_build_id()))


def _range(start: int, end: int) -> tuple[int, int]:
    start, end = integer(start, "start"), integer(end, "end", 0, LAST + 1)
    if start > end:
        raise UsageError(f"end is {end:#x}, which is below start, {start:#x}")
    return start, end


def _sized(start: int, size: int) -> tuple[int, int]:
    """The first and the last address."""
    start = integer(start, "start")
    return start, start + integer(size, "size", 0, LAST + 1 - start) - 1


def _name(name: object) -> str:
    """A JIT may pass its own object for a method, which is named by `str`."""
    if name is None or isinstance(name, bytes | bytearray | list | tuple):
        return text_of(name, "name")
    return str(name)


def _time(time: int | None) -> int | None:
    return None if time is None else integer(time, "time")
