"""A short way to the files of `perf inject --jit`, each of which holds one compiled method.

A recording has thousands, and the module table would seek, judge and index each on its own.
"""

import os
import re
import stat
from collections.abc import Iterator
from functools import partial

import numpy as np

from symbolizer.columns.arrays import LAST
from symbolizer.columns.strings import Strings, decode
from symbolizer.errors import skipping
from symbolizer.model.changes import Mapping
from symbolizer.model.names import NameList, NameTree
from symbolizer.model.provenance import UsedFile
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust
from symbolizer.modules.geometry import Piece
from symbolizer.modules.modules import OpenModule
from symbolizer.modules.table import ModuleTable
from symbolizer.native.symbols import OnlyFunction, only_function
from symbolizer.native.tree import IntervalTree
from symbolizer.objects import object_of_bytes
from symbolizer.objects.elf import ElfFile
from symbolizer.settings import Settings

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
        names = _with_lines(path, content, function, settings) if lines else _named(function)
        if names is None:
            continue
        used = (UsedFile("binary", path, recorded.path),)
        record = ModuleRecord(recorded, unnamed, trust, path, used=used)
        opened[number] = OpenModule(record, names, partial(_pieces, function))
    return opened


def _named(function: OnlyFunction) -> NameTree:
    raw_name, link_address, size, _, _ = function
    return NameTree(_ALL_IN_ROW_1, NameList(("", decode(raw_name)), link_address, size))


def _with_lines(
    path: str, content: bytes, function: OnlyFunction, settings: Settings
) -> NameTree | None:
    """None if anything is amiss: the table then tries, and says why."""
    if not function.may_have_lines:
        return _named(function)
    from symbolizer.objects.indexing import lines_of_one_function

    first = np.array([function.link_address], np.uint64)
    last = first + np.uint64(function.size - 1)
    symbol = NameTree.of_symbols(first, last, Strings.of_bytes([function.raw_name]))
    with skipping(path):
        file = ElfFile.of(object_of_bytes(path, content))
        return lines_of_one_function(file, symbol, with_columns=settings.reads_columns)
    return None


def _searched_paths(table: ModuleTable, recorded_path: str) -> Iterator[str]:
    with skipping(recorded_path):
        yield from map(str, table.sources.by_path(recorded_path))


def _pieces(function: OnlyFunction, mapping: Mapping) -> list[Piece]:
    """Just the function, so every address in them has the one name."""
    _, link_address, size, offset, _ = function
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
