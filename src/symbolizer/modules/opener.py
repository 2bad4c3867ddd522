"""Opens a module of any kind: finds its file, judges it, and loads its names."""

from typing import TYPE_CHECKING

from symbolizer.engine.regions import NOWHERE, owner_of
from symbolizer.errors import FileError, blame, is_passing
from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.model.provenance import Attempt
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust
from symbolizer.modules.binary_cache import BinaryCache
from symbolizer.modules.jitted_files import open_jitted
from symbolizer.modules.modules import UNMAPPED, Boot, OpenModule, open_chosen
from symbolizer.modules.policy import Evidence
from symbolizer.modules.search import Choice, Searches
from symbolizer.sources.recorded_names import mapped_by_hand

if TYPE_CHECKING:
    from symbolizer.runtimes.kernel import Kernel


class Opener:
    """For one run, in which each file is sought once."""

    def __init__(self, cache: BinaryCache, searches: Searches, boot: Boot, *, lines: bool) -> None:
        self._cache, self._searches, self._boot, self.lines = cache, searches, boot, lines
        self.settings = cache.settings
        self._kernel: Kernel | None = None

    @property
    def warnings(self) -> list[str]:
        return self._kernel.warnings if self._kernel else []

    def open_unjudged(self, recorded: RecordedFile) -> OpenModule | None:
        return open_jitted(self._cache, recorded, lines=self.lines)

    def open(self, evidence: Evidence) -> OpenModule:
        """Never raises for a file that is missing or bad."""
        try:
            with blame(evidence.recorded.path):  # even an import fails without descriptors
                return self._open(evidence)
        except FileError as error:
            if not is_passing(error.__cause__):
                raise
            tried = [Attempt(error.path, error.cause)]
            return OpenModule(ModuleRecord(evidence.recorded, Status.BAD_FILE, tried=tried))

    def _open(self, evidence: Evidence) -> OpenModule:
        recorded, mapping = evidence.recorded, evidence.mappings[0]
        if mapping is NOWHERE:
            return UNMAPPED
        if recorded.refusal:
            status, attempts = recorded.refusal
            return OpenModule(
                ModuleRecord(recorded, status, tried=[Attempt(*fields) for fields in attempts])
            )
        is_by_hand = mapped_by_hand(self.settings.maps, recorded, evidence.mappings) is not None
        if recorded.opened and not is_by_hand:
            trust = Trust.BUILD_ID if recorded.build_id else None
            return self._load(recorded, Choice(Status.OK, recorded.opened.file, trust))
        if recorded.kind is Kind.FILE or (recorded.kind is Kind.VDSO and is_by_hand):
            return self._load(recorded, self._searches.choose(evidence))
        if recorded.kind is not Kind.ANONYMOUS:
            return self._open_in_kernel(evidence)
        if recorded.may_be_binary:
            module = self._load(recorded, self._searches.choose(evidence))
            if module.binary:
                return module
        return OpenModule(ModuleRecord(recorded, Status.NO_JIT_MAP, pid=owner_of(mapping)))

    def _load(self, recorded: RecordedFile, choice: Choice) -> OpenModule:
        return open_chosen(self._cache, recorded, choice, lines=self.lines)

    def _open_in_kernel(self, evidence: Evidence) -> OpenModule:
        if self._kernel is None:
            from symbolizer.runtimes.kernel import Kernel

            self._kernel = Kernel(self._cache, self._searches, self._boot, lines=self.lines)
        return self._kernel.open(evidence)
