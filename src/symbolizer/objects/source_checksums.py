"""The MD5 that a DWARF 5 line table may record of each source file. clang does, and gcc 12 not."""

import posixpath
import re
from collections.abc import Collection

from symbolizer.errors import skipping
from symbolizer.locks import lazy_property
from symbolizer.model.object_file import ObjectFile
from symbolizer.native.dwarf import Dwarf
from symbolizer.native.tree import EMPTY_TREE
from symbolizer.objects.elf import ElfFile

_FORMAT_WITH_CHECKSUM = re.compile(rb"\x02[\x05\x0b\x0f]\x05\x1e")
"""DW_LNCT_directory_index with its form, and then DW_LNCT_MD5 as DW_FORM_data16."""


class SourceChecksums:
    def __init__(self, file: ObjectFile) -> None:
        self._file = ElfFile.of(file)
        self._line_tables = file.section_bytes(".debug_line").tobytes()

    def agree(self, path: str, digests: Collection[bytes]) -> bool | None:
        """Whether the source at this recorded path had one of these MD5s; None if none is told."""
        if any(digest in self._line_tables for digest in digests):
            return True
        return False if posixpath.normpath(path) in self._paths_with_checksums else None

    @lazy_property
    def _paths_with_checksums(self) -> set[str]:
        file = self._file
        if _FORMAT_WITH_CHECKSUM.search(self._line_tables):  # or the units are not worth reading
            with skipping(file.path):
                dwarf = Dwarf(file.dwarf_sections(), supplement=None, code=EMPTY_TREE, shift=0)
                return set(map(posixpath.normpath, dwarf.paths_with_checksums().decoded()))
        return set()
