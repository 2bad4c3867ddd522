"""Which addresses of a recording are reliable enough to speak against a file.

In code without frame pointers the kernel follows whatever the register holds, and records data as
callers. A small integer is a valid address in a program that is not position-independent.
"""

import numpy as np

from symbolizer.columns.arrays import U32, Mask
from symbolizer.columns.ids import is_among
from symbolizer.model.profile import Profile


def reliable_callers(profile: Profile, site_module: U32) -> Mask:
    """The sites that have a mapped caller, in modules where most do. Module 0 is unmapped."""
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


def was_running(profile: Profile) -> Mask:
    """The sites at which a sample found a process. Linux rewrites its own code as it boots."""
    stacks, sites = profile.stacks, profile.sites
    is_leaf = np.zeros(len(sites), bool)
    # AMD's samples of instruction fetches give the block that was fetched.
    if not any(event.name.startswith("ibs_fetch") for event in profile.events):
        sampled = profile.samples.stack
        is_leaf[stacks.site[sampled[sampled != 0]]] = True
    running: Mask = is_leaf & ~sites.is_return & ~sites.in_kernel
    return running
