"""gperftools' CPU profile: a header and records of machine words, and then the map as text."""

import io
import re
import struct
from collections.abc import Sequence

import numpy as np

from symbolizer.columns.ragged import Ragged
from symbolizer.errors import FormatError
from symbolizer.formats.gperftools.assembly import Values, assemble
from symbolizer.formats.gperftools.memory_map import MemoryMap
from symbolizer.formats.input import CHUNK_SIZE, Input
from symbolizer.formats.proc_maps import LARGEST_MAPS_FILE
from symbolizer.formats.signatures import gperftools_cpu_header
from symbolizer.model.changes import Mapping
from symbolizer.model.profile import Event, Profile
from symbolizer.native.gperftools_scan import GperftoolsScan
from symbolizer.native.recorder import Scanned

_HANDLER_FRAMES = 2
_HANDLER_HOME = re.compile(r"/lib(c|pthread|profiler|tcmalloc_and_profiler)[-.][^/]*$|^\[vdso")


def read(source: Input) -> Profile:
    header = gperftools_cpu_header(source.head)
    assert header is not None
    *_, microseconds, _ = header.unpack_from(source.head)
    scan = GperftoolsScan(1)
    end = _scan_records(source, scan, header)
    if not scan.in_map:
        warnings = [f"cut short or damaged at byte {end:,}; only what comes before that was read"]
        memory = MemoryMap(())
    elif source.size - end > LARGEST_MAPS_FILE:
        raise FormatError(f"its map is larger than the limit of {LARGEST_MAPS_FILE >> 20} MiB")
    else:
        text = source.read(end, source.size - end)
        source.check_expansion(text.count(b"\n"))
        memory = MemoryMap(io.BytesIO(text))
        warnings = memory.warnings
    counts, scanned = scan.counts()[:, 0], scan.recorder.finish()
    for _ in range(_HANDLER_FRAMES):
        scanned = scanned._replace(stacks=_without_handler(scanned, memory.mappings))
    event = Event("cpu", "nanoseconds", has_chains=True, excludes_kernel=True)
    values = Values(event, counts, counts * (microseconds * 1e3))
    return assemble(source, scanned, [values], memory.mappings, warnings)


def _scan_records(source: Input, scan: GperftoolsScan, header: struct.Struct) -> int:
    """Returns where they end. The largest record fits in one chunk."""
    word_size, big_endian = struct.calcsize(f"<{header.format[-1]}"), header.format[0] == ">"
    offset = header.size
    while used := scan.words(source.read(offset, CHUNK_SIZE), word_size, big_endian=big_endian):
        source.check_expansion(scan.record_count)
        offset += used
    return offset


def _without_handler(scanned: Scanned, mappings: Sequence[Mapping]) -> Ragged:
    """Older versions leave a frame of their signal handler as the second of nearly every stack.

    pprof takes any such frame for that, even the `main` of a program with one hot function.
    """
    stacks = scanned.stacks
    places = stacks.starts[:-1][stacks.lengths > 1] + np.uint64(1)
    uses = np.bincount(stacks.items[places], minlength=1)
    if not len(places) or uses.max() < len(stacks) - len(stacks) // 32:
        return stacks
    address = int(scanned.sites["address"][uses.argmax()])
    if not any(m.start < address <= m.end and _HANDLER_HOME.search(m.file.path) for m in mappings):
        return stacks
    kept = np.ones(len(stacks.items), bool)
    kept[places] = stacks.items[places] != uses.argmax()
    return stacks.keeping(kept)
