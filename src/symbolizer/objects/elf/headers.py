"""The headers of an ELF file, of either width and byte order, and the bytes that they lead to.

Every run needs them, and importing pyelftools takes longer than most lookups.
"""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

from symbolizer.columns.arrays import U8, Buffer, records
from symbolizer.columns.strings import decode
from symbolizer.errors import FileError, FormatError
from symbolizer.locks import lazy_property
from symbolizer.model.build_ids import BAZEL_GO_ID, is_go_id
from symbolizer.model.object_file import (
    LARGEST_SECTION,
    NO_BYTES,
    Content,
    Linking,
    ObjectFile,
    Processor,
    Segment,
)
from symbolizer.objects.elf import constants as c

MAGIC = b"\x7fELF"
MOST_SECTIONS = 1 << 20
_LARGEST_AREA, _MOST_AREAS = 1 << 16, 64
_LONGEST_SECTION_NAME, _LONGEST_ID = 256, 64
_LINKINGS = {c.ET_REL: Linking.UNLINKED, c.ET_EXEC: Linking.FIXED}
# By the size of a word, which EI_CLASS gives. Physical addresses are left out.
_FILE_HEADERS = {4: "16xHH4xIII6x5H", 8: "16xHH4xQQQ6x5H"}
_PROGRAM_HEADERS = {4: "III4xIIII", 8: "IIQQ8xQQQ"}
_SECTION_HEADERS = {4: "IIIIIIIIII", 8: "IIQQQQIIQQ"}
_LITTLE_ID_NOTE = re.compile(rb"\x04\0\0\0(.)\0\0\0\x03\0\0\0GNU\0", re.DOTALL)
_BIG_ID_NOTE = re.compile(rb"\0\0\0\x04\0\0\0(.)\0\0\0\x03GNU\0", re.DOTALL)
"""What stands before a build-id. The group is its size."""


class ProgramHeader(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    align: int


class SectionHeader(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int

    @property
    def is_code(self) -> bool:
        return bool(self.flags & c.SHF_EXECINSTR)

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & c.SHF_ALLOC)


class Packed(NamedTuple):
    """A compressed stream, of which `read` gives the bytes from one offset to another."""

    codec: int | bytes
    read: Callable[[int, int], U8]
    size: int
    expanded_size: int


class Layout(NamedTuple):
    """Where a loader puts the sections of a relocatable file."""

    addresses: tuple[int, ...]
    code_size: int


class _Table(NamedTuple):
    """Where the file header says that a table of headers is."""

    offset: int
    entry_size: int
    length: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ElfHeaders(ObjectFile):
    """Headers are parsed when first asked for. Whatever is wrong raises a `FileError`."""

    os_abi: int
    program_table: _Table
    section_table: _Table
    section_names_index: int
    layout: Layout | None = None

    @classmethod
    def parse(cls, path: Path, content: Content) -> Self | None:
        head = content.head
        if not head.startswith(MAGIC):
            return None
        if len(head) < 64:
            raise FileError(path, "the ELF header is cut short")
        width, encoding, os_abi = head[4], head[5], head[7]
        if width not in (1, 2) or encoding not in (1, 2):
            raise FileError(path, "the ELF header is damaged")
        order, word_size = "<" if encoding == 1 else ">", 4 * width
        fields = struct.unpack_from(order + _FILE_HEADERS[word_size], head)
        kind, machine, entry, programs_at, sections_at = fields[:5]
        program_size, program_count, section_size, section_count, names_index = fields[5:]
        return cls(
            path=path,
            content=content,
            processor=c.PROCESSORS.get(machine, Processor.OTHER),
            word_size=word_size,
            order=order,
            linking=_LINKINGS.get(kind, Linking.MOVABLE),
            entry=entry,
            os_abi=os_abi,
            program_table=_Table(programs_at, program_size, program_count),
            section_table=_Table(sections_at, section_size, section_count),
            section_names_index=names_index,
        )

    def _rows(self, table: _Table, layout: str, what: str) -> list[Any]:
        if not table.length:
            return []
        padding = table.entry_size - struct.calcsize(self.order + layout)
        if padding < 0 or table.length > MOST_SECTIONS:
            raise FileError(self.path, f"{what} is damaged")
        data = self.read(table.offset, table.entry_size * table.length, what)
        return list(struct.iter_unpack(f"{self.order}{layout}{padding}x", data.data))

    @lazy_property
    def program_headers(self) -> Sequence[ProgramHeader]:
        layout = _PROGRAM_HEADERS[self.word_size]
        rows = self._rows(self.program_table, layout, "the program header table")
        if self.word_size == 8:
            return list(map(ProgramHeader._make, rows))
        return [
            ProgramHeader(kind, flags, offset, address, file_size, memory_size, align)
            for kind, offset, address, file_size, memory_size, flags, align in rows
        ]

    @lazy_property
    def segments(self) -> Sequence[Segment]:
        if self.layout:  # it has no file offsets, so its code is read through the sections
            return (Segment(0, 0, 0, self.layout.code_size, 1, is_code=True),)
        return tuple(
            Segment(offset, address, file_size, memory_size, align, bool(flags & c.PF_X))
            for kind, flags, offset, address, file_size, memory_size, align in self.program_headers
            if kind == c.PT_LOAD and memory_size
        )

    @lazy_property
    def sections(self) -> Sequence[SectionHeader]:
        table, names_index = self.section_table, self.section_names_index
        if not table.offset:
            return ()
        layout, what = _SECTION_HEADERS[self.word_size], "the section header table"
        if table.length == 0 or names_index == c.SHN_XINDEX:
            # Numbers that are too large for the file header stand in the first section's.
            first = SectionHeader._make(self._rows(table._replace(length=1), layout, what)[0])
            table = table._replace(length=table.length or first.size)
            if names_index == c.SHN_XINDEX:
                names_index = first.link
        rows, names = self._rows(table, layout, what), b""
        if 0 < names_index < len(rows):
            holder = SectionHeader._make(rows[names_index])
            names = self.read(holder.offset, holder.size).tobytes()
        sections = []
        for row in rows:
            name, _, _ = names[row[0] : row[0] + _LONGEST_SECTION_NAME].partition(b"\0")
            sections.append(SectionHeader._make((decode(name), *row[1:])))
        if self.layout:
            placed = zip(sections, self.layout.addresses, strict=True)
            return [section._replace(address=address) for section, address in placed]
        return sections

    def section(self, name: str) -> SectionHeader | None:
        return self._stored_sections.get(name)

    @lazy_property
    def _stored_sections(self) -> dict[str, SectionHeader]:
        return {s.name: s for s in reversed(self.sections) if s.size and s.type != c.SHT_NOBITS}

    @lazy_property
    def has_code(self) -> bool:
        types = {s.type for s in self.sections if s.size and s.is_code}
        return types != {c.SHT_NOBITS}

    def debug_sections(self, name: str) -> list[SectionHeader]:
        """Those that are named `.debug_NAME` or `.zdebug_NAME`, but for grouped type units."""
        names = f".debug_{name}", f".zdebug_{name}"
        named = (s for s in self.sections if s.name in names and not s.flags & c.SHF_GROUP)
        return [s for s in named if s.size and s.type != c.SHT_NOBITS]

    def section_bytes(self, name: str) -> U8:
        section = self.section(name)
        return self.content_of(section) if section else NO_BYTES

    def content_of(self, section: SectionHeader) -> U8:
        """A section's content, decompressed."""
        if section.type == c.SHT_NOBITS:
            return NO_BYTES
        what = f"section {section.name}"
        if (packed := self.packed(section)) is None:
            return self.read(section.offset, section.size, what)
        from symbolizer.objects.elf.inflate import expand

        try:
            if packed.expanded_size > LARGEST_SECTION:
                raise FormatError("larger than the limit of 2 GiB")
            return expand(packed)
        except FormatError as error:
            raise FileError(self.path, f"{what}: {error}") from error

    def expanded_size(self, section: SectionHeader) -> int:
        """The size of a section's content, decompressed."""
        packed = self.packed(section)
        return packed.expanded_size if packed else section.size

    def packed(self, section: SectionHeader) -> Packed | None:
        """A section's stream, if it is compressed."""
        if section.flags & c.SHF_COMPRESSED:
            header = struct.Struct(self.order + ("I4xQ8x" if self.word_size == 8 else "II4x"))
        elif section.name.startswith(".zdebug") and section.size >= 12:
            header = struct.Struct(">4sQ")
        else:
            return None
        if section.size < header.size:
            raise FileError(self.path, f"section {section.name} is cut short")
        what, first = f"section {section.name}", section.offset + header.size
        codec, size = header.unpack(self.read(section.offset, header.size, what).data)
        if isinstance(codec, bytes) and codec != b"ZLIB":
            return None

        def read(start: int, end: int) -> U8:
            return self.read(first + start, end - start, what)

        return Packed(codec, read, section.size - header.size, size)

    @lazy_property
    def build_id(self) -> bytes | None:
        # Sections are read only if the segments do not serve.
        for area in chain(self.segment_starts(c.PT_NOTE), self._note_sections()):
            # Some linkers put notes that are aligned to 4 in a segment that is aligned to 8.
            for align in (4, 8):
                if build_id := build_id_in_notes(area, self.order, align):
                    return None if build_id == BAZEL_GO_ID else build_id
        return None

    @lazy_property
    def go_id(self) -> bytes | None:
        """The text of Go's own note, if the go command made that."""
        for area in chain(self.segment_starts(c.PT_NOTE), self._note_sections()):
            for owner, _, content in _notes_in(area, self.order, 4):
                if owner == b"Go" and is_go_id(content):
                    return content
        return None

    def has_note_of(self, owner: bytes) -> bool:
        areas = self.segment_starts(c.PT_NOTE)
        return any(name == owner for area in areas for name, _, _ in _notes_in(area, self.order, 4))

    def dynamic_tags(self) -> dict[int, int]:
        for segment in self.segment_starts(c.PT_DYNAMIC):
            entries = records(segment, (f"{self.order}u{self.word_size}", 2)).tolist()
            return dict(takewhile(lambda entry: entry[0] != c.DT_NULL, entries))
        return {}

    def segment_starts(self, kind: int) -> Iterator[U8]:
        """The first bytes of the first segments of a type, where those are in the file."""
        return self._starts(
            [(h.offset, h.file_size) for h in self.program_headers if h.type == kind]
        )

    def _note_sections(self) -> Iterator[U8]:
        yield from self._starts([(s.offset, s.size) for s in self.sections if s.type == c.SHT_NOTE])

    def _starts(self, areas: Sequence[tuple[int, int]]) -> Iterator[U8]:
        for offset, whole_size in areas[:_MOST_AREAS]:
            if offset + (size := min(whole_size, _LARGEST_AREA)) <= self.size:
                yield self.read(offset, size)


def round_up(value: int, align: int) -> int:
    return (value + align - 1) // align * align


def _notes_in(area: Buffer, order: str, align: int) -> Iterator[tuple[bytes, int, bytes]]:
    """The owner, type and content of each."""
    data, at = bytes(area), 0
    while at + 12 <= len(data):
        owner_size, size, kind = struct.unpack_from(f"{order}III", data, at)
        start = round_up(at + 12 + owner_size, align)
        # eu-strip moves the notes and keeps the old segments, which may then cut one short.
        if start + size > len(data):
            return
        yield data[at + 12 : at + 12 + owner_size].rstrip(b"\0"), kind, data[start : start + size]
        at = round_up(start + size, align)


def build_id_in_notes(area: Buffer, order: str, align: int) -> bytes | None:
    for owner, kind, content in _notes_in(area, order, align):
        if (owner, kind) == (b"GNU", c.NT_GNU_BUILD_ID):
            return content[:_LONGEST_ID] or None
    return None


def build_id_in_first_page(page: bytes) -> bytes | None:
    """Linkers put it there. This is much quicker than following the headers, but only a hint."""
    note = (_LITTLE_ID_NOTE if page[5:6] == b"\1" else _BIG_ID_NOTE).search(page)
    if note and (start := note.end()) + _LONGEST_ID <= len(page):
        return page[start : start + min(ord(note[1]), _LONGEST_ID)] or None
    return None
