"""Gives each site of a profile one meaning.

Most addresses mean the same throughout a recording and are placed once. Only those whose meaning
changed while they were being sampled are placed sample by sample, and split into several sites.
"""

from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import LAST, U64, Mask
from symbolizer.columns.ids import renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import distinct_rows
from symbolizer.engine.layers import Layers, Placed
from symbolizer.model.profile import Profile, Sites

_FRAMES_AT_ONCE = 1 << 21


def place_sites(profile: Profile, layers: Layers) -> tuple[Profile, Placed]:
    """The profile, with its changing sites split, and where each site lies."""
    samples, stacks = profile.samples, profile.stacks
    first, last = np.full(len(stacks), LAST, np.uint64), np.zeros(len(stacks), np.uint64)
    np.minimum.at(first, samples.stack, samples.clock)
    np.maximum.at(last, samples.stack, samples.clock)
    first, last = stacks.spread(first, last, len(profile.sites))
    steady_until = np.full(len(first), LAST, np.uint64)
    placed = _place(layers, profile.sites, first, steady_until)
    changing = steady_until < last
    return _split(profile, layers, placed, changing) if changing.any() else (profile, placed)


def _place(layers: Layers, sites: Sites, times: U64, steady_until: U64 | None = None) -> Placed:
    addresses = sites.address - sites.is_return
    return layers.place(sites.pid, addresses, times, sites.pinned, steady_until)


def _split(
    profile: Profile, layers: Layers, placed: Placed, changing: Mask
) -> tuple[Profile, Placed]:
    samples, stacks, sites = profile.samples, profile.stacks, profile.sites
    # Each stack's changing sites alone: placing those is all that a sample needs.
    changing_sites = stacks.compose(
        Ragged.of_lengths(changing.view(np.uint8), np.flatnonzero(changing))
    )
    depths = changing_sites.lengths[samples.stack]
    affected = np.flatnonzero(depths)
    limits = np.arange(_FRAMES_AT_ONCE, int(depths.sum()), _FRAMES_AT_ONCE)
    origins, places, versions = [np.arange(len(sites), dtype=np.uint32)], [placed], []
    for rows in np.split(affected, np.searchsorted(np.cumsum(depths[affected]), limits)):
        frames = changing_sites.take(samples.stack[rows])
        times = np.repeat(samples.clock[rows], frames.lengths)
        found = _place(layers, sites.take(frames.items), times)
        firsts, ids = distinct_rows(frames.items, *found)
        versions.append(replace(frames, items=ids + np.uint32(sum(map(len, origins)))))
        origins.append(frames.items[firsts])
        places.append(found.take(firsts))
    origin, placed = (
        np.concatenate(origins),
        Placed._make(map(np.concatenate, zip(*places, strict=True))),
    )
    kept, site_ids = distinct_rows(origin, *placed)  # the old sites keep their numbers
    chosen = Ragged.concatenate(versions)
    chosen = replace(chosen, items=site_ids[chosen.items])
    firsts, variant = distinct_rows(samples.stack[affected], chosen.numbers())
    variants = stacks.take(samples.stack[affected[firsts]])
    variants.items[changing[variants.items]] = chosen.take(firsts).items
    stack = samples.stack.copy()
    stack[affected] = variant + np.uint32(len(stacks))
    used, stack = renumber(stack, len(stacks) + len(variants))
    unchanged = stacks.take(used[used < len(stacks)])
    split = replace(
        profile,
        samples=replace(samples, stack=stack),
        stacks=Ragged.concatenate([unchanged, variants]),
        sites=sites.take(origin[kept]),
    )
    return split, placed.take(kept)
