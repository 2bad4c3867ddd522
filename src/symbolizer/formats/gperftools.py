"""gperftools' profiles and jemalloc's heap dumps: raw stacks with counts, then a memory map."""

import io
import os
import re
import struct
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import U64
from symbolizer.columns.ids import present
from symbolizer.columns.stack_tree import StackTree
from symbolizer.columns.strings import LONGEST_NAME
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input, check_total, not_understood, scan_records, scan_text
from symbolizer.formats.proc_maps import LARGEST_MAPS_FILE, MAPS_LINE
from symbolizer.formats.pruning import Pruning
from symbolizer.formats.signatures import gperftools_cpu_header, heap_header
from symbolizer.model.changes import DELETED, Kind, Mapping, RecordedFile
from symbolizer.model.profile import Event, Profile, Samples, Sites
from symbolizer.native.recorder import Scanned
from symbolizer.native.scan import Scan

MOST_MAPPINGS = 1 << 17
_LONGEST_VALUE = 4096
_BRIEF_LINE = re.compile(rb"(?i)([0-9a-f]{1,16})-([0-9a-f]{1,16}):\s*(.*)")
_SETTING = re.compile(rb"([\w/ ]++)=(.*)")
_VARIABLE = re.compile(rb"\$(\w+)")
_NO_MAP = "it has no memory map, as when it is cut short, so nothing places its addresses"
_HANDLER_FRAMES = 2
_HANDLER_HOME = re.compile(r"/lib(c|pthread|profiler|tcmalloc_and_profiler)[-.][^/]*$|^\[vdso")
_ALLOCATORS = Pruning(
    drop="|".join(
        (
            r"(__libc_|__|tc_|je_|_rjem_)?"
            r"((m|c|re|p?v|aligned_)alloc|(posix_)?memalign|[mrx]allocx|c?free)",
            r"operator new(\[\])?|__builtin_(vec_)?new|tc_new\w*|newImpl|fallback_impl",
            r"(_rjem_)?(je_)?(malloc_default|prof_backtrace|prof_tctx_create)",
            r"(\(anonymous namespace\)::)?(do_malloc\w*|do_memalign\w*|DoSampledAllocation)",
            r"tcmalloc::.*|(__gnu_cxx::|std::__)new_allocator::allocate",
            r"runtime\..*",  # Go writes this format too
        )
    ),
    keep=r"runtime\.(panic|reflectcall|call\d*)",
    # These are stripped on Debian, and their exported functions jump to unnamed ones.
    modules=r"(.*/)?lib(tc|je)malloc[^/]*",
)
_LOCKS = Pruning(
    r"(base::)?(RecordLock|SubmitMutex|SubmitSpinLock)ProfileData.*"
    r"|((base::)?(Mutex|SpinLock)::)?(AwaitCommon|(Reader|Slow)?Unlock).*"
    r"|((base::)?(MutexLock|SpinLockHolder)::)?~(MutexLock|SpinLockHolder).*"
)


class _Values(NamedTuple):
    """What each scanned stack holds of one event. A float is cut to a whole number."""

    event: Event
    counts: NDArray[Any]
    periods: NDArray[Any]


class _MemoryMap:
    def __init__(self, lines: Iterable[bytes]) -> None:
        self.mappings: list[Mapping] = []
        self.settings: dict[bytes, bytes] = {}
        """From the lines `name = value`. A path may have `$name` in it."""
        skipped, first_skipped = 0, b""
        for line in filter(None, map(bytes.strip, lines)):
            if len(line) > LONGEST_NAME or not self._read(line):
                skipped, first_skipped = skipped + 1, first_skipped or line
        shown = f"`{os.fsdecode(first_skipped[:40])}` in its memory map"
        self.warnings = [not_understood(skipped, shown)] if skipped else []

    def _read(self, line: bytes) -> bool:
        if match := MAPS_LINE.fullmatch(line):
            if match["executable"] != b"-":
                file = self._file(match["path"] or b"")
                if file.kind is Kind.FILE and (inode := int(match["inode"])):
                    device = int(match["major"], 16), int(match["minor"], 16)
                    file = file._replace(inode=(*device, inode))
                self._add(file, *match.group("start", "end", "offset"))
        elif match := _BRIEF_LINE.fullmatch(line):
            self._add(self._file(match[3]), match[1], match[2], b"0")
        elif match := _SETTING.fullmatch(line):
            self.settings[match[1].strip()] = match[2].strip()[:_LONGEST_VALUE]
        return match is not None

    def _file(self, path: bytes) -> RecordedFile:
        path = _VARIABLE.sub(lambda name: self.settings.get(name[1], name[0]), path, count=1)
        return RecordedFile.of_user_path(os.fsdecode(path or b"//anon"))

    def _add(self, file: RecordedFile, start: bytes, end: bytes, offset: bytes) -> None:
        if len(self.mappings) == MOST_MAPPINGS:
            raise FormatError(f"more mappings of code than the limit of {MOST_MAPPINGS:,}")
        self.mappings.append(Mapping(0, 0, int(start, 16), int(end, 16), file, int(offset, 16)))


def read(source: Input) -> Profile:
    if words := gperftools_cpu_header(source.head):
        return _read_cpu(source, words)
    heap = heap_header(source.head)
    scan = Scan("gperftools_text", gperftools={"is_heap": bool(heap)})
    warnings = scan_text(source, scan)
    memory = _MemoryMap(scan.side_records().data)
    values = _heap_values(scan.counts(), heap) if heap else [_delays(scan.counts(), memory)]
    profile = _assemble(source, scan.recorder.finish(), values, memory, warnings)
    producer = "jemalloc" if heap and not heap["totals"] else "gperftools"
    return replace(profile, format=producer, hooks=_ALLOCATORS if heap else _LOCKS)


def _read_cpu(source: Input, header: struct.Struct) -> Profile:
    """A header of five machine words, records of such words, and then the map as text."""
    *_, microseconds, _ = header.unpack_from(source.head)
    scan = Scan("gperftools_cpu", word_size=header.size // 5, big_endian=header.format[0] == ">")
    end = scan_records(source, scan, header.size)
    if not scan.in_memory_map:
        warnings = [f"cut short or damaged at byte {end:,}; only what comes before that was read"]
        memory = _MemoryMap(())
    elif source.size - end > LARGEST_MAPS_FILE:
        raise FormatError(f"its map is larger than the limit of {LARGEST_MAPS_FILE >> 20} MiB")
    else:
        text = source.read(end, source.size - end)
        source.check_expansion(text.count(b"\n"))
        memory = _MemoryMap(io.BytesIO(text))
        warnings = []
    counts, scanned = scan.counts(), scan.recorder.finish()
    for _ in range(_HANDLER_FRAMES):
        scanned = _without_handler(scanned, memory.mappings)
    event = Event("cpu", "nanoseconds", has_chains=True, excludes_kernel=True)
    values = _Values(event, counts, counts * (microseconds * 1e3))
    return _assemble(source, scanned, [values], memory, warnings)


def _without_handler(scanned: Scanned, mappings: Sequence[Mapping]) -> Scanned:
    """Older versions leave a frame of their signal handler as the second of nearly every stack.

    pprof takes any such frame for that, even the `main` of a program with one hot function.
    """
    stacks, samples = scanned.stacks, scanned.samples
    sampled = present(samples["stack"], len(stacks))
    called = sampled[stacks.parent[sampled] != 0]
    second_sites = stacks.site[stacks.parent[called]]
    uses = np.bincount(second_sites, minlength=1)
    if not len(called) or uses.max() < len(sampled) - len(sampled) // 32:
        return scanned
    address = int(scanned.sites["address"][uses.argmax()])
    if not any(m.start < address <= m.end and _HANDLER_HOME.search(m.file.path) for m in mappings):
        return scanned
    parent, under_handler = stacks.parent.copy(), called[second_sites == uses.argmax()]
    parent[under_handler] = parent[parent[under_handler]]
    samples = samples.copy()
    stacks, samples["stack"] = StackTree(parent, stacks.site).take(samples["stack"])
    return Scanned(samples, stacks, scanned.sites)


def _heap_values(counts: U64, header: re.Match[bytes]) -> list[_Values]:
    in_use, allocated = np.hsplit(counts.reshape(-1, 4), 2)
    interval = _sampling_interval(header)
    is_of_objects = header["kind"].startswith(b"heap")
    values = [_unsampled("inuse_space" if is_of_objects else "space", in_use, interval)]
    # A profiler that keeps no sums of what was freed writes zeros there, or the same again.
    if allocated.any() and (header["kind"] == b"heapprofile" or (allocated != in_use).any()):
        values.append(_unsampled("alloc_space", allocated, interval))
    return values


def _sampling_interval(header: re.Match[bytes]) -> int:
    """The mean number of bytes between two sampled allocations; 0 if all were recorded."""
    stated = int(header["interval"] or 0)
    if header["kind"] == b"heap":  # the first version gave twice the mean
        return stated // 2
    return stated if header["kind"].endswith(b"_v2") else 0


def _unsampled(name: str, pairs: U64, interval: int) -> _Values:
    """An object of S bytes is sampled with a chance of 1 - exp(-S / interval)."""
    objects, sizes = pairs.T
    event = Event(name, "bytes", has_chains=True, excludes_kernel=True, weighs_by_period=True)
    if interval <= 1:
        return _Values(event, objects, sizes)
    chance = -np.expm1(-(sizes / np.maximum(objects, 1) / interval))
    scale = np.divide(1, chance, out=np.zeros(len(chance)), where=(sizes > 0) & (objects > 0))
    return _Values(event, objects * scale, sizes * scale)


def _delays(counts: U64, memory: _MemoryMap) -> _Values:
    """The cycles that each stack waited for locks, and how often."""
    one_in, hertz = _number(memory, "sampling period") or 1, _number(memory, "cycles/second")
    cycles, waits = counts.reshape(-1, 2).T * float(one_in)
    unit, delays = ("nanoseconds", cycles / (hertz / 1e9)) if hertz else ("cycles", cycles)
    event = Event("delay", unit, has_chains=True, excludes_kernel=True, weighs_by_period=True)
    return _Values(event, waits, delays)


def _number(memory: _MemoryMap, name: str) -> int:
    text = memory.settings.get(name.encode(), b"0")
    if not text.isdigit() or len(text) > 18:
        raise FormatError(f"damaged: its `{name}` is not a number")
    return int(text)


def _assemble(
    source: Input, scanned: Scanned, values: list[_Values], memory: _MemoryMap, warnings: list[str]
) -> Profile:
    """The first of `values` is the default event."""
    counts, periods = np.array([v.counts for v in values]), np.array([v.periods for v in values])
    check_total(counts)
    check_total(periods)
    warnings = [*warnings, *memory.warnings]
    counts, periods = counts.astype(np.uint64), periods.astype(np.uint64)
    event, row = np.nonzero(counts | periods)
    samples = replace(
        Samples.of_scan(scanned).take(row),
        event=event.astype(np.uint32),
        count=counts[event, row],
        period=periods[event, row],
    )
    return Profile(
        path=source.path,
        format="gperftools",
        events=[one.event for one in values],
        samples=samples,
        stacks=scanned.stacks,
        sites=Sites.of_scan(scanned),
        comms=[_program(memory.mappings)],
        changes=memory.mappings,
        warnings=warnings if memory.mappings else [*warnings, _NO_MAP],
    )


def _program(mappings: Sequence[Mapping]) -> str:
    """The name of the first file that is no library."""
    names = (PurePosixPath(m.file.path).name for m in mappings if m.file.kind is Kind.FILE)
    return next((name for name in names if ".so" not in name), "[unknown]").removesuffix(DELETED)
