"""Turns `Load` records into mappings, with the help of the files that they name."""

from symbolizer.model.loads import Launch, MapIn, Printed
from symbolizer.model.profile import Profile
from symbolizer.resolve.binary_cache import BinaryCache


def place_loads(profile: Profile, library: BinaryCache) -> Profile:
    """The profile with no `Load` left among its changes."""
    kinds = set(map(type, profile.changes))
    if Printed in kinds:
        from symbolizer.formats.perf_script.placing import place_printed

        profile = place_printed(profile, library)
    if MapIn in kinds or Launch in kinds:
        from symbolizer.formats.pmclog.loader import place_images

        profile = place_images(profile, library)
    return profile
