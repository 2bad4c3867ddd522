"""The text of /proc/PID/maps."""

import os
import re
from codecs import BOM_UTF8
from typing import NamedTuple

from symbolizer.compression import read_file
from symbolizer.errors import FileError
from symbolizer.files import StrPath

LARGEST_MAPS_FILE = 1 << 28
MAPS_LINE = re.compile(
    rb"""(?P<start>[0-9a-f]{1,16}) - (?P<end>[0-9a-f]{1,16}) \s+ [r-][w-](?P<executable>[x-])[ps]
    \s+ (?P<offset>[0-9a-f]{1,16}) \s+ (?P<major>[0-9a-f]+):(?P<minor>[0-9a-f]+)
    \s+ (?P<inode>\d{1,20}) (?:\s+(?P<path>.*))?""",
    re.IGNORECASE | re.VERBOSE,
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
        if match := MAPS_LINE.fullmatch(line):
            start, end, executable, offset, _, _, inode, name = match.groups()
            if executable != b"-":
                place = int(start, 16), int(end, 16), int(offset, 16)
                found.append(MapsLine(*place, int(inode), os.fsdecode(name or b"//anon")))
        elif line:
            raise FileError(path, f"line {number} is not in the form of /proc/PID/maps")
    return found
