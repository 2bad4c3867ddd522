"""Turns MMAP, COMM, FORK and KSYMBOL records into changes of address spaces."""

import os
import struct
from collections.abc import Callable, Container
from dataclasses import replace
from itertools import compress

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.columns.strings import decode
from symbolizer.formats.perf.header import (
    MODE_KERNEL,
    MODE_MASK,
    MODE_USER,
    NO_BUILD_ID,
    Header,
    text_at,
)
from symbolizer.formats.threads import ThreadNames
from symbolizer.model.changes import (
    KERNEL_MODULE_NAME,
    KERNEL_PATH,
    Change,
    CodeSymbol,
    Exec,
    Fork,
    Kind,
    Mapping,
    RecordedFile,
    kernel_anchor,
)
from symbolizer.native.recorder import KERNEL_PID
from symbolizer.native.scan import SideRecords

_MMAP, _COMM, _FORK, _MMAP2, _KSYMBOL = 1, 3, 7, 10, 17
_MISC_EXEC = _MISC_INVENTED_FORK = _MISC_DATA = 1 << 13
_MISC_BUILD_ID = 1 << 14
_KSYMBOL_UNREGISTER = 1
_PROT_JIT_SYMFILE = 0x4000
_EVERYTHING = 1 << 64
_INJECTED = b"/jitted-"
_MMAP_START = np.dtype([("type", "u4"), ("other", "V12"), ("start", "u8"), ("size", "u8")])


def without_unsampled_jit_code(records: SideRecords, order: str, addresses: U64) -> SideRecords:
    """Leave out each function from `perf inject --jit` in which none of these addresses lies.

    Most are never sampled, and each would cost as much as a library.
    """
    is_injected = np.array([_INJECTED in record for record in records.data], bool)
    if not is_injected.any():
        return records
    layout = _MMAP_START.newbyteorder("<" if order == "<" else ">")
    heads = np.array(records.data, f"S{layout.itemsize}").view(layout)
    # A caller's address may be moved by a byte in either direction before it is looked up.
    first, last = heads["start"] - np.uint64(1), heads["start"] + heads["size"]
    addresses = np.sort(addresses)
    is_empty = np.searchsorted(addresses, first) == np.searchsorted(addresses, last, "right")
    is_kept = ~(is_injected & (heads["type"] == _MMAP2) & (first < last) & is_empty)
    data = list(compress(records.data, is_kept.tolist()))
    return SideRecords(records.time[is_kept], records.samples_before[is_kept], data)


class ProcessRecords:
    def __init__(self, header: Header, bytecode_paths: Container[str]) -> None:
        """A data mapping counts only if its file has bytecode, as stacks on Android show that."""
        self._bytecode_paths = bytecode_paths
        self.changes: list[Change] = []
        self.threads = ThreadNames()
        self.threads.rename(0, 0, "swapper")
        self._header = header
        self._files: dict[tuple[bytes, bool, bytes, bool], RecordedFile] = {}
        self._module_of_id: dict[bytes, str] = {}
        self._kernel = self._file(KERNEL_PATH.encode(), in_kernel=True, identity=b"", has_id=False)

    def replay(self, records: SideRecords) -> None:
        header = self._header
        handlers: dict[int, Callable[[int, int, bytes], None]] = {
            _MMAP: self._mmap,
            _MMAP2: self._mmap2,
            _COMM: self._comm,
            _FORK: self._fork,
            _KSYMBOL: self._ksymbol,
        }
        times, damaged = records.clocks(timed=header.is_timed).tolist(), 0
        for time, record in zip(times, records.data, strict=True):
            kind, misc = header.unpack("IH", record)
            try:
                if kind in handlers:
                    handlers[kind](time, misc, record)
            except struct.error:
                damaged += 1
        if damaged:
            header.warnings.append(f"{damaged:,} damaged records of processes were left out")
        mappings = (change for change in self.changes if isinstance(change, Mapping))
        modules = ((m.file.path, range(m.start, m.end)) for m in mappings if m.pid == KERNEL_PID)
        header.system = replace(header.system, kernel_modules=tuple(modules))
        # Recorded bounds of the kernel are unreliable, so it has all that no module claims.
        self.changes.insert(0, Mapping(0, KERNEL_PID, 0, _EVERYTHING, self._kernel))

    def _mmap(self, time: int, misc: int, data: bytes) -> None:
        self._map(time, misc, data, text_at(data, 40), b"", None)

    def _mmap2(self, time: int, misc: int, data: bytes) -> None:
        # RHEL 7.0 has no prot and flags, so the name starts where prot would be.
        # A prot has 16 bits at most, even where `perf inject` puts a file's mode there.
        (prot,) = self._header.unpack("I", data, 64)
        name = text_at(data, 72 if prot < 1 << 16 else 64)
        # simpleperf maps a file for each method that ART compiles, linked where it lies.
        self._map(time, misc, data, name, data[40:64], 0 if prot == _PROT_JIT_SYMFILE else None)

    def _map(
        self, time: int, misc: int, data: bytes, name: bytes, identity: bytes, bias: int | None
    ) -> None:
        pid, start, size, offset = self._header.unpack("i4xQQQ", data, 8)
        if misc & MODE_MASK > MODE_USER:
            return
        if misc & _MISC_DATA and os.fsdecode(name) not in self._bytecode_paths:
            return
        in_kernel = misc & MODE_MASK == MODE_KERNEL or pid == KERNEL_PID
        key = name, in_kernel, identity, bool(misc & _MISC_BUILD_ID)
        file = self._files.get(key) or self._files.setdefault(key, self._file(*key))
        end = min(start + size, _EVERYTHING)
        if not in_kernel:
            self.changes.append(Mapping(time, pid, start, end, file, offset, bias))
        elif file.kind == Kind.KERNEL:
            self._kernel = file
            if anchor := kernel_anchor(decode(name), offset):
                self._header.system = replace(
                    self._header.system, kernel_anchor=anchor, kernel_text=range(start, end)
                )
        elif KERNEL_MODULE_NAME.fullmatch(file.path):
            # Old perf runs the last module to the end of memory, on ARM across the kernel.
            if (anchor := self._header.system.kernel_anchor) and start < anchor[1]:
                end = min(end, anchor[1])
            self.changes.append(Mapping(time, KERNEL_PID, start, end, file))

    def _file(self, name: bytes, in_kernel: bool, identity: bytes, has_id: bool) -> RecordedFile:
        of_path = RecordedFile.of_kernel_path if in_kernel else RecordedFile.of_user_path
        file = of_path(os.fsdecode(name))
        path, kind, first_module = file.path, file.kind, None
        inode: tuple[int, ...] = ()
        if has_id and len(identity) == 24 and any(own_id := identity[4 : 4 + identity[0]]):
            is_module = kind is Kind.KERNEL_MODULE
            if not is_module or (first := self._module_of_id.setdefault(own_id, path)) == path:
                return RecordedFile(path, kind, own_id)
            # Before Linux 35b16a7a2c4f, perf gave every module the id of the first.
            first_module = first, own_id
        elif identity and not has_id and kind is Kind.FILE:
            inode = self._header.unpack("IIQQ", identity)
            # The generation is 0 in what perf reads from /proc, and on some file systems.
            inode = inode if inode[3] else inode[:3]
        build_id, is_padded = self._header.build_ids.get(os.fsencode(path), NO_BUILD_ID)
        return RecordedFile(path, kind, build_id, is_padded, inode, first_module=first_module)

    def _comm(self, time: int, misc: int, data: bytes) -> None:
        pid, tid = self._header.unpack("ii", data, 8)
        self.threads.rename(time, tid, decode(text_at(data, 16)))
        if misc & _MISC_EXEC:
            self.changes.append(Exec(time, pid))

    def _fork(self, time: int, misc: int, data: bytes) -> None:
        pid, parent, tid, parent_tid, own_time = self._header.unpack("4iQ", data, 8)
        # perf invents a fork for each process that is already running, and lists its mappings.
        if misc & _MISC_INVENTED_FORK or not (own_time or time):
            return
        self.threads.spawn(time, tid, parent_tid)
        if pid != parent:
            self.changes.append(Fork(time, pid, parent))

    def _ksymbol(self, time: int, misc: int, data: bytes) -> None:
        start, size, flags = self._header.unpack("QI2xH", data, 8)
        name = None if flags & _KSYMBOL_UNREGISTER else decode(text_at(data, 24))
        end = min(start + size, _EVERYTHING)
        self.changes.append(CodeSymbol(time, KERNEL_PID, start, end, name))
