"""pprof's `profile.proto`, compressed with gzip."""

import gzip
from collections.abc import Iterable, Iterator
from typing import IO, cast

import numpy as np

from symbolizer.analysis.labels import Frames
from symbolizer.analysis.selection import Weight, sampled_events
from symbolizer.columns import text
from symbolizer.columns.arrays import LAST, U32, U64, Indexes, Mask
from symbolizer.columns.ids import add_up, present
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows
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
from symbolizer.model.changes import Kind, Mapping
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import Resolved
from symbolizer.model.status import STATUSES, Status
from symbolizer.native import protobuf
from symbolizer.native.protobuf import encode, encode_number


class _StringTable:
    """The strings to add to a profile that has `base` already."""

    def __init__(self, base: int = 0) -> None:
        self._base, self._places = base, ({} if base else {"": 0})

    def indexes(self, texts: Iterable[str]) -> U32:
        places, base = self._places, self._base
        found = [places.setdefault(t, base + len(places)) if t else 0 for t in texts]
        return np.array(found, np.uint32)

    def encoded(self) -> Strings:
        return encode(ProfileField.STRING, Strings.of(self._places))


def write(resolved: Resolved, stream: IO[bytes], weight: Weight) -> None:
    original = resolved.profile.hooks
    with gzip.GzipFile("", "wb", 1, stream, mtime=0) as packed:
        if isinstance(original, OriginalPprof):
            parts = _amended(resolved, original)
        else:
            parts = _fresh(resolved, weight, cast(IO[bytes], packed))
        for part in parts:
            packed.write(part.join().data)


def _fresh(resolved: Resolved, weight: Weight, stream: IO[bytes]) -> Iterator[Strings]:
    """Yields the tables, and writes the samples to `stream` in their place."""
    profile, strings = resolved.profile, _StringTable()
    events = sampled_events(profile) or list(range(len(profile.events)))[:1]
    names, units = list[str](), list[str]()
    for event in (profile.events[number] for number in events):
        names += _type_names(event.name, is_alone=len(events) == 1)
        units += ["count", event.unit]
    yield encode(
        ProfileField.SAMPLE_TYPE,
        encode_number(TypeField.NAME, strings.indexes(names)),
        encode_number(TypeField.UNIT, strings.indexes(units)),
    )
    # pprof looks an address up as it stands, so a caller's must lie within its call.
    address = profile.sites.address - profile.sites.is_return
    biases = [_known_bias(region.mapping) or 0 for region in resolved.regions]
    address -= np.array(biases, np.uint64)[resolved.site_region]
    sites, location = distinct_rows(address, resolved.site_region, resolved.site_location)
    _write_samples(stream, profile, events, location + np.uint32(1), strings)

    names_of = _SiteFunctions(resolved, sites, np.empty(0, np.uint64), strings)
    mappings, mapping_ids = _mappings(
        resolved, resolved.site_region[sites], address[sites], strings
    )
    yield encode(ProfileField.MAPPING, mappings, names_of.flags(mapping_ids, len(mappings)))
    yield encode(
        ProfileField.LOCATION,
        encode_number(LocationField.ID, np.arange(1, len(sites) + 1)),
        encode_number(LocationField.MAPPING, mapping_ids),
        encode_number(LocationField.ADDRESS, address[sites]),
        names_of.lines,
    )
    yield names_of.functions
    default = strings.indexes(names[weight is Weight.PERIOD :][:1])
    yield strings.encoded()
    times = profile.samples.time[profile.samples.time > 0]
    duration = int(np.ptp(times)) if len(times) else 0
    began = max(int((profile.system.recorded_at or 0) * 1e9) - duration, 0)
    yield encode_number(ProfileField.TIME, np.array([began & LAST], np.uint64))
    yield encode_number(ProfileField.DURATION, np.array([duration], np.uint64))
    yield encode_number(ProfileField.DEFAULT_SAMPLE_TYPE, default)


def _type_names(event: str, *, is_alone: bool) -> tuple[str, str]:
    """The sample types of an event's count and period, as pprof's own profiles call them."""
    if event.endswith("_space"):
        return event.removesuffix("_space") + "_objects", event
    if event == "delay":
        return "contentions", event
    if event == "samples":  # two types must not share a name
        return event, "events"
    return "samples" if is_alone else f"{event}_samples", event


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
        values = encode(
            SampleField.VALUE,
            text.runs(b"\0", 2 * place),
            *(protobuf.varints(counts[chunk]), protobuf.varints(periods[chunk])),
            text.runs(b"\0", 2 * (len(events) - 1 - place)),
        )
        tails = text.paste(
            values,
            _label(keys[0], LabelField.TEXT, comms[samples.comm[rows]]),
            _label(keys[1], LabelField.NUMBER, samples.pid[rows]),
            _label(keys[2], LabelField.NUMBER, samples.tid[rows]),
        )
        stacks = profile.stacks.take(samples.stack[rows])
        sizes = text.row_sizes(stacks, words)
        start = protobuf.encode_start(SampleField.LOCATION, sizes)
        heads = text.paste(
            protobuf.encode_start(ProfileField.SAMPLE, start.sizes + sizes + tails.sizes), start
        )
        picks = np.arange(len(rows), dtype=np.uint32)
        text.write_records(stream, heads, stacks, picks, words, tails)


def _label(key: int, field: LabelField, values: Indexes) -> Strings:
    keys = encode_number(LabelField.KEY, np.full(len(values), key))
    return text.only(values > 0, encode(SampleField.LABEL, keys, encode_number(field, values)))


def _mappings(
    resolved: Resolved, region: U32, address: U64, strings: _StringTable
) -> tuple[Strings, U32]:
    """The mappings that locations lie in, and each location's id among them, or 0."""
    regions = resolved.regions
    used = [number for number in present(region, len(regions)).tolist() if number]
    used.sort(key=lambda number: not _may_be_main(regions[number].mapping))
    ids = np.zeros(len(regions), np.uint32)
    ids[used] = np.arange(1, len(used) + 1)
    mappings = [regions[number].mapping for number in used]
    anchor = resolved.profile.system.kernel_anchor
    stated = [_as_stated(mapping, anchor) for mapping in mappings]
    start, limit, offset = np.array([(0, 0, 0), *(row[1:] for row in stated)], np.uint64).T
    # One region stands for all of a process's anonymous memory, and one for all of the kernel.
    kinds = (m.file.kind in (Kind.ANONYMOUS, Kind.KERNEL) for m in mappings)
    grows = np.array([False, *kinds])[ids[region]]
    np.minimum.at(start, ids[region[grows]], address[grows])
    np.maximum.at(limit, ids[region[grows]], address[grows] + (address[grows] < LAST))
    build_ids = ((m.file.build_id or b"").hex() for m in mappings)
    encoded = text.paste(
        encode_number(MappingField.ID, ids[used]),
        encode_number(MappingField.START, start[1:]),
        encode_number(MappingField.LIMIT, limit[1:]),
        encode_number(MappingField.OFFSET, offset[1:]),
        encode_number(MappingField.FILE, strings.indexes(row[0] for row in stated)),
        encode_number(MappingField.BUILD_ID, strings.indexes(build_ids)),
    )
    return encoded, ids[region]


def _as_stated(mapping: Mapping, anchor: tuple[str, int] | None) -> tuple[str, int, int, int]:
    """The name, start, limit and offset by which pprof places its addresses rightly."""
    path = mapping.file.path
    if mapping.file.kind is Kind.KERNEL and anchor:  # as perf tells of KASLR
        return path + anchor[0], anchor[1], LAST, anchor[1]
    if _known_bias(mapping) is not None:  # the whole address space means link-time addresses
        return path, 0, LAST, 0
    if mapping.start == 0 and mapping.end >= LAST and mapping.file.kind is not Kind.KERNEL:
        # These are file offsets or, without the file, addresses of a kind that nobody knows.
        return path, 0, 1 if mapping.file.refusal else LAST >> 1, 0
    return path, mapping.start, min(mapping.end, LAST), mapping.offset & LAST


def _known_bias(mapping: Mapping) -> int | None:
    """That of a file which has no offset to be placed by. Where it is missing, it is a guess."""
    is_guess = mapping.file.refusal and mapping.start
    return None if mapping.bias is None or is_guess else mapping.bias & LAST


def _may_be_main(mapping: Mapping) -> bool:
    """pprof takes the first mapping for the program itself."""
    return mapping.file.kind is Kind.FILE and ".so" not in mapping.file.path


class _SiteFunctions:
    """The functions of some sites, and each one's lines. An unnamed site has none."""

    def __init__(
        self, resolved: Resolved, sites: Indexes, taken_ids: U64, strings: _StringTable
    ) -> None:
        frames = Frames.of(resolved.locations)
        named = frames.named
        kept = Ragged.of_lengths(named.view(np.uint8), np.flatnonzero(named))
        chains = frames.by_location.take(resolved.site_location[sites]).compose(kept)
        firsts, function = distinct_rows(frames.raw_name[chains.items], frames.file[chains.items])
        firsts = chains.items[firsts]
        candidates = np.arange(1, len(taken_ids) + len(firsts) + 1, dtype=np.uint64)
        ids = candidates[~np.isin(candidates, taken_ids)][: len(firsts)]
        self.functions = encode(
            ProfileField.FUNCTION,
            encode_number(FunctionField.ID, ids),
            *(
                encode_number(field, strings.indexes(texts[i] for i in column[firsts].tolist()))
                for field, texts, column in (
                    (FunctionField.NAME, frames.labels, frames.label),
                    (FunctionField.SYSTEM_NAME, frames.raw_names, frames.raw_name),
                    (FunctionField.FILE, frames.files, frames.file),
                )
            ),
        )
        lines = encode(
            LocationField.LINE,
            encode_number(LineField.FUNCTION, ids[function]),
            encode_number(LineField.LINE, frames.line[chains.items]),
        )
        self.lines = protobuf.gather(protobuf.Repeated(chains.lengths.astype(np.uint32), lines))
        status = resolved.locations.status[resolved.site_location[sites]]
        # pprof would take names from the very file that was refused.
        self._is_settled = (chains.lengths > 0) | (status == STATUSES.index(Status.WRONG_BUILD))
        self._has_line = np.zeros(len(sites), bool)
        owners = np.repeat(np.arange(len(sites)), chains.lengths)
        self._has_line[owners[frames.line[chains.items] > 0]] = True

    def flags(self, mapping: Indexes, count: int) -> Strings:
        """What each mapping now has, given each site's, from 1. pprof tries to name the rest."""

        def any_site(where: Mask) -> Indexes:
            return np.bincount(mapping[where], minlength=count + 1)[1 : count + 1].clip(max=1)

        with_lines = MappingField.HAS_FILES, MappingField.HAS_LINES, MappingField.HAS_INLINES
        return text.paste(
            encode_number(MappingField.HAS_FUNCTIONS, any_site(self._is_settled)),
            *(encode_number(field, any_site(self._has_line)) for field in with_lines),
        )


def _amended(resolved: Resolved, original: OriginalPprof) -> Iterator[Strings]:
    """The profile that was read, with names added. Fields added to a message merge into it."""
    profile, message = resolved.profile, original.message

    def part(field: ProfileField) -> Strings:
        return protobuf.contents(message, field).items

    types, samples = part(ProfileField.SAMPLE_TYPE), part(ProfileField.SAMPLE)
    mappings, locations = part(ProfileField.MAPPING), part(ProfileField.LOCATION)
    replaced = [ProfileField.SAMPLE_TYPE, ProfileField.SAMPLE]
    replaced += [ProfileField.MAPPING, ProfileField.LOCATION]
    if len(profile.samples) != original.rows:
        samples = samples.take(np.unique(profile.samples.clock))
    if len(profile.events) != len(original.columns):
        columns = np.array(original.columns[profile.events[0].name])
        values = protobuf.numbers(samples, SampleField.VALUE)[1].reshape(-1, len(types))
        chosen = encode(SampleField.VALUE, *(protobuf.varints(values[:, c]) for c in columns))
        samples = text.paste(protobuf.without(samples, SampleField.VALUE), chosen)
        types = types.take(columns)
        replaced.append(ProfileField.DEFAULT_SAMPLE_TYPE)
    yield encode(ProfileField.SAMPLE_TYPE, types)
    for chunk in text.chunks(len(samples)):
        yield encode(ProfileField.SAMPLE, samples.take(chunk))

    strings = _StringTable(len(part(ProfileField.STRING)))
    is_bare = protobuf.contents(locations, LocationField.LINE).counts == 0
    bare = np.flatnonzero(is_bare)
    taken_ids = protobuf.number(part(ProfileField.FUNCTION), FunctionField.ID)
    names_of = _SiteFunctions(resolved, bare, taken_ids, strings)
    assert profile.sites.pinned is not None
    flags = names_of.flags(profile.sites.pinned[bare] + np.uint32(1), len(mappings))
    yield encode(ProfileField.MAPPING, mappings, flags)
    added = protobuf.gather(protobuf.Repeated(is_bare.astype(np.uint32), names_of.lines))
    yield encode(ProfileField.LOCATION, locations, added)
    yield names_of.functions
    yield protobuf.without(message, *replaced)
    yield strings.encoded()
