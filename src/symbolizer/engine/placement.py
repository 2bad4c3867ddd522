"""Gives each site of a profile one meaning.

Most addresses mean the same throughout a recording and are placed once. Only those whose meaning
changed while they were being sampled are placed sample by sample, and split into several sites.
"""

from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import LAST, U64, Mask
from symbolizer.columns.ids import highest
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackBuilder
from symbolizer.columns.strings import distinct_rows
from symbolizer.engine.layers import Layers, Placed
from symbolizer.model.profile import Profile, Sites

_FRAMES_AT_ONCE = 1 << 21


def place_sites(profile: Profile, layers: Layers) -> tuple[Profile, Placed]:
    """The profile, with its changing sites split, and where each site lies."""
    first = ~_highest_of_samples(profile, ~profile.samples.clock)
    last = _highest_of_samples(profile, profile.samples.clock)
    steady_until = np.full(len(first), LAST, np.uint64)
    placed = _place(layers, profile.sites, first, steady_until)
    changing = steady_until < last
    return _split(profile, layers, placed, changing) if changing.any() else (profile, placed)


def _highest_of_samples(profile: Profile, sample_values: U64) -> U64:
    """For each site, the highest value of the samples whose stacks hold it."""
    node_values = profile.stacks.highest(profile.samples.stack, sample_values)
    return highest(profile.stacks.site[1:], node_values[1:], len(profile.sites))


def _place(layers: Layers, sites: Sites, times: U64, steady_until: U64 | None = None) -> Placed:
    addresses = sites.address - sites.is_return
    return layers.place(sites.pid, addresses, times, sites.pinned, steady_until)


def _split(
    profile: Profile, layers: Layers, placed: Placed, changing: Mask
) -> tuple[Profile, Placed]:
    samples, stacks, sites = profile.samples, profile.stacks, profile.sites
    # Each stack's changing sites alone: placing those is all that a sample needs.
    changing_tree, changing_stack = stacks.take(samples.stack, Ragged.where(changing))
    depths = changing_tree.lengths[changing_stack]
    affected = np.flatnonzero(depths)
    limits = np.arange(_FRAMES_AT_ONCE, int(depths.sum()), _FRAMES_AT_ONCE)
    origins, places, versions = [np.arange(len(sites), dtype=np.uint32)], [placed], []
    for rows in np.split(affected, np.searchsorted(np.cumsum(depths[affected]), limits)):
        frames = changing_tree.rows(changing_stack[rows])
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
    variants = stacks.rows(samples.stack[affected[firsts]])
    variants.items[changing[variants.items]] = chosen.take(firsts).items
    builder, stack = StackBuilder(), np.empty_like(samples.stack)
    stack[depths == 0] = builder.add(stacks, samples.stack[depths == 0])
    stack[affected] = builder.add_rows(variants)[variant]
    split = replace(
        profile,
        samples=replace(samples, stack=stack),
        stacks=builder.finish(),
        sites=sites.take(origin[kept]),
    )
    return split, placed.take(kept)
