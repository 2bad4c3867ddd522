"""The C scan of `perf script` text."""

from typing import NamedTuple

from symbolizer.columns.arrays import Indexes, Records
from symbolizer.columns.strings import Strings
from symbolizer.native._core import lib
from symbolizer.native.buffers import adopt, record_type
from symbolizer.native.loops import adopt_strings
from symbolizer.native.scan import Scan

FRAME_FILE_OFFSET: int = lib.SYM_FRAME_FILE_OFFSET

_FRAME, _ENTRY = record_type("sym_script_frame"), record_type("sym_script_entry")


class ScriptTables(NamedTuple):
    """What the tags of samples and sites index. `core/scan/perf_script.h` describes the records."""

    comms: Strings
    events: Strings
    names: Strings
    modules: Strings
    files: Strings
    frames: Records
    entries: Records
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
        comms, events, names, modules, files, groups = (
            Strings.packed_in(*adopt_strings(table))
            for table in (c.comms, c.events, c.names, c.modules, c.files, c.groups)
        )
        frames, entries = adopt(c.frames, _FRAME), groups.blob.view(_ENTRY)
        lengths = groups.sizes // _ENTRY.itemsize
        return ScriptTables(comms, events, names, modules, files, frames, entries, lengths)
