"""pprof's `profile.proto`, compressed with gzip."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from symbolizer.analysis.selection import Weight, sampled_events, with_cores_joined
from symbolizer.columns import text
from symbolizer.columns.arrays import LAST, U32, Indexes
from symbolizer.columns.ids import add_up
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.formats import pprof_proto as proto
from symbolizer.formats.pprof import OriginalPprof
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import Resolved
from symbolizer.model.status import DISTRUSTED
from symbolizer.native import protobuf
from symbolizer.threads import in_order, thread_pool
from symbolizer.writers.pprof_tables import Located, SiteLines, type_names, with_lines

_AS_GZIP = 16 + zlib.MAX_WBITS


class _StringTable:
    """The strings to add to a profile that has `base` already."""

    def __init__(self, base: int = 0) -> None:
        self._base, self._places = base, ({} if base else {"": 0})

    def indexes(self, texts: Iterable[str]) -> U32:
        places, base = self._places, self._base
        found = [places.setdefault(t, base + len(places)) if t else 0 for t in texts]
        return np.array(found, np.uint32)

    def encoded(self) -> Strings:
        return proto.Profile.strings.encode(Strings.of(self._places))


def write(resolved: Resolved, stream: IO[bytes], weight: Weight) -> None:
    original = resolved.profile.hooks
    if isinstance(original, OriginalPprof):
        parts = _amended(resolved, original)
    else:
        parts = _fresh(with_cores_joined(resolved), weight)
    # Each part is compressed while the next is encoded. Only this thread uses the caller's stream.
    packer = zlib.compressobj(level=1, wbits=_AS_GZIP)
    shares = ((part.join().data,) for part in parts)
    with thread_pool(1) as pool:
        for packed in in_order(pool, packer.compress, shares, most=1):
            stream.write(packed)
    stream.write(packer.flush())


def _fresh(resolved: Resolved, weight: Weight) -> Iterator[Strings]:
    profile, strings = resolved.profile, _StringTable()
    events = sampled_events(profile) or list(range(len(profile.events)))[:1]
    names, units = list[str](), list[str]()
    for event in (profile.events[number] for number in events):
        names += type_names(event.name, is_alone=len(events) == 1)
        units += ["count", event.unit]
    yield proto.Profile.sample_types.encode(
        proto.ValueType.name.encode(strings.indexes(names)),
        proto.ValueType.unit.encode(strings.indexes(units)),
    )
    located = Located(resolved)
    yield from _samples(profile, events, located.of_site, strings)

    lines = SiteLines(resolved, located.sites)
    ids = np.arange(1, len(lines.names) + 1)
    functions, stated = _functions(lines, ids, strings), located.mappings
    yield proto.Profile.mappings.encode(
        proto.Mapping.id.encode(np.arange(1, len(stated) + 1)),
        proto.Mapping.start.encode(np.array([one.start for one in stated], np.uint64)),
        proto.Mapping.limit.encode(np.array([one.limit for one in stated], np.uint64)),
        proto.Mapping.offset.encode(np.array([one.offset for one in stated], np.uint64)),
        proto.Mapping.file.encode(strings.indexes(one.name for one in stated)),
        proto.Mapping.build_id.encode(
            strings.indexes((one.file.build_id or b"").hex() for one in stated)
        ),
        _flags(resolved, located.sites, lines, located.mapping, len(stated)),
    )
    yield proto.Profile.locations.encode(
        proto.Location.id.encode(np.arange(1, len(located.sites) + 1)),
        proto.Location.mapping.encode(located.mapping),
        proto.Location.address.encode(located.address),
        proto.Location.lines.encode_lists(lines.encoded(ids)),
    )
    yield functions
    default = strings.indexes(names[1:2] if weight is Weight.PERIOD else names[:1])
    yield strings.encoded()
    times = profile.samples.time[profile.samples.time > 0]
    duration = int(np.ptp(times)) if len(times) else 0
    began = max(int((profile.system.recorded_at or 0) * 1e9) - duration, 0)
    yield proto.Profile.time.encode(np.array([began & LAST], np.uint64))
    yield proto.Profile.duration.encode(np.array([duration], np.uint64))
    yield proto.Profile.default_sample_type.encode(default)


def _samples(
    profile: Profile, events: list[int], site_ids: U32, strings: _StringTable
) -> Iterator[Strings]:
    samples = profile.samples
    firsts, group = distinct_rows(
        samples.event, samples.stack, samples.comm, samples.pid, samples.tid
    )
    counts, periods = (add_up(group, weight.of(samples), len(firsts)) for weight in Weight)
    comms, keys = strings.indexes(profile.comms), strings.indexes(["comm", "pid", "tid"])
    words = protobuf.varints(site_ids)
    for chunk in text.chunks(len(firsts)):
        rows = firsts[chunk]
        place = np.searchsorted(events, samples.event[rows])
        values = proto.Sample.values.encode(
            text.runs(b"\0", 2 * place),
            protobuf.varints(counts[chunk]),
            protobuf.varints(periods[chunk]),
            text.runs(b"\0", 2 * (len(events) - 1 - place)),
        )
        tails = text.paste(
            values,
            _label(keys[0], proto.Label.text, comms[samples.comm[rows]]),
            _label(keys[1], proto.Label.number, samples.pid[rows]),
            _label(keys[2], proto.Label.number, samples.tid[rows]),
        )
        stacks = profile.stacks.rows(samples.stack[rows])
        locations = proto.Sample.locations.encode(text.join_rows(stacks, words))
        yield proto.Profile.samples.encode(locations, tails)


def _label(key: int, field: protobuf.Number, values: Indexes) -> Strings:
    keys = proto.Label.key.encode(np.full(len(values), key))
    return text.only(values > 0, proto.Sample.labels.encode(keys, field.encode(values)))


def _functions(lines: SiteLines, ids: Indexes, strings: _StringTable) -> Strings:
    return proto.Profile.functions.encode(
        proto.Function.id.encode(ids),
        proto.Function.name.encode(strings.indexes(lines.names)),
        proto.Function.system_name.encode(strings.indexes(lines.raw_names.decoded())),
        proto.Function.file.encode(strings.indexes(lines.files.decoded())),
        proto.Function.start_line.encode(lines.start_line),
    )


def _flags(
    resolved: Resolved, sites: Indexes, lines: SiteLines, mapping: Indexes, count: int
) -> Strings:
    """The `has_...` fields of `count` mappings. `mapping` has each site's, numbered from 1."""
    # pprof would take names from the very file that was refused.
    is_settled = np.isin(resolved.locations.status[resolved.site_location[sites]], DISTRUSTED)
    is_settled[lines.site] = True
    ids = np.arange(1, count + 1)
    has_lines = np.isin(ids, mapping[lines.site[lines.line > 0]])
    return text.paste(
        proto.Mapping.has_functions.encode(np.isin(ids, mapping[is_settled])),
        proto.Mapping.has_files.encode(has_lines),
        proto.Mapping.has_lines.encode(has_lines),
        proto.Mapping.has_inlines.encode(has_lines),
    )


def _amended(resolved: Resolved, original: OriginalPprof) -> Iterator[Strings]:
    """The profile that was read, with names added. Fields added to a message merge into it."""
    resolved = replace(resolved, locations=original.unpruned or resolved.locations)
    profile, message = resolved.profile, proto.Profile(original.message)
    types, samples = message.sample_types.items, message.samples.items
    replaced: list[protobuf.Field[Any]] = [
        proto.Profile.sample_types,
        proto.Profile.samples,
        proto.Profile.mappings,
        proto.Profile.locations,
    ]
    if len(profile.samples) != original.rows:
        samples = samples.take(np.unique(profile.samples.clock))
    if len(profile.events) != len(original.columns):
        columns = np.concatenate([original.columns[event.name] for event in profile.events])
        values = proto.Sample(samples).values.values.reshape(-1, len(types))
        chosen = proto.Sample.values.encode(*(protobuf.varints(values[:, c]) for c in columns))
        samples = text.paste(protobuf.without(samples, proto.Sample.values), chosen)
        types = types.take(columns)
        replaced.append(proto.Profile.default_sample_type)
    yield proto.Profile.sample_types.encode(types)
    for chunk in text.chunks(len(samples)):
        yield proto.Profile.samples.encode(samples.take(chunk))

    strings = _StringTable(len(message.strings.items))
    mappings, unnamed = message.mappings.items, np.flatnonzero(original.is_unnamed)
    lines, taken = SiteLines(resolved, unnamed), proto.Function(message.functions.items).id
    candidates = np.arange(1, len(taken) + len(lines.names) + 1, dtype=np.uint64)
    ids = candidates[~np.isin(candidates, taken)][: len(lines.names)]
    assert profile.sites.pinned is not None
    mapping = profile.sites.pinned[unnamed] + np.uint32(1)
    flags = _flags(resolved, unnamed, lines, mapping, len(mappings))
    yield proto.Profile.mappings.encode(mappings, flags)
    yield proto.Profile.locations.encode(
        with_lines(message.locations.items, proto.Location.lines, unnamed, lines.encoded(ids))
    )
    yield _functions(lines, ids, strings)
    yield protobuf.without(message.encoded, *replaced)
    yield strings.encoded()
