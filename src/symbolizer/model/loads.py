"""Files that a log says were loaded, without saying how far they reach."""

from dataclasses import dataclass

from symbolizer.model.changes import RecordedFile


@dataclass(frozen=True, slots=True)
class Load:
    time: int
    pid: int
    address: int
    file: RecordedFile
