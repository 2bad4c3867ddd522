"""Finds a file before its addresses are known, because only its layout can tell them."""

from symbolizer.errors import FileError
from symbolizer.model.changes import DELETED, Mapping, RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.profile import System
from symbolizer.model.status import Status
from symbolizer.modules.binary_cache import BinaryCache
from symbolizer.modules.policy import Evidence
from symbolizer.modules.search import Searches


class EarlyFinder:
    """The `FileFinder` of one run."""

    def __init__(self, cache: BinaryCache, searches: Searches, system: System) -> None:
        self._cache, self._searches, self._system = cache, searches, system
        self._chosen_starts = {name.lower().removeprefix("0x") for name, _ in cache.settings.maps}
        self._found: dict[tuple[RecordedFile, int | None], ObjectFile | RecordedFile] = {}

    def find(self, recorded: RecordedFile, start: int | None = None) -> ObjectFile | RecordedFile:
        key = recorded, start if start and f"{start:x}" in self._chosen_starts else None
        if key not in self._found:
            self._found[key] = self._choose(*key)
        return self._found[key]

    def debug_file(self, file: ObjectFile, recorded: RecordedFile) -> ObjectFile | None:
        return self._cache.binary(file, recorded.path.removesuffix(DELETED)).debug_file

    def _choose(self, recorded: RecordedFile, start: int | None) -> ObjectFile | RecordedFile:
        mappings = [Mapping(0, 0, start, start + 1, recorded, bias=start)] if start else []
        evidence = Evidence(recorded, mappings, system=self._system, is_provisional=True)
        choice = self._searches.choose(evidence)
        if (file := choice.file) is None:
            return recorded._replace(refusal=(choice.status, tuple(choice.tried)))  # type: ignore[arg-type]
        try:
            _ = file.code_segments, file.has_code  # parsed now, so that placing it cannot fail
        except FileError as error:
            return recorded._replace(refusal=(Status.BAD_FILE, ((error.path, error.cause),)))
        return file
