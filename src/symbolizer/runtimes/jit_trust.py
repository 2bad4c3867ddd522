"""Judges a file that a process is said to have written. Pids come round again, so its name is no
proof."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import time as time_now

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.errors import blame
from symbolizer.model.changes import Kind, Mapping
from symbolizer.model.profile import Profile
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.status import Status, Trust
from symbolizer.modules.policy import Refusal, Verdict

_SLACK_SECONDS = 10
"""A recording ends a while after its last sample."""
_RANDOMIZED = range(1 << 40, 0x7FFF_0000_0000)
"""Without ASLR, Linux puts mappings above this. Programs choose low or round addresses."""
_ROUND = 1 << 28


def judge_written_file(
    path: Path, addresses: U64, mappings: Sequence[Mapping], birth: int, profile: Profile
) -> Verdict:
    """`addresses` are those of its code; `mappings` and `birth` are the process's.

    Raises `FileError` if the file has gone.
    """

    def taken(trust: Trust | None, grounds: str) -> Verdict:
        return Verdict(Status.OK, [Attempt(str(path), grounds, Reason.ACCEPTED)], trust=trust)

    if holds_any([m for m in mappings if is_placed_at_random(m)], np.sort(addresses)):
        return taken(Trust.ORIGINAL, "its code lies where that process had memory placed at random")
    with blame(path):
        status = path.stat()
    clock, ended = profile.samples.clock, profile.system.recorded_at or time_now()
    last = int(clock.max(initial=0))
    began = ended - (last - (birth or int(clock.min(initial=last)))) / 1e9
    if status.st_mtime < began - _SLACK_SECONDS:
        if not (birth and profile.samples.time.any()):
            return taken(None, "it was last written before the recording began")
        refusal = Refusal("it was last written before the process started")
        return Verdict(Status.WRONG_BUILD, [refusal.attempt_at(path)])
    if status.st_mtime > ended + _SLACK_SECONDS:
        return taken(None, "it was written after the recording")
    if status.st_uid not in _own_users(profile.path):
        return taken(None, f"it belongs to another user, {status.st_uid}")
    return taken(Trust.ORIGINAL, "it was written while the process ran")


def holds_any(mappings: Sequence[Mapping], ascending: U64) -> bool:
    bounds = np.array(
        [(m.start, m.end - 1) for m in mappings if m.start < m.end], np.uint64
    ).reshape(-1, 2)
    firsts = np.searchsorted(ascending, bounds[:, 0])
    ends = np.searchsorted(ascending, bounds[:, 1], side="right")
    return bool((firsts < ends).any())


def is_placed_at_random(mapping: Mapping) -> bool:
    is_anonymous = mapping.file.kind is Kind.ANONYMOUS
    return is_anonymous and mapping.start in _RANDOMIZED and mapping.start % _ROUND != 0


def _own_users(recording: Path) -> set[int]:
    """A recording does not say whose a process was. These may have run it, or copied its files."""
    users = {0, os.geteuid()}
    with suppress(OSError, ValueError):
        users.add(recording.stat().st_uid)
    return users
