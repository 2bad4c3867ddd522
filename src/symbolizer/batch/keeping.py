"""Tells whether writing an output again would lose names, of which it may be the only copy."""

from collections import Counter
from pathlib import Path

import numpy as np
import xxhash

from symbolizer.analysis.module_names import JIT_FILE
from symbolizer.analysis.summary import site_frames
from symbolizer.columns.ids import add_up
from symbolizer.columns.strings import distinct_rows
from symbolizer.errors import blame
from symbolizer.files import is_regular, open_regular
from symbolizer.formats.receipts import NamedFrames, Naming
from symbolizer.model.resolved import ModuleRecord, Resolved
from symbolizer.model.status import STATUSES, Status, Trust
from symbolizer.modules.policy import is_withheld
from symbolizer.settings import Settings

_CHUNK = 1 << 20
_LINES = "lines in "


def naming_of(resolved: Resolved, recording: Path) -> Naming:
    """How many frames of each recorded file have names and lines, and on what trust."""
    locations, location = resolved.locations, resolved.site_location
    chains = locations.names.chains
    has_line = chains.keeping(locations.names.line[chains.items] > 0).lengths[location] > 0
    has_name = locations.status[location] == STATUSES.index(Status.OK)
    module = np.array([region.module for region in resolved.regions])[resolved.site_region]
    firsts, group = distinct_rows(module, locations.part[location], has_name, has_line)
    sums = add_up(group, site_frames(resolved), len(firsts))

    totals, named = Counter[str](), Counter[tuple[str, str, str]]()
    for site, frames in zip(firsts.tolist(), sums.tolist(), strict=True):
        file = _title(resolved.modules[module[site]])
        trust = locations.parts[locations.part[location[site]]].trust or ""
        totals[file] += frames
        if has_name[site]:
            named["names in ", file, trust] += frames
        if has_line[site]:
            named[_LINES, file, trust] += frames
    return Naming(
        content=_content_digest(recording),
        named=[
            NamedFrames(what + file, trust, frames, totals[file])
            for (what, file, trust), frames in named.items()
        ],
    )


def lost_names(before: Naming, now: Naming, settings: Settings, *, lines: bool) -> list[str]:
    """What one recording had proven and now lacks, as in `names in /bin/app`."""
    if not before.content or before.content != now.content:
        return []
    proven, named = Counter[str](), Counter[str]()
    for one in before.named:
        is_proven = one.trust and one.trust != Trust.ASSUMED
        is_wanted = lines or not one.subject.startswith(_LINES)
        if is_proven and is_wanted and not is_withheld(Trust(one.trust), settings):
            proven[one.subject] += one.frames
    for one in now.named:
        named[one.subject] += one.frames
    old_totals, totals = ({one.subject: one.total for one in side.named} for side in (before, now))
    # Stacks that unwind differently move the count or the share. Lost names lower both.
    return [
        subject
        for subject, frames in proven.items()
        if named[subject] < frames
        and named[subject] * old_totals[subject] < frames * totals.get(subject, 1)
    ]


def why_kept(losses: list[str]) -> str:
    more = f" and {len(losses) - 1:,} more" if losses[1:] else ""
    return f"it is kept, as it has {losses[0]}{more} that are missing now; --force replaces it"


def _title(module: ModuleRecord) -> str:
    path = module.recorded.path
    if JIT_FILE.search(path):  # `perf inject` makes thousands
        return "generated code"
    return path or (module.recorded.build_id or b"").hex()


def _content_digest(recording: Path) -> str:
    """Empty for a pipe, which cannot be read again."""
    path = recording / "data" if recording.is_dir() else recording
    if not is_regular(path):
        return ""
    state = xxhash.xxh3_128()
    with open_regular(path) as stream, blame(path):
        while chunk := stream.read(_CHUNK):
            state.update(chunk)
    return state.hexdigest()
