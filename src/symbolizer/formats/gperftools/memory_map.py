"""The memory map that ends a profile: a copy of /proc/self/maps, or gperftools' brief form."""

import os
import re
from collections.abc import Iterable

from symbolizer.columns.strings import LONGEST_NAME
from symbolizer.errors import FormatError
from symbolizer.formats.proc_maps import MAPS_LINE
from symbolizer.formats.text_input import not_understood
from symbolizer.model.changes import Kind, Mapping, RecordedFile

MOST_MAPPINGS = 1 << 17
_LONGEST_VALUE = 4096
_BRIEF_LINE = re.compile(rb"(?i)([0-9a-f]{1,16})-([0-9a-f]{1,16}):\s*(.*)")
_SETTING = re.compile(rb"([\w/ ]++)=(.*)")
_VARIABLE = re.compile(rb"\$(\w+)")


class MemoryMap:
    def __init__(self, lines: Iterable[bytes]) -> None:
        self.mappings: list[Mapping] = []
        self.settings: dict[bytes, bytes] = {}
        """From the lines `name = value`. A path may have `$name` in it."""
        skipped, first_skipped = 0, b""
        for line in filter(None, map(bytes.strip, lines)):
            if len(line) > LONGEST_NAME or not self._read(line):
                skipped, first_skipped = skipped + 1, first_skipped or line
        shown = f"`{os.fsdecode(first_skipped[:40])}` in its memory map"
        self.warnings = [not_understood(skipped, shown)] if skipped else []

    def _read(self, line: bytes) -> bool:
        if match := MAPS_LINE.fullmatch(line):
            if match["executable"] != b"-":
                file = self._file(match["path"] or b"")
                if file.kind is Kind.FILE and (inode := int(match["inode"])):
                    device = int(match["major"], 16), int(match["minor"], 16)
                    file = file._replace(inode=(*device, inode))
                self._add(file, *match.group("start", "end", "offset"))
        elif match := _BRIEF_LINE.fullmatch(line):
            self._add(self._file(match[3]), match[1], match[2], b"0")
        elif match := _SETTING.fullmatch(line):
            self.settings[match[1].strip()] = match[2].strip()[:_LONGEST_VALUE]
        return match is not None

    def _file(self, path: bytes) -> RecordedFile:
        path = _VARIABLE.sub(lambda name: self.settings.get(name[1], name[0]), path, count=1)
        return RecordedFile.of_user_path(os.fsdecode(path or b"//anon"))

    def _add(self, file: RecordedFile, start: bytes, end: bytes, offset: bytes) -> None:
        if len(self.mappings) == MOST_MAPPINGS:
            raise FormatError(f"more mappings of code than the limit of {MOST_MAPPINGS:,}")
        self.mappings.append(Mapping(0, 0, int(start, 16), int(end, 16), file, int(offset, 16)))
