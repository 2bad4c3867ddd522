"""The C scan of `perf script` text."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from symbolizer.native._core import lib
from symbolizer.native.arrays import Indexes, adopt
from symbolizer.native.scan import Scan
from symbolizer.native.strings import Strings

FRAME_FILE_OFFSET: int = lib.SYM_FRAME_FILE_OFFSET

_FRAME_FIELDS = "name", "module", "offset", "flags", "lone_group", "caller"
_FRAME = np.dtype([("address", "u8"), *((field, "u4") for field in _FRAME_FIELDS)])
_ENTRY = np.dtype([("frame", "u4"), ("file", "u4"), ("line", "u4")])


class ScriptTables(NamedTuple):
    """What the tags of samples and sites index. `_script.h` describes the records."""

    comms: Strings
    events: Strings
    names: Strings
    modules: Strings
    files: Strings
    frames: NDArray[np.void]
    entries: NDArray[np.void]
    group_lengths: Indexes
    """How many of `entries`, in order, each group has."""


class ScriptScan(Scan):
    def __init__(self) -> None:
        super().__init__("script")

    @property
    def has_times(self) -> bool:
        return bool(self._c.has_times)

    @property
    def has_periods(self) -> bool:
        return bool(self._c.has_periods)

    def tables(self) -> ScriptTables:
        """Hand them over. This ends the scan."""
        c = self._c
        comms, events, names, modules, files, groups = map(
            _strings, (c.comms, c.events, c.names, c.modules, c.files, c.groups)
        )
        frames, entries = adopt(c.frames, _FRAME), groups.blob.view(_ENTRY)
        lengths = groups.sizes // _ENTRY.itemsize
        return ScriptTables(comms, events, names, modules, files, frames, entries, lengths)


def _strings(interner: Any) -> Strings:
    sizes = np.diff(adopt(interner.ends, np.uint64), prepend=np.uint64(0))
    return Strings.packed_in(adopt(interner.bytes, np.uint8), sizes)
