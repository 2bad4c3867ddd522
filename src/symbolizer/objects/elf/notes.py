"""The build-id. It tells thousands of files apart, so it is read here and not by pyelftools."""

import re
import struct

from symbolizer.columns.arrays import Buffer
from symbolizer.objects.elf import constants as c

_LONGEST_ID = 64
_NOTE_STARTS = {
    "<": re.compile(rb"\x04\0\0\0.\0\0\0\x03\0\0\0GNU\0", re.DOTALL),
    ">": re.compile(rb"\0\0\0\x04\0\0\0.\0\0\0\x03GNU\0", re.DOTALL),
}


def build_id_in_notes(notes: Buffer, order: str, align: int) -> bytes | None:
    """The GNU build-id among a run of ELF notes."""
    data, at = bytes(notes), 0
    while at + 16 <= len(data):
        name_size, size, kind, name = struct.unpack_from(f"{order}III4s", data, at)
        start = -(-(at + 12 + name_size) // align) * align
        if (kind, name_size, name) == (c.NT_GNU_BUILD_ID, 4, b"GNU\0"):
            # eu-strip moves the notes and keeps the old segments, which may then cut one short.
            is_whole = start + size <= len(data)
            return (data[start : start + min(size, _LONGEST_ID)] or None) if is_whole else None
        at = -(-(start + size) // align) * align
    return None


def build_id_in_first_page(page: bytes) -> bytes | None:
    """Linkers put it there. This is much quicker than following the headers, but only a hint."""
    order = "<" if page[5:6] == b"\1" else ">"
    note = _NOTE_STARTS[order].search(page)
    if note and note.end() + _LONGEST_ID <= len(page):
        return build_id_in_notes(page[note.start() :], order, 4)
    return None
