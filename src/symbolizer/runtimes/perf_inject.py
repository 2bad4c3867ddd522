"""A short way to the files of `perf inject --jit`, each of which holds one compiled method.

A recording has thousands. Through the module table each costs about four times as much, and a
report then takes three times as long as perf's.
"""

import os
import re
import stat
from collections.abc import Iterator
from functools import partial

import numpy as np

from symbolizer.columns.arrays import LAST
from symbolizer.columns.strings import decode
from symbolizer.errors import skipping
from symbolizer.model.changes import Mapping
from symbolizer.model.names import NameList, NameTree
from symbolizer.model.provenance import UsedFile
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust
from symbolizer.modules.geometry import Piece
from symbolizer.modules.modules import OpenModule
from symbolizer.modules.table import ModuleTable
from symbolizer.native.symbols import only_function
from symbolizer.native.tree import IntervalTree

INJECTED = re.compile(r"/jitted-\d+-\d+\.so$")
_LARGEST = 1 << 16
"""Most are far smaller. A larger one goes through the table."""
_ALL_IN_ROW_1 = IntervalTree.of_segments(np.zeros(1, np.uint64), np.ones(1, np.uint32))


def open_injected(
    table: ModuleTable, modules: dict[int, list[Mapping]], *, lines: bool
) -> dict[int, OpenModule]:
    """Those of these modules whose files have the recorded id. They get no unwind rules."""
    settings, opened = table.settings, {}
    is_elsewhere = settings.search or settings.sysroot
    unnamed, trust = Status.NO_SYMBOLS, Trust.BUILD_ID
    for number, mappings in modules.items():
        recorded = mappings[0].file
        if not (recorded.build_id and INJECTED.search(recorded.path)):
            continue
        if settings.maps or recorded.refusal or recorded.opened:
            continue
        paths = _searched_paths(table, recorded.path) if is_elsewhere else [recorded.path]
        for path in paths:
            content = _read_small(path)
            if function := only_function(content, recorded.build_id):
                break
        else:
            continue
        if lines and b"debug_info\0" in content:
            continue
        raw_name, link_address, size, offset = function
        used = (UsedFile("binary", path, recorded.path),)
        record = ModuleRecord(recorded, unnamed, trust, path, (), used)
        names = NameTree(_ALL_IN_ROW_1, NameList(("", decode(raw_name)), link_address))
        pieces = partial(_pieces, link_address, size, offset)
        opened[number] = OpenModule(record, names, pieces)
    return opened


def _searched_paths(table: ModuleTable, recorded_path: str) -> Iterator[str]:
    with skipping(recorded_path):
        yield from map(str, table.sources.by_path(recorded_path))


def _pieces(link_address: int, size: int, offset: int, mapping: Mapping) -> list[Piece]:
    """Just the function, so every address in them has the one name."""
    bias = mapping.start - mapping.offset + offset - link_address
    return [Piece(bias & LAST, link_address, link_address + size - 1)]


def _read_small(path: str) -> bytes:
    """Nothing where it fails: the table then tries, and says why."""
    try:
        status = os.stat(path)  # noqa: PTH116 (for speed)
        if not stat.S_ISREG(status.st_mode) or status.st_size >= _LARGEST:
            return b""
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(descriptor, status.st_size)
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return b""
