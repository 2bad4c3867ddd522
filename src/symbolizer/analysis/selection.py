"""Which samples count, and for how much; and the words that choose that."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from symbolizer.analysis.labels import Frames
from symbolizer.analysis.module_names import is_called
from symbolizer.columns.arrays import LAST, NONE, U32, U64, Mask
from symbolizer.columns.ids import Numbering, groups, present
from symbolizer.columns.ragged import Ragged
from symbolizer.errors import FileError, UsageError
from symbolizer.model.profile import NO_HOOKS, Event, Profile, Samples
from symbolizer.model.resolved import Resolved
from symbolizer.model.script_names import script_names_in

# The words that arguments take are types, so that editors offer them and mypy checks them.
CallsBy = Literal["function", "module", "file", "line"]
GroupBy = Literal[CallsBy, "process", "thread"]
WeighBy = Literal["samples", "period"]
SortBy = Literal["self", "total"]
TableName = Literal["samples", "stacks", "frames"]
FormatName = Literal[
    "folded", "perf-script", "pprof", "otlp", "callgraph", "callgrind", "flamegraph", "parquet"
]


MOST_EVENTS = 1 << 12
_CORE_EVENT = re.compile(
    r"(?:cpu_(?:core|atom|lowpower)|armv\d_\w+|apple_\w+_pmu)"
    r"/(?P<event>[\w.-]+(?:,[^/:]*)?)(?::(?P<inner>\w+))?/:?(?P<outer>\w*)"
)
"""An event on one kind of core of a hybrid processor. Modifiers follow in one of two places."""
_log = logging.getLogger(__name__)
_Choice = TypeVar("_Choice", bound=StrEnum)


class Weight(StrEnum):
    SAMPLES = "samples"
    PERIOD = "period"
    """How much of its event a sample stands for, such as cycles or nanoseconds."""

    def of(self, samples: Samples) -> U64:
        """A negative one wraps round, so that sums are right when viewed as signed."""
        if samples.negative is None:
            return self.magnitudes(samples)
        signed = samples.signed_counts if self is Weight.SAMPLES else samples.signed_periods
        return signed.view(np.uint64)

    def magnitudes(self, samples: Samples) -> U64:
        return samples.counts if self is Weight.SAMPLES else samples.period

    def unit(self, event: Event) -> str:
        if self is Weight.SAMPLES:
            return "samples"
        return "events" if event.unit == "count" else event.unit


def weight_for(resolved: Resolved, chosen: Weight | None, *, signed: bool = False) -> Weight:
    """`chosen`, or else the usual weight of the first event that has samples.

    Negative values are refused, unless the caller takes them as `signed`.
    """
    negative = resolved.profile.samples.negative
    if not signed and negative is not None and negative.any():
        raise FileError(
            resolved.profile.path,
            "it has negative values, as a difference of profiles does, which this output cannot "
            "show; use a report, pprof or Parquet, or choose an event without any",
        )
    if chosen is not None:
        return chosen
    profile = first_event(resolved).profile
    if not profile.events:
        return Weight.SAMPLES
    event = profile.events[0]
    if event.weighs_by_period or (not event.weighs_by_count and profile.samples.periods_differ):
        return Weight.PERIOD
    return Weight.SAMPLES


class Filter(NamedTuple):
    """What samples must match. Whatever is left out matches all."""

    event: str | None = None
    pids: tuple[int, ...] = ()
    comms: tuple[str, ...] = ()
    start: float | None = None
    """Seconds after the first sample."""
    end: float | None = None
    functions: tuple[str, ...] = ()
    """One of them is somewhere in the stack."""
    tids: tuple[int, ...] = ()
    modules: tuple[str, ...] = ()
    """One of them holds the innermost frame."""
    ignore: str = ""
    """As `hide` and `show`, a regular expression with the meaning that it has for pprof."""
    hide: str = ""
    show: str = ""

    def apply(self, resolved: Resolved) -> Resolved:
        if self == Filter():
            return resolved
        chosen = self._choose_samples(resolved)
        if self.hide or self.show:
            chosen = self._hide_frames(chosen)
        if len(resolved.profile.samples) and not len(chosen.profile.samples):
            _log.warning("%s: no sample passes the filters", resolved.profile.path)
        return chosen

    def apply_to_one_of_many(self, resolved: Resolved) -> tuple[Resolved, dict[str, str]]:
        """A function that only others have is no error. Also returns why each is not found."""
        from symbolizer.analysis.function_names import NoSuchFunction, frames_called

        missing = {}
        for name in self.functions:
            try:
                frames_called(resolved.locations, name)
            except NoSuchFunction as error:
                missing[name] = str(error)
        found = tuple(name for name in self.functions if name not in missing)
        chosen = self._replace(functions=found).apply(resolved)
        if missing and not found:
            chosen = chosen.with_samples(np.empty(0, np.intp))
        return chosen, missing

    def _choose_samples(self, resolved: Resolved) -> Resolved:
        profile, samples = resolved.profile, resolved.profile.samples
        keep = np.ones(len(samples), bool)
        if self.pids:
            keep &= np.isin(samples.pid, self.pids)
        if self.tids:
            keep &= np.isin(samples.tid, self.tids)
        if self.modules:
            keep &= self._in_modules(resolved)[samples.stack]
        if self.comms:
            keep &= np.array([comm in self.comms for comm in profile.comms], bool)[samples.comm]
        if self.start is not None or self.end is not None:
            keep &= self._in_time(profile)
        if self.functions:
            keep &= self._in_functions(resolved)[samples.stack]
        if self.ignore:
            frames = Frames(resolved.locations)
            is_ignored = frames.locations_with(_matching(frames, self.ignore))
            keep &= ~profile.stacks.holds(is_ignored[resolved.site_location])[samples.stack]
        if self.event is None:
            return resolved.with_samples(keep)
        events = _find_event(profile, self.event)
        kept = samples.take(keep & np.isin(samples.event, events))
        # Events that have the very same name become one. Each kind of core keeps its own.
        names = Numbering[str]()
        numbers = np.zeros(len(profile.events), np.uint32)
        numbers[events] = names.numbers(profile.events[event].name for event in events)
        by_name = {profile.events[event].name: profile.events[event] for event in reversed(events)}
        return _renumbered(resolved, kept, numbers, [by_name[name] for name in names.items])

    def _in_functions(self, resolved: Resolved) -> Mask:
        from symbolizer.analysis.function_names import frames_called

        found = (frames_called(resolved.locations, name) for name in self.functions)
        is_wanted = np.logical_or.reduce([frames.locations_with(own) for frames, own in found])
        return resolved.profile.stacks.holds(is_wanted[resolved.site_location])

    def _in_modules(self, resolved: Resolved) -> Mask:
        locations = resolved.locations
        wanted = [is_called(part.module, self.modules) for part in locations.parts]
        by_site = np.array(wanted, bool)[locations.part[resolved.site_location]]
        return resolved.profile.stacks.at_leaves(by_site)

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

    def _hide_frames(self, resolved: Resolved) -> Resolved:
        """Their weight goes to their callers. A sample that is left without a frame goes too."""
        locations, names = resolved.locations, resolved.locations.names
        frames = Frames(locations)
        hidden = _matching(frames, self.hide) if self.hide else np.zeros(len(frames.label), bool)
        if self.show:
            hidden |= ~_matching(frames, self.show)
        if not hidden.any():
            return resolved
        stays = frames.locations_with(~hidden)
        # A location that goes whole keeps its names, for what is said of the recording's files.
        leaves_chain = hidden & np.repeat(stays, frames.by_location.lengths)
        in_chains = np.repeat(names.chains.lengths > 0, frames.by_location.lengths)
        lost_holder = leaves_chain[~frames.inlined]
        names = replace(
            names,
            chains=names.chains.keeping(~leaves_chain[in_chains]),
            starts=np.where(lost_holder, np.uint64(LAST), names.all_starts),
        )
        shown = replace(
            resolved,
            profile=replace(resolved.profile, hooks=NO_HOOKS),
            locations=replace(locations, names=names),
            site_offset=np.where(lost_holder[resolved.site_location], NONE, resolved.site_offset),
        )
        shown = only_sampled_stacks(shown, Ragged.where(stays[resolved.site_location]))
        return shown.with_samples(shown.profile.samples.stack != 0)


def _matching(frames: Frames, pattern: str) -> Mask:
    """A script's function is matched by its whole name too, so `py::` finds Python's."""
    search = re.compile(pattern).search

    def matches(texts: Iterable[str | None]) -> Mask:
        return np.array([bool(text and search(text)) for text in texts], bool)

    scripts = [row for row in script_names_in(frames.raw_names) if search(frames.raw_names[row])]
    by_name = matches(frames.labels)[frames.label] | np.isin(frames.raw_name, scripts)
    by_name |= matches(frames.files)[frames.file]
    found: Mask = (frames.named & by_name) | matches(frames.modules)[frames.module]
    return found


def only_sampled_stacks(resolved: Resolved, by_site: Ragged | None = None) -> Resolved:
    """Without the stacks that have no sample. `by_site` has what takes the place of each site."""
    profile = resolved.profile
    stacks, stack = profile.stacks.take(profile.samples.stack, by_site)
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


def with_cores_joined(resolved: Resolved) -> Resolved:
    """With `cpu_atom/cycles/` and `cpu_core/cycles/` as the one event `cycles`."""
    profile, events = resolved.profile, list[Event]()
    names = _joined_names(profile.events)
    if names == [event.name for event in profile.events]:
        return resolved
    # An event that was recorded twice stays two events.
    keys, repeats, numbers = Numbering[tuple[str, int]](), Counter[str](), []
    for event, name in zip(profile.events, names, strict=True):
        numbers.append(keys.number((name, repeats[event.name])))
        repeats[event.name] += 1
        if numbers[-1] == len(events):
            events.append(replace(event, name=name))
    return _renumbered(resolved, profile.samples, np.array(numbers, np.uint32), events)


def _joined_names(events: Sequence[Event]) -> list[str]:
    """Each one's name: without its PMU, if another kind of core has that event too."""
    plain = {}
    for event in events:
        if match := _CORE_EVENT.fullmatch(event.name):
            modifiers = (match["inner"] or "") + match["outer"]
            plain[event.name] = f"{match['event']}:{modifiers}" if modifiers else match["event"]
    counts = Counter(plain.values())
    shared = {name: joined for name, joined in plain.items() if counts[joined] > 1}
    return [shared.get(event.name, event.name) for event in events]


def event_names(resolved: Resolved) -> list[str]:
    """Those of `each_event`."""
    profile = with_cores_joined(resolved).profile
    return [profile.events[event].name for event in sampled_events(profile)]


def each_event(resolved: Resolved) -> Iterator[Resolved]:
    """The samples of each event that has any, with that event alone in `events`."""
    resolved = with_cores_joined(resolved)
    profile, samples = resolved.profile, resolved.profile.samples
    events, zeros = sampled_events(profile), np.zeros(len(profile.events), np.uint32)
    if len(events) == 1:
        yield _renumbered(resolved, samples, zeros, [profile.events[events[0]]])
    else:
        for event, rows in groups(samples.event):
            yield _renumbered(resolved, samples.take(rows), zeros, [profile.events[event]])


def first_event(resolved: Resolved) -> Resolved:
    """For a format that holds one event: the first that has samples."""
    if len(resolved.profile.events) == 1:
        return resolved
    return next(each_event(resolved), resolved)


def _renumbered(
    resolved: Resolved, samples: Samples, numbers: U32, events: Sequence[Event]
) -> Resolved:
    """`numbers` has the place in `events` of each event that the profile had."""
    samples = replace(samples, event=numbers[samples.event])
    return replace(resolved, profile=replace(resolved.profile, samples=samples, events=events))


def _find_event(profile: Profile, wanted: str) -> list[int]:
    """By its whole name, or else by the name without its modifiers or PMU."""
    names, joined = [event.name for event in profile.events], _joined_names(profile.events)
    spellings = list(zip(names, joined, strict=True))
    matches = [event for event, both in enumerate(spellings) if wanted in both] or [
        event
        for event, both in enumerate(spellings)
        if any(wanted in _short_names(name) for name in both)
    ]
    if len({joined[event] for event in matches}) != 1:
        problem = "several events match" if matches else "no event is called"
        listed = ", ".join(sorted({names[event] for event in matches}) or names)
        raise UsageError(f"{profile.path}: {problem} {wanted}; choose from {listed}")
    return matches


def _short_names(name: str) -> list[str]:
    """`cycles` is short for `cycles:u`, `cycles/period=9/` and `cpu_core/cycles/`."""
    short_names = [name.rpartition(":")[0]]
    if "/" in name:
        short_names += [part.partition(":")[0] for part in name.split("/")[:2]]
    return short_names
