"""A recorded file with its names loaded, or with the reason why it has none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from symbolizer.errors import FileError
from symbolizer.model.changes import DELETED, KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.locations import NO_MARKS, Part
from symbolizer.model.names import NO_NAMES, NO_SYMBOLS, NameSource, NameTree
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.profile import System
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status
from symbolizer.modules.geometry import Piece, moved_back, pieces_of
from symbolizer.modules.policy import Verdict
from symbolizer.objects.binary import Binary


@dataclass(eq=False, repr=False, slots=True)
class OpenModule:
    """It is shared between calls, and never changed. Freezing it would double its cost."""

    record: ModuleRecord
    source: NameSource = NO_SYMBOLS
    pieces: Callable[[Mapping], Sequence[Piece]] = lambda mapping: ()
    binary: Binary | None = None
    part: Part = field(init=False)

    def __post_init__(self) -> None:
        record, source = self.record, self.source
        path, build_id = record.recorded.path, record.recorded.likely_id
        if self.binary:
            path = path or str(record.file)  # it may be known only by its build-id
            build_id = self.binary.file.build_id or build_id
        table = source.table if isinstance(source, NameTree) else NO_NAMES
        hex_id = build_id.hex() if build_id else None
        self.part = Part(path, record.unnamed, table, record.trust, NO_MARKS, hex_id)

    @classmethod
    def of_verdict(
        cls,
        recorded: RecordedFile,
        verdict: Verdict,
        load: Callable[[ObjectFile, str], Binary],
        *,
        lines: bool,
    ) -> "OpenModule":
        """A file that turns out to be damaged gives a module with the status `bad-file`."""
        file = verdict.file
        if file is None or verdict.status is not Status.OK:
            path = file.path if file else None
            return cls(ModuleRecord(recorded, verdict.status, verdict.trust, path, verdict.tried))
        try:
            binary = load(file, recorded.path.removesuffix(DELETED) or str(file.path))
            source = binary.source(lines=lines)
            _ = file.has_code, file.code_segments, file.build_id  # now, so that nothing fails later
        except FileError as error:
            tried = [*verdict.tried, Attempt(error.path, error.cause)]
            return cls(ModuleRecord(recorded, Status.BAD_FILE, tried=tried))
        used = UsedFile("binary", verdict.zip_path or file.path, recorded.path)
        record = ModuleRecord(
            recorded=recorded,
            unnamed=Status.NO_SYMBOLS,
            trust=verdict.trust,
            file=file.path,
            tried=verdict.tried,
            used=(used,),
            soname=file.soname,
        )

        def pieces(mapping: Mapping) -> list[Piece]:
            return pieces_of(file, moved_back(mapping, verdict.moved_by))

        return cls(record, source, pieces, binary)

    def final_record(self, *, lines: bool) -> ModuleRecord:
        """The record, with the debug files that lookups have needed so far."""
        if self.binary is None:
            return self.record
        record, problems = self.record, self.binary.problems()
        debug_files = self.binary.used_files(lines=lines)
        if not (problems or debug_files):
            return record
        return record._replace(tried=(*record.tried, *problems), used=(*record.used, *debug_files))


UNMAPPED = OpenModule(ModuleRecord(RecordedFile("[unknown]", Kind.ANONYMOUS), Status.UNMAPPED))
UNMAPPED.part = Part(None, Status.UNMAPPED)


class Boot(NamedTuple):
    """What is known of the kernel that a profile ran on."""

    system: System
    kernel: RecordedFile = RecordedFile(KERNEL_PATH, Kind.KERNEL)
    fingerprint: str = ""
    """That of the recording, under which an archive keeps its kernel's files."""
