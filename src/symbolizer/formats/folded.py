"""Folded stacks, as the FlameGraph scripts and many profilers write them: `root;...;leaf COUNT`.

A frame may be `FILE+0xOFFSET`, and producers disagree on what that means. The offset is a link-time
address or a file offset, and a caller's is its return address or one less. Each reading is checked
against the file.
"""

import os
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U32, U64, Indexes, Mask
from symbolizer.columns.ids import ascending, groups
from symbolizer.columns.strings import LONGEST_NAME, Strings
from symbolizer.errors import FileError, FormatError
from symbolizer.formats import UnknownFormat
from symbolizer.formats.input import Input, check_total
from symbolizer.formats.placing_files import contradicted, in_code, unreadable
from symbolizer.formats.text_input import scan_text
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.names import Names
from symbolizer.model.object_file import FileFinder, ObjectFile
from symbolizer.model.profile import NO_HOOKS, Event, FormatHooks, Profile, Samples, Sites
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.status import Status
from symbolizer.modules.calls import follows_call
from symbolizer.modules.instructions import Instructions
from symbolizer.native.scan import FOLDED_OFFSET, FOLDED_UNKNOWN, FoldedScan

MOST_FILES = 1 << 16
_SURELY_A_FILE = re.compile(r"\.{0,2}/[^`!:]*|[^\s(]*\.so(\.\d+)*")
_PERHAPS_A_FILE = re.compile(r"[\w./+-]+")
_HEADERS_SIZE = 0x100
"""No program has code this close to its start, whereas most offsets into a function are smaller."""
_GUESSED = "the offsets fit both as link-time addresses, which --assume takes, and as file offsets"


def read(source: Input) -> Profile:
    scan = FoldedScan()
    warnings = scan_text(source, scan)
    scanned, frames = scan.recorder.finish(), scan.frames()
    samples, sites = Samples.of_scan(scanned), Sites.of_scan(scanned)
    if not len(samples):
        raise UnknownFormat("not a recording: no line ends in a count, as folded stacks do")
    if frames.texts.sizes.max(initial=0) > LONGEST_NAME:
        raise FormatError(f"a frame is longer than the limit of {LONGEST_NAME:,} bytes")
    check_total(samples.period)
    if scan.rounded:
        warnings.append(f"{scan.rounded:,} of its counts had fractions, and were rounded")
    frame = sites.address.astype(np.uint32)
    records = frames.records[frame]
    sites = replace(
        sites,
        address=records["address"].copy(),
        pinned=np.full(len(sites), NONE, np.uint32),
        name=np.where(records["kind"] == FOLDED_UNKNOWN, 0, frame + np.uint32(1)),
    )
    rows = np.flatnonzero(records["kind"] == FOLDED_OFFSET)
    return Profile(
        path=source.path,
        format="folded",
        events=[Event("samples", has_chains=True)],
        samples=replace(samples, count=samples.period).take(samples.period > 0),
        stacks=scanned.stacks,
        sites=sites,
        comms=["[unknown]"],
        recorded_names=Names.of_functions(frames.texts),
        hooks=_Offsets(rows, records["base"][rows], frames.bases) if len(rows) else NO_HOOKS,
        warnings=warnings,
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
