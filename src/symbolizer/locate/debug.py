"""Finds the separate debug files of a binary."""

from symbolizer.elf.file import ElfFile
from symbolizer.errors import FileError
from symbolizer.locate.places import Places


class DebugFiles:
    def __init__(self, places: Places) -> None:
        self._places = places

    def separate(self, file: ElfFile, recorded_path: str) -> ElfFile | None:
        """The debug file of `file`, which the recording machine had at `recorded_path`."""
        for path in self._places.by_build_id(file.build_id, "debuginfo") if file.build_id else ():
            try:
                if (debug := ElfFile.open(path)).build_id == file.build_id:
                    return debug
            except FileError:
                continue
        return None
