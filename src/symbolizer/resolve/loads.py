"""Turns `Load` records into mappings, with the help of the files that they name."""

from symbolizer.model.loads import Launch, MapIn, Printed
from symbolizer.model.profile import Profile
from symbolizer.resolve.library import Library


def place_loads(profile: Profile, library: Library) -> Profile:
    """The profile with no `Load` left among its changes."""
    kinds = set(map(type, profile.changes))
    if Printed in kinds:
        from symbolizer.resolve.printed import place_printed

        profile = place_printed(profile, library)
    if MapIn in kinds or Launch in kinds:
        from symbolizer.resolve.images import place_images

        profile = place_images(profile, library)
    return profile
