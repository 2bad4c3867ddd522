"""OpenTelemetry's profiles (OTLP): the requests that were read, or else a new one, with names."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from symbolizer.analysis.selection import Weight, each_event, weight_for
from symbolizer.columns import text
from symbolizer.columns.arrays import U64, Indexes, Mask
from symbolizer.columns.ids import Numbering, add_up, highest, present
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.errors import FileError
from symbolizer.formats.otlp import OriginalOtlp, json_form, proto
from symbolizer.formats.otlp.requests import Dictionaries, Requests, length_prefixed
from symbolizer.model.build_ids import is_go_id
from symbolizer.model.changes import RecordedFile
from symbolizer.model.profile import Profile, Recording
from symbolizer.model.resolved import Resolved
from symbolizer.native import protobuf
from symbolizer.native.protobuf import MOST_NUMBERS, Repeated, RepeatedNumbers
from symbolizer.writers.pprof_tables import Located, SiteLines, Stated, type_names, with_lines

_Object = dict[str, Any]
_YEAR_2001 = 10**18
"""In Unix nanoseconds. No clock that starts at boot gets so far."""


def write(resolved: Resolved, stream: IO[bytes], weight: Weight | None) -> None:
    if isinstance(original := resolved.profile.hooks, OriginalOtlp):
        _write_amended(resolved, original, stream)
        return
    located = Located(resolved)
    request = _NewRequest(resolved, located).encoded(weight)
    names = _NewNames(resolved, request, np.arange(len(located.sites)) + 1, located.sites)
    stream.write(names.added_to(request).join().data)


def _write_amended(resolved: Resolved, original: OriginalOtlp, stream: IO[bytes]) -> None:
    (requests, has_lengths, json), samples = original.saved, resolved.profile.samples
    unnamed = np.flatnonzero(original.is_unnamed)
    names = _NewNames(resolved, requests, unnamed, unnamed)
    is_kept = None
    if len(samples) != original.rows:
        is_kept = np.zeros(original.observations, bool)
        is_kept[samples.clock] = True
    if json:
        counts = np.zeros(len(original.is_unnamed), np.int64)
        counts[unnamed] = names.lines.counts
        lines = Repeated(counts, names.lines.items)
        stream.write(json_form.amended(json, lines, names.functions, names.strings, is_kept))
        return
    requests = names.added_to(requests if is_kept is None else _keeping(requests, is_kept))
    stream.write((length_prefixed(requests) if has_lengths else requests).join().data)


class _NewNames:
    """The locations at these rows, which ascend, get the names of these sites.

    `functions` and `strings` have what each request's table gains.
    """

    def __init__(
        self, resolved: Resolved, requests: Strings, rows: Indexes, sites: Indexes
    ) -> None:
        self._tables, self._rows = Dictionaries(proto.Request(requests)), rows
        lines = SiteLines(resolved, sites, self._tables.locations.request[rows])
        texts = [Strings.of(lines.names), lines.raw_names, lines.files]
        self.strings, indexes = self._tables.strings.extended(texts, np.tile(lines.table, 3))
        name_index, system_name_index, file_index = np.split(indexes, 3)
        encoded = text.paste(
            proto.Function.name_strindex.encode(name_index),
            proto.Function.system_name_strindex.encode(system_name_index),
            proto.Function.filename_strindex.encode(file_index),
            proto.Function.start_line.encode(lines.start_line),
        )
        self.functions, function_index = self._tables.functions.extended([encoded], lines.table)
        self.lines = lines.encoded(function_index)

    def added_to(self, requests: Strings) -> Strings:
        tables, fields = self._tables, proto.Dictionary
        locations = with_lines(tables.locations.items, proto.Location.lines, self._rows, self.lines)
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
    fields, resources, whole = type(requests.samples), requests.resources, requests.requests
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
    items = items.take(left := np.flatnonzero(counts))
    sample_counts = np.bincount(requests.sample_profile[left], minlength=len(requests.profiles))
    # Each level takes the place of the old one in the level above.
    for field, parents, item_counts in (
        (proto.Profile.samples, requests.profiles, sample_counts),
        (proto.ScopeProfiles.profiles, requests.scopes, requests.scopes.profiles.counts),
        (proto.ResourceProfiles.scope_profiles, resources, resources.scope_profiles.counts),
        (proto.Request.resource_profiles, whole, whole.resource_profiles.counts),
    ):
        others = protobuf.without(parents.encoded, field)
        items = text.paste(others, field.encode_lists(Repeated(item_counts, items)))
    return items


class _NewRequest:
    """One request for a whole recording, with a profile for each event, and no names yet.

    It is put together in the form of JSON, but its large tables are encoded as columns.
    """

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
        attributes = [{"key": proto.HOST, "value": {"stringValue": host}}] if host else []
        scope = {"scope": {"name": "symbolizer"}, "profiles": profiles}
        resource = {"resource": {"attributes": attributes}, "scopeProfiles": scope}
        request = {"resourceProfiles": resource, "dictionary": self._dictionary()}
        return json_form.encoded(proto.Request, [request])

    def _profile(self, resolved: Resolved, chosen: Weight | None, *, is_alone: bool) -> _Object:
        profile, weight = resolved.profile, weight_for(resolved, chosen, signed=True)
        samples, event, times = profile.samples, profile.events[0], _unix_times(profile)
        counted, measured = type_names(event.name, is_alone=is_alone)
        sample_type = (counted, "count") if weight is Weight.SAMPLES else (measured, event.unit)
        period = 0
        if weight is Weight.SAMPLES and not samples.periods_differ:
            period = samples.period.item(0) // max(samples.counts.item(0), 1)
        ended = (Recording.of(profile).microseconds or 0) * 1000
        return {
            "sampleType": self._value_type(*sample_type),
            "samples": self._samples(profile, weight.of(samples), times),
            "timeUnixNano": ended if times is None else times.min(),
            "durationNano": 0 if times is None else int(np.ptp(times)) + 1,
            "periodType": self._value_type(event.name, event.unit),
            "period": period,
        }

    def _value_type(self, name: str, unit: str) -> _Object:
        number = self._strings.number
        return {"typeStrindex": number(name), "unitStrindex": number(unit)}

    def _samples(self, profile: Profile, values: U64, times: U64 | None) -> Strings:
        """One for each stack of each thread: with a value for each time, or else with their sum."""
        samples, fields = profile.samples, proto.Sample
        firsts, group = distinct_rows(samples.stack, samples.comm, samples.pid, samples.tid)
        if times is None:
            sums = add_up(group, values, len(firsts))
            observations = fields.values.encode(protobuf.varints(sums))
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

    def _dictionary(self) -> _Object:
        located, zero = self._located, Strings.of([""])
        mappings = list(map(self._mapping, located.mappings))
        locations = text.paste(
            proto.Location.mapping_index.encode(located.mapping),
            proto.Location.address.encode(located.address),
        )
        listed = self._resolved.profile.stacks.rows(self._stacks[1:])
        stacks = proto.Stack.location_indices.encode(
            text.join_rows(listed, protobuf.varints(located.of_site))
        )
        attributes = [
            {
                "keyStrindex": self._strings.number(key),
                "value": {"stringValue" if isinstance(value, str) else "intValue": value},
            }
            for key, value in self._attributes.items[1:]
        ]
        return {
            "mappingTable": [{}, *mappings],
            "locationTable": Strings.concatenate([zero, locations]),
            "linkTable": [{}],
            "stringTable": self._strings.items,
            "attributeTable": [{}, *attributes],
            "stackTable": Strings.concatenate([zero, stacks]),
        }

    def _mapping(self, stated: Stated) -> _Object:
        return {
            "memoryStart": stated.start,
            "memoryLimit": stated.limit,
            "fileOffset": stated.offset,
            "filenameStrindex": self._strings.number(stated.name),
            "attributeIndices": list(map(self._attributes.number, _id_attributes(stated.file))),
        }


def _id_attributes(file: RecordedFile) -> Iterator[tuple[str, str]]:
    for build_id in filter(None, dict.fromkeys([file.likely_id, *file.other_ids])):
        if is_go_id(build_id):
            yield proto.GO_ID, build_id.decode()
        else:
            yield proto.HASH if build_id in file.other_ids else proto.GNU_ID, build_id.hex()


def _unix_times(profile: Profile) -> U64 | None:
    """None unless all are known. A profiler's own clock is set by when its recording ended."""
    samples, recordings = profile.samples, profile.all_recordings
    if not samples.time.all() or any(one.microseconds is None for one in recordings):
        return None
    ends = np.array([one.microseconds for one in recordings], np.uint64) * np.uint64(1000)
    lasts = highest(samples.recordings, samples.time, len(recordings))
    return samples.time + np.where(lasts > _YEAR_2001, 0, ends - lasts)[samples.recordings]
