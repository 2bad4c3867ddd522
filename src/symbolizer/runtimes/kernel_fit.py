"""What speaks against a kallsyms or a vmlinux, and where its kernel lay in the recorded boot.

Each test raises `Refusal`.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePosixPath
from typing import TypeAlias

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.model.changes import RecordedFile
from symbolizer.model.object_file import Processor
from symbolizer.model.profile import System
from symbolizer.model.provenance import Reason
from symbolizer.modules.policy import Refusal, check_processor
from symbolizer.runtimes.kallsyms import PAGE_SIZE, Kallsyms
from symbolizer.sources import running_kernel

AddressOf: TypeAlias = Callable[[str], int | None]

_TEXT_STARTS = "_text", "_stext"
_TEXT_ENDS = "_etext", "_edata", "_end"
"""Where perf's versions end the kernel's mapping."""
_LONGEST_TEXT, _X86_MODULES = 128 << 20, 0xFFFF_FFFF_BFFF_F000
"""Old perf runs that mapping up to the first module, or to the end of memory."""
_PROCESSORS = {
    "entry_SYSCALL_64": Processor.X86_64,
    "__arm64_sys_read": Processor.AARCH64,
    "__s390x_sys_read": Processor.S390,
    "__riscv_sys_read": Processor.RISCV,
}
_MANY_MODULES = 4
"""With fewer, two boots of one kernel may well have none in common."""
_FEWEST_IN_PADDING, _MOST_IN_PADDING_SHARE = 3, 0.01
"""Fewer may be junk from a broken chain."""
_HEAD_SIZE = 4096


def module_name(path: str) -> str:
    """As a kallsyms spells it."""
    return PurePosixPath(path).name.strip("[]").partition(".ko")[0].replace("-", "_")


def kaslr_shift(address_of: AddressOf, system: System) -> int | None:
    """How far the recorded kernel lay from where a file has it. None if nothing tells."""
    if system.kernel_anchor:
        name, recorded_address = system.kernel_anchor
        if (address := address_of(name)) is None:
            return None
        if (shift := recorded_address - address) % PAGE_SIZE:
            raise Refusal(f"its {name} is not where the recorded one's can be")
        return shift
    if not (text := _recorded_text(system)):
        return None
    shifts = [text.start - start for start in filter(None, map(address_of, _TEXT_STARTS))]
    for shift in shifts:
        if shift == 0 or (shift % PAGE_SIZE == 0 and _ends_text(address_of, text.stop - shift)):
            return shift
    if shifts and text.start % PAGE_SIZE == 0:
        raise Refusal("its text has neither the start nor the length of the recorded mapping")
    return None


def check_length(address_of: AddressOf, system: System, shift: int) -> None:
    text = _recorded_text(system)
    if text and address_of("_etext") and not _ends_text(address_of, text.stop - shift):
        raise Refusal(f"its text is not {len(text):,} bytes long, as the recorded kernel's was")


def check_listed_kernel(table: Kallsyms, kernel: RecordedFile, system: System) -> None:
    if kernel.build_id and _is_of_running_kernel(table):
        running = running_kernel.kernel_build_id()
        if running and running not in kernel.possible_ids:
            ids = f"build {running.hex()[:8]}, but {kernel.build_id.hex()[:8]} was recorded"
            raise Refusal(f"it is the running kernel's, {ids}", Reason.OTHER_BUILD)
    for name, processor in _PROCESSORS.items():
        if table.address_of(name):
            check_processor(processor, system)
    recorded = {module_name(path) for path, _ in system.kernel_modules}
    listed = table.module_names
    if min(len(recorded), len(listed)) >= _MANY_MODULES and not recorded & listed:
        raise Refusal(f"it has none of the {len(recorded):,} recorded modules")


def has_moved_modules(table: Kallsyms, system: System) -> bool:
    """Whether it is from another boot, even if the kernel itself lay alike."""
    spans = ((table.span_of(module_name(path)), memory) for path, memory in system.kernel_modules)
    return any(span and span[0] not in memory for span, memory in spans)


def check_returns(table: Kallsyms, listed_addresses: U64) -> None:
    """No call returns into the padding that kernels since 6.2 list before each function."""
    rows, names = table.own_code.lookup(listed_addresses, 0)
    before, _ = table.own_code.lookup(listed_addresses, 1)
    found = names.take(rows[(rows == before) & (rows != 0)])
    is_padding = np.array([name.startswith("__pfx_") for name in found.functions], bool)
    misses = int(is_padding[found.holders()].sum())
    if misses >= max(_FEWEST_IN_PADDING, _MOST_IN_PADDING_SHARE * len(found)):
        raise Refusal(f"{misses:,} of {len(found):,} return addresses lie between its functions")


def _recorded_text(system: System) -> range | None:
    text = system.kernel_text
    if text and text.stop - text.start < _LONGEST_TEXT and text.stop < _X86_MODULES:
        return text
    return None


def _ends_text(address_of: AddressOf, address: int) -> bool:
    """Some profilers round the end up to a page."""
    slack = PAGE_SIZE if address % PAGE_SIZE == 0 else 1
    return any(-1 <= address - end < slack for end in filter(None, map(address_of, _TEXT_ENDS)))


def _is_of_running_kernel(table: Kallsyms) -> bool:
    """Whether it is /proc/kallsyms or a copy from this boot. Only modules' lines have a tab."""
    with suppress(OSError), running_kernel.KALLSYMS.open("rb") as live:
        if table.text[:_HEAD_SIZE] == (head := live.read(_HEAD_SIZE)):
            own_lines = (head + live.read()).partition(b"\t")[0].rpartition(b"\n")[0]
            return table.text.startswith(own_lines)
    return False
