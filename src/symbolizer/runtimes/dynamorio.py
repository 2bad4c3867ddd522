"""DynamoRIO's dumps of traces, and the samples of its `-prof_pcs`. Addresses are run-time ones."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.compression import read_file
from symbolizer.errors import FormatError, blame
from symbolizer.files import StrPath
from symbolizer.native.translator_scan import pc_samples, trace_dump
from symbolizer.runtimes.translations import (
    LARGEST_TRANSLATION_FILE,
    NO_ORIGIN,
    NO_TRANSLATIONS,
    Translations,
    without_conflicts,
)

DUMP_OPTIONS = "-tracedump_text -tracedump_origins"
HEAD_SIZE = 4096
BLOCK_BYTES_READ = 256

_SHORTEST_ENTRY_PREFIX = 17
"""On x86-64 a trace begins by restoring rax and rcx, and sometimes the flags."""
_TRACE_DUMP = re.compile(rb"^\s*(?:(?:END )?TRACE (?:# )?\d|Trace \d+\s+(?:Fragment|bb 0))", re.M)
_PC_SAMPLES = re.compile(rb"^\s*(?:DynamoRIO library:|ITIMER distribution|pc=0x)", re.M)
# Any bytes that could be a jump, call or return in x86, with the last of their prefixes.
_POSSIBLE_BRANCH = re.compile(
    rb"[\x2e\x3e\x40-\x4f\x66\xf2\xf3]{0,3}"
    rb"(?:[\x70-\x7f\xc2\xc3\xe0-\xe3\xe8\xe9\xeb]|\x0f[\x80-\x8f]"
    rb"|\xff[\x10-\x2f\x50-\x6f\x90-\xaf\xd0-\xef])"
)


class Log(NamedTuple):
    ranges: Translations = NO_TRANSLATIONS
    sampled_traces: Translations = NO_TRANSLATIONS
    """From `-prof_pcs`: the start of a trace up to a sample, and the origin of that start alone."""
    has_traces: bool = False
    warning: str | None = None

    @property
    def addresses(self) -> U64:
        """Some that lie in the code cache."""
        return np.append(self.ranges.first, self.sampled_traces.first)


def is_log(head: bytes) -> bool:
    return bool(_TRACE_DUMP.search(head := _clean(head)) or _PC_SAMPLES.search(head))


def read_log(path: StrPath) -> Log:
    text = _clean(read_file(path, LARGEST_TRANSLATION_FILE))
    with blame(path):
        if _PC_SAMPLES.search(head := text[:HEAD_SIZE]):
            return _pc_samples(text)
        return _trace_dump(text) if head.strip() else Log()


def _clean(text: bytes) -> bytes:
    text = text.removeprefix(BOM_UTF8)
    return text if b"\n" in text[:HEAD_SIZE] else text.replace(b"\r", b"\n")


def _trace_dump(text: bytes) -> Log:
    dump = trace_dump(text)
    if dump.is_foreign and not dump.whole:
        raise FormatError("DynamoRIO's traces can be read only for x86")
    if not dump.whole and (dump.without_origins or not dump.damaged):
        raise FormatError(f"it has no traces with their origins; run DynamoRIO with {DUMP_OPTIONS}")
    warning = None
    if left_out := dump.damaged + dump.without_origins:
        total = left_out + dump.whole
        warning = (
            f"{left_out:,} of its {total:,} traces are cut short or damaged, and were left out"
        )
    ranges = Translations._make(dump.ranges[name].copy() for name in Translations._fields)
    return Log(ranges, has_traces=dump.whole > 0, warning=warning)


def _pc_samples(text: bytes) -> Log:
    samples, damaged = pc_samples(text)
    blocks, traces = (
        Translations(rows["address"] - rows["offset"], rows["address"].copy(), rows["tag"].copy())
        for rows in (samples[samples["is_trace"] == 0], samples[samples["is_trace"] != 0])
    )
    warning = f"left out {damaged:,} lines that are cut short or damaged" if damaged else None
    return Log(blocks, traces, warning=warning)


def first_block_size(code: bytes) -> int:
    """How many bytes of an x86-64 trace are sure to stand for its first basic block.

    `code` is that block and what follows it. Up to its first branch, the copy is no shorter.
    """
    branch = _POSSIBLE_BRANCH.search(code)
    return _SHORTEST_ENTRY_PREFIX + (branch.start() if branch else max(len(code) - 4, 0))


def merged(parts: Sequence[Translations]) -> Translations:
    """The logs have no times, so an address that was flushed and used again has no origin."""
    first, last, origin = Translations.concatenate(parts)
    origins, places = np.unique_inverse(origin)
    first, last, value = without_conflicts(first, last, places.astype(np.uint32) + np.uint32(1))
    return Translations(first, last, np.append(NO_ORIGIN, origins)[value])
