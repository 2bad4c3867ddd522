"""Offline symbolizer: from raw sample addresses to functions, lines and inlined frames.

Start with `Symbolizer`. Errors derive from `Error`, and one bad module or address never fails a
batch. The library never prints: warnings go to the logger `symbolizer`.
"""

from importlib import import_module

# Importing `typing` would delay the command's handling of Ctrl-C. Without the annotation, Jedi
# would take the imports below for dead code, and editors would complete nothing.
TYPE_CHECKING: bool = False

if TYPE_CHECKING:
    from symbolizer.analysis.annotation import HotAddress as HotAddress
    from symbolizer.analysis.annotation import SourceLine as SourceLine
    from symbolizer.analysis.annotation import SourceListing as SourceListing
    from symbolizer.analysis.comparison import DiffRow as DiffRow
    from symbolizer.analysis.selection import CallsBy as CallsBy
    from symbolizer.analysis.selection import FormatName as FormatName
    from symbolizer.analysis.selection import GroupBy as GroupBy
    from symbolizer.analysis.selection import SortBy as SortBy
    from symbolizer.analysis.selection import TableName as TableName
    from symbolizer.analysis.selection import WeighBy as WeighBy
    from symbolizer.analysis.top import Row as Row
    from symbolizer.api.annotation import Annotation as Annotation
    from symbolizer.api.diff import Diff as Diff
    from symbolizer.api.diff import diff as diff
    from symbolizer.api.lookup_result import Locations as Locations
    from symbolizer.api.module import Listing as Listing
    from symbolizer.api.module import Module as Module
    from symbolizer.api.result import Result as Result
    from symbolizer.api.result import Top as Top
    from symbolizer.api.result import merge as merge
    from symbolizer.api.result import read_table as read_table
    from symbolizer.api.space import AddressSpace as AddressSpace
    from symbolizer.api.symbolizer import Symbolizer as Symbolizer
    from symbolizer.api.trend import Trend as Trend
    from symbolizer.api.trend import TrendRow as TrendRow
    from symbolizer.api.trend import trend as trend
    from symbolizer.batch import symbolize_many as symbolize_many
    from symbolizer.batch.outcomes import Batch as Batch
    from symbolizer.batch.outcomes import Outcome as Outcome
    from symbolizer.batch.outcomes import State as State
    from symbolizer.doctor.diagnosis import Diagnosis as Diagnosis
    from symbolizer.doctor.findings import Advice as Advice
    from symbolizer.doctor.findings import AnonymousRegion as AnonymousRegion
    from symbolizer.doctor.findings import Finding as Finding
    from symbolizer.doctor.findings import ModuleDiagnosis as ModuleDiagnosis
    from symbolizer.errors import Error as Error
    from symbolizer.errors import FileError as FileError
    from symbolizer.errors import UsageError as UsageError
    from symbolizer.formats import read_profile as read_profile
    from symbolizer.model.changes import RecordedFile as RecordedFile
    from symbolizer.model.locations import Location as Location
    from symbolizer.model.locations import LocationTable as LocationTable
    from symbolizer.model.locations import Mark as Mark
    from symbolizer.model.names import Frame as Frame
    from symbolizer.model.object_file import Segment as Segment
    from symbolizer.model.profile import Cut as Cut
    from symbolizer.model.profile import Event as Event
    from symbolizer.model.profile import Profile as Profile
    from symbolizer.model.profile import Unwound as Unwound
    from symbolizer.model.provenance import Attempt as Attempt
    from symbolizer.model.status import Status as Status
    from symbolizer.model.status import Trust as Trust
    from symbolizer.objects.by_name import Symbol as Symbol
    from symbolizer.sources.archive import ArchivedFile as ArchivedFile
    from symbolizer.sources.archive import ArchivedModule as ArchivedModule
    from symbolizer.sources.archive import Manifest as Manifest
    from symbolizer.sources.protocol import Request as Request

__version__ = "0.1.0"

# Each name is imported on first use, which keeps `import symbolizer` free of numpy.
_NAMES_BY_MODULE = {
    "analysis.annotation": ["HotAddress", "SourceLine", "SourceListing"],
    "analysis.comparison": ["DiffRow"],
    "analysis.top": ["Row"],
    "api.annotation": ["Annotation"],
    "api.diff": ["Diff", "diff"],
    "api.lookup_result": ["Locations"],
    "api.module": ["Listing", "Module"],
    "api.result": ["Result", "Top", "merge", "read_table"],
    "api.space": ["AddressSpace"],
    "api.symbolizer": ["Symbolizer"],
    "api.trend": ["Trend", "TrendRow", "trend"],
    "batch": ["symbolize_many"],
    "batch.outcomes": ["Batch", "Outcome", "State"],
    "doctor.diagnosis": ["Diagnosis"],
    "doctor.findings": ["Advice", "AnonymousRegion", "Finding", "ModuleDiagnosis"],
    "errors": ["Error", "FileError", "UsageError"],
    "formats": ["read_profile"],
    "model.changes": ["RecordedFile"],
    "analysis.selection": ["CallsBy", "FormatName", "GroupBy", "SortBy", "TableName", "WeighBy"],
    "model.locations": ["Location", "LocationTable", "Mark"],
    "model.names": ["Frame"],
    "model.object_file": ["Segment"],
    "model.profile": ["Cut", "Event", "Profile", "Unwound"],
    "model.provenance": ["Attempt"],
    "model.status": ["Status", "Trust"],
    "objects.by_name": ["Symbol"],
    "sources.archive": ["ArchivedFile", "ArchivedModule", "Manifest"],
    "sources.protocol": ["Request"],
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted(_HOMES)
