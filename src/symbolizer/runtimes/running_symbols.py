"""The kernel's symbols that one Symbolizer keeps: the running kernel's, and the last file's.

The kernel's own code stays put. Modules come and go, so each lookup that reaches beyond that code
asks which are loaded. BPF programs get no name: the list has no sizes, and no sign of its changes.
"""

from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64
from symbolizer.compression import read_file
from symbolizer.errors import FileError, blame, is_transient, skipping
from symbolizer.files import FileWatch
from symbolizer.locks import ForkSafeLock
from symbolizer.model.names import NameSource, NameTable
from symbolizer.runtimes.kallsyms import KERNEL_ITSELF, LARGEST_KALLSYMS, Kallsyms
from symbolizer.sources import running_kernel


class _Snapshot(NamedTuple):
    table: Kallsyms
    modules: frozenset[running_kernel.LoadedModule]
    """Those that were loaded throughout."""
    own_code: tuple[int, int]

    @classmethod
    def now(cls) -> "_Snapshot":
        before = running_kernel.loaded_modules()
        text = read_file(running_kernel.KALLSYMS, LARGEST_KALLSYMS)
        modules = before & running_kernel.loaded_modules()
        with blame(running_kernel.KALLSYMS):
            table = Kallsyms(text)
        return cls(table, modules, table.span_of(KERNEL_ITSELF) or (LAST, 0))


class KernelSymbols:
    """Any thread may call."""

    def __init__(self) -> None:
        self._reading: _Snapshot | None = None
        self._refusal: tuple[str, str] | None = None
        self._saved: tuple[Path, FileWatch, Kallsyms] | None = None
        self._lock = ForkSafeLock()

    def read(self, path: Path) -> Kallsyms:
        """/proc/kallsyms or a copy, read again only if it has changed. Raises `FileError`."""
        if path == running_kernel.KALLSYMS:
            return self._up_to_date().table
        with self._lock:
            saved = self._saved
            if saved and saved[0] == path and saved[1].is_unchanged():
                return saved[2]
            watch = FileWatch()
            watch.add(path)
            text = read_file(path, LARGEST_KALLSYMS)
            with blame(path):
                table = saved[2] if saved and saved[2].text == text else Kallsyms(text)
            self._saved = path, watch, table
            return table

    def close(self) -> None:
        self._reading = self._refusal = self._saved = None

    def read_running(self) -> Kallsyms:
        """As `read`, for live spaces. They are many, so a refusal is remembered for them."""
        self._latest()
        return self._up_to_date().table

    def running_source(self, modules: Set[str] | None) -> NameSource:
        """As `Kallsyms.source`, but of the modules that are loaded when it is asked."""
        return _CurrentSource(self, modules)

    def lookup(self, addresses: U64, wanted: Set[str] | None) -> tuple[U32, NameTable]:
        """For run-time addresses."""
        reading, names = self._latest(), {KERNEL_ITSELF}
        first, last = reading.own_code
        if ((addresses < first) | (addresses > last)).any():
            with skipping(running_kernel.KALLSYMS):
                reading = self._up_to_date()
                names.update(module.name for module in reading.modules)
        source = reading.table.source(names if wanted is None else names & wanted)
        return source.lookup(addresses, 0)

    def _latest(self) -> _Snapshot:
        with self._lock:
            if self._refusal:
                raise FileError(*self._refusal)
            try:
                self._reading = self._reading or _Snapshot.now()
            except FileError as error:
                self._refusal = None if is_transient(error) else (error.path, error.cause)
                raise
            return self._reading

    def _up_to_date(self) -> _Snapshot:
        with self._lock:
            if self._reading is None or self._reading.modules != running_kernel.loaded_modules():
                self._reading = _Snapshot.now()
            return self._reading


@dataclass(frozen=True, eq=False)
class _CurrentSource:
    symbols: KernelSymbols
    modules: Set[str] | None

    def lookup(self, addresses: U64, bias: int) -> tuple[U32, NameTable]:
        return self.symbols.lookup(addresses - np.uint64(bias & LAST), self.modules)
