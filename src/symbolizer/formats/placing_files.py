"""What the formats share whose addresses only their files can place."""

import numpy as np

from symbolizer.columns.arrays import U64, Mask
from symbolizer.errors import FileError
from symbolizer.model.changes import RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.status import Status


def in_code(file: ObjectFile, link_addresses: U64) -> Mask:
    """Which lie in an executable segment, or just at its end, as a return address may."""
    inside = np.zeros(link_addresses.shape, bool)
    for segment in file.code_segments:
        inside |= link_addresses - np.uint64(segment.address) <= segment.memory_size
    return inside


def refused(recorded: RecordedFile, status: Status, file: ObjectFile, why: str) -> RecordedFile:
    return recorded._replace(refusal=(status, ((str(file.path), why),)))


def unreadable(recorded: RecordedFile, error: FileError) -> RecordedFile:
    return recorded._replace(refusal=(Status.BAD_FILE, ((error.path, error.cause),)))
