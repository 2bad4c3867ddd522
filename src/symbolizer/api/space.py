"""One process's address space, described by the profiler that embeds the library."""

import logging
import operator
import os
import re
from collections import abc
from pathlib import Path
from typing import SupportsIndex

import numpy as np

from symbolizer.api.addresses import Integers, as_uint64
from symbolizer.api.lookup_result import Locations
from symbolizer.columns.arrays import LAST, U64
from symbolizer.elf import open_object
from symbolizer.errors import FileError, UsageError
from symbolizer.files import StrPath
from symbolizer.formats.proc_maps import executable_mappings
from symbolizer.model.changes import Kind, Mapping, RecordedFile, kernel_anchor
from symbolizer.model.profile import System
from symbolizer.model.provenance import UsedFile
from symbolizer.model.stack_copies import Unwound
from symbolizer.resolve.binary_cache import BinaryCache
from symbolizer.resolve.live_files import file_at, running_file
from symbolizer.resolve.live_space import LiveSpace
from symbolizer.resolve.modules import Boot
from symbolizer.symbols.jit import read_jit_file

_log = logging.getLogger(__name__)


class AddressSpace:
    """What `Symbolizer.address_space` returns. Addresses are run-time ones, and ends exclusive.

    A change with a `time` holds from then on. One without holds from the beginning, and also
    covers whatever is there now. Any thread may change the space while others look up.
    """

    def __init__(self, cache: BinaryCache) -> None:
        self._space = LiveSpace(cache)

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
        (start, end), offset = _range(start, end), _number(offset, "offset")
        file = file_at(os.fspath(path), start, build_id or None)
        if file.kind is Kind.KERNEL:
            anchor = kernel_anchor(os.fspath(path), offset)
            self._space.learn_kernel(Boot(System(kernel_anchor=anchor), file))
        self._space.map(Mapping(0, 0, start, end, file, offset), _time(time))

    def add_module(self, path: StrPath, bias: int, time: int | None = None) -> None:
        """Each segment of the file appears at its link-time address plus `bias`."""
        binary, bias = open_object(path).placed("linux"), operator.index(bias)
        if not binary.segments:
            raise FileError(path, "it has no segments to load")
        file = RecordedFile(os.fspath(path), opened=binary)
        for segment in binary.segments:
            start = segment.address + bias & LAST
            end = min(start + segment.memory_size, LAST + 1)
            self._space.map(Mapping(0, 0, start, end, file, bias=bias), _time(time))

    def add_proc_maps(self, path: StrPath, time: int | None = None) -> None:
        """The executable mappings in /proc/PID/maps, or in a copy of it."""
        running = re.fullmatch(r"(/proc/[\w/-]+)/maps", os.fspath(path))
        for start, end, offset, inode, name in executable_mappings(path):
            file = (
                running_file(running[1], name, start, end, inode)
                if running
                else file_at(name, start)
            )
            self._space.map(Mapping(0, 0, start, end, file, offset), _time(time), unless_there=True)

    def add_jit_map(self, path: StrPath, time: int | None = None) -> None:
        """A perf map or jitdump. A jitdump has its own times, unless `time` is given."""
        code = read_jit_file(path, lines=True)
        if code.warning:
            _log.warning("%s: %s", path, code.warning)
        self._space.add_jit_file(code, UsedFile("jit", Path(path), os.fspath(path)), _time(time))

    def add_jit_symbol(self, start: int, size: int, name: str, time: int | None = None) -> None:
        """Generated code. It stays when anonymous memory is mapped over it."""
        start, end = _range(start, _number(start) + _number(size))
        self._space.announce(start, end - 1, str(name), _time(time))

    def add_translation(self, start: int, size: int, origin: int, time: int | None = None) -> None:
        """A range of a code cache, all of which is named as the address `origin` is."""
        start, end = _range(start, _number(start) + _number(size))
        self._space.translate(start, end - 1, _number(origin), _time(time))

    def remove(self, start: int, end: int, time: int | None = None) -> None:
        """Mappings, JIT symbols and translations in the range end. The rest keep their bias."""
        start, end = _range(start, end)
        self._space.remove(start, end - 1, _time(time))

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
        if len(address) != 1:
            return Locations(*self._space.lookup(address, when, lines=lines))
        time = LAST if when is None else when.item()
        part, row = self._space.lookup_one(address.item(), time, lines=lines)
        return Locations(np.array([row], np.uint32), (part,))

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
        from symbolizer.unwind.registers import capture_of

        capture = capture_of(machine, registers, stack, stack_start)
        return self._space.unwind(capture, LAST if time is None else _number(time, "time"))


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


def _time(time: int | None) -> int | None:
    return None if time is None else _number(time, "time")
