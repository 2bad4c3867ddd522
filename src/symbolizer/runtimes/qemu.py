"""The perf maps and jitdumps of QEMU, which name each piece of code by its guest address."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U32, U64, Indexes, Mask
from symbolizer.columns.strings import Strings
from symbolizer.native.jit_scan import Translations, guest_addresses
from symbolizer.native.timeline import without_conflicts
from symbolizer.runtimes.jit import NO_ORIGIN, JitCode

_GUEST, _PROLOGUE = b"guest-0x", b"tcg-prologue-buffer"
_HEAD = re.compile(rb"\A(?:DTiJ|JiTD)|\s(?:%b|%b)" % (_GUEST, _PROLOGUE))


class QemuCode(NamedTuple):
    """One file as two sets of the same ranges, each of which begins at its time in `named`."""

    named: JitCode
    """What QEMU could name itself: its prologue and, if it was built with libdw, the program."""
    translations: Translations
    is_reused: Mask
    """The ranges whose code cannot be told."""
    guests: U64
    """Every guest address in the file, in the order in which they were translated."""


def is_log(head: bytes) -> bool:
    """Whether a file that is said to hold translations is one that `read_jit_file` reads."""
    return _HEAD.search(head) is not None


def wrote(code: JitCode) -> bool:
    names = code.names.raw_names
    return len(names) > 0 and (
        names[0] == _PROLOGUE.decode() or bool((guest_addresses(names) != NO_ORIGIN).any())
    )


def split(code: JitCode, times: U64 | None, birth: int, threaded_since: int | None) -> QemuCode:
    """`times` are those of a jitdump, on the recording's clock.

    Without them, code holds from the process's `birth`. `threaded_since` is a time by which the
    guest had started a second thread, if it is known to have.
    """
    raw_names, function_of_row = code.names.raw_names, code.names.function + np.uint32(1)
    first, last, row = code.first, code.last, code.row
    function = np.append(np.uint32(0), function_of_row)[row]
    is_reused = np.zeros(len(row), bool)
    if times is None:
        whole = np.flatnonzero(row)
        if code.warning and code.time is None:
            whole = whole[:-1]  # a damaged map's last line may end within its guest address
        first, last, function, times = _dated(
            first[whole], last[whole], function[whole], birth, threaded_since
        )
        row, is_reused = function, function == 0  # without lines, each function has one row
    guests = np.append(NO_ORIGIN, guest_addresses(raw_names))
    origin = guests[function]
    names, is_name = _own_names(raw_names, np.flatnonzero(guests[1:] == NO_ORIGIN))
    own_rows = np.where(np.append(False, is_name)[function], row, 0)
    named = JitCode(first, last, own_rows, replace(code.names, raw_names=names), times)
    translations = Translations(first, last, origin)
    return QemuCode(named, translations, is_reused, guests[guests != NO_ORIGIN])


def _own_names(names: Strings, rows: Indexes) -> tuple[Strings, Mask]:
    """The names, with these rows cut from `main+0x4` to `main`; and which rows are true names."""
    own, sizes, is_name = names.take(rows), names.sizes.copy(), np.zeros(len(names), bool)
    sizes[rows] = own.before(b"+").sizes
    # A forked guest writes to its parent's map, so that the halves of two lines can meet.
    is_name[rows] = own.before(b" ").sizes == own.sizes
    return replace(names, sizes=sizes), is_name


def _dated(
    first: U64, last: U64, row: U32, birth: int, threaded_since: int | None
) -> tuple[U64, U64, U32, U64]:
    """QEMU empties its cache when that is full, and when the guest starts its second thread.

    If it did so only once, it was for that thread, and what it wrote afterwards holds from then.
    """
    periods = [(birth, 0)]
    if threaded_since is not None and len(first) > 1:
        # The prologue comes first, and stays.
        is_at_start = first == first[1]
        refills = np.flatnonzero(is_at_start[2:] & ~is_at_start[1:-1]) + 2
        if len(refills) == 1:
            periods.append((threaded_since, refills.item()))
    parts = []
    for since, start in periods:
        ranges = without_conflicts(first[start:], last[start:], row[start:])
        parts.append((*ranges, np.full(len(ranges[0]), since, np.uint64)))
    first, last, row, times = map(np.concatenate, zip(*parts, strict=True))
    return first, last, row, times
