"""A recorded file with its names loaded, or with the reason why it has none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from symbolizer.engine.regions import NOWHERE
from symbolizer.errors import FileError
from symbolizer.model.changes import DELETED, KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.locations import NO_MARKS, Mark, Part
from symbolizer.model.names import NO_NAMES, NO_SYMBOLS, NameSource
from symbolizer.model.profile import System
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust
from symbolizer.modules.binary_cache import BinaryCache
from symbolizer.modules.geometry import Piece, moved_back, pieces_of
from symbolizer.modules.search import Choice
from symbolizer.objects.binary import Binary


@dataclass(frozen=True, eq=False)
class OpenModule:
    record: ModuleRecord
    source: NameSource = NO_SYMBOLS
    pieces: Callable[[Mapping], Sequence[Piece]] = lambda mapping: ()
    binary: Binary | None = None

    @property
    def is_at_hand(self) -> bool:
        """Whether a binary gives its names."""
        return self.binary is not None or any(used.role == "binary" for used in self.record.used)

    def part(self, marks: Mark = NO_MARKS) -> Part:
        record = self.record
        path = None if record.recorded == NOWHERE.file else record.recorded.path
        if path == "" and self.binary:  # known only by its build-id
            path = str(self.binary.file.path)
        trust = Trust.ASSUMED if record.trust and Mark.MOVED_TEXT in marks else record.trust
        return Part(path, record.unnamed, NO_NAMES, trust, marks, self._build_id)

    @property
    def _build_id(self) -> str | None:
        build_id = self.binary.file.build_id if self.binary else self.record.recorded.likely_id
        return build_id.hex() if build_id else None

    def final_record(self, *, lines: bool) -> ModuleRecord:
        """The record, with the debug files that lookups have needed so far."""
        if self.binary is None:
            return self.record
        return replace(
            self.record,
            tried=(*self.record.tried, *self.binary.problems()),
            used=(*self.record.used, *self.binary.used_files(lines=lines)),
        )


UNMAPPED = OpenModule(ModuleRecord(NOWHERE.file, Status.UNMAPPED))


def open_chosen(
    cache: BinaryCache, recorded: RecordedFile, choice: Choice, *, lines: bool
) -> OpenModule:
    """A file that turns out to be damaged gives a module with the status `bad-file`."""
    file = choice.file
    record = ModuleRecord(
        recorded, choice.status, choice.trust, file.path if file else None, choice.tried
    )
    if file is None or choice.status is not Status.OK:
        return OpenModule(record)
    try:
        binary = cache.binary(file, recorded.path.removesuffix(DELETED))
        source = binary.source(lines=lines)
        _ = file.has_code, file.code_segments, file.build_id  # now, so that they cannot fail later
    except FileError as error:
        tried = (*choice.tried, Attempt(error.path, error.cause))
        return OpenModule(ModuleRecord(recorded, Status.BAD_FILE, tried=tried))
    used = (UsedFile("binary", choice.zip_path or file.path, recorded.path),)
    record = replace(record, unnamed=Status.NO_SYMBOLS, used=used)
    return OpenModule(
        record,
        source,
        lambda mapping: pieces_of(file, moved_back(mapping, choice.moved_by)),
        binary,
    )


class Boot(NamedTuple):
    """What is known of the kernel that a profile ran on."""

    system: System
    kernel: RecordedFile = RecordedFile(KERNEL_PATH, Kind.KERNEL)
    fingerprint: str = ""
    """That of the recording, under which an archive keeps its kernel's files."""
