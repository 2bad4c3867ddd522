"""The counted stacks that bpftrace prints for a map, and bcc's tools by default.

Their frames have names, except with bpftrace's `ustack(build_id)`, which gives file offsets.
"""

import re
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, U32, Records
from symbolizer.columns.ids import renumber
from symbolizer.columns.numbering import Numbering
from symbolizer.columns.strings import LONGEST_NAME, Strings
from symbolizer.errors import FormatError
from symbolizer.formats import UnknownFormat
from symbolizer.formats.input import Input, check_total
from symbolizer.formats.text_input import scan_text
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.names import Names
from symbolizer.model.profile import Event, Profile, Samples, Sites
from symbolizer.model.provenance import Attempt
from symbolizer.model.status import Status
from symbolizer.native.counted_scan import CountedScan

MOST_FILES = 1 << 16
_TIMES_WAITS = re.compile(rb"Tracing (off-CPU|blocked) time \(us\)")
_WAITS = Event("off-cpu", "microseconds", has_chains=True, weighs_by_period=True)


def read(source: Input) -> Profile:
    scan = CountedScan()
    warnings = scan_text(source, scan)
    scanned, tables = scan.recorder.finish(), scan.tables()
    if tables.names.sizes.max(initial=0) > LONGEST_NAME:
        raise FormatError(f"a frame is longer than the limit of {LONGEST_NAME:,} bytes")
    if max(len(tables.modules), len(tables.maps)) > MOST_FILES:
        raise FormatError(f"it has more files or maps than the limit of {MOST_FILES:,}")
    comms: Numbering[str] = Numbering()
    comm_of_key = comms.numbers(map(_comm, tables.keys.decoded()))
    samples = replace(Samples.of_scan(scanned), comm=comm_of_key[scanned.samples["tag"]])
    # A script may print other maps too, whose keys hold no stacks.
    has_stacks = np.isin(samples.event, samples.event[samples.stack != 0])
    samples = samples.take(has_stacks & (samples.period > 0))
    if not len(samples):
        raise UnknownFormat("not a recording: none of its stacks has a count")
    check_total(samples.period)

    maps, event = renumber(samples.event, len(tables.maps))
    if _TIMES_WAITS.search(source.head):  # offcputime gives each thread's id
        events = [_WAITS] * len(maps)
        samples = replace(samples, event=event, pid=samples.tid, tid=samples.pid)
    else:
        names = (name.removeprefix("@") for name in tables.maps.take(maps).decoded())
        events = [Event(name or "samples", has_chains=True) for name in names]
        samples = replace(samples, event=event, count=samples.period)

    sites = Sites.of_scan(scanned)
    frames = tables.frames[sites.address.astype(np.uint32)]
    pinned, site_mapping = _mappings(frames, tables.modules)
    has_name = tables.names.sizes[frames["name"]] > 0
    name = np.where(has_name, frames["name"] + np.uint32(1), 0)
    return Profile(
        path=source.path,
        format="bpftrace" if tables.maps.sizes.any() else "bcc",
        events=events,
        samples=samples,
        stacks=scanned.stacks,
        sites=replace(sites, address=frames["address"].copy(), pinned=site_mapping, name=name),
        comms=comms.items,
        pinned=pinned,
        recorded_names=Names.of_functions(tables.names),
        warnings=warnings,
    )


def _comm(key: str) -> str:
    """The words of a key. Nothing tells whether a number in it is a pid."""
    parts = (part.strip() for part in key.split(","))
    return ", ".join(part for part in parts if part and not part.isdigit()) or "[unknown]"


def _mappings(frames: Records, modules: Strings) -> tuple[list[Mapping], U32]:
    """A mapping for each module, and each frame's. File offsets stand for run-time addresses."""
    is_build_id = np.zeros(len(modules), bool)
    is_build_id[frames["module"]] = frames["has_build_id"]
    mappings = []
    for number, module in enumerate(modules.decoded()):
        if is_build_id[number]:  # the kernel pads a short id with zeros
            file = RecordedFile("", build_id=bytes.fromhex(module), padded_id=True)
        else:
            unplaced = Attempt(module, "the text does not say where it was loaded")
            file = RecordedFile(module).refused(Status.UNMAPPED, unplaced)
        mappings.append(Mapping(0, 0, 0, LAST, file))
    has_module = modules.sizes[frames["module"]] > 0
    return mappings, np.where(has_module, frames["module"], np.uint32(NONE))
