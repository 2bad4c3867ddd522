"""A short way to the files of `perf inject --jit`, each of which holds one compiled method.

A recording has thousands, and the module table would seek, judge and index each on its own.
"""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from symbolizer.columns.arrays import LAST
from symbolizer.columns.strings import Strings
from symbolizer.errors import skipping
from symbolizer.files import open_regular
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.names import NameList, NameTree
from symbolizer.model.provenance import UsedFile
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust
from symbolizer.modules.geometry import Piece
from symbolizer.modules.modules import OpenModule
from symbolizer.modules.table import ModuleTable
from symbolizer.native.symbols import INJECTED_SIZE_LIMIT, OnlyFunction, only_functions
from symbolizer.native.tree import IntervalTree
from symbolizer.objects import object_of_bytes
from symbolizer.objects.elf import ElfFile
from symbolizer.settings import Settings

_INJECTED = re.compile(r"/jitted-\d+-\d+\.so$")
_ALL_IN_ROW_1 = IntervalTree.of_segments(np.zeros(1, np.uint64), np.ones(1, np.uint32))


def is_injected(recorded: RecordedFile) -> bool:
    return _INJECTED.search(recorded.path) is not None


def open_injected(
    table: ModuleTable, modules: dict[int, list[Mapping]], *, lines: bool
) -> dict[int, OpenModule]:
    """Those of these modules whose files have the recorded id. They get no unwind rules."""
    settings, opened = table.settings, dict[int, OpenModule]()
    numbers, paths, build_ids = [], [], []
    is_elsewhere = settings.search or settings.sysroot
    for number, mappings in modules.items():
        recorded = mappings[0].file
        if not (recorded.build_id and is_injected(recorded)):
            continue
        if settings.maps or recorded.refusal or recorded.opened:
            continue
        for path in _searched_paths(table, recorded.path) if is_elsewhere else [recorded.path]:
            numbers.append(number)
            paths.append(path)
            build_ids.append(recorded.build_id)
    if not paths:
        return opened
    unnamed, trust = Status.NO_SYMBOLS, Trust.BUILD_ID
    for number, path, function in zip(
        numbers, paths, only_functions(paths, build_ids), strict=True
    ):
        if not function.size or number in opened:
            continue
        recorded = modules[number][0].file
        if lines and function.may_have_lines:
            names = _with_lines(path, recorded, function, settings)
        else:
            name = NameList(("", function.raw_name), function.link_address, function.size)
            names = NameTree(_ALL_IN_ROW_1, name)
        if names:
            used = (UsedFile("binary", path, recorded.path),)
            record = ModuleRecord(recorded, unnamed, trust, path, used=used)
            opened[number] = OpenModule(record, names, partial(_pieces, function))
    return opened


def _with_lines(
    path: str, recorded: RecordedFile, function: OnlyFunction, settings: Settings
) -> NameTree | None:
    """None if anything is amiss: the table then tries, and says why."""
    from symbolizer.objects.indexing import lines_of_one_function

    first = np.array([function.link_address], np.uint64)
    last = first + np.uint64(function.size - 1)
    symbol = NameTree.of_symbols(first, last, Strings.of([function.raw_name]))
    with skipping(path), open_regular(path) as stream:
        file = ElfFile.of(object_of_bytes(path, stream.read(INJECTED_SIZE_LIMIT)))
        if file.build_id == recorded.build_id:  # or it has just been replaced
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
