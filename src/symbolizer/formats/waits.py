"""Time off the processor, from the records that `perf record --switch-events` adds."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import NONE, U32
from symbolizer.model.profile import Event, Profile
from symbolizer.native.recorder import SWITCH_IN, SWITCH_TO_SLEEP, Scanned

WAITS = Event("offcpu-time", "nanoseconds", has_chains=True, weighs_by_period=True)
"""It is what `perf record --off-cpu` calls them."""
_AT_SWITCH = re.compile(r"(context-switches|cs|sched:sched_switch)\b")
_TRACES = ("intel_pt", "cs_etm", "arm_spe")
"""For these, perf asks for the switches by itself."""
_NO_STACKS = (
    "its switches of threads are not shown as waits, since no stack was sampled at them; "
    "record with `-e context-switches -c 1 -g` too"
)


class Waits(NamedTuple):
    """The last samples of `scanned` are waits, of the event after the recorded ones."""

    scanned: Scanned
    sources: U32 = np.empty(0, np.uint32)
    """For each wait, the sample whose stack it has, or `NONE`."""
    warnings: Sequence[str] = ()

    def with_recorded_fingerprint(self, profile: Profile) -> Profile:
        if not len(self.sources):
            return profile
        recorded = profile.samples.take(np.arange(len(profile.samples) - len(self.sources)))
        return replace(profile, recorded_fingerprint=replace(profile, samples=recorded).fingerprint)


def add_waits(scanned: Scanned, event_names: Sequence[str]) -> Waits:
    """A wait lasts from a thread's switch to sleep until it runs again, as for `--off-cpu`.

    Its stack is that of the sample which the same switch caused, just before its record.
    """
    samples, switches = scanned.samples, scanned.switches
    if not len(switches) or WAITS.name in event_names:
        return Waits(scanned)
    # Thread 0 is the idle loop of every processor.
    switches = switches[(switches["tid"] > 0) & (switches["time"] > 0)]
    events = [number for number, name in enumerate(event_names) if _AT_SWITCH.match(name)]
    if not events:
        is_trace = any(name.startswith(_TRACES) for name in event_names)
        return Waits(scanned, warnings=[] if is_trace else [_NO_STACKS])

    rows = np.flatnonzero(np.isin(samples["event"], events))
    steps = np.concatenate([switches, samples[rows]])
    place_in_file = np.append(switches["stack"], rows)
    order = np.lexsort((place_in_file, steps["time"], steps["tid"]))
    steps = steps[order]
    source = np.append(np.full(len(switches), NONE), rows).astype(np.uint32)[order]
    is_switch, has_same_thread_next = source == NONE, steps["tid"][:-1] == steps["tid"][1:]
    sleeps, wakes = (is_switch & (steps["event"] == kind) for kind in (SWITCH_TO_SLEEP, SWITCH_IN))
    starts = np.flatnonzero(sleeps[:-1] & wakes[1:] & has_same_thread_next)

    follows_own_step = np.append(False, has_same_thread_next)[starts]
    sources = np.where(follows_own_step, source[starts - 1], np.uint32(NONE))
    waits = steps[starts]
    waits["period"] = steps["time"][starts + 1] - waits["time"]
    waits["event"] = len(event_names)
    waits["stack"] = np.where(sources == NONE, 0, steps["stack"][starts - 1])
    by_time = np.argsort(waits["time"], kind="stable")
    samples = np.concatenate([samples, waits[by_time]])
    return Waits(scanned._replace(samples=samples), sources[by_time])
