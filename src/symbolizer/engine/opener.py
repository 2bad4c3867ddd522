"""Opens a module of any kind through the table: a file, anonymous code, or part of the kernel."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from symbolizer.engine.layers import NOWHERE
from symbolizer.errors import FileError, blame, is_transient
from symbolizer.model.changes import DELETED, Kind, Mapping, RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.modules import UNMAPPED, Boot, OpenModule
from symbolizer.modules.policy import Verdict, under_settings
from symbolizer.modules.search import Searches
from symbolizer.modules.table import ModuleTable
from symbolizer.sources.recorded_names import mapped_by_hand

if TYPE_CHECKING:
    from symbolizer.runtimes.kernel import Kernel


class Opener:
    """For one call, in which each file is sought once. It is that call's `FileFinder` too."""

    is_for_recording = True

    def __init__(self, table: ModuleTable, boot: Boot, *, lines: bool) -> None:
        self.settings, self.boot, self.lines = table.settings, boot, lines
        self.table, self._searches = table, Searches()
        self._kernel: Kernel | None = None
        self._found: dict[tuple[RecordedFile, int | None], ObjectFile | RecordedFile] = {}
        self._known_code: dict[RecordedFile, dict[int, bytes]] = {}

    @property
    def warnings(self) -> list[str]:
        return self._kernel.warnings if self._kernel else []

    def open(self, evidence: Evidence) -> OpenModule:
        """Never raises for a file that is missing or bad."""
        try:
            with blame(evidence.recorded.path):  # even an import fails without descriptors
                return self._open(evidence)
        except FileError as error:
            if not is_transient(error):
                raise
            tried = [Attempt(error.path, error.cause)]
            return OpenModule(ModuleRecord(evidence.recorded, Status.BAD_FILE, tried=tried))

    def add_known_code(self, recorded: RecordedFile, code: dict[int, bytes]) -> None:
        self._known_code.setdefault(recorded, {}).update(code)

    def find(
        self,
        recorded: RecordedFile,
        start: int | None = None,
        fits: Callable[[ObjectFile], bool] | None = None,
    ) -> ObjectFile | RecordedFile:
        mappings = [Mapping(0, 0, start, start + 1, recorded, bias=start)] if start else []
        by_path = mapped_by_hand(self.settings.maps, recorded, ())
        if mapped_by_hand(self.settings.maps, recorded, mappings) == by_path:
            mappings, start = [], None
        if fits or (recorded, start) not in self._found:
            system = self.boot.system
            evidence = Evidence(recorded, mappings, system, is_provisional=True, fits=fits)
            verdict = self.table.choose(evidence, self._searches)
            try:
                if file := verdict.file:
                    _ = file.code_segments, file.has_code  # now, so that placing it cannot fail
            except FileError as error:
                verdict = Verdict.of_error(error.path, error)
            found = verdict.file or recorded.refused(verdict.status, *verdict.tried)
            self._found[recorded, start] = found
        return self._found[recorded, start]

    def debug_file(self, file: ObjectFile, recorded: RecordedFile) -> ObjectFile | None:
        return self.table.binary(file, recorded.path.removesuffix(DELETED)).debug_file

    def _open(self, evidence: Evidence) -> OpenModule:
        recorded, mapping = evidence.recorded, evidence.mappings[0]
        if mapping is NOWHERE:
            return UNMAPPED
        if recorded.refusal:
            status, attempts = recorded.refusal
            return OpenModule(ModuleRecord(recorded, status, tried=attempts))
        is_by_hand = mapped_by_hand(self.settings.maps, recorded, evidence.mappings) is not None
        if recorded.opened and not is_by_hand:
            file = recorded.opened.file
            trust = Trust.BUILD_ID if recorded.build_id else recorded.opened.trust
            grounds = Attempt(str(file.path), "no build-id was recorded", Reason.ACCEPTED)
            verdict = Verdict(Status.OK, () if recorded.build_id else [grounds], file, trust)
            verdict = under_settings(verdict, self.settings)
            return self.table.load(recorded, verdict, lines=self.lines)
        if self._known_code and (code := self._known_code.get(recorded)):
            evidence = replace(evidence, known_code=code)
        if recorded.kind is Kind.FILE or (recorded.kind is Kind.VDSO and is_by_hand):
            return self.table.open(evidence, self._searches, lines=self.lines)
        if recorded.kind is not Kind.ANONYMOUS:
            return self._the_kernel().open(evidence)
        if recorded.may_be_binary:
            module = self.table.open(evidence, self._searches, lines=self.lines)
            if module.binary:
                return module
        return OpenModule(ModuleRecord(recorded, Status.NO_JIT_MAP, pid=mapping.pid))

    def _the_kernel(self) -> "Kernel":
        if self._kernel is None:
            from symbolizer.runtimes.kernel import Kernel

            self._kernel = Kernel(self.table, self.boot, lines=self.lines)
        return self._kernel
