"""A short way through the search for the files of `perf inject --jit`, where their ids match."""

import re
from pathlib import Path

import numpy as np

from symbolizer.columns.arrays import LAST
from symbolizer.files import read_small
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.names import NameTree, OneName
from symbolizer.model.object_file import JittedFunction
from symbolizer.model.provenance import UsedFile
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust
from symbolizer.modules.binary_cache import BinaryCache
from symbolizer.modules.geometry import Piece
from symbolizer.modules.modules import OpenModule
from symbolizer.native.tree import IntervalTree
from symbolizer.objects.elf import jitted_function

_NAME = re.compile(r"/jitted-\d+-\d+\.so$")
_LARGEST = 1 << 20
_ALL_IN_ROW_1 = IntervalTree.of_segments(np.zeros(1, np.uint64), np.ones(1, np.uint32))


def open_jitted(cache: BinaryCache, recorded: RecordedFile, *, lines: bool) -> OpenModule | None:
    """Without lines or unwind rules. None leaves the file to the whole search."""
    settings = cache.settings
    if not recorded.build_id or settings.maps or not _NAME.search(recorded.path):
        return None
    is_elsewhere = settings.search or settings.sysroot
    for path in cache.sources.by_path(recorded.path) if is_elsewhere else [recorded.path]:
        function = jitted_function(read_small(path, _LARGEST))
        if function and function.build_id == recorded.build_id:
            needs_dwarf = lines and function.has_debug_data
            return None if needs_dwarf else _module(recorded, Path(path), function)
    return None


def _module(recorded: RecordedFile, path: Path, function: JittedFunction) -> OpenModule:
    """Its pieces are just the function, so every address in them has the one name."""
    _, raw_name, offset, address, size, _ = function

    def pieces(mapping: Mapping) -> list[Piece]:
        bias = mapping.start - mapping.offset + offset - address
        return [Piece(bias & LAST, address, address + size - 1)]

    used = (UsedFile("binary", path, recorded.path),)
    record = ModuleRecord(recorded, Status.NO_SYMBOLS, Trust.BUILD_ID, path, used=used)
    return OpenModule(record, NameTree(_ALL_IN_ROW_1, OneName(raw_name, address)), pieces)
