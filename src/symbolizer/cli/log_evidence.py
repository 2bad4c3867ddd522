"""What a log says of a file that it gives by its path alone: its callers, and its own age."""

import platform
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import LAST, U64, Mask, Records
from symbolizer.columns.strings import Strings
from symbolizer.errors import skipping
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.object_file import FunctionSymbols, ObjectFile, Processor
from symbolizer.model.profile import System
from symbolizer.modules.calls import follows_call, may_be_pointer
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.table import ModuleTable
from symbolizer.native.log_scan import LOG_FROM_START, LOG_NAMED, LOG_RETURN

_PAGE_SIZE = 4096
_HITS_FOR_A_MISS = 8
"""A sanitizer's quick unwinder can give junk."""


def has_flag(frames: Records, flag: int) -> Mask:
    is_set: Mask = (frames["flags"] & flag) != 0
    return is_set


def sure_callers(whole_lines: bytes, frames: Records) -> Mask:
    """The frames that come straight after one of the same file.

    The first of a stack may follow no call, and neither does one that a signal stopped.
    """
    line_ends = np.flatnonzero(np.frombuffer(whole_lines, np.uint8) == ord("\n"))
    line = np.searchsorted(line_ends, frames["place"].astype(np.intp))
    return np.append(False, (np.diff(line) == 1) & (frames["path"][1:] == frames["path"][:-1]))


def as_linked(table: ModuleTable, recorded: RecordedFile, frames: Records) -> Records:
    """With link-time addresses for one file's offsets from where it was loaded."""
    if not (is_offset := has_flag(frames, LOG_FROM_START)).any():
        return frames
    file = table.choose(Evidence(recorded, is_path_given=not recorded.build_id)).file
    frames = frames.copy()
    with skipping(recorded.path):
        if file and file.segments:
            frames["address"][is_offset] += file.segments[0].address // _PAGE_SIZE * _PAGE_SIZE
    return frames


def weigh_frames(
    table: ModuleTable,
    path: str,
    frames: Records,
    is_caller: Mask,
    words: Strings,
    logged_at: float,
) -> tuple[Evidence, U64]:
    """The evidence of one file's frames, and the link-time address to name for each, or `LAST`."""
    recorded = RecordedFile(path)
    by_symbol = has_flag(frames, LOG_NAMED) & ~has_flag(frames, LOG_FROM_START)
    is_return = has_flag(frames, LOG_RETURN)
    addresses = np.where(by_symbol & is_return, np.uint64(LAST), frames["address"])
    evidence = Evidence(
        recorded=recorded,
        system=System(platform.system().lower(), recorded_at=logged_at),
        is_path_given=True,
    )
    file, is_call = table.choose(Evidence(recorded, is_path_given=True)).file, None
    with skipping(path):
        if file and (rows := np.flatnonzero(by_symbol & is_return)).size:
            addresses[rows] = _after_symbols(file, frames[rows], words)
        if file:
            # A sanitizer has stepped back into the call: by a byte, or by an instruction of arm64.
            last_bytes = addresses | np.uint64(3 if file.processor is Processor.AARCH64 else 0)
            returns = np.where(is_return, addresses, last_bytes + np.uint64(1))
            if (is_call := follows_call(file, returns)) is not None:
                counts = is_call | (is_caller & (addresses != LAST))
                evidence = _with_callers(evidence, file, returns[counts], is_call[counts])
    # A signal's trampoline, and the frame that the signal stopped, follow no call.
    is_return &= (addresses != LAST) if is_call is None else is_call
    return evidence, addresses - is_return


def _with_callers(evidence: Evidence, file: ObjectFile, returns: U64, is_call: Mask) -> Evidence:
    """A log has too few callers for the usual tests, so a single miss casts doubt on the path."""
    misses = np.count_nonzero(~may_be_pointer(file, returns[~is_call]))
    # libc holds the trampoline, so what a signal stopped there comes straight after it.
    fits = misses * _HITS_FOR_A_MISS <= is_call.sum() or (
        misses == 1 and "/libc." in str(file.path)
    )
    return replace(
        evidence,
        mappings=[Mapping(0, 0, 0, LAST, evidence.recorded, bias=0)],
        return_addresses=returns,
        return_mappings=np.zeros(len(returns), np.uint32),
        is_path_given=bool(fits),
    )


def _after_symbols(file: ObjectFile, frames: Records, words: Strings) -> U64:
    """The link-time address of each `SYMBOL+OFFSET`, if the run-time address bears it out."""
    symbols = FunctionSymbols.concatenate(file.functions())
    numbers = Strings.concatenate([symbols.names, words]).numbers()
    starts = np.zeros(len(numbers), np.uint64)
    starts[numbers[: len(symbols.start)]] = symbols.start
    start = starts[numbers[len(symbols.start) :][frames["symbol"]]]
    addresses = start + frames["address"]
    fits = (start > 0) & (addresses % np.uint64(_PAGE_SIZE) == frames["page_offset"])
    return np.where(fits, addresses, np.uint64(LAST))
