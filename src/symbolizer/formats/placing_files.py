"""What the formats share whose addresses only their files can place."""

import numpy as np

from symbolizer.columns.arrays import U64, Mask
from symbolizer.errors import FileError
from symbolizer.model.changes import RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.status import Status


def in_code(file: ObjectFile, link_addresses: U64) -> Mask:
    """Which lie in an executable segment, or just at its end, as a return address may."""
    inside = np.zeros(link_addresses.shape, bool)
    for segment in file.code_segments:
        inside |= link_addresses - np.uint64(segment.address) <= segment.memory_size
    return inside


def contradicted(recorded: RecordedFile, file: ObjectFile, why: str) -> RecordedFile:
    return recorded.refused(Status.WRONG_BUILD, Attempt(str(file.path), why, Reason.CONTRADICTED))


def unplaced(recorded: RecordedFile, path: str) -> RecordedFile:
    why = "the text does not say where it was loaded"
    return recorded.refused(Status.UNMAPPED, Attempt(path, why))


def unreadable(recorded: RecordedFile, error: FileError) -> RecordedFile:
    return recorded.refused(Status.BAD_FILE, Attempt(error.path, error.cause))
