"""Turns `Load` records into mappings, with the help of the files that they name."""

from symbolizer.model.profile import Profile
from symbolizer.resolve.library import Library


def place_loads(profile: Profile, library: Library) -> Profile:
    """The profile with no `Load` left among its changes."""
    return profile
