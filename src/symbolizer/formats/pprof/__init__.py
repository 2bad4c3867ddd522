"""pprof's `profile.proto`, with or without names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import I32, LAST, NONE, U32, U64, Mask
from symbolizer.columns.ids import renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import LONGEST_NAME, Strings
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input
from symbolizer.formats.pprof.fields import (
    FunctionField,
    LabelField,
    LineField,
    LocationField,
    MappingField,
    OriginalPprof,
    ProfileField,
    SampleField,
    TypeField,
)
from symbolizer.model.changes import KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.names import Names
from symbolizer.model.profile import Event, Profile, Samples, Sites, System
from symbolizer.native import protobuf
from symbolizer.native.recorder import KERNEL_PID, MAX_DEPTH, SITE_KERNEL

MOST_BYTES = 1 << 29
MOST_SAMPLE_TYPES = 1 << 12
MOST_MAPPINGS = 1 << 17
MOST_VALUES = 1 << 24
_COUNTERS = ("samples", "_sample", "_objects", "contentions")
_COMM_LABELS = ("comm", "thread_comm", "thread_name", "thread name", "thread")
_UNREAD_STRINGS = (
    *(ProfileField.DROP_FRAMES, ProfileField.KEEP_FRAMES, ProfileField.COMMENT),
    *(ProfileField.DEFAULT_SAMPLE_TYPE, ProfileField.DOC_URL),
)
"""Were these missing, the strings that the writer adds would take their places."""
_NO_COMM = "[unknown]"
_KERNEL_HALF = 1 << 63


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
            return np.append(np.uint32(0), self._order)[ids.view(np.int64)]
        places = np.searchsorted(self._sorted, ids)
        if (self._sorted[places] != ids).any():
            raise self._missing()
        return self._order[places]

    def _missing(self) -> FormatError:
        return FormatError(f"cut short or damaged: it refers to a {self._what} that it lacks")


class _StringTable(NamedTuple):
    strings: Strings

    def indexes(self, messages: Strings, field: int) -> U32:
        indexes = protobuf.number(messages, field)
        if (indexes >= len(self.strings)).any():
            raise FormatError("cut short or damaged: it refers to a string that it lacks")
        return indexes.astype(np.uint32)

    def column(self, indexes: U32) -> tuple[Strings, U32]:
        """The strings that are used, each once, and each index's place among them."""
        used, ids = renumber(indexes, len(self.strings))
        if (self.strings.sizes[used] > LONGEST_NAME).any():
            raise FormatError(f"a name is longer than the limit of {LONGEST_NAME:,} bytes")
        return self.strings.take(used), ids

    def texts(self, messages: Strings, field: int) -> list[str]:
        strings, ids = self.column(self.indexes(messages, field))
        decoded = strings.decoded()
        return [decoded[index] for index in ids.tolist()]

    def holds(self, indexes: U32, text: str) -> Mask:
        """Which of these indexes stand for `text`."""
        alike = np.flatnonzero(self.strings.sizes == len(text))
        found = self.strings.take(alike).join().view(f"S{len(text)}") == text.encode()
        return np.isin(indexes, alike[found])


def read(source: Input) -> Profile:
    if source.size > MOST_BYTES:
        raise FormatError(f"larger than the limit of {MOST_BYTES >> 20} MiB for pprof")
    data = source.read(0, source.size)
    whole = protobuf.whole_size(data)
    message = Strings.packed_in(data, np.array([whole]))
    warnings = [] if whole == len(data) else ["its end is cut short or damaged, and was left out"]

    def part(field: ProfileField) -> Strings:
        return protobuf.contents(message, field).items

    strings = _StringTable(part(ProfileField.STRING))
    if not len(strings.strings) or strings.strings.sizes[0]:
        raise FormatError("cut short or damaged: it lacks its table of strings")
    for field in _UNREAD_STRINGS:
        strings.indexes(message, field)
    events, columns = _events(part(ProfileField.SAMPLE_TYPE), strings)
    locations, mappings = part(ProfileField.LOCATION), part(ProfileField.MAPPING)
    pinned = _mappings(mappings, strings)
    names = _names(locations, part(ProfileField.FUNCTION), strings)
    stacks = _stacks(part(ProfileField.SAMPLE), locations, names)
    samples, comms = _samples(part(ProfileField.SAMPLE), events, columns, strings, warnings)
    began, lasted = (
        protobuf.number(message, f).item() for f in (ProfileField.TIME, ProfileField.DURATION)
    )
    by_name = {event.name: column for event, column in zip(events, columns, strict=True)}
    return Profile(
        path=source.path,
        format="pprof",
        events=events,
        samples=samples,
        stacks=stacks,
        sites=_sites(locations, mappings, pinned, names),
        comms=comms,
        system=System(recorded_at=(began + lasted) / 1e9 if began else None),
        pinned=pinned,
        recorded_names=names,
        original=OriginalPprof(message, by_name, len(samples)),
        warnings=warnings,
    )


def _events(types: Strings, strings: _StringTable) -> tuple[list[Event], list[range]]:
    """A count and what it measures, such as `samples` and `cpu`, make one event."""
    if not len(types):
        raise FormatError("cut short or damaged: it has no sample type")
    if len(types) > MOST_SAMPLE_TYPES:
        raise FormatError(f"more sample types than the limit of {MOST_SAMPLE_TYPES:,}")
    names, units = strings.texts(types, TypeField.NAME), strings.texts(types, TypeField.UNIT)
    counters = [u == "count" and n.endswith(_COUNTERS) for n, u in zip(names, units, strict=True)]
    events: dict[str, Event] = {}
    columns, first = [], 0
    while first < len(types):
        last = first + (counters[first : first + 2] == [True, False])
        name = names[last] or "samples"
        name = f"{name}#{last}" if name in events else name
        events[name] = Event(name, units[last] or "count", has_chains=True)
        columns.append(range(first, last + 1))
        first = last + 1
    if len(events) != len(columns):
        raise FormatError("damaged: its sample types share a name")
    return list(events.values()), columns


def _mappings(mappings: Strings, strings: _StringTable) -> list[Mapping]:
    if len(mappings) > MOST_MAPPINGS:
        raise FormatError(f"more mappings than the limit of {MOST_MAPPINGS:,}")
    numbers = MappingField.START, MappingField.LIMIT, MappingField.OFFSET
    rows = zip(
        *(protobuf.number(mappings, field).tolist() for field in numbers),
        strings.texts(mappings, MappingField.FILE),
        strings.texts(mappings, MappingField.BUILD_ID),
        strict=True,
    )
    # A mapping with no range stands for a file whose addresses are link-time ones.
    return [
        Mapping(0, 0, start, limit, _file(path, build_id, start), offset)
        if limit
        else Mapping(0, 0, 0, LAST, _file(path, build_id, start), bias=0)
        for start, limit, offset, path, build_id in rows
    ]


def _file(path: str, build_id: str, start: int) -> RecordedFile:
    try:
        known = bytes.fromhex(build_id) or None
    except ValueError:  # Go's own kind of id, which no ELF note of ours matches
        known = None
    if path.startswith(KERNEL_PATH):
        return RecordedFile(KERNEL_PATH, Kind.KERNEL, known)
    if start >= _KERNEL_HALF and ".ko" in path:
        return RecordedFile(path, Kind.KERNEL_MODULE, known)
    file = RecordedFile(path) if known and not path else RecordedFile.of_user_path(path)
    # Profiles that were converted from perf.data keep its padded ids.
    return file._replace(build_id=known, padded_id=len(known or b"") == 20)


def _names(locations: Strings, functions: Strings, strings: _StringTable) -> Names:
    """Row i + 1 has the lines of location i."""
    depths, lines = protobuf.contents(locations, LocationField.LINE)
    ids = _Ids(protobuf.number(functions, FunctionField.ID), "function")
    function = ids.rows(protobuf.number(lines, LineField.FUNCTION))
    name = strings.indexes(functions, FunctionField.NAME)
    system_name = strings.indexes(functions, FunctionField.SYSTEM_NAME)
    raw_names, name_ids = strings.column(np.where(system_name, system_name, name)[function])
    files, file_ids = strings.column(strings.indexes(functions, FunctionField.FILE)[function])
    line = protobuf.number(lines, LineField.LINE)
    chains = Ragged.of_lengths(np.append(0, depths), np.arange(len(lines)))
    known_line = np.where(line < NONE, line, 0).astype(np.uint32)
    return Names(chains, name_ids, file_ids, known_line, raw_names, files)


def _sites(locations: Strings, mappings: Strings, pinned: Sequence[Mapping], names: Names) -> Sites:
    """pprof's addresses already lie within their calls, so none is a return address."""
    address = protobuf.number(locations, LocationField.ADDRESS)
    mapping_ids = protobuf.number(locations, LocationField.MAPPING)
    mapped = np.flatnonzero(mapping_ids)
    rows = _Ids(protobuf.number(mappings, MappingField.ID), "mapping").rows(mapping_ids[mapped])
    start, end = np.array([(m.start, m.end) for m in pinned], np.uint64).reshape(-1, 2)[rows].T
    named = names.holders()[1:] < len(names.raw_names)
    fits = named[mapped] | ((start <= address[mapped]) & (address[mapped] < end))
    pin = np.full(len(address), NONE, np.uint32)
    pin[mapped[fits]] = rows[fits]
    in_kernel = address >= _KERNEL_HALF
    return Sites(
        address,
        (in_kernel * KERNEL_PID).astype(np.int32),
        (in_kernel * SITE_KERNEL).astype(np.uint8),
        pin,
        np.arange(1, len(address) + 1, dtype=np.uint32) * named,
    )


def _stacks(samples: Strings, locations: Strings, names: Names) -> Ragged:
    depths, ids = protobuf.numbers(samples, SampleField.LOCATION)
    sites = _Ids(protobuf.number(locations, LocationField.ID), "location").rows(ids)
    del ids
    inlined = names.chains.lengths[1:].astype(np.uint32)
    if max(depths.max(initial=0), inlined.max(initial=0)) > MAX_DEPTH:
        raise FormatError(f"a stack is deeper than the limit of {MAX_DEPTH:,} frames")
    if inlined[sites].sum(dtype=np.uint64) > protobuf.MOST_NUMBERS:
        raise FormatError(f"more frames than the limit of {protobuf.MOST_NUMBERS:,}")
    return Ragged.of_lengths(depths, sites)


def _samples(
    messages: Strings,
    events: Sequence[Event],
    columns: Sequence[range],
    strings: _StringTable,
    warnings: list[str],
) -> tuple[Samples, list[str]]:
    """A row for each sample and each event in which it has a value."""
    width = columns[-1].stop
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
    uncounted = [len(c) == 1 and e.unit != "count" for e, c in zip(events, columns, strict=True)]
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

    def __init__(self, samples: Strings, strings: _StringTable) -> None:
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
