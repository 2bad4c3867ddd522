"""The field numbers of pprof's `profile.proto`, and what its reader keeps for its writer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum

from symbolizer.columns.strings import Strings
from symbolizer.formats.pruning import Pruning
from symbolizer.model.profile import FormatHooks
from symbolizer.model.resolved import Resolved


class ProfileField(IntEnum):
    SAMPLE_TYPE = 1
    SAMPLE = 2
    MAPPING = 3
    LOCATION = 4
    FUNCTION = 5
    STRING = 6
    DROP_FRAMES = 7
    KEEP_FRAMES = 8
    TIME = 9
    DURATION = 10
    COMMENT = 13
    DEFAULT_SAMPLE_TYPE = 14
    DOC_URL = 15


class TypeField(IntEnum):
    NAME = 1
    UNIT = 2


class SampleField(IntEnum):
    LOCATION = 1
    VALUE = 2
    LABEL = 3


class LabelField(IntEnum):
    KEY = 1
    TEXT = 2
    NUMBER = 3


class MappingField(IntEnum):
    ID = 1
    START = 2
    LIMIT = 3
    OFFSET = 4
    FILE = 5
    BUILD_ID = 6
    HAS_FUNCTIONS = 7
    HAS_FILES = 8
    HAS_LINES = 9
    HAS_INLINES = 10


class LocationField(IntEnum):
    ID = 1
    MAPPING = 2
    ADDRESS = 3
    LINE = 4


class LineField(IntEnum):
    FUNCTION = 1
    LINE = 2


class FunctionField(IntEnum):
    ID = 1
    NAME = 2
    SYSTEM_NAME = 3
    FILE = 4


@dataclass(frozen=True, eq=False)
class OriginalPprof(FormatHooks):
    """Site i is its location i, and a sample's `clock` is its place among its samples."""

    message: Strings
    """The whole profile, as one encoded message."""
    columns: Mapping[str, range]
    """For each event, the sample types that it was made from."""
    rows: int
    """How many rows of `Samples` it gave."""
    pruning: Pruning | None

    def prune(self, resolved: Resolved) -> Resolved:
        return self.pruning.prune(resolved) if self.pruning else resolved

    def for_writers(self) -> "OriginalPprof":
        return replace(self, pruning=None)
