"""Turns registers and stack bytes into stacks, for a recording or for a single thread."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import NONE, U32, Mask
from symbolizer.columns.ids import renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.splice import insert_callers, join_chains
from symbolizer.columns.strings import distinct_rows
from symbolizer.errors import blame
from symbolizer.model.profile import Profile, Sites
from symbolizer.model.stack_copies import Cut, Unwound
from symbolizer.native.captures import Captures
from symbolizer.native.recorder import SITE_LINK, Scanned
from symbolizer.native.timeline import Timeline
from symbolizer.native.unwinder import Code, Unwinder

_INFERRED = (
    "{:,} precise samples fell on a `ret`, and have the caller of other samples in the same frame; "
    "its line may be that of another call"
)


class CodeFinder(NamedTuple):
    layers: Sequence[Timeline]
    code_of: Callable[..., Code]
    """Is given the value that each layer has at an address."""


def unwind_capture(capture: Captures, finder: CodeFinder, time: int) -> Unwound:
    unwinder = Unwinder(*finder, np.zeros(1, np.int32), np.array([time], np.uint64))
    unwinder.unwind(capture)
    scanned, cut = unwinder.recorder.finish(), Cut(unwinder.cuts.item())
    frames = Sites.of_scan(scanned).take(scanned.stacks[unwinder.stacks.item()])
    unmapped_address = unwinder.last_address if cut is Cut.UNMAPPED else None
    return Unwound(frames.address, frames.is_return, cut, unmapped_address)


def unwind_profile(profile: Profile, finder: CodeFinder, highest: int) -> Profile:
    """The profile with its user stacks unwound. `highest` is the highest address of a process."""
    assert profile.stack_copies is not None
    samples = profile.samples
    unwinder = Unwinder(*finder, samples.pid, samples.clock, highest)
    with blame(profile.path):
        for captures in profile.stack_copies.captures():
            unwinder.unwind(captures)
    if inferred := unwinder.settle():
        profile = replace(profile, warnings=(*profile.warnings, _INFERRED.format(inferred)))
    sites, numbers, user_stacks = _with_sites_after(profile.sites, unwinder.recorder.finish())
    stacks, rows, cuts = profile.stacks, samples.stack, None
    if (unwinder.link_callers != NONE).any():
        sites, callers = _with_link_sites(sites, numbers, unwinder.link_callers)
        stacks, rows = insert_callers(stacks, rows, callers, sites.pid >= 0, sites.address)
    if len(user_stacks):
        cuts = unwinder.cuts
        user_rows = np.where(cuts == Cut.UNSUPPORTED, np.uint32(NONE), unwinder.stacks)
        stacks, rows = join_chains(stacks, rows, user_stacks, user_rows, sites.pid >= 0)
    del user_stacks  # as large as the result
    samples = replace(samples, stack=rows, cut=cuts)
    profile = replace(profile, samples=samples, sites=sites, stack_copies=None)
    return _with_stacks(profile, stacks)[0]


def cut_after(profile: Profile, refused: Mask) -> tuple[Profile, U32]:
    """Take back the callers that were found through a file that may not be the recorded one.

    `refused` has a row for each site. Also returns the old number of each site that is left.
    """
    samples, stacks = profile.samples, profile.stacks
    is_refused = (refused & ~profile.sites.in_kernel)[stacks.items]
    kept = np.ones(len(is_refused), bool)
    if samples.cut is not None:
        # An unwound stack ends at its first frame in such a file.
        before = np.concatenate([np.zeros(1, np.int64), np.cumsum(is_refused)])
        at_start = before[stacks.starts]
        kept = before[:-1] == np.repeat(at_start[:-1], stacks.lengths)
        is_cut = (at_start[1:] > at_start[:-1])[samples.stack] & (samples.cut != Cut.UNSUPPORTED)
        samples = replace(samples, cut=np.where(is_cut, np.uint8(Cut.MISSING_FILE), samples.cut))
    is_from_link = (profile.sites.flags & SITE_LINK != 0)[stacks.items]
    kept[1:] &= ~(is_from_link[1:] & is_refused[:-1])
    stacks, rows = stacks.keeping(kept).distinct()
    samples = replace(samples, stack=rows[samples.stack])
    return _with_stacks(replace(profile, samples=samples), stacks)


def _with_link_sites(sites: Sites, numbers: U32, link_callers: U32) -> tuple[Sites, U32]:
    """With sites of their own for the callers from link registers; and each sample's caller."""
    rows = np.flatnonzero(link_callers != NONE)
    used, places = renumber(numbers[link_callers[rows]], len(sites))
    extended = sites.take(np.append(np.arange(len(sites)), used))
    extended.flags[len(sites) :] |= SITE_LINK
    callers = link_callers.copy()
    callers[rows] = places + len(sites)
    return extended, callers


def _with_stacks(profile: Profile, stacks: Ragged) -> tuple[Profile, U32]:
    """With these stacks, and only the sites in them, whose old numbers come second."""
    used, items = renumber(stacks.items, len(profile.sites))
    stacks = replace(stacks, items=items)
    return replace(profile, stacks=stacks, sites=profile.sites.take(used)), used


def _with_sites_after(old: Sites, scanned: Scanned) -> tuple[Sites, U32, Ragged]:
    """One table of sites, in which the old keep their numbers.

    Also returns the number there of each scanned site, and the scanned stacks over it.
    """
    new = Sites.of_scan(scanned)
    sites = Sites(
        np.append(old.address, new.address),
        np.append(old.pid, new.pid),
        np.append(old.flags, new.flags),
    )
    firsts, numbers = distinct_rows(sites.address, sites.pid, sites.flags)
    numbers = numbers[len(old) :]
    return sites.take(firsts), numbers, replace(scanned.stacks, items=numbers[scanned.stacks.items])
