"""A short way to the files of `perf inject --jit`, each of which holds one compiled method.

A recording has thousands. Through the module table each costs about four times as much, and a
report then takes three times as long as perf's.
"""

import os
import re
from pathlib import Path

import numpy as np

from symbolizer.columns.arrays import LAST
from symbolizer.columns.strings import decode
from symbolizer.errors import FileError
from symbolizer.files import Descriptor, StrPath
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.names import NameList, NameTree
from symbolizer.model.provenance import UsedFile
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust
from symbolizer.modules.geometry import Piece
from symbolizer.modules.modules import OpenModule
from symbolizer.modules.table import ModuleTable
from symbolizer.native.tree import IntervalTree
from symbolizer.objects.elf import only_function

INJECTED = re.compile(r"/jitted-\d+-\d+\.so$")
_LARGEST = 1 << 16
"""Most are far smaller. A larger one goes through the table."""
_ALL_IN_ROW_1 = IntervalTree.of_segments(np.zeros(1, np.uint64), np.ones(1, np.uint32))


def open_injected(table: ModuleTable, recorded: RecordedFile, *, lines: bool) -> OpenModule | None:
    """Takes only a file with the recorded id, and no unwind rules. None leaves it to the table."""
    settings = table.settings
    if not recorded.build_id or settings.maps or not INJECTED.search(recorded.path):
        return None
    is_elsewhere = settings.search or settings.sysroot
    for path in table.sources.by_path(recorded.path) if is_elsewhere else [recorded.path]:
        function = only_function(_read_small(path))
        if function and function.build_id == recorded.build_id:
            break
    else:
        return None
    if lines and function.has_debug_data:
        return None
    address, offset, last = function.address, function.offset, function.address + function.size - 1

    def pieces(mapping: Mapping) -> list[Piece]:
        """Just the function, so every address in them has the one name."""
        return [Piece((mapping.start - mapping.offset + offset - address) & LAST, address, last)]

    file = Path(path)
    used = (UsedFile("binary", file, recorded.path),)
    record = ModuleRecord(recorded, Status.NO_SYMBOLS, Trust.BUILD_ID, file, used=used)
    names = NameList(("", decode(function.raw_name)), start=address)
    return OpenModule(record, NameTree(_ALL_IN_ROW_1, names), pieces)


def _read_small(path: StrPath) -> bytes:
    try:
        descriptor = Descriptor(path)
        data = os.read(descriptor.number, _LARGEST)
    except (FileError, OSError):
        return b""
    return data if len(data) < _LARGEST else b""
