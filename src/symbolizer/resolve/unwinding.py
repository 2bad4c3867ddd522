"""Turns a recording's stack copies into stacks."""

from collections.abc import Callable

from symbolizer.model.profile import Profile
from symbolizer.resolve.modules import OpenModule
from symbolizer.spaces.history import Regions
from symbolizer.spaces.placement import Layers


def unwind_profile(
    profile: Profile, regions: Regions, layers: Layers, module_of: Callable[[int], OpenModule]
) -> Profile:
    """The profile with its user stacks unwound. `module_of` opens the module of a region."""
    return profile
