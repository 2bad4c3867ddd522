"""gperftools' contention profile: the cycles that each stack waited for locks, and how often."""

from dataclasses import replace

from symbolizer.errors import FormatError
from symbolizer.formats.gperftools.assembly import Values, assemble
from symbolizer.formats.gperftools.memory_map import MemoryMap
from symbolizer.formats.input import Input
from symbolizer.formats.pruning import Pruning
from symbolizer.formats.text_input import scan_text
from symbolizer.model.profile import Event, Profile
from symbolizer.native.gperftools_scan import GperftoolsScan

_LOCKS = Pruning(
    r"(base::)?(RecordLock|SubmitMutex|SubmitSpinLock)ProfileData.*"
    r"|((base::)?(Mutex|SpinLock)::)?(AwaitCommon|(Reader|Slow)?Unlock).*"
    r"|((base::)?(MutexLock|SpinLockHolder)::)?~(MutexLock|SpinLockHolder).*"
)


def read(source: Input) -> Profile:
    scan = GperftoolsScan(2)
    warnings = scan_text(source, scan)
    memory = MemoryMap(line.data for line in scan.side_records())
    one_in, hertz = _number(memory, "sampling period") or 1, _number(memory, "cycles/second")
    cycles, waits = scan.counts().T * float(one_in)
    unit, delays = ("nanoseconds", cycles / (hertz / 1e9)) if hertz else ("cycles", cycles)
    event = Event("delay", unit, has_chains=True, excludes_kernel=True, weighs_by_period=True)
    values, warnings = [Values(event, waits, delays)], warnings + memory.warnings
    profile = assemble(source, scan.recorder.finish(), values, memory.mappings, warnings)
    return replace(profile, hooks=_LOCKS)


def _number(memory: MemoryMap, name: str) -> int:
    text = memory.settings.get(name.encode(), b"0")
    if not text.isdigit() or len(text) > 18:
        raise FormatError(f"damaged: its `{name}` is not a number")
    return int(text)
