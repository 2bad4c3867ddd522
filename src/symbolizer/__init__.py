"""Offline symbolizer: from raw sample addresses to functions, lines and inlined frames."""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` would delay the command's handling of Ctrl-C

if TYPE_CHECKING:
    from symbolizer.analysis.comparison import DiffRow as DiffRow
    from symbolizer.analysis.top import Row as Row
    from symbolizer.api.annotation import Annotation as Annotation
    from symbolizer.api.diff import Diff as Diff
    from symbolizer.api.diff import diff as diff
    from symbolizer.api.lookup_result import Locations as Locations
    from symbolizer.api.merge import merge as merge
    from symbolizer.api.module import Module as Module
    from symbolizer.api.result import Result as Result
    from symbolizer.api.result import Top as Top
    from symbolizer.api.result import read_table as read_table
    from symbolizer.api.space import AddressSpace as AddressSpace
    from symbolizer.api.symbolizer import Symbolizer as Symbolizer
    from symbolizer.api.trend import Trend as Trend
    from symbolizer.api.trend import TrendRow as TrendRow
    from symbolizer.api.trend import trend as trend
    from symbolizer.batch import symbolize_many as symbolize_many
    from symbolizer.batch.outcomes import Batch as Batch
    from symbolizer.batch.outcomes import Outcome as Outcome
    from symbolizer.doctor.diagnosis import Diagnosis as Diagnosis
    from symbolizer.errors import Error as Error
    from symbolizer.errors import FileError as FileError
    from symbolizer.errors import UsageError as UsageError
    from symbolizer.formats import read_profile as read_profile
    from symbolizer.model.locations import Location as Location
    from symbolizer.model.locations import Mark as Mark
    from symbolizer.model.names import Frame as Frame
    from symbolizer.model.profile import Profile as Profile
    from symbolizer.model.stack_copies import Cut as Cut
    from symbolizer.model.stack_copies import Unwound as Unwound
    from symbolizer.model.status import Status as Status
    from symbolizer.model.status import Trust as Trust
    from symbolizer.objects.by_name import Symbol as Symbol
    from symbolizer.sources.manifest import Manifest as Manifest
    from symbolizer.sources.protocol import Request as Request

__version__ = "0.1.0"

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
    "Symbol": "objects.by_name",
    "Symbolizer": "api.symbolizer",
    "Top": "api.result",
    "Trend": "api.trend",
    "TrendRow": "api.trend",
    "Trust": "model.status",
    "Unwound": "model.stack_copies",
    "UsageError": "errors",
    "diff": "api.diff",
    "merge": "api.merge",
    "read_profile": "formats",
    "read_table": "api.result",
    "symbolize_many": "batch",
    "trend": "api.trend",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return list(__all__)
