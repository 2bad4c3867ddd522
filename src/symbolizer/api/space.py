"""One process's address space, described by the profiler that embeds the library."""

import logging
import operator
import os
from collections import abc
from typing import SupportsIndex

import numpy as np

from symbolizer.api.addresses import Integers, as_uint64
from symbolizer.api.lookup_result import Locations
from symbolizer.columns.arrays import LAST, U32, U64
from symbolizer.columns.ids import groups, present
from symbolizer.elf.file import ElfFile
from symbolizer.elf.relocatable import placed
from symbolizer.errors import FileError, UsageError
from symbolizer.files import StrPath
from symbolizer.formats.proc_maps import executable_mappings
from symbolizer.locks import ForkSafeLock
from symbolizer.model.changes import Kind, Mapping
from symbolizer.model.growing import GrowingNames
from symbolizer.model.locations import NO_MARKS, Mark, Part
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.stack_copies import Unwound
from symbolizer.model.status import Status
from symbolizer.native.timeline import writes_of
from symbolizer.resolve.binary_cache import BinaryCache
from symbolizer.resolve.live_files import LiveFiles
from symbolizer.resolve.live_layer import Layer
from symbolizer.resolve.modules import UNMAPPED, OpenModule
from symbolizer.resolve.regions import NOWHERE, Regions
from symbolizer.resolve.routing import Naming, Target
from symbolizer.symbols.jit import read_jit_file

MOST_OPEN_MAPPINGS = 4096
_log = logging.getLogger(__name__)
_GENERATED = OpenModule(ModuleRecord(NOWHERE.file, Status.NO_JIT_MAP))
_JIT_MODULE = "//anon"
_SPARE_WRITES = 1 << 15


class AddressSpace:
    """What `Symbolizer.address_space` returns. Addresses are run-time ones, and ends exclusive.

    A change with a `time` holds from then on. One without holds from the beginning, and also
    covers whatever is there now. Any thread may change the space while others look up.
    """

    def __init__(self, library: BinaryCache) -> None:
        self._files, self._regions = LiveFiles(library), Regions()
        self._mappings, self._jit, self._translations = Layer(), Layer(), Layer()
        self._jit_names = GrowingNames()
        self._origins, self._origin_count = np.zeros(16, np.uint64), 1
        self._opened: dict[tuple[int, bool], tuple[OpenModule, Target]] = {}
        self._latest_time, self._most_writes = 0, _SPARE_WRITES
        self._lock = ForkSafeLock()

    def add_mapping(
        self,
        start: int,
        end: int,
        path: StrPath,
        offset: int = 0,
        build_id: str | bytes | None = None,
        time: int | None = None,
    ) -> None:
        """The file, from `offset` on, appears at `start`. `build_id` is hex or bytes."""
        try:
            build_id = bytes.fromhex(build_id) if isinstance(build_id, str) else build_id
        except ValueError as error:
            raise UsageError(f"the build-id {build_id!r} is not hex") from error
        file = self._files.note(os.fspath(path), build_id or None)
        self._map(Mapping(0, 0, *_range(start, end), file, _number(offset, "offset")), time)

    def add_module(self, path: StrPath, bias: int, time: int | None = None) -> None:
        """Each segment of the file appears at its link-time address plus `bias`."""
        binary, bias = placed(ElfFile.open(path), "linux"), operator.index(bias)
        if not binary.loads:
            raise FileError(path, "it has no segments to load")
        file = self._files.adopt(os.fspath(path), binary)
        with self._lock:
            for load in binary.loads:
                start = load.address + bias & LAST
                self._map(
                    Mapping(0, 0, start, min(start + load.memory_size, LAST + 1), file, bias=bias),
                    time,
                )

    def add_proc_maps(self, path: StrPath, time: int | None = None) -> None:
        """The executable mappings in /proc/PID/maps, or in a copy of it."""
        for line in executable_mappings(path):
            file = self._files.note_maps_line(os.fspath(path), line)
            self._map(Mapping(0, 0, line.start, line.end, file, line.offset), time)

    def add_jit_map(self, path: StrPath, time: int | None = None) -> None:
        """A perf map or jitdump. A jitdump has its own times, unless `time` is given."""
        code = read_jit_file(path, lines=True)
        if code.warning:
            _log.warning("%s: %s", path, code.warning)
        with self._lock:
            self._make_room()
            rows = self._jit_names.add_all(code.names)[code.row]
            writes = writes_of(time=0, pid=0, first=code.first, last=code.last, value=rows)
            if code.time is not None:
                writes["time"] = code.time
                writes = writes[np.argsort(code.time, kind="stable")]
            if code.time is not None and time is None:
                self._jit.extend(writes)
                self._latest_time = max(self._latest_time, int(code.time.max(initial=0)))
            else:
                for when in self._times(time):
                    writes["time"] = when
                    self._jit.extend(writes.copy())

    def add_jit_symbol(self, start: int, size: int, name: str, time: int | None = None) -> None:
        """Generated code. It stays when anonymous memory is mapped over it."""
        with self._lock:
            self._make_room()
            self._write(
                self._jit,
                _range(start, _number(start) + _number(size)),
                self._jit_names.add(str(name)),
                time,
            )

    def add_translation(self, start: int, size: int, origin: int, time: int | None = None) -> None:
        """A range of a code cache, all of which is named as the address `origin` is."""
        span = _range(start, _number(start) + _number(size))
        with self._lock:
            self._make_room()
            if self._origin_count == len(self._origins):
                self._origins = np.resize(self._origins, 2 * self._origin_count)
            self._origins[self._origin_count] = _number(origin)
            self._origin_count += 1
            self._write(self._translations, span, self._origin_count - 1, time)

    def remove(self, start: int, end: int, time: int | None = None) -> None:
        """Mappings, JIT symbols and translations in the range end. The rest keep their bias."""
        with self._lock:
            self._make_room()
            for layer in (self._mappings, self._jit, self._translations):
                self._write(layer, _range(start, end), 0, time)

    def _map(self, mapping: Mapping, time: int | None) -> None:
        span = mapping.start, mapping.end
        with self._lock:
            self._make_room()
            self._write(self._mappings, span, self._regions.number(mapping), time)
            if mapping.file.kind is not Kind.ANONYMOUS:
                self._write(self._jit, span, 0, time)
                self._write(self._translations, span, 0, time)

    def _make_room(self) -> None:
        """While no change has a time, what has been covered or removed can never be asked for."""
        layers = self._mappings, self._jit, self._translations
        if self._latest_time or sum(layer.size for layer in layers) < self._most_writes:
            return
        mappings, jit, translations = (layer.uncovered() for layer in layers)
        names, jit["value"] = self._jit_names.keeping(jit["value"])
        origins = np.append(np.uint64(0), self._origins[translations["value"]])
        translations["value"] = np.arange(1, len(origins))
        kept, count = [Layer.of(writes) for writes in (mappings, jit, translations)], len(origins)
        # No call comes between these lines, so a fork sees all of them or none.
        self._mappings, self._jit, self._translations = kept
        self._jit_names, self._origins, self._origin_count = names, origins, count
        self._most_writes = _SPARE_WRITES + 4 * sum(layer.size for layer in kept)

    def _write(self, layer: Layer, span: tuple[int, int], value: int, time: int | None) -> None:
        for when in self._times(time) if span[0] < span[1] else ():
            layer.write(when, span[0], span[1] - 1, value)

    def _times(self, time: int | None) -> list[int]:
        if time is None:
            return [0, self._latest_time] if self._latest_time else [0]
        self._latest_time = max(self._latest_time, time := _number(time, "time"))
        return [time]

    def lookup(
        self,
        addresses: Integers,
        times: Integers | int | None = None,
        lines: bool = False,
        return_addresses: bool = False,
    ) -> Locations:
        """Name each address as it was at its time; without `times`, after the last change.

        With `return_addresses`, each is named by its call: at the address minus 1.
        """
        address = as_uint64(addresses)
        address = address - np.uint64(1) if return_addresses else address
        when = _times_for(len(address), times)
        with self._lock:
            mappings, jit, translations = (
                layer.snapshot(len(address)) if layer.is_used else None
                for layer in (self._mappings, self._jit, self._translations)
            )
            region_count, origins = len(self._regions.regions), self._origins
            jit_names, jit_table = self._jit_names, self._jit_names.table
        translated = None
        if translations:
            copies = translations.values(address, when)
            translated = copies != 0
            address = np.where(translated, origins[copies], address)
        target_ids = (
            mappings.values(address, when) if mappings else np.zeros(len(address), np.uint32)
        )
        if translated is not None:
            target_ids[translated] += np.uint32(region_count)
        targets = self._targets(target_ids, region_count, lines)
        rows = jit.values(address, when) if jit else np.empty(0, np.uint32)
        generated = np.flatnonzero(rows)
        homes = target_ids[generated]
        naming = Naming(targets, target_ids, address)
        for number, positions in groups(homes):
            home, chosen = targets[number].part, generated[positions]
            part = Part(home.module or _JIT_MODULE, Status.NO_JIT_MAP, jit_table, marks=home.marks)
            naming.rename(
                chosen, part, rows[chosen] if lines else jit_names.without_lines(rows[chosen])
            )
        return Locations(*naming.answer)

    def unwind(
        self,
        registers: abc.Mapping[str, int],
        stack: bytes | bytearray | memoryview,
        stack_start: int | None = None,
        *,
        machine: str | None = None,
        time: int | None = None,
    ) -> Unwound:
        """Walk a thread's stack from its registers, by name, and the bytes at its stack pointer.

        `stack_start` is the address of those bytes, where that is not the stack pointer.
        """
        from symbolizer.unwind.registers import Unwinder

        when = _times_for(1, time)
        with self._lock:
            mappings, jit = self._mappings.snapshot(1), self._jit.snapshot(1)

        def module_at(address: int) -> tuple[OpenModule, Mapping]:
            column = np.array([address], np.uint64)
            if jit.values(column, when)[0]:
                return _GENERATED, NOWHERE
            region = int(mappings.values(column, when)[0])
            return self._open(region, False)[0], self._regions.regions[region].mapping

        return Unwinder(module_at).unwind(machine, registers, stack, stack_start)

    def _targets(self, target_ids: U32, region_count: int, lines: bool) -> dict[int, Target]:
        """Ids from `region_count` up stand for the same regions, reached by translation."""
        targets = {}
        for number in present(target_ids, 2 * region_count).tolist():
            module, target = self._open(number % region_count, lines)
            is_translated = number >= region_count
            targets[number] = (
                target._replace(part=module.part(Mark.TRANSLATED)) if is_translated else target
            )
        return targets

    def _open(self, region: int, lines: bool) -> tuple[OpenModule, Target]:
        if (opened := self._opened.get((region, lines))) is None:
            mapping = self._regions.regions[region].mapping
            module = self._files.open(mapping, lines=lines) if region else UNMAPPED
            opened = module, Target(module.part(NO_MARKS), module.source, module.pieces(mapping))
            with self._lock:
                self._opened[region, lines] = opened
                if len(self._opened) > MOST_OPEN_MAPPINGS:
                    del self._opened[next(iter(self._opened))]
        return opened


def _number(value: SupportsIndex, what: str = "address or size") -> int:
    if not 0 <= (number := operator.index(value)) <= LAST:
        raise UsageError(f"the {what} {number} does not fit in 64 bits without a sign")
    return number


def _range(start: int, end: int) -> tuple[int, int]:
    start, end = _number(start), operator.index(end)
    if not start <= end <= LAST + 1:
        raise UsageError(f"{start:#x} to {end:#x} is not a range of 64-bit addresses")
    return start, end


def _times_for(count: int, times: Integers | int | None) -> U64 | None:
    if times is None:
        return None
    if isinstance(times, int | np.integer):
        return np.full(count, _number(times, "time"), np.uint64)
    if len(column := as_uint64(times, "times")) != count:
        raise UsageError(f"there are {count} addresses but {len(column)} times")
    return column
