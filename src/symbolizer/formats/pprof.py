"""pprof's `profile.proto`, with or without names."""

from dataclasses import dataclass, replace

import numpy as np

from symbolizer.columns.arrays import NONE, U32, U64, Mask
from symbolizer.columns.ids import is_among
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError, check_limit
from symbolizer.formats import pprof_proto as proto
from symbolizer.formats import pprof_tables as shared
from symbolizer.formats.input import Input, check_total
from symbolizer.formats.pprof_tables import StringTable
from symbolizer.formats.pruning import Pruning
from symbolizer.model.locations import LocationColumns
from symbolizer.model.profile import Event, FormatHooks, Profile, Samples
from symbolizer.model.resolved import Resolved
from symbolizer.native import protobuf

_COMM_LABELS = "comm", "thread_comm", "thread_name", "thread name", "thread"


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
    if source.size > shared.MOST_BYTES:
        raise FormatError(f"larger than the limit of {shared.MOST_BYTES >> 20} MiB for pprof")
    data = source.read(0, source.size)
    whole = protobuf.whole_size(data)
    warnings = [] if whole == len(data) else ["its end is cut short or damaged, and was left out"]
    message = proto.Profile(Strings.packed_in(data, np.array([whole])))
    strings = StringTable(message.strings.items)
    # Were these missing, the strings that the writer adds would take their places.
    strings.check(np.append(message.comments.values, message.doc_url))
    types = _SampleTypes(message, strings)
    value_count = len(message.samples.items) * len(message.sample_types.items)
    check_limit(value_count, shared.MOST_VALUES, "values")
    locations = proto.Location(message.locations.items)
    functions = proto.Function(message.functions.items)
    mappings, pinned = _mappings(message, locations, strings)
    names, name = shared.recorded_names(
        strings,
        locations.lines,
        lambda ids: _rows(ids, functions.id, "function"),
        names=functions.name,
        system_names=functions.system_name,
        files=functions.file,
        start_lines=functions.start_line,
    )
    recorded = proto.Sample(message.samples.items)
    stacks, stack = shared.stack_tree(_take_stacks(recorded, locations), locations.lines.counts)
    samples, comms = _samples(recorded, stack, types.columns, strings)
    sites = mappings.sites(locations.address, pinned, name, warnings)
    pruning = _pruning(message, functions, strings, warnings)
    began = message.time.item()
    by_name = {event.name: columns for event, columns in types.columns.items()}
    return Profile(
        path=source.path,
        format="pprof",
        events=types.weighed_events(samples),
        samples=samples,
        stacks=stacks,
        sites=sites,
        comms=comms,
        system=mappings.system((began + message.duration.item()) / 1e9 if began else None),
        pinned=mappings.pinned,
        recorded_names=names,
        hooks=OriginalPprof(message.encoded, by_name, len(samples), name == 0, pruning),
        warnings=warnings,
    )


def _mappings(
    message: proto.Profile, locations: proto.Location, strings: StringTable
) -> tuple[shared.Mappings, U32]:
    """Also each location's place among them, or `NONE`."""
    check_limit(len(message.mappings.items), shared.MOST_MAPPINGS, "mappings")
    mappings = proto.Mapping(message.mappings.items)
    pinned, is_mapped = np.full(len(locations), NONE, np.uint32), locations.mapping != 0
    pinned[is_mapped] = _rows(locations.mapping[is_mapped], mappings.id, "mapping")
    stated = map(
        shared.StatedMapping,
        strings.texts(mappings.file),
        strings.texts(mappings.build_id),
        mappings.start.tolist(),
        mappings.limit.tolist(),
        mappings.offset.tolist(),
    )
    return shared.Mappings(list(stated)), pinned


def _take_stacks(recorded: proto.Sample, locations: proto.Location) -> Ragged:
    """Each sample's rows in `locations`. Their ids, which are most of the memory, are freed."""
    depths, location_ids = recorded.locations
    del recorded.locations
    return Ragged.of_lengths(depths, _rows(location_ids, locations.id, "location"))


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


def _rows(wanted: U64, ids: U64, what: str) -> U32:
    """Finds the rows of a table by the ids that the profile gave them."""
    count_from_1 = np.array_equal(ids, np.arange(1, len(ids) + 1, dtype=np.uint64))  # nearly all do
    if count_from_1 and wanted.all() and wanted.max(initial=0) <= len(ids):
        rows = wanted.astype(np.uint32)
        rows -= 1
        return rows
    order = ids.argsort(kind="stable")
    ascending = ids[order]
    if 0 in ascending[:1] or (ascending[1:] == ascending[:-1]).any():
        raise FormatError(f"damaged: a {what} lacks an id of its own")
    if not is_among(wanted, ids).all():
        raise FormatError(f"cut short or damaged: it refers to a {what} that it lacks")
    return order[np.searchsorted(ascending, wanted)].astype(np.uint32)


class _SampleTypes:
    def __init__(self, message: proto.Profile, strings: StringTable) -> None:
        types = proto.ValueType(message.sample_types.items)
        if not len(types):
            raise FormatError("cut short or damaged: it has no sample type")
        check_limit(len(types), shared.MOST_SAMPLE_TYPES, "sample types")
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
            unit == "count" and name.endswith(shared.SAMPLE_COUNTERS + shared.OTHER_COUNTERS)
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
                its = samples.take(samples.event == number) if len(self.columns) > 1 else samples
                event = replace(event, weighs_by_count=its.periods_differ)
            elif own[-1] == stated or self._names[own[0]].endswith(shared.OTHER_COUNTERS):
                event = replace(event, weighs_by_period=True)
            events.append(event)
        return events


def _samples(
    recorded: proto.Sample, stack: U32, events: dict[Event, range], strings: StringTable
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
    read = proto.Label(recorded.labels.items)
    labels = shared.Labels(
        strings, recorded.labels.counts, key=read.key, text=read.text, number=read.number
    )
    comms, comm = strings.column(labels.text(*_COMM_LABELS)[place])
    samples = Samples(
        time=np.zeros(len(place), np.uint64),
        clock=place.astype(np.uint64),
        pid=labels.number("pid")[place],
        tid=labels.number("tid")[place],
        cpu=labels.number("cpu")[place],
        event=event.astype(np.uint32),
        period=np.ones(len(place), np.uint64),
        stack=stack[place],
        comm=comm,
    ).with_signed(counts=count[place, event], periods=period[place, event])
    return samples, [name or shared.NO_COMM for name in comms.decoded()]
