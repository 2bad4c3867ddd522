"""OpenTelemetry's profiles (OTLP): the requests that were read, or else a new one, with names."""

from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from symbolizer.analysis.selection import Weight, each_event, weight_for
from symbolizer.columns import text
from symbolizer.columns.arrays import U64, Indexes, Mask
from symbolizer.columns.ids import add_up, highest, present
from symbolizer.columns.numbering import Numbering
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.errors import FileError
from symbolizer.formats.otlp import OriginalOtlp, proto
from symbolizer.formats.otlp.forms import Form, length_prefixed
from symbolizer.formats.otlp.requests import Dictionaries, Requests
from symbolizer.model.build_ids import is_go_id
from symbolizer.model.changes import RecordedFile
from symbolizer.model.profile import Profile, Recording
from symbolizer.model.resolved import Resolved
from symbolizer.native import protobuf
from symbolizer.native.protobuf import MOST_NUMBERS, Contents, Repeated, RepeatedNumbers
from symbolizer.writers.pprof_tables import Located, type_names

_YEAR_2001 = 10**18
"""In Unix nanoseconds. No clock that starts at boot gets so far."""


def write(resolved: Resolved, stream: IO[bytes], weight: Weight | None) -> None:
    if isinstance(original := resolved.profile.hooks, OriginalOtlp):
        _write_amended(resolved, original, stream)
        return
    located = Located.of(resolved)
    request = _NewRequest(resolved, located).encoded(weight)
    names = _NewNames.of(resolved, request, np.arange(len(located.sites)) + 1, located.sites)
    stream.write(names.added_to(request).join().data)


def _write_amended(resolved: Resolved, original: OriginalOtlp, stream: IO[bytes]) -> None:
    (form, requests, json), samples = original.saved, resolved.profile.samples
    unnamed = np.flatnonzero(original.is_unnamed)
    names = _NewNames.of(resolved, requests, unnamed, unnamed)
    is_kept = None
    if len(samples) != original.rows:
        is_kept = np.zeros(original.observations, bool)
        is_kept[samples.clock] = True
    if form is Form.JSON:
        from symbolizer.formats.otlp import json_form

        stream.write(json_form.amended(json, names.lines, names.functions, names.strings, is_kept))
        return
    requests = names.added_to(requests if is_kept is None else _keeping(requests, is_kept))
    stream.write((requests if form is Form.REQUEST else length_prefixed(requests)).join().data)


class _NewNames(NamedTuple):
    tables: Dictionaries
    lines: Repeated
    """For each location, the lines that it is to have; none if it stays as it is."""
    functions: Repeated
    """This and `strings` have what each request's table gains."""
    strings: Repeated

    @classmethod
    def of(
        cls, resolved: Resolved, requests: Strings, rows: Indexes, sites: Indexes
    ) -> "_NewNames":
        """The locations at these rows, which ascend, get the names of these sites."""
        tables, names = Dictionaries(proto.Request(requests)), resolved.locations.names
        chains = names.chains.take(resolved.site_location[sites])
        chains = chains.keeping(names.raw_names.sizes[names.function[chains.items]] > 0)
        request = np.repeat(tables.locations.request[rows], chains.lengths)
        name, file = names.function[chains.items], names.file[chains.items]
        start_line = names.all_start_lines[chains.items]
        firsts, function = distinct_rows(request, name, file, start_line)
        request, name, file = request[firsts], name[firsts], file[firsts]
        texts = [
            Strings.of(names.functions).take(name),
            names.raw_names.take(name),
            names.files.take(file),
        ]
        strings, indexes = tables.strings.extended(texts, np.tile(request, 3))
        name_index, system_name_index, file_index = np.split(indexes, 3)
        encoded = text.paste(
            proto.Function.name_strindex.encode(name_index),
            proto.Function.system_name_strindex.encode(system_name_index),
            proto.Function.filename_strindex.encode(file_index),
            proto.Function.start_line.encode(start_line[firsts]),
        )
        functions, function_index = tables.functions.extended([encoded], request)
        lines = text.paste(
            proto.Line.function_index.encode(function_index[function]),
            proto.Line.line.encode(names.line[chains.items]),
            proto.Line.column.encode(names.all_columns[chains.items]),
        )
        counts = np.zeros(len(tables.locations.items), np.int64)
        counts[rows] = chains.lengths
        return cls(tables, Repeated(counts, lines), functions, strings)

    def added_to(self, requests: Strings) -> Strings:
        tables, fields, is_named = self.tables, proto.Dictionary, self.lines.counts > 0
        locations = tables.locations.items
        is_replaced = is_named & (proto.Location(locations).lines.counts > 0)  # as nameless
        if is_replaced.any():
            bare = protobuf.without(text.only(is_replaced, locations), proto.Location.lines)
            locations = text.paste(text.only(~is_replaced, locations), bare)
        locations = text.paste(locations, proto.Location.lines.encode_lists(self.lines))
        dictionaries = proto.Request.dictionary.encode(
            protobuf.without(
                tables.encoded, fields.location_table, fields.function_table, fields.string_table
            ),
            fields.location_table.encode_lists(Repeated(tables.locations.field.counts, locations)),
            fields.function_table.encode_lists(tables.functions.field),
            fields.function_table.encode_lists(self.functions),
            fields.string_table.encode_lists(tables.strings.field),
            fields.string_table.encode_lists(self.strings),
        )
        return text.paste(protobuf.without(requests, proto.Request.dictionary), dictionaries)


def _keeping(encoded: Strings, is_kept: Mask) -> Strings:
    """With only the marked observations, and without the samples that then have none."""
    requests = Requests(encoded)
    fields = type(requests.samples)
    samples, sample = requests.samples, protobuf.owners(requests.observations)
    counts = np.bincount(sample[is_kept], minlength=len(samples))

    def kept(numbers: RepeatedNumbers) -> RepeatedNumbers:
        has_any = numbers.counts > 0
        return RepeatedNumbers(counts * has_any, numbers.values[is_kept[has_any[sample]]])

    items = text.paste(
        protobuf.without(samples.encoded, fields.values, fields.timestamps_unix_nano),
        fields.values.encode_lists(kept(samples.values)),
        fields.timestamps_unix_nano.encode_lists(kept(samples.timestamps_unix_nano)),
    )
    profiles = Repeated(requests.profiles.samples.counts, items).keeping(counts > 0)
    items = proto.Profile.samples.replaced(requests.profiles.encoded, profiles)
    for field, parents in (
        (proto.ScopeProfiles.profiles, requests.scopes),
        (proto.ResourceProfiles.scope_profiles, requests.resources),
        (proto.Request.resource_profiles, requests.requests),
    ):
        items = field.replaced(parents.encoded, Repeated(parents.columns[field].counts, items))
    return items


class _NewRequest:
    """One request for a whole recording, with a profile for each event, and no names yet."""

    def __init__(self, resolved: Resolved, located: Located) -> None:
        self._resolved, self._located = resolved, located
        self._strings = Numbering([""])
        self._attributes: Numbering[tuple[str, str | int]] = Numbering([("", "")])
        stacks = resolved.profile.stacks
        self._stacks = present(np.append(resolved.profile.samples.stack, np.uint32(0)), len(stacks))
        if stacks.lengths[self._stacks].sum() > MOST_NUMBERS:
            cause = f"more frames than OTLP's limit of {MOST_NUMBERS:,}; filter it, or use Parquet"
            raise FileError(resolved.profile.path, cause)

    def encoded(self, weight: Weight | None) -> Strings:
        events = list(each_event(self._resolved))
        profiles = [self._profile(one, weight, is_alone=len(events) == 1) for one in events]
        hosts = {one.host for one in self._resolved.profile.all_recordings}
        host = hosts.pop() if len(hosts) == 1 else None
        attributes = proto.Resource.attributes.encode(
            proto.KeyValue.key.encode(Strings.of([proto.HOST])),
            proto.KeyValue.value.encode(
                proto.AnyValue.string_value.encode(Strings.of([host or ""]))
            ),
        )
        resource = proto.Request.resource_profiles.encode(
            proto.ResourceProfiles.resource.encode(attributes if host else Strings.of([""])),
            proto.ResourceProfiles.scope_profiles.encode(
                proto.ScopeProfiles.scope.encode(
                    proto.Scope.name.encode(Strings.of(["symbolizer"]))
                ),
                _in_one(proto.ScopeProfiles.profiles, Strings.concatenate(profiles)),
            ),
        )
        return text.paste(resource, self._dictionary())

    def _profile(self, resolved: Resolved, chosen: Weight | None, *, is_alone: bool) -> Strings:
        profile, weight = resolved.profile, weight_for(resolved, chosen, signed=True)
        samples, event, times = profile.samples, profile.events[0], _unix_times(profile)
        counted, measured = type_names(event.name, is_alone=is_alone)
        sample_type = (counted, "count") if weight is Weight.SAMPLES else (measured, event.unit)
        period = 0
        if weight is Weight.SAMPLES and not samples.periods_differ:
            period = samples.period.item(0) // max(samples.counts.item(0), 1)
        ended = (Recording.of(profile).microseconds or 0) * 1000
        began, duration = (
            (ended, 0) if times is None else (int(times.min()), int(np.ptp(times)) + 1)
        )
        return text.paste(
            proto.Profile.sample_type.encode(self._value_type(*sample_type)),
            _in_one(proto.Profile.samples, self._samples(profile, weight.of(samples), times)),
            proto.Profile.time_unix_nano.encode_single(np.array([began], np.uint64)),
            proto.Profile.duration_nano.encode(np.array([duration], np.uint64)),
            proto.Profile.period_type.encode(self._value_type(event.name, event.unit)),
            proto.Profile.period.encode(np.array([period], np.uint64)),
        )

    def _value_type(self, name: str, unit: str) -> Strings:
        return text.paste(
            proto.ValueType.type_strindex.encode(self._strings.numbers([name])),
            proto.ValueType.unit_strindex.encode(self._strings.numbers([unit])),
        )

    def _samples(self, profile: Profile, values: U64, times: U64 | None) -> Strings:
        """One for each stack of each thread: with a value for each time, or else with their sum."""
        samples, fields = profile.samples, proto.Sample
        firsts, group = distinct_rows(samples.stack, samples.comm, samples.pid, samples.tid)
        if times is None:
            observations = fields.values.encode(
                protobuf.varints(add_up(group, values, len(firsts)))
            )
        else:
            order, counts = np.argsort(group, kind="stable"), np.bincount(group)
            observations = text.paste(
                fields.values.encode_lists(RepeatedNumbers(counts, values[order])),
                fields.timestamps_unix_nano.encode_lists(RepeatedNumbers(counts, times[order])),
            )
        comms = self._attributes.numbers((proto.THREAD_NAME, comm) for comm in profile.comms)
        return text.paste(
            fields.stack_index.encode(np.searchsorted(self._stacks, samples.stack[firsts])),
            fields.attribute_indices.encode(
                protobuf.varints(comms[samples.comm[firsts]]),
                self._number_attributes(proto.PID, samples.pid[firsts]),
                self._number_attributes(proto.TID, samples.tid[firsts]),
            ),
            observations,
        )

    def _number_attributes(self, key: str, numbers: Indexes) -> Strings:
        """Each one's index as a varint, or nothing for one that is unknown."""
        distinct, places = np.unique_inverse(numbers)
        indexes = [self._attributes.number((key, n)) if n >= 0 else 0 for n in distinct.tolist()]
        return text.only(numbers >= 0, protobuf.varints(np.array(indexes, np.uint32)[places]))

    def _dictionary(self) -> Strings:
        located, fields = self._located, proto.Dictionary
        ids = [self._attributes.numbers(_id_attributes(file)) for file in located.files]
        listed_ids = RepeatedNumbers(
            np.fromiter(map(len, ids), np.int64), np.concatenate([np.empty(0, np.uint64), *ids])
        )
        mappings = text.paste(
            proto.Mapping.memory_start.encode(located.start),
            proto.Mapping.memory_limit.encode(located.limit),
            proto.Mapping.file_offset.encode(located.offset),
            proto.Mapping.filename_strindex.encode(self._strings.numbers(located.paths)),
            proto.Mapping.attribute_indices.encode_lists(listed_ids),
        )
        locations = text.paste(
            proto.Location.mapping_index.encode(located.mapping),
            proto.Location.address.encode(located.address),
        )
        listed = self._resolved.profile.stacks.rows(self._stacks[1:])
        stacks = proto.Stack.location_indices.encode(
            text.join_rows(listed, protobuf.varints(located.of_site))
        )
        attributes = self._attribute_table()
        zero = Strings.of([""])
        return proto.Request.dictionary.encode(
            _in_one(fields.mapping_table, Strings.concatenate([zero, mappings])),
            _in_one(fields.location_table, Strings.concatenate([zero, locations])),
            _in_one(fields.link_table, zero),
            _in_one(fields.string_table, Strings.of(self._strings.items)),
            _in_one(fields.attribute_table, Strings.concatenate([zero, attributes])),
            _in_one(fields.stack_table, Strings.concatenate([zero, stacks])),
        )

    def _attribute_table(self) -> Strings:
        pairs = self._attributes.items[1:]
        is_text = np.array([isinstance(value, str) for _, value in pairs], bool)
        texts = Strings.of(value if isinstance(value, str) else "" for _, value in pairs)
        numbers = np.array(
            [0 if isinstance(value, str) else value for _, value in pairs], np.uint64
        )
        return text.paste(
            proto.KeyValueAndUnit.key_strindex.encode(
                self._strings.numbers(key for key, _ in pairs)
            ),
            proto.KeyValueAndUnit.value.encode(
                text.only(is_text, proto.AnyValue.string_value.encode(texts)),
                proto.AnyValue.int_value.encode(numbers, where=~is_text),
            ),
        )


def _id_attributes(file: RecordedFile) -> Iterator[tuple[str, str]]:
    for build_id in filter(None, dict.fromkeys([file.likely_id, *file.other_ids])):
        if is_go_id(build_id):
            yield proto.GO_ID, build_id.decode()
        else:
            yield proto.HASH if build_id in file.other_ids else proto.GNU_ID, build_id.hex()


def _in_one(field: Contents, items: Strings) -> Strings:
    """The field of a single message that has all these items."""
    return field.encode_lists(Repeated(np.array([len(items)]), items))


def _unix_times(profile: Profile) -> U64 | None:
    """None unless all are known. A profiler's own clock is set by when its recording ended."""
    samples, recordings = profile.samples, profile.all_recordings
    if not samples.time.all() or any(one.microseconds is None for one in recordings):
        return None
    ends = np.array([one.microseconds for one in recordings], np.uint64) * np.uint64(1000)
    lasts = highest(samples.recordings, samples.time, len(recordings))
    return samples.time + np.where(lasts > _YEAR_2001, 0, ends - lasts)[samples.recordings]
