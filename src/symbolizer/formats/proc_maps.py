"""The text of /proc/PID/maps."""

import os
import re
from codecs import BOM_UTF8
from typing import NamedTuple

from symbolizer.compression import read_file
from symbolizer.errors import FileError
from symbolizer.files import StrPath

LARGEST_MAPS_FILE = 1 << 28
_LINE = re.compile(
    rb"([0-9a-f]{1,16})-([0-9a-f]{1,16})\s+[r-][w-]([x-])[ps]\s+([0-9a-f]{1,16})\s+\w+:\w+\s+(\d{1,20})(?:\s+(.*))?",
    re.IGNORECASE,
)


class MapsLine(NamedTuple):
    start: int
    end: int
    offset: int
    inode: int
    path: str


def executable_mappings(path: StrPath) -> list[MapsLine]:
    """The lines that may hold code. Anonymous memory gets perf's name for it, `//anon`."""
    text = read_file(path, LARGEST_MAPS_FILE).removeprefix(BOM_UTF8)
    found = []
    for number, line in enumerate(map(bytes.strip, text.splitlines()), 1):
        if match := _LINE.fullmatch(line):
            start, end, executable, offset, inode, name = match.groups()
            if executable != b"-":
                place = int(start, 16), int(end, 16), int(offset, 16)
                found.append(MapsLine(*place, int(inode), os.fsdecode(name or b"//anon")))
        elif line:
            raise FileError(path, f"line {number} is not in the form of /proc/PID/maps")
    return found
