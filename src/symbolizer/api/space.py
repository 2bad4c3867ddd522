"""One process's address space, described by the profiler that embeds the library."""

import logging
import os
import re
from collections import abc
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from time import time as time_now
from typing import TYPE_CHECKING, Any, Literal, NoReturn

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
from symbolizer.columns.arrays import LAST, U64
from symbolizer.columns.ids import Numbering
from symbolizer.engine.layers import KERNEL_START, Layer, Layers, Regions
from symbolizer.engine.live_layer import LiveLayer
from symbolizer.engine.live_modules import (
    LiveModules,
    LiveOpener,
    RunningFiles,
    file_at,
    saved_file,
    stamped,
)
from symbolizer.engine.naming import name_all, name_one, targets_for
from symbolizer.engine.routing import link_addresses
from symbolizer.errors import FileError, UsageError, WrongType, blame
from symbolizer.files import StrPath
from symbolizer.formats.proc_maps import executable_mappings
from symbolizer.locks import ForkSafeLock
from symbolizer.model.changes import KERNEL_PATH, Kind, Mapping, RecordedFile, kernel_anchor
from symbolizer.model.locations import LocationTable, Part
from symbolizer.model.profile import System
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.model.status import Trust
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.modules import UNMAPPED, Boot
from symbolizer.modules.policy import is_withheld
from symbolizer.modules.table import ModuleTable
from symbolizer.native.recorder import KERNEL_PID
from symbolizer.runtimes.jit import read_jit_file
from symbolizer.runtimes.jit_search import ProcessNotes
from symbolizer.runtimes.jit_table import AnnouncedCode, JitTable
from symbolizer.sources import running_kernel

if TYPE_CHECKING:
    from symbolizer.api.own_samples import Stacks
    from symbolizer.api.result import Result
    from symbolizer.model.profile import Unwound


_RUNNING = re.compile(r"(/proc/[\w/-]+)/maps")
_KERNEL = Mapping(0, KERNEL_PID, KERNEL_START, LAST, RecordedFile(KERNEL_PATH, Kind.KERNEL))
_NOTHING = Layers(Layer(Regions()), Layer(AnnouncedCode()), Layer(JitTable()), Layer(()))
"""What a space holds at the times that it has forgotten."""
_log = logging.getLogger(__name__)


class AddressSpace:
    """The mappings and JIT code of one process, from `Symbolizer.address_space`.

    Addresses are run-time ones, and ends are exclusive. A change with a `time` holds from then on;
    times may have any unit and come in any order. A change without one holds from the beginning,
    and also covers whatever is there now. Any thread may change the space while others look up. It
    cannot be pickled.
    """

    def __init__(self, table: ModuleTable, pid: int | None = None, comm: str | None = None) -> None:
        self._table, self._pid, self._comm = table, -1, "[unknown]"
        self._set_process(pid, comm)
        self._mappings, self._jit = LiveLayer(Regions()), LiveLayer(JitTable())
        self._announced = LiveLayer(AnnouncedCode([""]))
        self._translations = LiveLayer(Numbering([-1]))
        self._modules = LiveModules(table, Boot(System()))
        self._kernel = _KERNEL if table.settings.kallsyms or table.settings.vmlinux else None
        self._latest_time = self._horizon = 0
        self._lock = ForkSafeLock()

    def copy(self, *, pid: int | None = None, comm: str | None = None) -> "AddressSpace":
        """A space for a forked child. Later changes to either do not affect the other."""
        twin = object.__new__(AddressSpace)
        with self._lock:
            vars(twin).update(vars(self))  # The two share their lock, as they share tables.
            twin._mappings, twin._jit = self._mappings.copy(), self._jit.copy()
            twin._announced, twin._translations = self._announced.copy(), self._translations.copy()
            twin._modules = self._modules.copy()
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
            self._learn_kernel(Boot(System(kernel_anchor=kernel_anchor(name, offset)), file))
        self._map(Mapping(0, max(self._pid, 0), start, end, file, offset), when)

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
        file = RecordedFile(name, build_id=known_id) if known_id else stamped(name)
        verdict = self._table.choose(Evidence(file, is_provisional=True, is_path_given=True))
        if (binary := verdict.file) is None:
            first = verdict.tried[0] if verdict.tried else Attempt(name, "no such file")
            raise FileError(first.place, first.outcome)
        if not binary.segments:
            raise FileError(name, "it has no segments to load")
        for segment in binary.segments:
            start = (segment.address + bias) & LAST
            end = min(start + segment.memory_size, LAST + 1)
            self._map(Mapping(0, 0, start, end, file, bias=bias), when, unless_there=True)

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
            self._map(mapping, when, unless_there=True)
        if running and self._kernel is None:
            self._learn_kernel(_this_boot())

    def add_jit_map(self, path: StrPath, time: int | None = None) -> None:
        """Add a perf map or jitdump. A jitdump has its own times, unless `time` is given."""
        name, when = path_of(path), _time(time)
        code = read_jit_file(name, lines=True)
        if code.warning:
            _log.warning("%s: %s", name, code.warning)
        used, own_times = UsedFile("jit", Path(name), name), code.time if when is None else None
        with self._lock:
            if is_withheld(Trust.ASSUMED, self._table.settings):
                writes = self._jit.own_table().withhold(code, Trust.ASSUMED)
            else:
                writes = self._jit.own_table().add(code, own_times, Trust.ASSUMED, used)
            if own_times is None:
                for written_at in self._times(when):
                    writes["time"] = written_at
                    self._jit.extend(writes)
            else:
                self._latest_time = max(self._latest_time, int(own_times.max(initial=0)))
                self._jit.extend(writes)
            self._compact()

    def add_jit_symbol(self, start: int, size: int, name: str, time: int | None = None) -> None:
        """Name `size` bytes of generated code. It outlasts a later anonymous mapping."""
        first, last = _sized(start, size)
        text, when = name if type(name) is str else _name(name), _time(time)
        with self._lock:
            layer = self._announced
            self._write(layer, first, last, layer.own_table().number(text), when)
            if layer.is_wasteful:
                self._compact()

    def add_translation(self, start: int, size: int, origin: int, time: int | None = None) -> None:
        """Add a range of a code cache, all of which is named as the address `origin` is."""
        first, last = _sized(start, size)
        origin, when = integer(origin, "origin"), _time(time)
        if is_withheld(Trust.ASSUMED, self._table.settings):
            return
        with self._lock:
            layer = self._translations
            self._write(layer, first, last, layer.own_table().number(origin), when)
            self._compact()

    def remove(self, start: int, end: int, time: int | None = None) -> None:
        """Unmap the mappings, JIT symbols and translations in this range."""
        (start, end), when = _range(start, end), _time(time)
        with self._lock:
            for layer in self._layers:
                self._write(layer, start, end - 1, 0, when)
            self._compact()

    def forget(self, before: int) -> None:
        """Drop the history before this time. Every address is `unmapped` at earlier times."""
        with self._lock:
            self._horizon = max(self._horizon, integer(before, "before"))
            for layer in self._layers:
                layer.forget(self._horizon)
            self._compact()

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
        named = given - np.uint64(1) if step_back else given
        layers, modules = self._snapshot(len(named))
        regions, table = layers.mappings.table, LocationTable()
        target_of = partial(modules.target_at, regions, lines=lines)
        ids, _ = name_all(layers, layers.place(None, named, when), target_of, table, lines=lines)

        def links() -> U64:
            placed = layers.place(None, named, when)
            targets = targets_for(placed.region, target_of, len(regions.items))
            return link_addresses(*targets, placed.address)

        return Locations(ids, table.parts, links, borrowed=(given, when), step_back=step_back)

    def _lookup_one(
        self, address: int, times: Integers | int | None, lines: bool, step_back: bool
    ) -> Locations:
        if type(times) is list and len(times) == 1:
            times = times[0]
        if type(times) is not int or not 0 <= times <= LAST:
            times = LAST if (column := times_for(1, times)) is None else column.item()
        part, row, link = self._name_one((address - step_back) & LAST, times, lines)
        ids = np.array([row], np.uint32)
        return Locations(ids, (part,), lambda: np.array([link], np.uint64), step_back=step_back)

    def _name_one(self, address: int, time: int, lines: bool) -> tuple[Part, int, int]:
        """As a column is named, but without compiling the newest changes."""
        if time < self._horizon:
            return UNMAPPED.part, 0, 0
        with self._lock:
            layers = Layers(*self._layers, kernel_region=self._kernel_region(self._kernel))
            placed = layers.place_with(lambda layer, at: layer.value_at(at, time), address)
            modules = self._modules
        target = modules.target_at(layers.mappings.table, placed[1], lines=lines)
        return name_one(layers, placed, target, lines=lines)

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
        from symbolizer.engine.steps import resolve_in_layers

        profile = profile_of(stacks, times, weights, self._pid, self._comm)
        layers, modules = self._snapshot(len(profile.stacks), _KERNEL)
        opener, system = LiveOpener(modules, lines=flag(lines, "lines")), modules.boot.system
        profile = replace(profile, system=system)
        resolved = resolve_in_layers(profile, layers, opener, ProcessNotes())
        mappings = [region.mapping for region in resolved.regions[1:]]
        if system.is_running:
            system = system._replace(recorded_at=time_now())
        profile = replace(resolved.profile, changes=mappings, system=system)
        resolved = replace(resolved, profile=profile)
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
        from symbolizer.engine.code_finder import code_finder
        from symbolizer.unwind.driver import capture_of, unwind_capture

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
        when = LAST if time is None else integer(time, "time")
        layers, modules = self._snapshot(1)
        if when < self._horizon:
            layers = _NOTHING
        target_of = partial(modules.target_at, layers.mappings.table, lines=False)
        return unwind_capture(capture, code_finder(layers, target_of, is_complete=False), when)

    def __reduce__(self) -> NoReturn:
        raise UsageError("an AddressSpace cannot be pickled; send what it looked up instead")

    def _map(self, mapping: Mapping, time: int | None, *, unless_there: bool = False) -> None:
        """With `unless_there`, a mapping that is already in place adds nothing to the history."""
        first, last = mapping.start, mapping.end - 1
        if first > last:
            return
        with self._lock:
            layer, is_anonymous = self._mappings, mapping.file.kind is Kind.ANONYMOUS
            regions, times = layer.own_table(), self._times(time)
            region = regions.number(mapping)
            if is_anonymous:
                region = regions.number_over(layer.value_at(first, times[-1]), region, first, last)
            if unless_there and self._is_there(first, last, region, times):
                return
            for when in times:
                layer.write(when, first, last, region)
                if not is_anonymous:  # a file ends what the profiler announced there
                    self._announced.write(when, first, last, 0)
                    self._translations.write(when, first, last, 0)
            self._compact()

    def _learn_kernel(self, boot: Boot) -> None:
        with self._lock:
            if boot != self._modules.boot:
                self._modules = self._modules.copy(boot)
            self._kernel = _KERNEL._replace(file=boot.kernel)

    @property
    def _layers(self) -> tuple[LiveLayer[Any], LiveLayer[Any], LiveLayer[Any], LiveLayer[Any]]:
        return self._mappings, self._announced, self._jit, self._translations

    def _times(self, time: int | None) -> tuple[int, ...]:
        """When a change is written. One without a time must also cover the timed ones so far."""
        if time is None:
            return (0, self._latest_time) if self._latest_time else (0,)
        if time > self._latest_time:
            self._latest_time = time
        return (time,)

    def _write(
        self, layer: LiveLayer[Any], first: int, last: int, value: int, time: int | None
    ) -> None:
        if first <= last:
            for when in self._times(time):
                layer.write(when, first, last, value)

    def _is_there(self, first: int, last: int, region: int, times: tuple[int, ...]) -> bool:
        found = self._mappings.current().at(first)
        is_whole = found is not None and found[1] >= last and found[2] == region
        return is_whole and all(self._mappings.value_at(first, when) == region for when in times)

    def _compact(self) -> None:
        """Drops the writes that no lookup can reach any more, once there are enough of them."""
        if self._mappings.is_wasteful:
            self._mappings = self._mappings.compacted()
            self._modules = self._modules.keeping(self._mappings.table)
        if self._announced.is_wasteful:
            self._announced = self._announced.compacted()
        if self._jit.is_wasteful:
            self._jit = self._jit.compacted()
        if self._translations.is_wasteful:
            self._translations = self._translations.compacted()

    def _snapshot(
        self, address_count: int, kernel: Mapping | None = None
    ) -> tuple[Layers, LiveModules]:
        """The space as it is now. Later changes do not affect the copy."""
        with self._lock:
            kernel_region = self._kernel_region(self._kernel or kernel)
            layers = Layers(
                mappings=self._mappings.snapshot(address_count),
                announced=self._announced.snapshot(address_count),
                jit=self._jit.snapshot(address_count),
                translations=self._translations.snapshot(address_count),
                kernel_region=kernel_region,
                horizon=self._horizon,
            )
            return layers, self._modules

    def _kernel_region(self, kernel: Mapping | None) -> int:
        return self._mappings.own_table().number(kernel) if kernel else 0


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
