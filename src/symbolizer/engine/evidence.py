"""Sorts what a profile sampled by module, as the evidence that each one's file is judged by."""

from functools import cache, partial

import numpy as np

from symbolizer.columns.arrays import U32, Indexes, Mask
from symbolizer.columns.ids import is_among
from symbolizer.model.changes import Mapping
from symbolizer.model.profile import Profile
from symbolizer.modules.evidence import Evidence


def evidence_by_module(
    profile: Profile,
    mappings: dict[int, list[Mapping]],
    site_module: U32,
    site_mapping: U32,
    is_translated: Mask,
) -> dict[int, Evidence]:
    """For each module in `mappings`. `site_mapping` is a place among its own module's mappings."""
    sites, used = profile.sites, sorted(mappings)
    # The origin of translated code is the start of a block, which follows no call.
    returns, own_returns = _by_module(sites.is_return & ~is_translated, site_module, used)
    sampled, own_sampled = _by_module(_was_running(profile) & ~is_translated, site_module, used)
    return_addresses, return_mappings = sites.address[returns], site_mapping[returns]
    sampled_addresses, sampled_mappings = sites.address[sampled], site_mapping[sampled]
    reliable = cache(lambda: _reliable_callers(profile, site_module)[returns])
    uptime = int(profile.samples.time.max(initial=0)) / 1e9

    def reliable_among(rows: slice) -> Mask:
        return reliable()[rows]

    return {
        module: Evidence(
            recorded=mappings[module][0].file,
            mappings=mappings[module],
            system=profile.system,
            return_addresses=return_addresses[its_returns],
            return_mappings=return_mappings[its_returns],
            is_reliable=partial(reliable_among, its_returns),
            sampled_addresses=sampled_addresses[its_sampled],
            sampled_mappings=sampled_mappings[its_sampled],
            uptime=uptime,
            maps_only_code=True,
        )
        for module, its_returns, its_sampled in zip(used, own_returns, own_sampled, strict=True)
    }


def evidence_in(profile: Profile, mapping: Mapping, inside: Mask, is_translated: Mask) -> Evidence:
    """Of only the sites that are inside one mapping."""
    site_module, site_mapping = inside.astype(np.uint32), np.zeros(len(inside), np.uint32)
    return evidence_by_module(profile, {1: [mapping]}, site_module, site_mapping, is_translated)[1]


def _by_module(chosen: Mask, site_module: U32, modules: list[int]) -> tuple[Indexes, list[slice]]:
    """The chosen sites in order of module, and those of each of these ascending modules."""
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(site_module[rows], kind="stable")]
    starts = np.searchsorted(site_module[rows], modules).tolist()
    ends = np.searchsorted(site_module[rows], modules, side="right").tolist()
    return rows, list(map(slice, starts, ends))


def _reliable_callers(profile: Profile, site_module: U32) -> Mask:
    """The sites that have a mapped caller, in modules where most do. Module 0 is unmapped.

    In code without frame pointers the kernel follows whatever the register holds, and records data
    as callers. A small integer is a valid address in a program that is not position-independent.
    """
    if profile.samples.cut is not None:  # unwound by rules
        return np.ones(len(site_module), bool)
    stacks = profile.stacks
    has_mapped_caller = stacks.at_leaves(site_module != 0).take(stacks.parent)
    is_link = has_mapped_caller & (stacks.site.take(stacks.parent) != stacks.site)
    has_caller = np.zeros(len(site_module), bool)
    has_caller[stacks.site[is_link]] = True
    keeps_chains = 2 * np.bincount(site_module, has_caller) > np.bincount(site_module)
    # Go's preemption, and an interrupt in the kernel, make any running instruction a "caller".
    address = profile.sites.address
    has_run = is_among(address, address[~profile.sites.is_return])
    reliable: Mask = has_caller & keeps_chains[site_module] & ~has_run
    return reliable


def _was_running(profile: Profile) -> Mask:
    """The sites at which a sample found a process. Linux rewrites its own code as it boots."""
    stacks, sites = profile.stacks, profile.sites
    is_leaf = np.zeros(len(sites), bool)
    # AMD's samples of instruction fetches give the block that was fetched.
    if not any(event.name.startswith("ibs_fetch") for event in profile.events):
        sampled = profile.samples.stack
        is_leaf[stacks.site[sampled[sampled != 0]]] = True
    running: Mask = is_leaf & ~sites.is_return & ~sites.in_kernel
    return running
