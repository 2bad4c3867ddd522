"""pprof's `profile.proto`, compressed with gzip."""

import gzip
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, Any, cast

import numpy as np

from symbolizer.analysis.labels import Frames
from symbolizer.analysis.selection import Weight, sampled_events, with_cores_joined
from symbolizer.columns import text
from symbolizer.columns.arrays import LAST, U32, U64, Indexes, Mask
from symbolizer.columns.ids import add_up
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.formats import pprof_proto as proto
from symbolizer.formats.pprof import OriginalPprof
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import Resolved
from symbolizer.model.status import DISTRUSTED
from symbolizer.native import protobuf
from symbolizer.writers.pprof_tables import Located, type_names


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
    with gzip.GzipFile("", "wb", 1, stream, mtime=0) as packed:
        if isinstance(original, OriginalPprof):
            parts = _amended(resolved, original)
        else:
            parts = _fresh(with_cores_joined(resolved), weight, cast(IO[bytes], packed))
        for part in parts:
            packed.write(part.join().data)


def _fresh(resolved: Resolved, weight: Weight, stream: IO[bytes]) -> Iterator[Strings]:
    """Yields the tables, and writes the samples to `stream` in their place."""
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
    located = Located.of(resolved)
    _write_samples(stream, profile, events, located.of_site, strings)

    names_of = _SiteFunctions(resolved, located.sites, np.empty(0, np.uint64), strings)
    count = len(located.paths)
    yield proto.Profile.mappings.encode(
        proto.Mapping.id.encode(np.arange(1, count + 1)),
        proto.Mapping.start.encode(located.start),
        proto.Mapping.limit.encode(located.limit),
        proto.Mapping.offset.encode(located.offset),
        proto.Mapping.file.encode(strings.indexes(located.paths)),
        proto.Mapping.build_id.encode(
            strings.indexes((one.build_id or b"").hex() for one in located.files)
        ),
        names_of.flags(located.mapping, count),
    )
    yield proto.Profile.locations.encode(
        proto.Location.id.encode(np.arange(1, len(located.sites) + 1)),
        proto.Location.mapping.encode(located.mapping),
        proto.Location.address.encode(located.address),
        names_of.lines,
    )
    yield names_of.functions
    default = strings.indexes(names[1:2] if weight is Weight.PERIOD else names[:1])
    yield strings.encoded()
    times = profile.samples.time[profile.samples.time > 0]
    duration = int(np.ptp(times)) if len(times) else 0
    began = max(int((profile.system.recorded_at or 0) * 1e9) - duration, 0)
    yield proto.Profile.time.encode(np.array([began & LAST], np.uint64))
    yield proto.Profile.duration.encode(np.array([duration], np.uint64))
    yield proto.Profile.default_sample_type.encode(default)


def _write_samples(
    stream: IO[bytes], profile: Profile, events: list[int], site_ids: U32, strings: _StringTable
) -> None:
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
        sizes = text.row_sizes(stacks, words)
        start = proto.Sample.locations.encode_start(sizes)
        heads = text.paste(
            proto.Profile.samples.encode_start(start.sizes + sizes + tails.sizes), start
        )
        picks = np.arange(len(rows), dtype=np.uint32)
        text.write_records(stream, heads, stacks, picks, words, tails)


def _label(key: int, field: protobuf.Number, values: Indexes) -> Strings:
    keys = proto.Label.key.encode(np.full(len(values), key))
    return text.only(values > 0, proto.Sample.labels.encode(keys, field.encode(values)))


class _SiteFunctions:
    """The functions of some sites, and each one's lines. An unnamed site has none."""

    def __init__(
        self, resolved: Resolved, sites: Indexes, taken_ids: U64, strings: _StringTable
    ) -> None:
        frames = Frames.of(resolved.locations)
        kept = Ragged.where(frames.named)
        chains = frames.by_location.take(resolved.site_location[sites]).compose(kept)
        keys = frames.raw_name, frames.file, frames.start_line
        firsts, function = distinct_rows(*(key[chains.items] for key in keys))
        firsts = chains.items[firsts]
        candidates = np.arange(1, len(taken_ids) + len(firsts) + 1, dtype=np.uint64)
        ids = candidates[~np.isin(candidates, taken_ids)][: len(firsts)]
        labels = [frames.labels[label] for label in frames.label[firsts].tolist()]
        raw_names = frames.raw_names.take(frames.raw_name[firsts]).decoded()
        files = [frames.files[file] for file in frames.file[firsts].tolist()]
        self.functions = proto.Profile.functions.encode(
            proto.Function.id.encode(ids),
            proto.Function.name.encode(strings.indexes(labels)),
            proto.Function.system_name.encode(strings.indexes(raw_names)),
            proto.Function.file.encode(strings.indexes(files)),
            proto.Function.start_line.encode(frames.start_line[firsts]),
        )
        lines = proto.Location.lines.encode(
            proto.Line.function.encode(ids[function]),
            proto.Line.line.encode(frames.line[chains.items]),
            proto.Line.column.encode(frames.column[chains.items]),
        )
        self.lines = protobuf.Repeated(chains.lengths, lines).joined()
        status = resolved.locations.status[resolved.site_location[sites]]
        # pprof would take names from the very file that was refused.
        self._is_settled = (chains.lengths > 0) | np.isin(status, DISTRUSTED)
        self._has_line = np.zeros(len(sites), bool)
        owners = np.repeat(np.arange(len(sites)), chains.lengths)
        self._has_line[owners[frames.line[chains.items] > 0]] = True

    def flags(self, mapping: Indexes, count: int) -> Strings:
        """The `has_...` fields of each mapping. `mapping` has each site's, numbered from 1."""

        def any_site(where: Mask) -> Indexes:
            return np.bincount(mapping[where], minlength=count + 1)[1 : count + 1].clip(max=1)

        with_lines = proto.Mapping.has_files, proto.Mapping.has_lines, proto.Mapping.has_inlines
        return text.paste(
            proto.Mapping.has_functions.encode(any_site(self._is_settled)),
            *(field.encode(any_site(self._has_line)) for field in with_lines),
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
    mappings, locations = message.mappings.items, message.locations.items
    # Go's profiler gives C code that it cannot name one line, of a function with an empty name.
    is_bare = original.is_unnamed
    bare = np.flatnonzero(is_bare)
    names_of = _SiteFunctions(resolved, bare, proto.Function(message.functions.items).id, strings)
    assert profile.sites.pinned is not None
    flags = names_of.flags(profile.sites.pinned[bare] + np.uint32(1), len(mappings))
    yield proto.Profile.mappings.encode(mappings, flags)
    added = protobuf.Repeated(is_bare.astype(np.uint32), names_of.lines).joined()
    is_renamed = (added.sizes > 0) & (proto.Location(locations).lines.counts > 0)
    without_lines = protobuf.without(text.only(is_renamed, locations), proto.Location.lines)
    yield proto.Profile.locations.encode(text.only(~is_renamed, locations), without_lines, added)
    yield names_of.functions
    yield protobuf.without(message.encoded, *replaced)
    yield strings.encoded()
