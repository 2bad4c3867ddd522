"""Export requests as columns. Each column has the rows of all the requests, end to end."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np

from symbolizer import compression
from symbolizer.columns import text
from symbolizer.columns.arrays import U32, U64, Indexes
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows, first_sights
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input, most_expanded
from symbolizer.formats.otlp import json_form, proto
from symbolizer.formats.pprof_tables import MOST_BYTES, Labels, StringTable
from symbolizer.formats.signatures import is_otlp_json, is_otlp_request
from symbolizer.native.protobuf import Repeated, RepeatedNumbers, whole_size

_LENGTH_SIZE = 4


class Saved(NamedTuple):
    """One request alone, or many as the Collector's file exporter saves them."""

    requests: Strings
    has_lengths: bool = False
    """Each request follows its length, which is big-endian."""
    json: bytes = b""
    """The requests as JSON, if they came so."""

    @classmethod
    def read(cls, source: Input, warnings: list[str]) -> "Saved":
        if source.size > MOST_BYTES:
            raise FormatError(f"larger than the limit of {MOST_BYTES >> 20} MiB for OTLP")
        data = source.read(0, source.size)
        if is_otlp_request(source.head):
            if whole_size(data) < len(data):
                raise FormatError("its request is cut short or damaged")
            return cls(Strings.of_bytes([data]))
        if not is_otlp_json(source.head):
            parts = _unframed(source, data, warnings)
            if not is_otlp_json(parts[0]):
                return cls(Strings.of_bytes(parts), has_lengths=True)
            data = b"\n".join(parts)
        return cls(json_form.as_requests(data, warnings), json=data)


def length_prefixed(requests: Strings) -> Strings:
    lengths = requests.sizes.astype(">u4").view(np.uint8)
    return text.paste(Strings.packed_in(lengths, np.full(len(requests), _LENGTH_SIZE)), requests)


def _unframed(source: Input, data: bytes, warnings: list[str]) -> list[bytes]:
    """If the exporter compresses, it does so to each request, whether that is JSON or not."""
    parts, at, room = list[bytes](), 0, min(MOST_BYTES, most_expanded(source.stored_size))
    while at < len(data):
        start = at + _LENGTH_SIZE
        at = start + int.from_bytes(data[at:start], "big")
        if at > len(data) and not parts:
            raise FormatError("cut short within its first request")
        if at > len(data):
            warnings.append("its last request is cut short, and was left out")
        elif at > start:
            part = data[start:at]
            if compression.is_compressed(part):
                part = compression.read_whole(io.BytesIO(part), room)
            parts.append(part)
            room -= len(part)
            source.check_expansion(len(parts))
    if not parts:
        raise FormatError("it holds no request")
    return parts


@contextmanager
def _blaming_layout() -> Iterator[None]:
    """A message of another version cannot be told from a damaged one."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{error}, or it is {proto.NOT_OURS}") from error


class Table:
    """One table of each request's dictionary. An index counts from the start of its own."""

    def __init__(self, field: Repeated, what: str) -> None:
        # Index 0 stands for none. A writer may leave out a table that has nothing else.
        counts, items = field
        gaps = np.cumsum(counts)[counts == 0]
        padded = Strings(
            items.blob, np.insert(items.starts, gaps, 0), np.insert(items.sizes, gaps, 0)
        )
        self.field = Repeated(np.maximum(counts, 1), padded)
        self.items, self.request = padded, self.field.owners()
        self.starts, self._what = _starts(self.field.counts), what

    def rows(self, indexes: U64, request: Indexes) -> U32:
        """The places in `items` of these indexes, each of which is from its own request."""
        if (indexes >= self.field.counts.astype(np.uint64)[request]).any():
            raise FormatError(f"damaged: it refers to {self._what} that it lacks")
        return (indexes.view(np.int64) + self.starts[request]).astype(np.uint32)

    def lists(self, indexes: RepeatedNumbers, request: Indexes) -> Ragged:
        """As `rows`, for a list of indexes in each message."""
        rows = self.rows(indexes.values, np.repeat(request, indexes.counts))
        return Ragged.of_lengths(indexes.counts, rows)

    def extended(self, items: Sequence[Strings], request: Indexes) -> tuple[Repeated, Indexes]:
        """Those of these items that their requests' tables lack, and the index of each item."""
        both, owner = Strings.concatenate([self.items, *items]), np.append(self.request, request)
        distinct = both.numbers()
        if len(self.starts) > 1:
            _, distinct = distinct_rows(owner, distinct)
        firsts = first_sights(distinct)
        new = firsts[firsts >= len(self.items)]
        new = new[np.argsort(owner[new], kind="stable")]
        added = np.bincount(owner[new], minlength=len(self.starts))
        index = np.arange(len(both)) - self.starts[owner]
        index[new] = np.arange(len(new)) + (self.field.counts - _starts(added))[owner[new]]
        return Repeated(added, both.take(new)), index[firsts[distinct[len(self.items) :]]]


def _starts(counts: Indexes) -> Indexes:
    return np.cumsum(counts) - counts


class Dictionaries:
    def __init__(self, requests: proto.Request) -> None:
        tables = proto.Dictionary(requests.dictionary.single())
        self.encoded = tables.encoded
        self.mappings = Table(tables.mapping_table, "a mapping")
        self.locations = Table(tables.location_table, "a location")
        self.functions = Table(tables.function_table, "a function")
        self.links = Table(tables.link_table, "a link")
        self.strings = Table(tables.string_table, "a string")
        self.attributes = Table(tables.attribute_table, "an attribute")
        self.stacks = Table(tables.stack_table, "a stack")


class Requests:
    """The levels from a request down to its samples."""

    def __init__(self, encoded: Strings, *, may_be_early: bool = True) -> None:
        with _blaming_layout():
            self.requests = proto.Request(encoded)
            self.dictionaries = Dictionaries(self.requests)
            self.resources = proto.ResourceProfiles(self.requests.resource_profiles.items)
            self.scopes = proto.ScopeProfiles(self.resources.scope_profiles.items)
            self.profiles = proto.Profile(self.scopes.profiles.items)
        self.resource_request = self.requests.resource_profiles.owners()
        self.profile_scope = self.scopes.profiles.owners()
        self.profile_resource = self.resources.scope_profiles.owners()[self.profile_scope]
        self.profile_request = self.resource_request[self.profile_resource]
        self.sample_profile = self.profiles.samples.owners()
        self.sample_request = self.profile_request[self.sample_profile]
        self.samples = self._in_their_layout(self.profiles.samples.items, may_be_early)
        values, times = self.samples.values.counts, self.samples.timestamps_unix_nano.counts
        self.observations = np.maximum(values, times)
        """For each sample, how many values it has, or times, or pairs of them."""
        is_uneven = (values != times) & (values != 0) & (times != 0)
        strings = self.dictionaries.strings
        if (
            not self.requests.dictionary.counts[self.resource_request].all()
            or (self.profiles.sample_type.counts > 1).any()
            or (is_uneven | (self.observations == 0)).any()
            or strings.items.sizes[strings.starts].any()
        ):
            raise FormatError(proto.OTHER_LAYOUT)

    def _in_their_layout(
        self, encoded: Strings, may_be_early: bool
    ) -> proto.Sample | proto.EarlySample:
        """No field says which version wrote a request."""
        with suppress(FormatError):
            samples = proto.Sample(encoded)
            if not (may_be_early and self._has_values_for_attributes(samples)):
                return samples
        with _blaming_layout():
            early = proto.EarlySample(encoded)
            # Today's value, if it is not packed, would pass for an early sample's link.
            self.dictionaries.links.rows(early.link_index, self.sample_request)
            return early

    def _has_values_for_attributes(self, samples: proto.Sample) -> bool:
        """Early samples without attributes or links parse as today's, but then make no sense."""
        listed, times = samples.attribute_indices, samples.timestamps_unix_nano.counts
        if len(samples.values.values) or samples.link_index.any():
            return False
        if not times.all() or (listed.counts != times).any():
            return not times.all()
        tables = self.dictionaries
        of_mappings = proto.Mapping(tables.mappings.items).attribute_indices
        try:
            rows = tables.attributes.lists(listed, self.sample_request).items
        except FormatError:
            return True
        return bool(
            np.isin(rows, tables.attributes.lists(of_mappings, tables.mappings.request).items).any()
        )


class Texts:
    """The strings and attributes of all requests. Equal texts get one place in `strings`."""

    def __init__(self, requests: Requests) -> None:
        self._table, listed = requests.dictionaries.strings, requests.dictionaries.attributes
        shared = proto.KeyValueAndUnit(listed.items)
        of_resources = proto.Resource(requests.resources.resource.single()).attributes
        own = proto.KeyValue(of_resources.items)
        request = np.append(listed.request, requests.resource_request[of_resources.owners()])
        values = proto.AnyValue(Strings.concatenate([shared.value.single(), own.value.single()]))
        # A key or a value is either spelled out, or an index of a string.
        spelled = [own.key.single(), values.string_value.single()]
        texts = Strings.concatenate([self._table.items, *spelled])
        numbers = texts.numbers().astype(np.uint64)
        self.strings = StringTable(texts.take(first_sights(numbers.astype(np.uint32))))
        self._places, keys, spelled_values = np.split(
            numbers, np.cumsum([len(self._table.items), len(own)])
        )
        key = self.places(np.append(shared.key_strindex, own.key_strindex), request)
        key[len(shared) :] = np.where(keys, keys, key[len(shared) :])
        indexed = self.places(values.string_value_strindex, request)
        self._key, self._number = key, values.int_value
        self._text = np.where(spelled_values, spelled_values, indexed)
        self._attributes = listed
        # The attributes of the resources follow those of the dictionaries.
        self.of_resources = self._labels(of_resources.counts, np.arange(len(shared), len(key)))

    def places(self, indexes: U64, request: Indexes) -> U64:
        """Those in `strings`, of indexes into each request's own table."""
        return self._places[self._table.rows(indexes, request)]

    def attributes(self, indexes: RepeatedNumbers, request: Indexes) -> Labels:
        """Those of some messages, each of which is from its own request."""
        return self._labels(indexes.counts, self._attributes.lists(indexes, request).items)

    def _labels(self, counts: Indexes, rows: Indexes) -> Labels:
        key, text, number = self._key[rows], self._text[rows], self._number[rows]
        return Labels(self.strings, counts, key=key, text=text, number=number)
