"""Offline symbolizer: from raw sample addresses to functions, lines and inlined frames."""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` would delay the command's handling of Ctrl-C

if TYPE_CHECKING:
    from symbolizer.analysis.comparison import DiffRow
    from symbolizer.analysis.top import Row
    from symbolizer.api.annotation import Annotation
    from symbolizer.api.diff import Diff, diff
    from symbolizer.api.lookup_result import Locations
    from symbolizer.api.merge import merge
    from symbolizer.api.module import Module
    from symbolizer.api.read_table import read_table
    from symbolizer.api.result import Result, Top
    from symbolizer.api.space import AddressSpace
    from symbolizer.api.symbolizer import Symbolizer
    from symbolizer.batch import symbolize_many
    from symbolizer.batch.outcomes import Batch, Outcome
    from symbolizer.doctor.diagnosis import Diagnosis
    from symbolizer.errors import Error, FileError, UsageError
    from symbolizer.formats import read_profile
    from symbolizer.model.locations import Location, Mark
    from symbolizer.model.names import Frame
    from symbolizer.model.profile import Profile
    from symbolizer.model.stack_copies import Cut, Unwound
    from symbolizer.model.status import Status, Trust
    from symbolizer.sources.manifest import Manifest
    from symbolizer.sources.protocol import Request

__version__ = "0.1.0"
__all__ = [
    "AddressSpace",
    "Annotation",
    "Batch",
    "Cut",
    "Diagnosis",
    "Diff",
    "DiffRow",
    "Error",
    "FileError",
    "Frame",
    "Location",
    "Locations",
    "Manifest",
    "Mark",
    "Module",
    "Outcome",
    "Profile",
    "Request",
    "Result",
    "Row",
    "Status",
    "Symbolizer",
    "Top",
    "Trust",
    "Unwound",
    "UsageError",
    "diff",
    "merge",
    "read_profile",
    "read_table",
    "symbolize_many",
]

# Each name is imported on first use, which keeps `import symbolizer` free of numpy.
_HOMES = {
    "AddressSpace": "api.space",
    "Annotation": "api.annotation",
    "Batch": "batch",
    "Cut": "model.stack_copies",
    "Diagnosis": "doctor.diagnosis",
    "Diff": "api.diff",
    "DiffRow": "analysis.comparison",
    "Error": "errors",
    "FileError": "errors",
    "Frame": "model.names",
    "Location": "model.locations",
    "Locations": "api.lookup_result",
    "Manifest": "sources.manifest",
    "Mark": "model.locations",
    "Module": "api.module",
    "Outcome": "batch",
    "Profile": "model.profile",
    "Request": "sources.protocol",
    "Result": "api.result",
    "Row": "analysis.top",
    "Status": "model.status",
    "Symbolizer": "api.symbolizer",
    "Top": "api.result",
    "Trust": "model.status",
    "Unwound": "model.stack_copies",
    "UsageError": "errors",
    "diff": "api.diff",
    "merge": "api.merge",
    "read_profile": "formats",
    "read_table": "api.read_table",
    "symbolize_many": "batch",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return list(__all__)
