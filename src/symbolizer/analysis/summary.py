"""How much of a recording has names, in one line."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.columns.ids import add_up
from symbolizer.model.printable import printable
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.resolved import Resolved
from symbolizer.model.status import STATUSES, Status


class Coverage(NamedTuple):
    frames: Counter[Status]
    cut_stacks: int = 0
    withheld: Sequence[Attempt] = ()
    """The files of the `unverified` frames; the one with the most frames is first."""

    @property
    def named_share(self) -> float:
        return self.frames[Status.OK] / self.frames.total() if self.frames.total() else 1.0

    def line(self) -> str | None:
        """What a user should know before trusting the names; None if all is well."""
        total, notes = self.frames.total(), []
        causes = [f"{s} {n:,}" for s, n in self.frames.most_common() if n and s is not Status.OK]
        if causes:
            unnamed = total - self.frames[Status.OK]
            notes.append(f"{unnamed:,} of {total:,} frames are unnamed ({', '.join(causes)})")
        if self.withheld:
            notes.append(_how_to_accept(self.withheld))
        if self.cut_stacks:
            notes.append(
                f"{self.cut_stacks:,} stack{' is' if self.cut_stacks == 1 else 's are'} cut"
            )
        return "; ".join(notes) or None


def _how_to_accept(withheld: Sequence[Attempt]) -> str:
    others = len({attempt.place for attempt in withheld}) - 1
    files = printable(withheld[0].place) + (f" and {others:,} more" if others else "")
    if withheld[0].reason is Reason.WITHHELD:
        return f"--strict withholds {files}"
    return f"if you know {files} to be what ran, pass --assume"


def site_samples(resolved: Resolved) -> U64:
    """For each site, how many samples have their own address there."""
    profile, samples = resolved.profile, resolved.profile.samples
    return profile.stacks.leading(samples.stack, samples.counts, len(profile.sites))


def coverage(resolved: Resolved) -> Coverage:
    locations, cut = resolved.locations, resolved.profile.samples.cut
    frames, status = resolved.profile.site_frames.copy(), locations.status[resolved.site_location]
    if resolved.profile.format != "address-space":  # whose owner may have left out a mapping
        # In code without frame pointers, the kernel records data as callers. They are no frames.
        is_unmapped = (resolved.site_region == 0) & (status == STATUSES.index(Status.UNMAPPED))
        frames[is_unmapped & resolved.profile.sites.is_return] = 0
    sums = add_up(status, frames, len(STATUSES)).tolist()
    counts = Counter(dict(zip(STATUSES, sums, strict=True)))
    cut_stacks = 0 if cut is None else int(resolved.profile.samples.counts[cut > 0].sum())
    if not counts[Status.UNVERIFIED]:
        return Coverage(counts, cut_stacks)
    is_withheld = status == STATUSES.index(Status.UNVERIFIED)
    region_module = np.array([region.module for region in resolved.regions], np.uint32)
    by_module = np.bincount(region_module[resolved.site_region], frames * is_withheld)
    busiest = np.argsort(-by_module, kind="stable")[: np.count_nonzero(by_module)]
    tried = (attempt for module in busiest.tolist() for attempt in resolved.modules[module].tried)
    withheld = [one for one in tried if one.reason in (Reason.UNVERIFIED, Reason.WITHHELD)]
    return Coverage(counts, cut_stacks, withheld)
