"""pprof's `profile.proto`, with or without names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from symbolizer.columns.arrays import I32, NONE, U32, U64, Indexes, Mask
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError
from symbolizer.formats import pprof_proto as proto
from symbolizer.formats.input import Input, check_total
from symbolizer.formats.pprof_tables import (
    MOST_BYTES,
    MOST_SAMPLE_TYPES,
    MOST_VALUES,
    NO_COMM,
    OTHER_COUNTERS,
    SAMPLE_COUNTERS,
    Mappings,
    StatedMapping,
    StringTable,
    check_mapping_count,
    recorded_names,
    stack_tree,
)
from symbolizer.formats.pruning import Pruning
from symbolizer.model.locations import LocationColumns
from symbolizer.model.names import Names
from symbolizer.model.profile import Event, FormatHooks, Profile, Samples, System
from symbolizer.model.resolved import Resolved
from symbolizer.native import protobuf

_COMM_LABELS = (b"comm", b"thread_comm", b"thread_name", b"thread name", b"thread")


@dataclass(frozen=True, eq=False)
class OriginalPprof(FormatHooks):
    """What the pprof writer needs to give back all that was read.

    Site i is location i of the message, and a sample's `clock` is its place among the samples.
    """

    message: Strings
    columns: dict[str, range]
    """For each event, the sample types that it was made from."""
    rows: int
    """How many rows of `Samples` it gave."""
    is_unnamed: Mask
    """For each location."""
    pruning: Pruning | None
    unpruned: LocationColumns | None = None
    """The locations with the inlined frames that `pruning` took out of them."""

    def prune(self, resolved: Resolved) -> Resolved:
        if self.pruning is None:
            return resolved
        pruned = self.pruning.prune(resolved)
        hooks = replace(self, unpruned=resolved.locations)
        return replace(pruned, profile=replace(pruned.profile, hooks=hooks))

    def for_writers(self) -> "OriginalPprof":
        return replace(self, pruning=None)


def read(source: Input) -> Profile:
    if source.size > MOST_BYTES:
        raise FormatError(f"larger than the limit of {MOST_BYTES >> 20} MiB for pprof")
    data = source.read(0, source.size)
    whole = protobuf.whole_size(data)
    warnings = [] if whole == len(data) else ["its end is cut short or damaged, and was left out"]
    message = proto.Profile(Strings.packed_in(data, np.array([whole])))
    strings = StringTable(message.strings.items)
    # Were these missing, the strings that the writer adds would take their places.
    strings.check(np.append(message.comments.values, message.doc_url))
    types = _SampleTypes(message, strings)
    if len(message.samples.items) * len(message.sample_types.items) > MOST_VALUES:
        raise FormatError(f"more values than the limit of {MOST_VALUES:,}")
    locations = proto.Location(message.locations.items)
    functions = proto.Function(message.functions.items)
    mappings, pinned = _mappings(message, locations, strings)
    names = _names(locations, functions, strings)
    recorded = proto.Sample(message.samples.items)
    depths, location_ids = recorded.locations
    listed = Ragged.of_lengths(depths, _Ids(locations.id, "location").rows(location_ids))
    stacks, stack = stack_tree(listed, locations.lines.counts)
    samples, comms = _samples(recorded, types.columns, strings)
    sites = mappings.sites(locations.address, pinned, names, warnings)
    pruning = _pruning(message, functions, strings, warnings)
    began = message.time.item()
    ended = (began + message.duration.item()) / 1e9 if began else None
    assert sites.name is not None
    by_name = {event.name: columns for event, columns in types.columns.items()}
    return Profile(
        path=source.path,
        format="pprof",
        events=types.weighed_events(samples),
        samples=replace(samples, stack=stack[samples.stack]),
        stacks=stacks,
        sites=sites,
        comms=comms,
        system=System(
            recorded_at=ended,
            kernel_anchor=mappings.kernel_anchor,
            kernel_text=mappings.kernel_text,
        ),
        pinned=mappings.pinned,
        recorded_names=names,
        hooks=OriginalPprof(message.encoded, by_name, len(samples), sites.name == 0, pruning),
        warnings=warnings,
    )


def _names(locations: proto.Location, functions: proto.Function, strings: StringTable) -> Names:
    lines = proto.Line(locations.lines.items)
    return recorded_names(
        strings,
        line_counts=locations.lines.counts,
        function=_Ids(functions.id, "function").rows(lines.function),
        line=lines.line,
        column=lines.column,
        names=functions.name,
        system_names=functions.system_name,
        files=functions.file,
        start_lines=functions.start_line,
    )


def _mappings(
    message: proto.Profile, locations: proto.Location, strings: StringTable
) -> tuple[Mappings, U32]:
    """Also each location's place among them, or `NONE`."""
    check_mapping_count(len(message.mappings.items))
    mappings = proto.Mapping(message.mappings.items)
    pinned, is_mapped = np.full(len(locations), NONE, np.uint32), locations.mapping != 0
    pinned[is_mapped] = _Ids(mappings.id, "mapping").rows(locations.mapping[is_mapped])
    stated = map(
        StatedMapping,
        strings.texts(mappings.file),
        strings.texts(mappings.build_id),
        mappings.start.tolist(),
        mappings.limit.tolist(),
        mappings.offset.tolist(),
    )
    return Mappings(list(stated)), pinned


def _pruning(
    message: proto.Profile, functions: proto.Function, strings: StringTable, warnings: list[str]
) -> Pruning | None:
    drop, keep = strings.texts(np.append(message.drop_frames, message.keep_frames))
    if not drop:
        return None
    pairs = zip(strings.texts(functions.system_name), strings.texts(functions.name), strict=True)
    spellings = {raw: name for raw, name in pairs if raw and name and raw != name}
    pruning = Pruning(drop, keep, spellings=spellings)
    try:
        pruning.check()
    except FormatError as error:
        warnings.append(f"no frames are dropped, as drop_frames or keep_frames is bad ({error})")
        return None
    return pruning


class _Ids:
    """Finds rows by the ids that a profile gave them."""

    def __init__(self, ids: U64, what: str) -> None:
        self._order = np.argsort(ids, kind="stable").astype(np.uint32)
        self._sorted, self._what = ids[self._order], what
        if not ids.all() or (self._sorted[1:] == self._sorted[:-1]).any():
            raise FormatError(f"damaged: a {what} lacks an id of its own")

    def rows(self, ids: U64) -> U32:
        count = len(self._sorted)
        if len(ids) and not 0 < ids.min() <= ids.max() <= self._sorted.max(initial=0):
            raise self._missing()
        if not count or self._sorted[-1] == count:  # numbered from 1, as nearly all are
            return np.append(np.uint32(0), self._order).take(ids.view(np.int64))
        places = np.searchsorted(self._sorted, ids)
        if (self._sorted[places] != ids).any():
            raise self._missing()
        return self._order[places]

    def _missing(self) -> FormatError:
        return FormatError(f"cut short or damaged: it refers to a {self._what} that it lacks")


class _SampleTypes:
    def __init__(self, message: proto.Profile, strings: StringTable) -> None:
        types = proto.ValueType(message.sample_types.items)
        if not len(types):
            raise FormatError("cut short or damaged: it has no sample type")
        if len(types) > MOST_SAMPLE_TYPES:
            raise FormatError(f"more sample types than the limit of {MOST_SAMPLE_TYPES:,}")
        *self._names, default = strings.texts(np.append(types.name, message.default_sample_type))
        self._units = strings.texts(types.unit)
        self._is_default_stated = bool(default) and default in self._names
        self._default = self._names.index(default) if self._is_default_stated else len(types) - 1
        paired = self._paired()
        self.columns = dict(sorted(paired.items(), key=lambda item: self._default not in item[1]))
        """Each event with the types that it is made from, the default event first."""

    def _paired(self) -> dict[Event, range]:
        """A count and what it measures, such as `samples` and `cpu`, make one event."""
        counters = [
            unit == "count" and name.endswith((*SAMPLE_COUNTERS, *OTHER_COUNTERS))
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
        events, stated = [], self._default if self._is_default_stated else None
        for number, (event, own) in enumerate(self.columns.items()):
            if len(own) == 1:
                event = replace(event, weighs_by_period=event.unit != "count")
            elif own[0] == stated:
                # Samples of one size leave a merge with another rate free to go by periods.
                asks = samples.take(samples.event == number).periods_differ
                event = replace(event, weighs_by_count=asks)
            elif own[-1] == stated or self._names[own[0]].endswith(OTHER_COUNTERS):
                event = replace(event, weighs_by_period=True)
            events.append(event)
        return events


def _samples(
    recorded: proto.Sample, events: dict[Event, range], strings: StringTable
) -> tuple[Samples, list[str]]:
    """A row for each sample and each event in which it has a value."""
    columns = events.values()
    width = sum(map(len, columns))
    counts, flat = recorded.values
    if (counts != width).any():
        raise FormatError("damaged: a sample lacks a value for each sample type")
    values = flat.view(np.int64).reshape(-1, width)
    period = values[:, [column[-1] for column in columns]]
    count = values[:, [column[0] for column in columns]]
    uncounted = [len(c) == 1 and e.unit != "count" for e, c in events.items()]
    count[:, uncounted] = np.sign(period[:, uncounted])
    check_total(count)
    place, event = np.nonzero(count | period)
    labels = _Labels(recorded, strings)
    comms, comm = strings.column(labels.text(_COMM_LABELS)[place])
    samples = Samples(
        time=np.zeros(len(place), np.uint64),
        clock=place.astype(np.uint64),
        pid=labels.number(b"pid")[place],
        tid=labels.number(b"tid")[place],
        cpu=labels.number(b"cpu")[place],
        event=event.astype(np.uint32),
        period=np.ones(len(place), np.uint64),
        stack=place.astype(np.uint32),
        comm=comm,
    ).with_signed(counts=count[place, event], periods=period[place, event])
    return samples, [name or NO_COMM for name in comms.decoded()]


class _Labels:
    """The labels that say which thread a sample is from."""

    def __init__(self, samples: proto.Sample, strings: StringTable) -> None:
        self._labels = proto.Label(samples.labels.items)
        strings.check(self._labels.text)
        self._sample = np.repeat(np.arange(len(samples)), samples.labels.counts)
        self._sample_count = len(samples)
        self._keys, self._key = strings.column(self._labels.key)

    def text(self, keys: Sequence[bytes]) -> U64:
        """Each sample's string for the first of these keys that it has."""
        found, texts = np.zeros(self._sample_count, np.uint64), self._labels.text
        for key in reversed(keys):
            rows = self._with_key(key)
            rows = rows[texts[rows] != 0]
            found[self._sample[rows]] = texts[rows]
        return found

    def number(self, key: bytes) -> I32:
        found, labels = np.full(self._sample_count, -1, np.int32), self._labels
        rows = self._with_key(key)
        rows = rows[(labels.text[rows] == 0) & (labels.number[rows] < 1 << 31)]
        found[self._sample[rows]] = labels.number[rows]
        return found

    def _with_key(self, key: bytes) -> Indexes:
        if len(key) not in self._keys.sizes:
            return np.empty(0, np.intp)
        is_key = np.zeros(len(self._keys), bool)
        is_key[self._keys.equal_to(key)] = True
        return np.flatnonzero(is_key.take(self._key))
