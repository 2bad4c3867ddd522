"""How much of a recording has names, in one line."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.columns.ids import add_up
from symbolizer.model.resolved import Resolved
from symbolizer.model.status import STATUSES, Status, Trust


class Coverage(NamedTuple):
    frames: Counter[Status]
    assumed: int
    """Named frames whose file could not be verified."""
    cut_stacks: int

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
        if self.assumed:
            notes.append(
                f"{self.assumed:,} of {total:,} frames are named from assumed, unverified files"
            )
        if self.cut_stacks:
            notes.append(
                f"{self.cut_stacks:,} stack{' is' if self.cut_stacks == 1 else 's are'} cut"
            )
        return "; ".join(notes) or None


def site_frames(resolved: Resolved) -> U64:
    """For each site, how many frames of all samples it is."""
    profile, samples = resolved.profile, resolved.profile.samples
    totals = profile.stacks.totals(samples.stack, samples.counts)
    return add_up(profile.stacks.site[1:], totals[1:], len(profile.sites))


def site_samples(resolved: Resolved) -> U64:
    """For each site, how many samples have their own address there."""
    profile, samples = resolved.profile, resolved.profile.samples
    return profile.stacks.leading(samples.stack, samples.counts, len(profile.sites))


def coverage(resolved: Resolved) -> Coverage:
    locations, cut = resolved.locations, resolved.profile.samples.cut
    frames, status = site_frames(resolved), locations.status[resolved.site_location]
    counts = Counter({s: int(frames[status == i].sum()) for i, s in enumerate(STATUSES)})
    assumed = np.array([part.trust is Trust.ASSUMED for part in locations.parts], bool)
    doubtful = assumed[locations.part[resolved.site_location]] & (
        status == STATUSES.index(Status.OK)
    )
    cut_stacks = 0 if cut is None else int(resolved.profile.samples.counts[cut > 0].sum())
    return Coverage(counts, int(frames[doubtful].sum()), cut_stacks)
