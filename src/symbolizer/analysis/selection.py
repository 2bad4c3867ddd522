"""Which samples count, and for how much."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypeVar

import numpy as np

from symbolizer.errors import UsageError
from symbolizer.model.profile import Profile, Samples
from symbolizer.model.resolved import Resolved
from symbolizer.native.arrays import U64, Indexes, Mask, present

_log = logging.getLogger(__name__)
_Choice = TypeVar("_Choice", bound=StrEnum)


class Weight(StrEnum):
    SAMPLES = "samples"
    PERIOD = "period"
    """How much of its event a sample stands for, such as cycles or nanoseconds."""

    def of(self, samples: Samples) -> U64:
        return samples.counts if self is Weight.SAMPLES else samples.period


@dataclass(frozen=True)
class Filter:
    """What samples must match. Whatever is left out matches all."""

    event: str | None = None
    pids: tuple[int, ...] = ()
    comms: tuple[str, ...] = ()
    start: float | None = None
    """Seconds after the first sample."""
    end: float | None = None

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
        if not keep.any() and len(keep):
            _log.warning("%s: no sample passes the filters", profile.path)
        if self.event is None:
            return replace(resolved, profile=replace(profile, samples=samples.take(keep)))
        return _narrow(resolved, _find_event(profile, self.event), keep)

    def _in_time(self, profile: Profile) -> Mask:
        times = profile.samples.time
        if not times.any():
            raise UsageError(f"{profile.path}: its samples have no times to filter by")
        timed = times > 0
        seconds = (times - times[timed].min()) / 1e9
        end = np.inf if self.end is None else self.end
        inside: Mask = timed & (seconds >= (self.start or 0)) & (seconds < end)
        return inside


def choice(kind: type[_Choice], name: str) -> _Choice:
    """The member that a caller names."""
    try:
        return kind(name)
    except ValueError:
        raise UsageError(f"{name!r} is not one of {', '.join(kind)}") from None


def add_up(keys: Indexes, weights: U64, key_count: int) -> U64:
    """The sum of the weights of each key."""
    sums = np.zeros(key_count, np.uint64)
    np.add.at(sums, keys, weights)
    return sums


def sampled_events(profile: Profile) -> list[int]:
    """The events that have samples."""
    return [int(event) for event in present(profile.samples.event, len(profile.events))]


def each_event(resolved: Resolved) -> Iterator[Resolved]:
    """The samples of each event that has any, with that event alone in `events`."""
    for event in sampled_events(resolved.profile):
        yield _narrow(resolved, [event])


def first_event(resolved: Resolved, format_name: str) -> Resolved:
    """For a format that holds one event: the first that has samples."""
    profile = resolved.profile
    first, *others = sampled_events(profile) or [0]
    if others:
        _log.warning(
            "%s: %s holds one event, so only %s is written; choose with --event to get %s",
            *(profile.path, format_name, profile.events[first].name),
            " or ".join(profile.events[other].name for other in others),
        )
    return _narrow(resolved, [first]) if profile.events else resolved


def _narrow(resolved: Resolved, same_events: list[int], keep: Mask | bool = True) -> Resolved:
    profile = resolved.profile
    keep = np.isin(profile.samples.event, same_events) & keep
    samples = profile.samples if keep.all() else profile.samples.take(keep)
    samples = replace(samples, event=np.zeros(len(samples), np.uint32))
    events = [profile.events[same_events[0]]]
    return replace(resolved, profile=replace(profile, samples=samples, events=events))


def _find_event(profile: Profile, wanted: str) -> list[int]:
    """By its whole name, or else by the name without its modifiers or PMU."""
    names = [event.name for event in profile.events]
    matches = {wanted} & {*names} or {name for name in names if wanted in _short_names(name)}
    if len(matches) != 1:
        problem = "several events match" if matches else "no event is called"
        listed = ", ".join(sorted(matches) or names)
        raise UsageError(f"{profile.path}: {problem} {wanted}; choose from {listed}")
    return [event for event, name in enumerate(names) if name in matches]


def _short_names(name: str) -> Iterable[str]:
    """`cycles` is short for `cycles:u`, `cycles/period=9/` and `cpu_core/cycles/`."""
    return name.rpartition(":")[0], *(
        part.partition(":")[0] for part in name.split("/")[:2] if "/" in name
    )
