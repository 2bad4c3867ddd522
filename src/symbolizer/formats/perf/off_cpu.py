"""The samples of `perf record --off-cpu`, after perf's `bpf_off_cpu.c` and `off_cpu.bpf.c`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symbolizer.model.changes import Change
from symbolizer.model.profile import Profile
from symbolizer.native.recorder import Scanned

_FIRST_DUMMY_TIME = 0xFFFF_FFFF << 32


def with_true_pids(scanned: Scanned, events: Sequence[int], changes: Sequence[Change]) -> Scanned:
    """The BPF program of perf 6.16 writes a wait's tid before its pid, and perf itself after.

    The one that is a process of the recording is taken for the pid.
    """
    samples, sites = scanned.samples, scanned.sites
    processes = list({change.pid for change in changes})
    is_swapped = np.isin(samples["tid"], processes) & ~np.isin(samples["pid"], processes)
    rows = np.flatnonzero(is_swapped & np.isin(samples["event"], events))
    if not len(rows):
        return scanned
    tids, pids = samples["pid"][rows], samples["tid"][rows]
    samples["pid"][rows], samples["tid"][rows] = pids, tids
    frames = scanned.stacks.rows(samples["stack"][rows])
    sites["pid"][frames.items] = np.repeat(pids, frames.lengths)
    return scanned.with_distinct_sites()


def without_dummy_times(profile: Profile, scanned: Scanned) -> Profile:
    """perf adds up short waits at the end, and sorts them last by a made-up time.

    Their clock keeps that, so they are named by the last mappings.
    """
    samples = profile.samples
    as_recorded = replace(samples, tid=scanned.samples["tag"].astype(np.int32))
    fingerprint = replace(profile, samples=as_recorded).fingerprint
    is_total = samples.time >= _FIRST_DUMMY_TIME
    time, cpu = samples.time.copy(), samples.cpu.copy()
    time[is_total], cpu[is_total] = 0, -1
    samples = replace(samples, time=time, cpu=cpu)
    return replace(profile, samples=samples, recorded_fingerprint=fingerprint)
