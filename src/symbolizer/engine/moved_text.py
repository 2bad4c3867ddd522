"""Text that a process had moved to huge pages before the recording began."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeGuard

import numpy as np

from symbolizer.engine.evidence import evidence_by_module
from symbolizer.engine.layers import Placed
from symbolizer.engine.regions import NOWHERE
from symbolizer.model.changes import Change, Kind, Mapping, RecordedFile
from symbolizer.model.object_file import FileFinder
from symbolizer.model.profile import Profile
from symbolizer.model.provenance import Candidate, Origin
from symbolizer.model.resolved import Region
from symbolizer.model.status import PROVEN
from symbolizer.modules.policy import judge

_HUGE_PAGE = 2 << 20


def with_replaced_text(profile: Profile, finder: FileFinder) -> Iterator[Change]:
    """The changes, with the file's mapping that each such move replaced put in before it."""
    if not any(map(_may_be_huge_pages, profile.changes)):
        yield from profile.changes
        return
    files = [c for c in profile.changes if isinstance(c, Mapping) and c.file.kind is Kind.FILE]
    ending = {(one.time, one.pid, one.end): one for one in files}
    starting = {(one.time, one.pid, one.start): one for one in files}
    is_proven: dict[Mapping, bool] = {}
    for change in profile.changes:
        if _may_be_huge_pages(change):
            before = ending.get((change.time, change.pid, change.start))
            after = starting.get((change.time, change.pid, change.end))
            for whole in _wholes(before, change, after):
                # The workers of a server share their text, and need not each have many samples.
                if not is_proven.get(shared := replace(whole, pid=0)):
                    is_proven[shared] = _code_proves(profile, change, whole, finder)
                if is_proven[shared]:
                    yield whole
                    break
        yield change


def _may_be_huge_pages(change: Change) -> TypeGuard[Mapping]:
    if not isinstance(change, Mapping) or change.file.kind is not Kind.ANONYMOUS:
        return False
    return change.start % _HUGE_PAGE == change.end % _HUGE_PAGE == 0


def _wholes(before: Mapping | None, gap: Mapping, after: Mapping | None) -> Iterator[Mapping]:
    """What the loader may have mapped, if the gap was part of a neighbour."""
    if after and after.offset >= gap.end - gap.start:
        after = replace(after, start=gap.start, offset=after.offset - (gap.end - gap.start))
    else:
        after = None
    if before and after and before.file == after.file:
        if before.start - before.offset == after.start - after.offset:
            yield replace(before, end=after.end)
        return
    if before:
        yield replace(before, end=gap.end)
    if after:
        yield after


def _code_proves(profile: Profile, gap: Mapping, whole: Mapping, finder: FileFinder) -> bool:
    """By the addresses in the gap alone. A build-id says nothing of what lies there now."""
    sites = profile.sites
    inside = (sites.pid == gap.pid) & (sites.address >= gap.start) & (sites.address < gap.end)
    if not inside.any() or isinstance(file := finder.find(whole.file), RecordedFile):
        return False
    nothing = np.zeros(len(sites), np.uint32)
    placed = Placed(
        address=sites.address,
        region=inside.astype(np.uint32),
        announced=nothing,
        jit=nothing,
        translated=nothing.astype(bool),
    )
    regions = [Region(0, NOWHERE), Region(1, replace(whole, file=RecordedFile(gap.file.path)))]
    evidence = evidence_by_module(profile, placed, regions)[1]
    return judge(file, Candidate(file.path, Origin.NAMESAKE), evidence).trust in PROVEN
