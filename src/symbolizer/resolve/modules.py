"""Opens a recorded file: finds it, and loads its names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from symbolizer.errors import FileError
from symbolizer.model.changes import DELETED, Mapping, RecordedFile
from symbolizer.model.locations import NO_MARKS, Mark, Part
from symbolizer.model.names import NO_SYMBOLS, NameSource, NameTree
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust
from symbolizer.resolve.binary_cache import BinaryCache
from symbolizer.resolve.regions import NOWHERE
from symbolizer.resolve.search import Located, Wanted
from symbolizer.symbols.binary import Binary
from symbolizer.trust.geometry import Piece, pieces_of


@dataclass(frozen=True, eq=False)
class OpenModule:
    record: ModuleRecord
    source: NameSource = NO_SYMBOLS
    pieces: Callable[[Mapping], Sequence[Piece]] = lambda mapping: ()
    binary: Binary | None = None

    @property
    def symbols(self) -> NameTree:
        """Its functions, whether or not `source` has lines."""
        if self.binary:
            return self.binary.symbols
        return self.source if isinstance(self.source, NameTree) else NO_SYMBOLS

    def part(self, marks: Mark = NO_MARKS) -> Part:
        record = self.record
        path = None if record.recorded == NOWHERE.file else record.recorded.path
        trust = Trust.ASSUMED if record.trust and Mark.MOVED_TEXT in marks else record.trust
        return Part(path, record.unnamed, trust=trust, marks=marks)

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


def open_file(library: BinaryCache, wanted: Wanted, *, lines: bool) -> OpenModule:
    return open_located(library, wanted.recorded, library.locator.locate(wanted), lines=lines)


def open_located(
    library: BinaryCache, recorded: RecordedFile, located: Located, *, lines: bool
) -> OpenModule:
    """A file that turns out to be damaged gives a module with the status `bad-file`."""
    file = located.file
    record = ModuleRecord(
        recorded, located.status, located.trust, file.path if file else None, located.tried
    )
    if file is None or located.status is not Status.OK:
        return OpenModule(record)
    try:
        binary = library.binary(file, recorded.path.removesuffix(DELETED))
        source = binary.source(lines=lines)
        _ = file.has_code, file.code_segments  # parsed now, so that `pieces_of` cannot fail
    except FileError as error:
        tried = (*located.tried, Attempt(error.path, error.cause))
        return OpenModule(ModuleRecord(recorded, Status.BAD_FILE, tried=tried))
    used = (UsedFile("binary", file.path, recorded.path),)
    record = replace(record, unnamed=Status.NO_SYMBOLS, used=used)
    return OpenModule(record, source, partial(pieces_of, file), binary)
