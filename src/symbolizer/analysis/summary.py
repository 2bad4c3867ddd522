"""How much of a recording has names, in one line."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.columns.ids import add_up
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import Resolved
from symbolizer.model.status import STATUSES, Status, Trust


@dataclass(frozen=True, slots=True)
class Coverage:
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
    profile = resolved.profile
    return profile.stacks.weigh(_stack_counts(profile), len(profile.sites))


def site_samples(resolved: Resolved) -> U64:
    """For each site, how many samples have their own address there."""
    profile, stacks = resolved.profile, resolved.profile.stacks
    filled = np.flatnonzero(stacks.lengths)
    leaves = stacks.items[stacks.starts[filled]]
    return add_up(leaves, _stack_counts(profile)[filled], len(profile.sites))


def _stack_counts(profile: Profile) -> U64:
    return add_up(profile.samples.stack, profile.samples.counts, len(profile.stacks))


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
