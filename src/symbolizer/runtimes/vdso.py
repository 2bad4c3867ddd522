"""Opens the vdso, the library that the kernel maps into each process and that no file holds."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from symbolizer.errors import skipping
from symbolizer.files import is_regular
from symbolizer.model.changes import RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.provenance import Attempt, Candidate, Origin, Reason, UsedFile
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status
from symbolizer.modules import policy
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.geometry import pieces_of
from symbolizer.modules.modules import Boot, OpenModule
from symbolizer.modules.table import ModuleTable
from symbolizer.objects import open_object
from symbolizer.sources import running_kernel


def open_vdso(
    table: ModuleTable, boot: Boot, evidence: Evidence, archived_as: str, *, lines: bool
) -> OpenModule:
    recorded = evidence.recorded
    for file, content in _candidates(table, boot, recorded, archived_as):
        # perf records one id for "[vdso]", though 32-bit processes have another image.
        fits = all(
            pieces_of(file, m) and (m.start >> 32 > 0) == (file.word_size == 8)
            for m in evidence.mappings
        )
        verdict = policy.judge(file, Candidate(file.path, Origin.PASSED), Evidence(recorded))
        if fits and policy.under_settings(verdict, table.settings).status is Status.OK:
            module = table.load(recorded, verdict._replace(tried=()), lines=lines)
            used = [UsedFile("vdso", file.path, archived_as, content)]
            return replace(module, record=replace(module.record, used=used))
    tried = [
        Attempt(
            "the running kernel's vdso",
            "not shown to be the recorded one",
            Reason.NOT_RECORDED_SYSTEM,
        )
    ]
    return OpenModule(ModuleRecord(recorded, Status.MISSING_FILE, tried=tried))


def _candidates(
    table: ModuleTable, boot: Boot, recorded: RecordedFile, archived_as: str
) -> Iterator[tuple[ObjectFile, bytes | None]]:
    if (recorded.build_id or running_kernel.kernel_trust(boot.kernel, boot.system)) and (
        own := running_kernel.own_vdso()
    ):
        yield own
    by_id = (table.sources.by_build_id(build_id, "vdso") for build_id in recorded.possible_ids)
    for path in filter(is_regular, chain(table.sources.by_path(archived_as), *by_id)):
        with skipping(path):
            file = open_object(path)
            _ = file.build_id, file.has_code, file.code_segments
            yield file, None
