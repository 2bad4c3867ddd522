"""OpenTelemetry's profiles (OTLP), with or without names."""

from dataclasses import dataclass, replace

import numpy as np

from symbolizer.columns.arrays import I32, LAST, NONE, U32, Mask
from symbolizer.columns.ids import ascending, present
from symbolizer.columns.strings import distinct_rows
from symbolizer.errors import check_limit
from symbolizer.formats import pprof_tables as shared
from symbolizer.formats.input import Input, check_total
from symbolizer.formats.otlp import proto
from symbolizer.formats.otlp.requests import Requests, Saved, Texts
from symbolizer.model.names import Names
from symbolizer.model.profile import Event, FormatHooks, Profile, Recording, Samples, Sites
from symbolizer.model.status import Status
from symbolizer.native.protobuf import owners
from symbolizer.native.recorder import KERNEL_PID, SITE_KERNEL

_AGENT = b"go.opentelemetry.io/ebpf-profiler"
"""The scope whose addresses and mappings are link-time ones."""
_KERNEL_OFFSETS = "the agent gives a kernel frame as an offset, which only it can name"
_INTERPRETED = "an interpreter's frame has no address in a binary, so only the agent can name it"


@dataclass(frozen=True, eq=False)
class OriginalOtlp(FormatHooks):
    """What the OTLP writer needs to give back all that was read.

    Site i is location i of the requests. A sample's `clock` is its place among the observations.
    """

    saved: Saved
    is_unnamed: Mask
    """For each location."""
    rows: int
    """How many rows of `Samples` it gave."""
    observations: int

    def for_writers(self) -> "OriginalOtlp":
        return self


def read(source: Input) -> Profile:
    warnings: list[str] = []
    saved = Saved.read(source, warnings)
    requests = Requests(saved.requests, may_be_early=not saved.json)
    tables, texts = requests.dictionaries, Texts(requests)
    locations = proto.Location(tables.locations.items)
    names, name = _names(requests, locations, texts)
    location_indices = proto.Stack(tables.stacks.items).location_indices
    listed = tables.locations.lists(location_indices, tables.stacks.request)
    stacks, node = shared.stack_tree(listed, locations.lines.counts)
    stack = tables.stacks.rows(requests.samples.stack_index, requests.sample_request)
    is_of_agent = np.zeros(len(locations), bool)
    is_of_agent[listed.take(present(stack[_is_of_agent(requests)], len(listed))).items] = True
    mappings, sites = _sites(requests, locations, is_of_agent, name, texts, warnings)
    events, samples, comms = _samples(requests, node[stack], texts)
    recording = _recording(source, requests, texts)
    return Profile(
        path=source.path,
        format="otlp",
        events=events,
        samples=samples,
        stacks=stacks,
        sites=sites,
        comms=comms,
        system=mappings.system(recording.recorded_at),
        recordings=[recording] if recording.host else (),
        pinned=mappings.pinned,
        recorded_names=names,
        hooks=OriginalOtlp(saved, name == 0, len(samples), int(requests.observations.sum())),
        warnings=warnings,
    )


def _is_of_agent(requests: Requests) -> Mask:
    """For each sample."""
    names = proto.Scope(requests.scopes.scope.single()).name.single()
    is_agent = np.zeros(len(names), bool)
    is_agent[names.equal_to(_AGENT)] = True
    return is_agent[requests.profile_scope][requests.sample_profile]


def _recording(source: Input, requests: Requests, texts: Texts) -> Recording:
    """Its host only labels the samples. One in `System` would take part in judging files."""
    began = requests.profiles.time_unix_nano.last()
    ended = int((began + requests.profiles.duration_nano)[began != 0].max(initial=0))
    hosts = texts.strings.texts(ascending(texts.of_resources.text(proto.HOST)))
    host = hosts[0] if len(hosts) == 1 else ""
    return Recording(str(source.path), host or None, ended / 1e9 or source.modified)


def _names(requests: Requests, locations: proto.Location, texts: Texts) -> tuple[Names, U32]:
    tables = requests.dictionaries
    functions, request = proto.Function(tables.functions.items), tables.functions.request
    line_request = tables.locations.request[locations.lines.owners()]
    return shared.recorded_names(
        texts.strings,
        locations.lines,
        lambda indexes: tables.functions.rows(indexes, line_request),
        names=texts.places(functions.name_strindex, request),
        system_names=texts.places(functions.system_name_strindex, request),
        files=texts.places(functions.filename_strindex, request),
        start_lines=functions.start_line,
    )


def _sites(
    requests: Requests,
    locations: proto.Location,
    is_of_agent: Mask,
    name: U32,
    texts: Texts,
    warnings: list[str],
) -> tuple[shared.Mappings, Sites]:
    tables, request = requests.dictionaries, requests.dictionaries.locations.request
    frame_type = texts.attributes(locations.attribute_indices, request).text(proto.FRAME_TYPE)
    mapping = tables.mappings.rows(locations.mapping_index, request)
    stated, number = _stated_mappings(requests, texts)
    # What a mapping means depends on the kind of frame in it, and on who sent that.
    mapped = np.flatnonzero(locations.mapping_index)
    firsts, kind = distinct_rows(number[mapping[mapped]], frame_type[mapped], is_of_agent[mapped])
    firsts = mapped[firsts]
    check_limit(len(firsts), shared.MOST_MAPPINGS, "mappings")
    mappings = shared.Mappings([stated[row] for row in number[mapping[firsts]].tolist()])
    frame_types = texts.strings.texts(frame_type[firsts])
    for row in np.flatnonzero(is_of_agent[firsts]).tolist():
        pinned = mappings.pinned[row]
        if frame_types[row] == "kernel":
            pinned = shared.refused(pinned, Status.NO_KERNEL_SYMBOLS, _KERNEL_OFFSETS)
        elif frame_types[row] not in ("", "native", "go"):
            pinned = shared.refused(pinned, Status.NO_JIT_MAP, _INTERPRETED)
        mappings.pinned[row] = pinned._replace(start=0, end=LAST, offset=0, bias=0)
    pin = np.full(len(locations), NONE, np.uint32)
    pin[mapped] = kind
    sites = mappings.sites(locations.address, pin, name, warnings)
    in_kernel = mapped[np.array([one == "kernel" for one in frame_types], bool)[kind]]
    sites.pid[in_kernel], sites.flags[in_kernel] = KERNEL_PID, SITE_KERNEL
    return mappings, sites


def _stated_mappings(requests: Requests, texts: Texts) -> tuple[list[shared.StatedMapping], U32]:
    """The distinct ones, which each request repeats, and each one's place among those."""
    table = requests.dictionaries.mappings
    mappings = proto.Mapping(table.items)
    attributes = texts.attributes(mappings.attribute_indices, table.request)
    path = texts.places(mappings.filename_strindex, table.request)
    ids = [attributes.text(key) for key in (proto.GNU_ID, proto.GO_ID, proto.HASH)]
    start, limit, offset = mappings.memory_start, mappings.memory_limit, mappings.file_offset
    firsts, number = distinct_rows(path, start, limit, offset, *ids)
    check_limit(len(firsts), shared.MOST_MAPPINGS, "mappings")
    gnu, go, hashes = (texts.strings.texts(column[firsts]) for column in ids)
    stated = map(
        shared.StatedMapping,
        texts.strings.texts(path[firsts]),
        gnu,
        start[firsts].tolist(),
        limit[firsts].tolist(),
        offset[firsts].tolist(),
        zip(go, hashes, strict=True),
    )
    return list(stated), number


class _Events:
    """Profiles of one sample type make one event. The columns have a row for each profile."""

    def __init__(self, requests: Requests, texts: Texts) -> None:
        profiles, request = requests.profiles, requests.profile_request
        period, columns = profiles.period.view(np.int64).clip(0), []
        for field in profiles.sample_type, profiles.period_type:
            read = proto.ValueType(field.single())
            columns += [texts.places(i, request) for i in (read.type_strindex, read.unit_strindex)]
        firsts, kind = distinct_rows(*columns, period != 0)
        check_limit(len(firsts), shared.MOST_SAMPLE_TYPES, "sample types")
        types = list(zip(*(texts.strings.texts(column[firsts]) for column in columns), strict=True))
        taken = {name for name, *_ in types}
        numbers: dict[Event, int] = {}
        event_of, counts, scales = [], [], []
        for (name, unit, period_name, period_unit), first in zip(types, firsts, strict=True):
            name, unit = name or "samples", unit or "count"
            counts_samples = unit == "count" and name.endswith(shared.SAMPLE_COUNTERS)
            counts.append(
                counts_samples or (unit == "count" and name.endswith(shared.OTHER_COUNTERS))
            )
            scales.append(counts_samples and period.item(first) != 0)
            # Samples of `cpu` go by that name, unless another profile has what they measure.
            if counts_samples and period_name and period_name not in taken:
                name = period_name
            unit = (period_unit or "count") if scales[-1] else unit
            event = Event(name, unit, has_chains=True, weighs_by_period=not counts[-1])
            if event not in numbers and any(known.name == name for known in numbers):
                event = replace(event, name=f"{name} ({unit})")
            event_of.append(numbers.setdefault(event, len(numbers)))
        self.events = list(numbers) or [Event("samples", has_chains=True)]
        self.event = np.array(event_of, np.uint32)[kind]
        self.is_counter = np.array(counts, bool)[kind]
        """Its values are numbers of samples. Any other's value is the weight of one."""
        self.scale = np.where(np.array(scales, bool)[kind], period, 1)
        """What a value of 1 stands for, in the event's unit."""


def _samples(
    requests: Requests, stack: U32, texts: Texts
) -> tuple[list[Event], Samples, list[str]]:
    """A row for each observation whose value is not 0. One that has only a time has the value 1."""
    recorded, events = requests.samples, _Events(requests, texts)
    check_limit(requests.observations.sum(), shared.MOST_VALUES, "values")
    sample = owners(requests.observations)
    values, times = np.ones(len(sample), np.int64), np.zeros(len(sample), np.uint64)
    values[(recorded.values.counts > 0)[sample]] = recorded.values.values.view(np.int64)
    times[(recorded.timestamps_unix_nano.counts > 0)[sample]] = recorded.timestamps_unix_nano.values
    kept = np.flatnonzero(values)
    sample, value = sample[kept], values[kept]
    profile = requests.sample_profile[sample]
    check_total(abs(value * events.scale[profile].astype(float)))
    # Which thread it is from is told by its sample's attributes, or else by its resource's.
    own = texts.attributes(recorded.attribute_indices, requests.sample_request)
    resource = requests.profile_resource[profile]

    def number(key: str) -> I32:
        found = own.number(key)[sample]
        return np.where(found >= 0, found, texts.of_resources.number(key)[resource])

    thread, program = own.text(proto.THREAD_NAME)[sample], texts.of_resources.text(proto.PROGRAM)
    comms, comm = texts.strings.column(np.where(thread, thread, program[resource]))
    samples = Samples(
        time=times[kept],
        clock=kept.astype(np.uint64),
        pid=number(proto.PID),
        tid=number(proto.TID),
        cpu=number(proto.CPU),
        event=events.event[profile],
        period=np.ones(len(kept), np.uint64),
        stack=stack[sample],
        comm=comm,
    ).with_signed(
        counts=np.where(events.is_counter[profile], value, np.sign(value)),
        periods=value * events.scale[profile],
    )
    return events.events, samples, [name or shared.NO_COMM for name in comms.decoded()]
