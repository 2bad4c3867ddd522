"""Gives each site of a profile one meaning.

Most addresses mean the same throughout a recording and are placed once. Only those whose meaning
changed while they were being sampled are placed sample by sample, and split into several sites.
"""

from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Mask
from symbolizer.columns.ids import highest
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackBuilder, StackTree
from symbolizer.columns.strings import distinct_rows
from symbolizer.engine.layers import Layers, Placed
from symbolizer.model.profile import Profile, Sites

_FRAMES_AT_ONCE = 1 << 21


def place_sites(profile: Profile, layers: Layers) -> tuple[Profile, Placed]:
    """The profile, with its changing sites split, and where each site lies."""
    # The lowest value is the complement of the highest complement.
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
    # A version is a site with one of its places. The old sites are the first versions.
    origins, places, sample_versions = [np.arange(len(sites), dtype=np.uint32)], [placed], []
    for rows in np.split(affected, np.searchsorted(np.cumsum(depths[affected]), limits)):
        frames = changing_tree.rows(changing_stack[rows])
        times = np.repeat(samples.clock[rows], frames.lengths)
        found = _place(layers, sites.take(frames.items), times)
        firsts, ids = distinct_rows(frames.items, *found)
        sample_versions.append(replace(frames, items=ids + np.uint32(sum(map(len, origins)))))
        origins.append(frames.items[firsts])
        places.append(found.take(firsts))
    origin = np.concatenate(origins)
    placed = Placed._make(np.concatenate(column) for column in zip(*places, strict=True))
    kept, site_of_version = distinct_rows(origin, *placed)
    versions = Ragged.concatenate(sample_versions)
    new_sites = replace(versions, items=site_of_version[versions.items])

    builder, stack = StackBuilder(), np.empty_like(samples.stack)
    stack[depths == 0] = builder.add(stacks, samples.stack[depths == 0])
    variants, variant = _variants(stacks, samples.stack[affected], changing, new_sites)
    stack[affected] = builder.add_rows(variants)[variant]
    samples, sites = replace(samples, stack=stack), sites.take(origin[kept])
    split = replace(profile, samples=samples, stacks=builder.finish(), sites=sites)
    return split, placed.take(kept)


def _variants(
    tree: StackTree, stacks: U32, changing: Mask, new_sites: Ragged
) -> tuple[Ragged, U32]:
    """The distinct stacks once each has its new sites for its changing ones; and which each is."""
    firsts, variant = distinct_rows(stacks, new_sites.numbers())
    variants = tree.rows(stacks[firsts])
    variants.items[changing[variants.items]] = new_sites.take(firsts).items
    return variants, variant
