"""Small profiles, sample by sample, for tests of readers."""

import io

import symbolizer


def read(data):
    return symbolizer.read_profile(io.BytesIO(bytes(data)))


def address_stacks(profile):
    """Each sample's addresses, leaf first."""
    return [profile.sites.address[profile.stacks[s]].tolist() for s in profile.samples.stack]


def location_stacks(profile, **options):
    """Each sample's locations, leaf first."""
    resolved = symbolizer.Symbolizer(**options).symbolize(profile).resolved
    locations = [resolved.locations[row] for row in resolved.site_location.tolist()]
    stacks = resolved.profile.stacks
    return [[locations[site] for site in stacks[s]] for s in resolved.profile.samples.stack]


def name_stacks(profile, **options):
    """Each sample's functions, leaf first, with the status in place of a missing name."""
    return [
        [location.function or str(location.status) for location in stack]
        for stack in location_stacks(profile, **options)
    ]


def comms(profile):
    return [profile.comms[comm] for comm in profile.samples.comm]


def events(profile):
    return [profile.events[event].name for event in profile.samples.event]
