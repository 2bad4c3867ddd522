"""The MD5 that a DWARF 5 line table may record of each source file. clang does, and gcc 12 not."""

import posixpath
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from symbolizer.errors import FormatError
from symbolizer.model.object_file import Linking, ObjectFile
from symbolizer.objects.elf import ElfFile

_DW_LNCT_path, _DW_LNCT_directory_index, _DW_LNCT_MD5 = 1, 2, 5
_DW_FORM_string, _DW_FORM_strp, _DW_FORM_udata, _DW_FORM_line_strp = 0x08, 0x0E, 0x0F, 0x1F
_DW_FORM_data1, _DW_FORM_data2, _DW_FORM_data4, _DW_FORM_data8 = 0x0B, 0x05, 0x06, 0x07
_DW_FORM_data16 = 0x1E
_NUMBER_SIZES = {_DW_FORM_data1: 1, _DW_FORM_data2: 2, _DW_FORM_data4: 4, _DW_FORM_data8: 8}
_STRING_SECTIONS = {_DW_FORM_strp: "str", _DW_FORM_line_strp: "line_str"}
_DWARF64 = 0xFFFF_FFFF
_LONGEST_PATH = 1 << 12

_Order = Literal["little", "big"]


class SourceChecksums:
    def __init__(self, sections: Mapping[str, bytes], order: _Order) -> None:
        self._sections, self._order = sections, order

    @classmethod
    def of(cls, file: ObjectFile) -> "SourceChecksums":
        names = "line", "line_str", "str"
        if file.linking is Linking.UNLINKED:  # its offsets of strings need relocating
            relocated = ElfFile.of(file).dwarf_sections()
            found = {name: data for name, data in relocated.items() if isinstance(data, np.ndarray)}
        else:
            found = {name: file.section_bytes(f".debug_{name}") for name in names}
        sections = {name: found[name].tobytes() if name in found else b"" for name in names}
        return cls(sections, "little" if file.order == "<" else "big")

    def agree(self, path: str, digests: Collection[bytes]) -> bool | None:
        """Whether the source at this recorded path had one of these MD5s; None if none is told."""
        if any(digest in self._sections["line"] for digest in digests):
            return True
        wanted = posixpath.normpath(path).encode("utf-8", "backslashreplace")
        return False if wanted in self._paths(posixpath.basename(wanted)) else None

    def _paths(self, base_name: bytes) -> Iterator[bytes]:
        """The files of this base name that have a checksum. A damaged unit has none."""
        units = _Cursor(self._sections, self._order, len(self._sections["line"]))
        with suppress(FormatError):
            while True:
                unit = units.next_unit()
                with suppress(FormatError):
                    yield from _paths_in(unit, base_name)


class _FileEntry(NamedTuple):
    """A folder or a file of a line table."""

    path: bytes
    folder: int
    checksum: bytes


def _paths_in(header: "_Cursor", base_name: bytes) -> Iterator[bytes]:
    if header.number(2) != 5:
        return
    header.take(2 + header.offset_size + 5)  # from address_size to line_range
    header.take(max(header.number(1) - 1, 0))  # standard_opcode_lengths
    folders = [entry.path for entry in header.entries(header.entry_format())]
    if (_DW_LNCT_MD5, _DW_FORM_data16) not in (file_format := header.entry_format()):
        return
    for path, folder, checksum in header.entries(file_format):
        if path.endswith(base_name) and any(checksum) and folder < len(folders):
            # Folder 0 is where the compiler ran, and the others may be relative to it.
            above = [folders[0], folders[folder]] if folder else [folders[0]]
            yield posixpath.normpath(posixpath.join(*above, path))


@dataclass
class _Cursor:
    """Reads `.debug_line` up to `end`, and raises `FormatError` past that."""

    sections: Mapping[str, bytes]
    order: _Order
    end: int
    at: int = 0
    offset_size: int = 4

    def take(self, size: int) -> bytes:
        return self.sections["line"][self._skip(size) : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), self.order)

    def uleb(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            value |= ((byte := self.number(1)) & 0x7F) << shift
            if byte < 0x80:
                return value
        raise FormatError("a number is too long")

    def next_unit(self) -> "_Cursor":
        length, offset_size = self.number(4), 4
        if length == _DWARF64:
            length, offset_size = self.number(8), 8
        start = self._skip(length)
        return _Cursor(self.sections, self.order, self.at, start, offset_size)

    def entry_format(self) -> list[tuple[int, int]]:
        """The kind and the form of each field."""
        return [(self.uleb(), self.uleb()) for _ in range(self.number(1))]

    def entries(self, entry_format: list[tuple[int, int]]) -> Iterator[_FileEntry]:
        count = self.uleb()
        for _ in range(count if entry_format else 0):
            texts, numbers = {}, {}
            for kind, form in entry_format:
                if form in _NUMBER_SIZES:
                    numbers[kind] = self.number(_NUMBER_SIZES[form])
                elif form == _DW_FORM_udata:
                    numbers[kind] = self.uleb()
                else:
                    texts[kind] = self._text(form)
            folder = numbers.get(_DW_LNCT_directory_index, 0)
            yield _FileEntry(texts.get(_DW_LNCT_path, b""), folder, texts.get(_DW_LNCT_MD5, b""))

    def _text(self, form: int) -> bytes:
        if form == _DW_FORM_data16:
            return self.take(16)
        if form == _DW_FORM_string:
            return self.take(len(_string_at(self.sections["line"], self.at)) + 1)[:-1]
        if form not in _STRING_SECTIONS:
            raise FormatError(f"the form {form:#x} is not read")
        return _string_at(self.sections[_STRING_SECTIONS[form]], self.number(self.offset_size))

    def _skip(self, size: int) -> int:
        if size > self.end - self.at:
            raise FormatError("a line table is cut short")
        self.at += size
        return self.at - size


def _string_at(section: bytes, offset: int) -> bytes:
    end = section.find(b"\0", offset, offset + _LONGEST_PATH)
    return section[offset:end] if end >= 0 else b""
