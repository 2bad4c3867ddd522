"""The door for rows that each have a module and an address in it, as fleet profilers send."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from symbolizer.columns.arrays import U32, U64
from symbolizer.columns.ids import present
from symbolizer.engine.routing import Answer, Target, name_rows
from symbolizer.errors import FileError, PassingErrors
from symbolizer.model.changes import RecordedFile
from symbolizer.model.locations import Part
from symbolizer.model.names import NameSource
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.status import Status, Trust
from symbolizer.modules.binary_cache import BinaryCache
from symbolizer.modules.geometry import Piece, pieces_by_offset
from symbolizer.modules.modules import UNMAPPED, OpenModule, open_chosen
from symbolizer.modules.policy import Evidence
from symbolizer.modules.search import Choice, Searches
from symbolizer.objects.elf import open_object

MOST_REMEMBERED = 1 << 16

_log = logging.getLogger(__name__)


class ModuleKey(NamedTuple):
    """With neither, the module is unknown."""

    build_id: bytes | None = None
    path: str = ""
    is_local: bool = False
    """The path may be one of this machine, and is then not doubted."""


class Rows:
    """Any thread may call."""

    def __init__(self, cache: BinaryCache) -> None:
        self._cache = cache
        self._found: dict[bytes, Path] = {}

    def lookup(
        self,
        keys: Sequence[ModuleKey],
        modules: Callable[[], U32],
        addresses: U64,
        *,
        file_offsets: bool,
        lines: bool,
    ) -> Answer:
        """`modules` makes a new column with each row's place in `keys`."""
        places = modules()
        used = present(places, len(keys)).tolist()
        targets = {number: self._target(keys[number], file_offsets, lines) for number in used}
        return name_rows(targets, modules, addresses, places)

    def open(self, key: ModuleKey, *, lines: bool) -> OpenModule:
        """A module that is known only by its build-id goes by the path at which it is found."""
        if not (key.build_id or key.path):
            return UNMAPPED
        recorded = RecordedFile(key.path, build_id=key.build_id)
        choice = self._choose(key, recorded)
        if not key.path:
            name = str(choice.file.path) if choice.file else (key.build_id or b"").hex()
            recorded = recorded._replace(path=name)
        return open_chosen(self._cache, recorded, choice, lines=lines)

    def _choose(self, key: ModuleKey, recorded: RecordedFile) -> Choice:
        with suppress(FileError):
            if key.is_local and not self._cache.settings.sysroot:
                return Choice(Status.OK, open_object(key.path).placed("linux"))
            if key.build_id in self._found:
                file = open_object(self._found[key.build_id]).placed("linux")
                if file.build_id == key.build_id:
                    return Choice(Status.OK, file, Trust.BUILD_ID)
        passing = PassingErrors()
        choice = Searches(self._cache.settings, self._cache.sources).choose(Evidence(recorded))
        if key.build_id and choice.file and not passing:
            if len(self._found) >= MOST_REMEMBERED:
                self._found.clear()
            self._found[key.build_id] = choice.file.path
        return choice

    def _target(self, key: ModuleKey, file_offsets: bool, lines: bool) -> Target:
        module = self.open(key, lines=lines)
        if module.binary and file_offsets:
            return offset_target(module.part(), module.source, module.binary.file)
        return Target(module.part(), module.source, [Piece(0)])


def offset_target(part: Part, source: NameSource, file: ObjectFile) -> Target:
    """For addresses that are offsets into the binary."""
    pieces = pieces_by_offset(file)
    if not file.has_code and len(pieces) < len(file.code_segments):
        _log.warning(
            "%s holds only debug data, and more than one layout of the binary fits it, so %s file "
            "offsets cannot be named. Pass the binary too, or link-time addresses",
            *(file.path, "some" if pieces else "its"),
        )
        part = part._replace(unnamed=Status.MISSING_FILE)
    return Target(part, source, pieces)
