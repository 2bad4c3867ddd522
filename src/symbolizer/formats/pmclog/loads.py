"""What a log says of loaded files. Only the files can make mappings of that."""

from dataclasses import dataclass

from symbolizer.model.changes import RecordedFile


@dataclass(frozen=True, slots=True)
class MapIn:
    """An executable segment of a file, or the kernel or a module, starts at a run-time address."""

    time: int
    pid: int
    start: int
    file: RecordedFile
    page_size: int = 4096


@dataclass(frozen=True, slots=True)
class Launch:
    """A process runs a new program, which the kernel loads along with its run-time linker."""

    time: int
    pid: int
    address: int
    """With a `bias`, where the linker's image starts. Without, the first instruction to run."""
    file: RecordedFile
    bias: int | None = None
    """The program's. Before FreeBSD 14 it was not logged."""
    page_size: int = 4096
