"""Stacks with their counts, as text.

Folded stacks are `root;...;leaf COUNT`, as the FlameGraph scripts and many profilers write them.
A frame may be `FILE+0xOFFSET`, and producers disagree on what that means. The offset is a link-time
address or a file offset, and a caller's is its return address or one less. Each reading is checked
against the file.

bpftrace prints a map's stacks with a frame on each line, as bcc's tools do by default. Those frames
have names, except with bpftrace's `ustack(build_id)`, which gives file offsets.
"""

import os
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U32, U64, Indexes, Mask, Records
from symbolizer.columns.ids import Numbering, ascending, groups, renumber
from symbolizer.columns.strings import LONGEST_NAME, Strings
from symbolizer.errors import FileError, FormatError, check_limit
from symbolizer.formats import UnknownFormat
from symbolizer.formats.input import Input, check_total, scan_text
from symbolizer.formats.placing_files import contradicted, in_code, unplaced, unreadable
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.names import Names
from symbolizer.model.object_file import FileFinder, ObjectFile
from symbolizer.model.profile import NO_HOOKS, Event, FormatHooks, Profile, Samples, Sites
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.status import Status
from symbolizer.modules.call_sites import follows_call
from symbolizer.modules.instructions import Instructions
from symbolizer.native.scan import FRAME_OFFSET, Scan, TextTables

MOST_FILES = 1 << 16
_SURELY_A_FILE = re.compile(r"\.{0,2}/[^`!:]*|[^\s(]*\.so(\.\d+)*")
_PERHAPS_A_FILE = re.compile(r"[\w./+-]+")
_HEADERS_SIZE = 0x100
"""No program has code this close to its start, whereas most offsets into a function are smaller."""
_GUESSED = "the offsets fit both as link-time addresses, which --assume takes, and as file offsets"
_TIMES_WAITS = re.compile(rb"Tracing (off-CPU|blocked) time \(us\)")
_WAITS = Event("off-cpu", "microseconds", has_chains=True, weighs_by_period=True)


def _scan(source: Input, format: str) -> tuple[Profile, Records, TextTables]:
    """A profile with no mappings yet, each site's frame, and the tables that those index."""
    scan = Scan(format)
    warnings = scan_text(source, scan)
    if scan.rounded:
        warnings.append(f"{scan.rounded:,} of its counts had fractions, and were rounded")
    scanned, tables = scan.recorder.finish(), scan.tables()
    if tables.names.sizes.max(initial=0) > LONGEST_NAME:
        raise FormatError(f"a frame is longer than the limit of {LONGEST_NAME:,} bytes")
    samples, sites = Samples.of_scan(scanned), Sites.of_scan(scanned)
    frames = tables.frames.take(sites.address.astype(np.uint32))
    name = np.where(tables.names.sizes[frames["name"]] > 0, frames["name"] + np.uint32(1), 0)
    profile = Profile(
        path=source.path,
        format=format,
        events=[Event("samples", has_chains=True)],
        samples=replace(samples, count=samples.period, comm=scanned.samples["tag"].copy()),
        stacks=scanned.stacks,
        sites=replace(sites, address=frames["address"].copy(), name=name),
        comms=["[unknown]"],
        recorded_names=Names.of_functions(tables.names),
        warnings=warnings,
    )
    return profile, frames, tables


def read(source: Input) -> Profile:
    """bpftrace's or bcc's text. Each map is an event, and each key a thread's name."""
    profile, frames, tables = _scan(source, "counted")
    check_limit(max(len(tables.modules), len(tables.events)), MOST_FILES, "files or maps")
    samples, comms = profile.samples, Numbering[str]()
    # A script may print other maps too, whose keys hold no stacks.
    has_stacks = np.isin(samples.event, samples.event[samples.stack != 0])
    samples = samples.take(has_stacks & (samples.period > 0))
    if not len(samples):
        raise UnknownFormat("not a recording: none of its stacks has a count")
    check_total(samples.period)
    maps, event = renumber(samples.event, len(tables.events))
    comm_of_key = comms.numbers(map(_comm, tables.comms.decoded()))
    samples = replace(samples, event=event, comm=comm_of_key[samples.comm])
    if _TIMES_WAITS.search(source.head):  # offcputime gives each thread's id
        events = [_WAITS] * len(maps)
        samples = replace(samples, count=None, pid=samples.tid, tid=samples.pid)
    else:
        names = (name.removeprefix("@") for name in tables.events.take(maps).decoded())
        events = [Event(name or "samples", has_chains=True) for name in names]
    pinned, site_mapping = _mappings(frames, tables.modules)
    return replace(
        profile,
        format="bpftrace" if tables.events.sizes.any() else "bcc",
        events=events,
        samples=samples,
        sites=replace(profile.sites, pinned=site_mapping),
        comms=comms.items,
        pinned=pinned,
    )


def _comm(key: str) -> str:
    """The words of a key. Nothing tells whether a number in it is a pid."""
    parts = (part.strip() for part in key.split(","))
    return ", ".join(part for part in parts if part and not part.isdigit()) or "[unknown]"


def _mappings(frames: Records, modules: Strings) -> tuple[list[Mapping], U32]:
    """A mapping for each module, and each frame's. File offsets stand for run-time addresses."""
    is_build_id = np.zeros(len(modules), bool)
    is_build_id[frames["module"]] = frames["flags"] & FRAME_OFFSET
    mappings = []
    for number, module in enumerate(modules.decoded()):
        if is_build_id[number]:  # the kernel pads a short id with zeros
            file = RecordedFile("", build_id=bytes.fromhex(module), padded_id=True)
        else:
            file = unplaced(RecordedFile(module), module)
        mappings.append(Mapping(0, 0, 0, LAST, file))
    has_module = modules.sizes[frames["module"]] > 0
    return mappings, np.where(has_module, frames["module"], np.uint32(NONE))


def read_folded(source: Input) -> Profile:
    profile, frames, tables = _scan(source, "folded")
    if not len(samples := profile.samples):
        raise UnknownFormat("not a recording: no line ends in a count, as folded stacks do")
    check_total(samples.period)
    rows = np.flatnonzero(frames["flags"] & FRAME_OFFSET)
    return replace(
        profile,
        samples=samples.take(samples.period > 0),
        sites=replace(profile.sites, pinned=np.full(len(frames), NONE, np.uint32)),
        hooks=_Offsets(rows, frames["module"][rows], tables.modules) if len(rows) else NO_HOOKS,
    )


class _Reading(NamedTuple):
    bias: int
    """An offset less its link-time address."""
    step: int
    """What a caller's offset lacks of its return address."""
    follows_call: Mask
    is_guess: bool = False


@dataclass(frozen=True, eq=False)
class _Offsets(FormatHooks):
    """The sites with an offset. Until their base proves to be a file, their text is their name."""

    sites: Indexes
    base: U32
    bases: Strings

    def place_files(self, profile: Profile, finder: FileFinder) -> Profile:
        sites, pinned = profile.sites.take(np.arange(len(profile.sites))), list[Mapping]()
        assert sites.pinned is not None and sites.name is not None
        for base, among in groups(self.base):
            rows = self.sites[among]
            path = os.fsdecode(self.bases.join(np.array([base], np.uint32)).tobytes())
            if placed := _place(path, sites.take(rows), finder):
                mapping, sites.address[rows], is_return = placed
                sites.flags[rows[~is_return]] = 0
                sites.name[rows], sites.pinned[rows] = 0, len(pinned)
                pinned.append(mapping)
                if len(pinned) > MOST_FILES:
                    raise FileError(profile.path, f"more files than the limit of {MOST_FILES:,}")
        sites.flags[sites.name != 0] = 0
        return replace(profile, sites=sites, pinned=pinned, hooks=NO_HOOKS)


def _place(path: str, sites: Sites, finder: FileFinder) -> tuple[Mapping, U64, Mask] | None:
    """The mapping, the link-time addresses and which are return addresses; None for a function."""
    is_sure = bool(_SURELY_A_FILE.fullmatch(path))
    if not (is_sure or (_PERHAPS_A_FILE.fullmatch(path) and sites.address.min() >= _HEADERS_SIZE)):
        return None
    recorded = RecordedFile(path)
    file = finder.find(recorded, fits=lambda build: _fits(build, sites))
    if isinstance(file, RecordedFile):
        recorded = file
    else:
        try:
            if reading := _best_reading(file, sites):
                if reading.is_guess and not finder.settings.assume:
                    doubt = Attempt(str(file.path), _GUESSED, Reason.UNVERIFIED)
                    withheld = recorded.refused(Status.UNVERIFIED, doubt)
                    return _whole(withheld), sites.address, sites.is_return
                links = sites.address - np.uint64(reading.bias)
                links[sites.is_return] += np.uint64(reading.step)
                is_entry = np.isin(links, _function_starts(file, recorded, finder))
                return _whole(recorded), links, reading.follows_call | ~is_entry
            recorded = contradicted(recorded, file, "the offsets in the text lie outside its code")
        except FileError as error:
            recorded = unreadable(recorded, error)
    return (_whole(recorded), sites.address, sites.is_return) if is_sure else None


def _best_reading(file: ObjectFile, sites: Sites) -> _Reading | None:
    """The reading under which most callers follow a call; else, of those under which most offsets
    lie in code, the one under which the leaves start instructions.
    """
    by_file_offset = ((s.offset - s.address) & LAST for s in file.code_segments if file.has_code)
    by_image_start = ((-segment.address) & LAST for segment in file.segments[:1])
    fits = {
        bias: int(in_code(file, sites.address - np.uint64(bias)).sum())
        for bias in (0, *by_file_offset, *by_image_start)
    }
    biases = sorted((b for b in fits if 2 * fits[b] > len(sites)), key=lambda bias: -fits[bias])
    if not biases:
        return None
    readings = [_reading(file, sites, bias, step) for bias in biases for step in (0, 1)]
    best = max(readings, key=lambda reading: int(reading.follows_call.sum()))
    if 2 * best.follows_call.sum() > sites.is_return.sum():
        return best
    tied = [bias for bias in biases if fits[bias] == fits[biases[0]]]
    if len(tied) > 1:
        tied = [bias for bias in tied if _leaves_start_instructions(file, sites, bias)] or tied[:1]
    return _reading(file, sites, tied[0], 0)._replace(is_guess=len(tied) > 1)


def _fits(file: ObjectFile, sites: Sites) -> bool:
    reading = _best_reading(file, sites)
    return reading is not None and _leaves_start_instructions(file, sites, reading.bias)


def _leaves_start_instructions(file: ObjectFile, sites: Sites, bias: int) -> bool:
    leaves: U64 = sites.address[~sites.is_return] - np.uint64(bias)
    return not Instructions.of(file, ascending(leaves)).misses


def _reading(file: ObjectFile, sites: Sites, bias: int, step: int) -> _Reading:
    follows = follows_call(file, sites.address - np.uint64(bias) + np.uint64(step))
    return _Reading(bias, step, sites.is_return & (False if follows is None else follows))


def _function_starts(file: ObjectFile, recorded: RecordedFile, finder: FileFinder) -> U64:
    """A tracer prints a function's start, and not a return address, for its callers too."""
    files = filter(None, (file, finder.debug_file(file, recorded)))
    starts = (table.start for one in files for table in one.functions())
    return np.concatenate([np.empty(0, np.uint64), *starts])


def _whole(file: RecordedFile) -> Mapping:
    return Mapping(0, 0, 0, LAST, file, bias=0)
