"""Offline symbolizer: from raw sample addresses to functions, lines and inlined frames."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

from symbolizer.errors import Error, FileError, UsageError

if TYPE_CHECKING:
    from symbolizer.api.locations import Locations
    from symbolizer.api.module import Module
    from symbolizer.api.result import Result
    from symbolizer.api.space import AddressSpace
    from symbolizer.api.symbolizer import Symbolizer
    from symbolizer.model.copies import Cut, Unwound
    from symbolizer.model.locations import Location, Mark
    from symbolizer.model.names import Frame
    from symbolizer.model.profile import Profile
    from symbolizer.model.status import Status, Trust
    from symbolizer.readers import read_profile

__version__ = "0.1.0"
__all__ = [
    "AddressSpace",
    "Cut",
    "Error",
    "FileError",
    "Frame",
    "Location",
    "Locations",
    "Mark",
    "Module",
    "Profile",
    "Result",
    "Status",
    "Symbolizer",
    "Trust",
    "Unwound",
    "UsageError",
    "read_profile",
]

# Each name is imported on first use, which keeps `import symbolizer` free of numpy.
_HOMES = {
    "AddressSpace": "api.space",
    "Cut": "model.copies",
    "Frame": "model.names",
    "Location": "model.locations",
    "Locations": "api.locations",
    "Mark": "model.locations",
    "Module": "api.module",
    "Profile": "model.profile",
    "Result": "api.result",
    "Status": "model.status",
    "Symbolizer": "api.symbolizer",
    "Trust": "model.status",
    "Unwound": "model.copies",
    "read_profile": "readers",
    "symbolize_many": "api.batch",
}

logging.getLogger(__name__).addHandler(logging.NullHandler())

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return list(__all__)
