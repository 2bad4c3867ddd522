"""pprof's `profile.proto`, with or without names."""

import numpy as np

from symbolizer.columns.arrays import NONE
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input
from symbolizer.formats.pprof.fields import (
    FunctionField,
    LineField,
    LocationField,
    OriginalPprof,
    ProfileField,
    SampleField,
)
from symbolizer.formats.pprof.mappings import Mappings
from symbolizer.formats.pprof.references import Ids, StringTable
from symbolizer.formats.pprof.samples import SampleTypes, read_samples
from symbolizer.formats.pruning import Pruning
from symbolizer.model.names import Names
from symbolizer.model.profile import Profile, System
from symbolizer.native import protobuf
from symbolizer.native.recorder import MAX_DEPTH

MOST_BYTES = 1 << 29
_UNREAD_STRINGS = ProfileField.COMMENT, ProfileField.DOC_URL
"""Were these missing, the strings that the writer adds would take their places."""


def read(source: Input) -> Profile:
    if source.size > MOST_BYTES:
        raise FormatError(f"larger than the limit of {MOST_BYTES >> 20} MiB for pprof")
    data = source.read(0, source.size)
    whole = protobuf.whole_size(data)
    message = Strings.packed_in(data, np.array([whole]))
    warnings = [] if whole == len(data) else ["its end is cut short or damaged, and was left out"]

    def part(field: ProfileField) -> Strings:
        return protobuf.contents(message, field).items

    strings = StringTable(part(ProfileField.STRING))
    if not len(strings.strings) or strings.strings.sizes[0]:
        raise FormatError("cut short or damaged: it lacks its table of strings")
    for field in _UNREAD_STRINGS:
        strings.indexes(message, field)
    (default,) = strings.texts(message, ProfileField.DEFAULT_SAMPLE_TYPE)
    types = SampleTypes(part(ProfileField.SAMPLE_TYPE), default, strings)
    locations, functions = part(ProfileField.LOCATION), part(ProfileField.FUNCTION)
    mappings = Mappings(part(ProfileField.MAPPING), strings)
    names = _names(locations, functions, strings)
    stacks = _stacks(part(ProfileField.SAMPLE), locations, names)
    samples, comms = read_samples(part(ProfileField.SAMPLE), types.columns, strings, warnings)
    sites = mappings.sites(locations, names, warnings)
    pruning = _pruning(message, functions, strings, warnings)
    began, lasted = (
        protobuf.number(message, f).item() for f in (ProfileField.TIME, ProfileField.DURATION)
    )
    ended = (began + lasted) / 1e9 if began else None
    by_name = {event.name: columns for event, columns in types.columns.items()}
    return Profile(
        path=source.path,
        format="pprof",
        events=types.weighed_events(samples),
        samples=samples,
        stacks=stacks,
        sites=sites,
        comms=comms,
        system=System(recorded_at=ended, kernel_anchor=mappings.kernel_anchor),
        pinned=mappings.pinned,
        recorded_names=names,
        hooks=OriginalPprof(message, by_name, len(samples), pruning),
        warnings=warnings,
    )


def _names(locations: Strings, functions: Strings, strings: StringTable) -> Names:
    """Row i + 1 has the lines of location i."""
    depths, lines = protobuf.contents(locations, LocationField.LINE)
    ids = Ids(protobuf.number(functions, FunctionField.ID), "function")
    function = ids.rows(protobuf.number(lines, LineField.FUNCTION))
    name = strings.indexes(functions, FunctionField.NAME)
    system_name = strings.indexes(functions, FunctionField.SYSTEM_NAME)
    raw_names, name_ids = strings.column(np.where(system_name, system_name, name)[function])
    files, file_ids = strings.column(strings.indexes(functions, FunctionField.FILE)[function])
    line = protobuf.number(lines, LineField.LINE)
    chains = Ragged.of_lengths(np.append(0, depths), np.arange(len(lines)))
    known_line = np.where(line < NONE, line, 0).astype(np.uint32)
    return Names(chains, name_ids, file_ids, known_line, raw_names, files)


def _stacks(samples: Strings, locations: Strings, names: Names) -> Ragged:
    depths, ids = protobuf.numbers(samples, SampleField.LOCATION)
    sites = Ids(protobuf.number(locations, LocationField.ID), "location").rows(ids)
    del ids
    inlined = names.chains.lengths[1:].astype(np.uint32)
    if max(depths.max(initial=0), inlined.max(initial=0)) > MAX_DEPTH:
        raise FormatError(f"a stack is deeper than the limit of {MAX_DEPTH:,} frames")
    if inlined[sites].sum(dtype=np.uint64) > protobuf.MOST_NUMBERS:
        raise FormatError(f"more frames than the limit of {protobuf.MOST_NUMBERS:,}")
    return Ragged.of_lengths(depths, sites)


def _pruning(
    message: Strings, functions: Strings, strings: StringTable, warnings: list[str]
) -> Pruning | None:
    (drop,) = strings.texts(message, ProfileField.DROP_FRAMES)
    (keep,) = strings.texts(message, ProfileField.KEEP_FRAMES)
    if not drop:
        return None
    names = strings.texts(functions, FunctionField.NAME)
    pairs = zip(strings.texts(functions, FunctionField.SYSTEM_NAME), names, strict=True)
    spellings = {raw: name for raw, name in pairs if raw and name and raw != name}
    try:
        (pruning := Pruning(drop, keep, spellings=spellings)).check()
    except FormatError as error:
        warnings.append(f"no frames are dropped, as drop_frames or keep_frames is bad ({error})")
        return None
    return pruning
