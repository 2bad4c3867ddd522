"""The samples of a pprof profile, and the events that their types make."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import I32, U32
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError
from symbolizer.formats.pprof.fields import LabelField, SampleField, TypeField
from symbolizer.formats.pprof.references import StringTable
from symbolizer.model.profile import Event, Samples
from symbolizer.native import protobuf

MOST_SAMPLE_TYPES = 1 << 12
MOST_VALUES = 1 << 24
_SAMPLE_COUNTERS, _OTHER_COUNTERS = ("samples", "_sample"), ("_objects", "contentions")
_COMM_LABELS = ("comm", "thread_comm", "thread_name", "thread name", "thread")
_NO_COMM = "[unknown]"


class SampleTypes:
    def __init__(self, types: Strings, default: str, strings: StringTable) -> None:
        if not len(types):
            raise FormatError("cut short or damaged: it has no sample type")
        if len(types) > MOST_SAMPLE_TYPES:
            raise FormatError(f"more sample types than the limit of {MOST_SAMPLE_TYPES:,}")
        self._names = strings.texts(types, TypeField.NAME)
        self._units = strings.texts(types, TypeField.UNIT)
        self._is_default_stated = bool(default) and default in self._names
        self._default = self._names.index(default) if self._is_default_stated else len(types) - 1
        paired = self._paired()
        self.columns = dict(sorted(paired.items(), key=lambda item: self._default not in item[1]))
        """Each event with the types that it is made from, the default event first."""

    def _paired(self) -> dict[Event, range]:
        """A count and what it measures, such as `samples` and `cpu`, make one event."""
        counters = [
            unit == "count" and name.endswith((*_SAMPLE_COUNTERS, *_OTHER_COUNTERS))
            for name, unit in zip(self._names, self._units, strict=True)
        ]
        events, names, first = {}, set(), 0
        while first < len(counters):
            last = first + (counters[first : first + 2] == [True, False])
            name = self._names[last] or "samples"
            if (name := f"{name}#{last}" if name in names else name) in names:
                raise FormatError("damaged: its sample types share a name")
            names.add(name)
            event = Event(name, self._units[last] or "count", has_chains=True)
            events[event], first = range(first, last + 1), last + 1
        return events

    def weighed_events(self, samples: Samples) -> list[Event]:
        """The events, each set to be ranked as pprof ranks it."""
        assert samples.count is not None
        size = samples.period / np.maximum(samples.count, 0.5)
        least, most = np.full(len(self.columns), np.inf), np.zeros(len(self.columns))
        np.minimum.at(least, samples.event, size)
        np.maximum.at(most, samples.event, size)
        return [
            replace(event, weighs_by_period=self._weighs_by_period(event, own, bool(varies)))
            for (event, own), varies in zip(self.columns.items(), least < most, strict=True)
        ]

    def _weighs_by_period(self, event: Event, own: range, sizes_vary: bool) -> bool:
        if len(own) == 1:
            return event.unit != "count"
        if self._is_default_stated and self._default in own:
            return self._default == own[-1]
        if self._names[own[0]].endswith(_OTHER_COUNTERS):
            return True
        # Samples of one size give the same shares either way, and then they stay samples.
        return sizes_vary and not self._names[self._default].endswith(_SAMPLE_COUNTERS)


def read_samples(
    messages: Strings, events: Mapping[Event, range], strings: StringTable, warnings: list[str]
) -> tuple[Samples, list[str]]:
    """A row for each sample and each event in which it has a value."""
    columns = events.values()
    width = sum(map(len, columns))
    if len(messages) * width > MOST_VALUES:
        raise FormatError(f"more values than the limit of {MOST_VALUES:,}")
    counts, flat = protobuf.numbers(messages, SampleField.VALUE)
    if (counts != width).any():
        raise FormatError("damaged: a sample lacks a value for each sample type")
    values = flat.view(np.int64).reshape(-1, width)
    if (values < 0).any():
        warnings.append(
            "negative values, as in a difference of profiles, count as 0 except in pprof"
        )
    period = values[:, [column[-1] for column in columns]].clip(0)
    count = values[:, [column[0] for column in columns]].clip(0)
    uncounted = [len(c) == 1 and e.unit != "count" for e, c in events.items()]
    count[:, uncounted] = period[:, uncounted] > 0
    if count.sum(dtype=float) >= 2.0**63:
        raise FormatError("damaged: its counts add up to more than 63 bits hold")
    place, event = np.nonzero(count | period)
    labels = _Labels(messages, strings)
    comms, comm = strings.column(labels.text(_COMM_LABELS)[place])
    samples = Samples(
        time=np.zeros(len(place), np.uint64),
        clock=place.astype(np.uint64),
        pid=labels.number("pid")[place],
        tid=labels.number("tid")[place],
        cpu=labels.number("cpu")[place],
        event=event.astype(np.uint32),
        period=period[place, event].astype(np.uint64),
        stack=place.astype(np.uint32),
        comm=comm,
        count=count[place, event].astype(np.uint64),
    )
    return samples, [name or _NO_COMM for name in comms.decoded()]


class _Labels:
    """The labels that say which thread a sample is from."""

    def __init__(self, samples: Strings, strings: StringTable) -> None:
        counts, labels = protobuf.contents(samples, SampleField.LABEL)
        self._sample, self._count = np.repeat(np.arange(len(samples)), counts), len(samples)
        self._strings = strings
        self._keys = strings.indexes(labels, LabelField.KEY)
        self._texts = strings.indexes(labels, LabelField.TEXT)
        self._numbers = protobuf.number(labels, LabelField.NUMBER)

    def text(self, keys: Sequence[str]) -> U32:
        """Each sample's string for the first of these keys that it has."""
        found = np.zeros(self._count, np.uint32)
        for key in reversed(keys):
            rows = self._strings.holds(self._keys, key) & (self._texts != 0)
            found[self._sample[rows]] = self._texts[rows]
        return found

    def number(self, key: str) -> I32:
        found = np.full(self._count, -1, np.int32)
        rows = self._strings.holds(self._keys, key) & (self._texts == 0) & (self._numbers < 1 << 31)
        found[self._sample[rows]] = self._numbers[rows]
        return found
