"""Turns MMAP, COMM, FORK and KSYMBOL records into changes of address spaces."""

import os
import struct
from collections.abc import Container
from itertools import compress

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.columns.ids import count_between
from symbolizer.columns.strings import decode
from symbolizer.formats.perf.header import Header, text_at
from symbolizer.formats.processes import Processes
from symbolizer.model.changes import (
    KERNEL_MODULE_NAME,
    KERNEL_PATH,
    CodeSymbol,
    Kind,
    Mapping,
    RecordedFile,
    kind_of_user_path,
)
from symbolizer.native.recorder import KERNEL_PID
from symbolizer.native.scan import SideRecords

_MMAP, _COMM, _FORK, _MMAP2, _KSYMBOL = 1, 3, 7, 10, 17
_MODE_MASK, _MODE_KERNEL, _MODE_USER = 7, 1, 2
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
    is_injected = np.array([record.find(_INJECTED) >= 0 for record in records.data], bool)
    if not is_injected.any():
        return records
    layout = _MMAP_START.newbyteorder("<" if order == "<" else ">")
    heads = np.array(records.data, f"S{layout.itemsize}").view(layout)
    # A caller's address may be moved by a byte in either direction before it is looked up.
    first, last = heads["start"] - np.uint64(1), heads["start"] + heads["size"]
    is_empty = count_between(np.sort(addresses), first, last) == 0
    is_kept = ~(is_injected & (heads["type"] == _MMAP2) & (first < last) & is_empty)
    data = list(compress(records.data, is_kept.tolist()))
    return SideRecords(records.time[is_kept], records.samples_before[is_kept], data)


class ProcessRecords(Processes):
    def __init__(
        self, header: Header, records: SideRecords, bytecode_paths: Container[str]
    ) -> None:
        """A data mapping counts only if its file has bytecode, as stacks on Android show that."""
        self._header, self._bytecode_paths = header, bytecode_paths
        self._read_head, self._read_mmap, self._read_mmap2, self._read_inode = (
            struct.Struct(header.order + layout).unpack_from
            for layout in ("IH", "8xi4xQQQ", "8xi4xQQQ24sI", "IIQQ")
        )
        self._kernel_modules: list[tuple[str, range]] = []
        self._files: dict[tuple[bytes, bool, bytes, bool], RecordedFile] = {}
        self._module_of_id: dict[bytes, str] = {}
        kernel = self._file(KERNEL_PATH.encode(), in_kernel=True, identity=b"", has_id=False)
        super().__init__(header.system, kernel)
        self.threads.rename(0, 0, "swapper")
        times, damaged = records.clocks(timed=header.is_timed).tolist(), 0
        for time, record in zip(times, records.data, strict=True):
            try:
                self._add(time, record)
            except struct.error:
                damaged += 1
        if damaged:
            header.warnings.append(f"{damaged:,} damaged records of processes were left out")
        self.system = self.system._replace(kernel_modules=tuple(self._kernel_modules))

    def _add(self, time: int, record: bytes) -> None:
        kind, misc = self._read_head(record)
        if kind in (_MMAP, _MMAP2):
            self._map(time, kind, misc, record)
        elif kind == _COMM:
            pid, tid = self._header.unpack("ii", record, 8)
            is_exec = bool(misc & _MISC_EXEC)
            self.rename(time, pid, tid, decode(text_at(record, 16)), is_exec=is_exec)
        elif kind == _FORK:
            pid, parent, tid, parent_tid, own_time = self._header.unpack("4iQ", record, 8)
            # perf invents a fork for each process that is already running, and lists its mappings.
            if (own_time or time) and not misc & _MISC_INVENTED_FORK:
                self.fork(time, pid, tid, parent, parent_tid)
        elif kind == _KSYMBOL:
            start, size, flags = self._header.unpack("QI2xH", record, 8)
            name = None if flags & _KSYMBOL_UNREGISTER else decode(text_at(record, 24))
            end = min(start + size, _EVERYTHING)
            self.changes.append(CodeSymbol(time, KERNEL_PID, start, end, name))

    def _map(self, time: int, kind: int, misc: int, record: bytes) -> None:
        if kind == _MMAP:
            pid, start, size, offset = self._read_mmap(record)
            name, identity, prot = text_at(record, 40), b"", 0
        else:
            pid, start, size, offset, identity, prot = self._read_mmap2(record)
            # RHEL 7.0 has no prot and flags, so the name starts where prot would be.
            # A prot has 16 bits at most, even where `perf inject` puts a file's mode there.
            name = text_at(record, 72 if prot < 1 << 16 else 64)
        if (mode := misc & _MODE_MASK) > _MODE_USER:
            return
        if misc & _MISC_DATA and os.fsdecode(name) not in self._bytecode_paths:
            return
        in_kernel = mode == _MODE_KERNEL or pid == KERNEL_PID
        key = name, in_kernel, identity, bool(misc & _MISC_BUILD_ID)
        if (file := self._files.get(key)) is None:
            file = self._files[key] = self._file(*key)
        end = min(start + size, _EVERYTHING)
        if not in_kernel:
            # simpleperf maps a file for each method that ART compiles, linked where it lies.
            bias = 0 if prot == _PROT_JIT_SYMFILE else None
            self.changes.append(Mapping(time, pid, start, end, file, offset, bias))
        elif file.kind == Kind.KERNEL:
            self.map_kernel(file, decode(name), range(start, end), offset)
        elif KERNEL_MODULE_NAME.fullmatch(file.path):
            # Old perf runs the last module to the end of memory, on ARM across the kernel.
            if (anchor := self.system.kernel_anchor) and start < anchor[1]:
                end = min(end, anchor[1])
            self.changes.append(Mapping(time, KERNEL_PID, start, end, file))
            self._kernel_modules.append((file.path, range(start, end)))

    def _file(self, name: bytes, in_kernel: bool, identity: bytes, has_id: bool) -> RecordedFile:
        path, first_module = os.fsdecode(name), None
        if in_kernel:
            file = RecordedFile.of_kernel_path(path)
            path, kind = file.path, file.kind
        else:
            kind = kind_of_user_path(path)
        inode: tuple[int, ...] = ()
        if has_id and identity and any(own_id := identity[4 : 4 + identity[0]]):
            is_module = kind is Kind.KERNEL_MODULE
            if not is_module or (first := self._module_of_id.setdefault(own_id, path)) == path:
                return RecordedFile(path, kind, own_id)
            # Before Linux 35b16a7a2c4f, perf gave every module the id of the first.
            first_module = first, own_id
        elif identity and not has_id and kind is Kind.FILE:
            inode = self._read_inode(identity)
            # The generation is 0 in what perf reads from /proc, and on some file systems.
            inode = inode if inode[3] else inode[:3]
        build_id, is_padded = self._header.build_ids.get(path, (None, False))
        return RecordedFile(path, kind, build_id, is_padded, inode, first_module=first_module)
