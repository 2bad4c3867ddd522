"""Folded stacks, as the FlameGraph scripts and many profilers write them: `root;...;leaf COUNT`."""

from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import NONE
from symbolizer.columns.strings import LONGEST_NAME
from symbolizer.errors import FormatError
from symbolizer.formats import UnknownFormat
from symbolizer.formats.folded.offsets import Offsets
from symbolizer.formats.input import Input
from symbolizer.formats.text_input import scan_text
from symbolizer.model.names import Names
from symbolizer.model.profile import NO_HOOKS, Event, Profile, Samples, Sites
from symbolizer.native.folded_scan import FOLDED_OFFSET, FOLDED_UNKNOWN, FoldedScan


def read(source: Input) -> Profile:
    scan = FoldedScan()
    warnings = scan_text(source, scan)
    scanned, frames = scan.recorder.finish(), scan.frames()
    samples, sites = Samples.of_scan(scanned), Sites.of_scan(scanned)
    if not len(samples):
        raise UnknownFormat("not a recording: no line ends in a count, as folded stacks do")
    if frames.texts.sizes.max(initial=0) > LONGEST_NAME:
        raise FormatError(f"a frame is longer than the limit of {LONGEST_NAME:,} bytes")
    if samples.period.sum(dtype=float) >= 2.0**63:
        raise FormatError("damaged: its counts add up to more than 63 bits hold")
    if scan.rounded:
        warnings.append(f"{scan.rounded:,} of its counts had fractions, and were rounded")
    frame = sites.address.astype(np.uint32)
    records = frames.records[frame]
    sites = replace(
        sites,
        address=records["address"].copy(),
        pinned=np.full(len(sites), NONE, np.uint32),
        name=(frame + np.uint32(1)) * (records["kind"] != FOLDED_UNKNOWN),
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
        hooks=Offsets(rows, records["base"][rows], frames.bases) if len(rows) else NO_HOOKS,
        warnings=warnings,
    )
