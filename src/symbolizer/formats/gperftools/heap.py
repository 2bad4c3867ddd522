"""gperftools' heap and growth profiles, and jemalloc's heap dumps."""

import re
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.formats.gperftools.assembly import Values, assemble
from symbolizer.formats.gperftools.memory_map import MemoryMap
from symbolizer.formats.input import Input
from symbolizer.formats.pruning import Pruning
from symbolizer.formats.signatures import heap_header
from symbolizer.formats.text_input import scan_text
from symbolizer.model.profile import Event, Profile
from symbolizer.native.gperftools_scan import GperftoolsScan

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


def read(source: Input) -> Profile:
    header = heap_header(source.head)
    assert header is not None
    scan = GperftoolsScan(4)
    warnings = scan_text(source, scan)
    memory, counts = MemoryMap(line.data for line in scan.side_records()), scan.counts()
    in_use, allocated, interval = counts[:, :2], counts[:, 2:], _sampling_interval(header)
    is_of_objects = header["kind"].startswith(b"heap")
    values = [_unsampled("inuse_space" if is_of_objects else "space", in_use, interval)]
    # A profiler that keeps no sums of what was freed writes zeros there, or the same again.
    if allocated.any() and (header["kind"] == b"heapprofile" or (allocated != in_use).any()):
        values.append(_unsampled("alloc_space", allocated, interval))
    warnings += memory.warnings
    profile = assemble(source, scan.recorder.finish(), values, memory.mappings, warnings)
    producer = "gperftools" if header["totals"] else "jemalloc"
    return replace(profile, format=producer, hooks=_ALLOCATORS)


def _sampling_interval(header: re.Match[bytes]) -> int:
    """The mean number of bytes between two sampled allocations; 0 if all were recorded."""
    stated = int(header["interval"] or 0)
    if header["kind"] == b"heap":  # the first version gave twice the mean
        return stated // 2
    return stated if header["kind"].endswith(b"_v2") else 0


def _unsampled(name: str, pairs: U64, interval: int) -> Values:
    """An object of S bytes is sampled with a chance of 1 - exp(-S / interval)."""
    objects, sizes = pairs.T
    event = Event(name, "bytes", has_chains=True, excludes_kernel=True, weighs_by_period=True)
    if interval <= 1:
        return Values(event, objects, sizes)
    chance = -np.expm1(-(sizes / np.maximum(objects, 1) / interval))
    scale = np.divide(1, chance, out=np.zeros(len(chance)), where=(sizes > 0) & (objects > 0))
    return Values(event, objects * scale, sizes * scale)
