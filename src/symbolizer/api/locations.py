"""The result of a lookup."""

from symbolizer.model.locations import Found


class Locations(Found):
    """The locations of a batch of addresses, in their order."""

    __slots__ = ()
