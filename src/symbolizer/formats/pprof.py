"""pprof's `profile.proto`, with or without names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from symbolizer.columns.arrays import I32, LAST, NONE, U32, U64, Indexes
from symbolizer.columns.ids import renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackTree
from symbolizer.columns.strings import LONGEST_NAME, Strings
from symbolizer.errors import FormatError
from symbolizer.formats import pprof_proto as proto
from symbolizer.formats.input import Input, check_total
from symbolizer.formats.pruning import Pruning
from symbolizer.model.changes import KERNEL_MODULE_NAME, KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.locations import LocationColumns
from symbolizer.model.names import Names
from symbolizer.model.profile import Event, FormatHooks, Profile, Samples, Sites, System
from symbolizer.model.provenance import Attempt
from symbolizer.model.resolved import Resolved
from symbolizer.model.status import Status
from symbolizer.native import protobuf
from symbolizer.native.recorder import KERNEL_PID, MAX_DEPTH, SITE_KERNEL

MOST_BYTES = 1 << 29
MOST_SAMPLE_TYPES = 1 << 12
MOST_VALUES = 1 << 24
_SAMPLE_COUNTERS, _OTHER_COUNTERS = ("samples", "_sample"), ("_objects", "contentions")
_COMM_LABELS = (b"comm", b"thread_comm", b"thread_name", b"thread name", b"thread")
_NO_COMM = "[unknown]"
MOST_MAPPINGS = 1 << 17
_KERNEL_HALF = 1 << 63
_OUTSIDE = "the address lies outside the mapping that the profile gives it"
_SECOND_KERNEL = "the profile has another build or boot of the kernel first"
_NO_ANCHOR = (
    "it does not say where the kernel lay, so under KASLR only the kallsyms of that boot "
    "names kernel frames rightly"
)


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
    strings = _StringTable(message.strings.items)
    # Were these missing, the strings that the writer adds would take their places.
    strings.check(np.append(message.comments.values, message.doc_url))
    types = _SampleTypes(message, strings)
    if len(message.samples.items) * len(message.sample_types.items) > MOST_VALUES:
        raise FormatError(f"more values than the limit of {MOST_VALUES:,}")
    locations = proto.Location(message.locations.items)
    functions = proto.Function(message.functions.items)
    mappings = _Mappings(message.mappings.items, strings)
    names = _names(locations, functions, strings)
    recorded = proto.Sample(message.samples.items)
    stacks, stack = StackTree.of_rows(_stacks(recorded, locations))
    samples, comms = _samples(recorded, types.columns, strings, warnings)
    sites = mappings.sites(locations, names, warnings)
    pruning = _pruning(message, functions, strings, warnings)
    began = message.time.item()
    ended = (began + message.duration.item()) / 1e9 if began else None
    by_name = {event.name: columns for event, columns in types.columns.items()}
    return Profile(
        path=source.path,
        format="pprof",
        events=types.weighed_events(samples),
        samples=replace(samples, stack=stack[samples.stack]),
        stacks=stacks,
        sites=sites,
        comms=comms,
        system=System(recorded_at=ended, kernel_anchor=mappings.kernel_anchor),
        pinned=mappings.pinned,
        recorded_names=names,
        hooks=OriginalPprof(message.encoded, by_name, len(samples), pruning),
        warnings=warnings,
    )


def _names(locations: proto.Location, functions: proto.Function, strings: "_StringTable") -> Names:
    """Row i + 1 has the lines of location i."""
    lines = proto.Line(locations.lines.items)
    function = _Ids(functions.id, "function").rows(lines.function)
    strings.check(np.concatenate([functions.name, functions.system_name, functions.file]))
    name = np.where(functions.system_name, functions.system_name, functions.name)
    raw_names, name_ids = strings.column(name[function])
    files, file_ids = strings.column(functions.file[function])
    chains = Ragged.of_lengths(np.append(0, locations.lines.counts), np.arange(len(lines)))
    known_line = np.where(lines.line < NONE, lines.line, 0).astype(np.uint32)
    return Names(chains, name_ids, file_ids, known_line, raw_names, files)


def _stacks(samples: proto.Sample, locations: proto.Location) -> Ragged:
    depths, ids = samples.locations
    sites = _Ids(locations.id, "location").rows(ids)
    inlined = locations.lines.counts
    most_inlined, most = inlined.max(initial=0), protobuf.MOST_NUMBERS
    if max(depths.max(initial=0), most_inlined) > MAX_DEPTH:
        raise FormatError(f"a stack is deeper than the limit of {MAX_DEPTH:,} frames")
    if len(sites) * most_inlined > most and inlined.astype(np.uint32)[sites].sum() > most:
        raise FormatError(f"more frames than the limit of {most:,}")
    return Ragged.of_lengths(depths, sites)


def _pruning(
    message: proto.Profile, functions: proto.Function, strings: "_StringTable", warnings: list[str]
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


class _StringTable:
    def __init__(self, strings: Strings) -> None:
        if not len(strings) or strings.sizes[0]:
            raise FormatError("cut short or damaged: it lacks its table of strings")
        self._strings, self._decoded = strings, cache(strings.__getitem__)

    def check(self, indexes: U64) -> None:
        if indexes.max(initial=0) >= len(self._strings):
            raise FormatError("cut short or damaged: it refers to a string that it lacks")

    def _check_names(self, indexes: U64) -> None:
        self.check(indexes)
        if self._strings.sizes.take(indexes.view(np.int64)).max(initial=0) > LONGEST_NAME:
            raise FormatError(f"a name is longer than the limit of {LONGEST_NAME:,} bytes")

    def column(self, indexes: U64) -> tuple[Strings, U32]:
        """The strings that are used, each once, and each index's place among them."""
        self._check_names(indexes)
        used, ids = renumber(indexes.astype(np.uint32), len(self._strings))
        return self._strings.take(used), ids

    def texts(self, indexes: U64) -> list[str]:
        self._check_names(indexes)
        return list(map(self._decoded, indexes.tolist()))


class _SampleTypes:
    def __init__(self, message: proto.Profile, strings: _StringTable) -> None:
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


def _samples(
    recorded: proto.Sample, events: dict[Event, range], strings: _StringTable, warnings: list[str]
) -> tuple[Samples, list[str]]:
    """A row for each sample and each event in which it has a value."""
    columns = events.values()
    width = sum(map(len, columns))
    counts, flat = recorded.values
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
        period=period[place, event].astype(np.uint64),
        stack=place.astype(np.uint32),
        comm=comm,
        count=count[place, event].astype(np.uint64),
    )
    return samples, [name or _NO_COMM for name in comms.decoded()]


class _Labels:
    """The labels that say which thread a sample is from."""

    def __init__(self, samples: proto.Sample, strings: _StringTable) -> None:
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


class _Mappings:
    def __init__(self, encoded: Strings, strings: _StringTable) -> None:
        if len(encoded) > MOST_MAPPINGS:
            raise FormatError(f"more mappings than the limit of {MOST_MAPPINGS:,}")
        mappings = proto.Mapping(encoded)
        self._ids = _Ids(mappings.id, "mapping")
        starts, limits = mappings.start.tolist(), mappings.limit.tolist()
        offsets = mappings.offset.tolist()
        paths, build_ids = strings.texts(mappings.file), strings.texts(mappings.build_id)
        self.pinned = list(map(_mapping, paths, build_ids, starts, limits, offsets))
        kernels = {
            row: (self.pinned[row].file, _anchor(path, starts[row], limits[row], offsets[row]))
            for row, path in enumerate(paths)
            if self.pinned[row].file.kind is Kind.KERNEL
        }
        first = next(iter(kernels.values()), (None, None))
        self.kernel_anchor = first[1]
        # A recording has one kernel, but a merged profile may show several builds or boots.
        for row, kernel in kernels.items():
            if kernel != first:
                mapping = self.pinned[row]
                self.pinned[row] = _refused(mapping, Status.NO_KERNEL_SYMBOLS, _SECOND_KERNEL)

    def sites(self, locations: proto.Location, names: Names, warnings: list[str]) -> Sites:
        """pprof's addresses already lie within their calls, so none is a return address."""
        address, mapped = locations.address, np.flatnonzero(locations.mapping)
        rows = self._ids.rows(locations.mapping[mapped])
        ranges = np.array([(m.start, m.end) for m in self.pinned], np.uint64).reshape(-1, 2)
        start, end = ranges.take(rows, axis=0).T
        named = names.holders()[1:] < len(names.raw_names)
        fits = named[mapped] | ((start <= address[mapped]) & (address[mapped] < end))
        pin = np.full(len(address), NONE, np.uint32)
        pin[mapped] = rows
        # An address outside its mapping has no name, but keeps its module.
        strayed_from, places = renumber(rows[~fits], len(self.pinned))
        pin[mapped[~fits]] = len(self.pinned) + places
        for row in strayed_from.tolist():
            self.pinned.append(_refused(self.pinned[row], Status.UNMAPPED, _OUTSIDE))
        is_kernel = np.array([m.file.kind is Kind.KERNEL for m in self.pinned], bool)
        if not self.kernel_anchor and (is_kernel[rows] & ~named[mapped]).any():
            warnings.append(_NO_ANCHOR)
        in_kernel = address >= _KERNEL_HALF
        return Sites(
            address=address,
            pid=np.where(in_kernel, KERNEL_PID, 0).astype(np.int32),
            flags=np.where(in_kernel, SITE_KERNEL, 0).astype(np.uint8),
            pinned=pin,
            name=np.where(named, np.arange(1, len(address) + 1, dtype=np.uint32), 0),
        )


def _mapping(path: str, build_id: str, start: int, limit: int, offset: int) -> Mapping:
    file = _file(path, build_id, start)
    # With no range, or the whole address space, its addresses are link-time ones.
    if not limit or (start, limit, offset) == (0, LAST, 0):
        return Mapping(0, 0, 0, LAST, file, bias=0)
    return Mapping(0, 0, start, limit, file, offset)


def _refused(mapping: Mapping, status: Status, why: str) -> Mapping:
    return replace(mapping, file=mapping.file.refused(status, Attempt(mapping.file.path, why)))


def _file(path: str, build_id: str, start: int) -> RecordedFile:
    try:
        known = bytes.fromhex(build_id) or None
    except ValueError:  # Go's own kind of id, which no ELF note of ours matches
        known = None
    is_module = start >= _KERNEL_HALF and KERNEL_MODULE_NAME.fullmatch(path)
    if path.startswith(KERNEL_PATH) or (is_module and path != "[vsyscall]"):
        return RecordedFile.of_kernel_path(path)._replace(build_id=known)
    file = RecordedFile(path) if known and not path else RecordedFile.of_user_path(path)
    # Profiles that were converted from perf.data keep its padded ids.
    return file._replace(build_id=known, padded_id=len(known or b"") == 20)


def _anchor(path: str, start: int, limit: int, offset: int) -> tuple[str, int] | None:
    """The symbol that ends a kernel's name, with its run-time address.

    That is the mapping's start, but old versions of perf begin at 0 and have it in the offset.
    """
    symbol, address = path.removeprefix(KERNEL_PATH), offset if start <= offset < limit else start
    return (symbol, address) if symbol and address else None
