"""Which samples count, and for how much."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypeVar

import numpy as np

from symbolizer.analysis.labels import Frames
from symbolizer.columns.arrays import LAST, U64, Mask
from symbolizer.columns.ids import groups, present
from symbolizer.errors import FileError, UsageError
from symbolizer.model.profile import Event, Profile, Samples
from symbolizer.model.resolved import Resolved

MOST_EVENTS = 1 << 12
_log = logging.getLogger(__name__)
_Choice = TypeVar("_Choice", bound=StrEnum)


class Weight(StrEnum):
    SAMPLES = "samples"
    PERIOD = "period"
    """How much of its event a sample stands for, such as cycles or nanoseconds."""

    def of(self, samples: Samples) -> U64:
        return samples.counts if self is Weight.SAMPLES else samples.period

    def unit(self, event: Event) -> str:
        if self is Weight.SAMPLES:
            return "samples"
        return "events" if event.unit == "count" else event.unit


def weight_for(resolved: Resolved, chosen: Weight | None) -> Weight:
    """`chosen`, or else the usual weight of the first event that has samples."""
    if chosen is not None:
        return chosen
    profile = resolved.profile
    events = [profile.events[number] for number in sampled_events(profile)] or profile.events
    return Weight.PERIOD if events and events[0].weighs_by_period else Weight.SAMPLES


@dataclass(frozen=True, slots=True)
class Filter:
    """What samples must match. Whatever is left out matches all."""

    event: str | None = None
    pids: tuple[int, ...] = ()
    comms: tuple[str, ...] = ()
    start: float | None = None
    """Seconds after the first sample."""
    end: float | None = None
    functions: tuple[str, ...] = ()
    """One of them is somewhere in the stack."""

    def apply(self, resolved: Resolved) -> Resolved:
        if self == Filter():
            return resolved
        profile, samples = resolved.profile, resolved.profile.samples
        keep = np.ones(len(samples), bool)
        if self.pids:
            keep &= np.isin(samples.pid, self.pids)
        if self.comms:
            keep &= np.array([comm in self.comms for comm in profile.comms], bool)[samples.comm]
        if self.start is not None or self.end is not None:
            keep &= self._in_time(profile)
        if self.functions:
            keep &= self._in_functions(resolved)[samples.stack]
        if not keep.any() and len(keep):
            _log.warning("%s: no sample passes the filters", profile.path)
        if self.event is None:
            return replace(resolved, profile=replace(profile, samples=samples.take(keep)))
        events = _find_event(profile, self.event)
        return _narrow(resolved, events[0], samples.take(keep & np.isin(samples.event, events)))

    def _in_functions(self, resolved: Resolved) -> Mask:
        from symbolizer.analysis.function_names import frames_called

        frames = Frames.of(resolved.locations)
        wanted = np.logical_or.reduce([frames_called(frames, name) for name in self.functions])
        in_location = frames.by_location.keeping(wanted).lengths > 0
        return resolved.profile.stacks.holds(in_location[resolved.site_location])

    def _in_time(self, profile: Profile) -> Mask:
        times = profile.samples.time
        if not times.any():
            raise UsageError(f"{profile.path}: its samples have no times to filter by")
        timed = times > 0
        # Each of several recordings has a clock of its own.
        recording = profile.samples.recordings
        firsts = np.full(len(profile.all_recordings), LAST, np.uint64)
        np.minimum.at(firsts, recording[timed], times[timed])
        seconds = (times - firsts[recording]) / 1e9
        end = np.inf if self.end is None else self.end
        inside: Mask = timed & (seconds >= (self.start or 0)) & (seconds < end)
        return inside


def only_sampled_stacks(resolved: Resolved) -> Resolved:
    """Without the stacks that a filter has left no sample of."""
    profile = resolved.profile
    stacks, stack = profile.stacks.take(profile.samples.stack)
    samples = replace(profile.samples, stack=stack)
    return replace(resolved, profile=replace(profile, samples=samples, stacks=stacks))


def choice(kind: type[_Choice], name: str, what: str = "table") -> _Choice:
    """The member that a caller names in the argument `what`."""
    if not isinstance(name, str) or name not in list(kind):
        raise UsageError(f"{what} must be one of {', '.join(kind)}, not {name!r}")
    return kind(name)


def sampled_events(profile: Profile) -> list[int]:
    """The events that have samples."""
    events = present(profile.samples.event, len(profile.events))
    if len(events) > MOST_EVENTS:
        cause = f"more events than the limit of {MOST_EVENTS:,}; choose one with --event"
        raise FileError(profile.path, cause)
    return [int(event) for event in events]


def each_event(resolved: Resolved) -> Iterator[Resolved]:
    """The samples of each event that has any, with that event alone in `events`."""
    events, samples = sampled_events(resolved.profile), resolved.profile.samples
    if len(events) == 1:
        yield _narrow(resolved, events[0], samples)
    else:
        for event, rows in groups(samples.event):
            yield _narrow(resolved, event, samples.take(rows))


def first_event(resolved: Resolved) -> Resolved:
    """For a format that holds one event: the first that has samples."""
    return next(each_event(resolved), resolved)


def _narrow(resolved: Resolved, event: int, samples: Samples) -> Resolved:
    profile, samples = resolved.profile, replace(samples, event=np.zeros(len(samples), np.uint32))
    narrowed = replace(profile, samples=samples, events=[profile.events[event]])
    return replace(resolved, profile=narrowed)


def _find_event(profile: Profile, wanted: str) -> list[int]:
    """By its whole name, or else by the name without its modifiers or PMU."""
    names = [event.name for event in profile.events]
    matches = {name for name in names if wanted in _short_names(name)}
    if wanted in names:
        matches = {wanted}
    if len(matches) != 1:
        problem = "several events match" if matches else "no event is called"
        listed = ", ".join(sorted(matches) or names)
        raise UsageError(f"{profile.path}: {problem} {wanted}; choose from {listed}")
    return [event for event, name in enumerate(names) if name in matches]


def _short_names(name: str) -> Iterable[str]:
    """`cycles` is short for `cycles:u`, `cycles/period=9/` and `cpu_core/cycles/`."""
    short_names = [name.rpartition(":")[0]]
    if "/" in name:
        short_names += [part.partition(":")[0] for part in name.split("/")[:2]]
    return short_names
