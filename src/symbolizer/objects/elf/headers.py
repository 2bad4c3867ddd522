"""The headers of an ELF file, of either width and byte order, and the bytes that they lead to.

Every run needs them, and importing pyelftools takes longer than most lookups.
"""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from symbolizer.columns.arrays import U8
from symbolizer.columns.strings import decode
from symbolizer.errors import FileError, FormatError
from symbolizer.locks import lazy_property
from symbolizer.model.object_file import Linking, Processor, Segment
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.content import Content
from symbolizer.objects.elf.notes import build_id_in_notes

MAGIC = b"\x7fELF"
LARGEST_SECTION = 2 << 30
MOST_SECTIONS = 1 << 20
_LARGEST_NOTES = 1 << 16
_CHUNK_SIZE = 1 << 22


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
        return bool(self.flags & c.SH_FLAGS.SHF_EXECINSTR)

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & c.SH_FLAGS.SHF_ALLOC)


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


@dataclass(frozen=True, eq=False)
class ElfHeaders:
    """Headers are parsed when first asked for. Whatever is wrong raises a `FileError`."""

    path: Path
    content: Content
    word_size: int
    order: str
    os_abi: int
    linking: Linking
    processor: Processor
    entry: int
    _segment_table: tuple[int, int, int]
    _section_table: tuple[int, int, int, int]
    layout: Layout | None = None

    @classmethod
    def parse(cls, path: Path, content: Content, head: bytes) -> Self:
        if not head.startswith(MAGIC):
            raise FileError(path, "not an ELF file" if head else "the file is empty")
        if len(head) < 64:
            raise FileError(path, "the ELF header is cut short")
        if head[4] not in (1, 2) or head[5] not in (1, 2):
            raise FileError(path, "the ELF header is damaged")
        order, word = "<>"[head[5] - 1], "IQ"[head[4] - 1]
        kind, machine, entry, segments_at, sections_at, *sizes = struct.unpack_from(
            f"{order}16xHH4x3{word}6x5H", head
        )
        tables = (segments_at, sizes[0], sizes[1]), (sections_at, sizes[2], sizes[3], sizes[4])
        linking = {c.ET_REL: Linking.UNLINKED, c.ET_EXEC: Linking.FIXED}.get(kind, Linking.MOVABLE)
        processor = c.PROCESSORS.get(machine, Processor.OTHER)
        return cls(path, content, 4 * head[4], order, head[7], linking, processor, entry, *tables)

    def read(self, offset: int, size: int, what: str = "a section") -> U8:
        """The bytes at a file offset."""
        if offset + size > self.content.size:
            raise FileError(self.path, f"cut short or damaged: {what} lies past the end")
        if size > LARGEST_SECTION:
            raise FileError(self.path, f"{what} is larger than the limit of 2 GiB")
        return self.content.read(offset, size)

    def _table(self, layout: str, at: int, step: int, count: int, what: str) -> Iterator[Any]:
        layout = self.order + layout.replace("W", "Q" if self.word_size == 8 else "I")
        padding = step - struct.calcsize(layout)
        if count and (padding < 0 or count > MOST_SECTIONS):
            raise FileError(self.path, f"{what} is damaged")
        data = self.read(at, step * count, what).data if count else b""
        return struct.iter_unpack(f"{layout}{max(padding, 0)}x", data)

    @lazy_property
    def program_headers(self) -> tuple[ProgramHeader, ...]:
        what = "the program header table"
        if self.word_size == 8:
            return tuple(
                map(ProgramHeader._make, self._table("IIQQ8xQQQ", *self._segment_table, what))
            )
        rows = self._table("III4xIIII", *self._segment_table, what)
        return tuple(ProgramHeader._make((row[0], row[5], *row[1:5], row[6])) for row in rows)

    @lazy_property
    def segments(self) -> tuple[Segment, ...]:
        if self.layout:  # it has no file offsets, so its code is read through the sections
            return (Segment(0, 0, 0, self.layout.code_size, 1, is_code=True),)
        return tuple(
            Segment(*header[2:], is_code=bool(header.flags & c.P_FLAGS.PF_X))
            for header in self.program_headers
            if header.type == c.PT_LOAD and header.memory_size
        )

    @lazy_property
    def code_segments(self) -> tuple[Segment, ...]:
        return tuple(segment for segment in self.segments if segment.is_code)

    @lazy_property
    def sections(self) -> tuple[SectionHeader, ...]:
        at, step, count, names_index = self._section_table
        if not at:
            return ()
        layout, what = "IIWWWWIIWW", "the section header table"
        if count == 0 or names_index == c.SHN_INDICES.SHN_XINDEX:
            first = next(self._table(layout, at, step, 1, what))
            count = count or first[5]
            names_index = first[6] if names_index == c.SHN_INDICES.SHN_XINDEX else names_index
        rows = list(self._table(layout, at, step, count, what))
        names = self.read(*rows[names_index][4:6]).tobytes() if 0 < names_index < count else b""
        sections = (
            SectionHeader(decode(names[row[0] : row[0] + 256].partition(b"\0")[0]), *row[1:])
            for row in rows
        )
        if self.layout:
            placed = zip(sections, self.layout.addresses, strict=True)
            return tuple(section._replace(address=address) for section, address in placed)
        return tuple(sections)

    def section(self, name: str) -> SectionHeader | None:
        """The section of this name, if its bytes are in this file."""
        return self._stored_sections.get(name)

    @lazy_property
    def _stored_sections(self) -> dict[str, SectionHeader]:
        return {s.name: s for s in reversed(self.sections) if s.size and s.type != c.SHT_NOBITS}

    @lazy_property
    def has_code(self) -> bool:
        """False for a separate debug file, whose code and file offsets are gone."""
        code = [s for s in self.sections if s.is_code and s.size]
        return not code or any(section.type != c.SHT_NOBITS for section in code)

    def content_of(self, section: SectionHeader) -> U8:
        """A section's content, decompressed."""
        if section.type == c.SHT_NOBITS:
            return np.empty(0, np.uint8)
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
        if section.flags & c.SH_FLAGS.SHF_COMPRESSED:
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

    def chunks(self) -> Iterator[U8]:
        """All of the file, a piece at a time."""
        for offset in range(0, self.content.size, _CHUNK_SIZE):
            yield self.read(offset, min(_CHUNK_SIZE, self.content.size - offset))

    def stored_at(self, link_address: int, size: int) -> U8:
        """Up to `size` bytes from a link-time address; fewer where its segment ends."""
        for load in self.segments:
            if 0 <= (skipped := link_address - load.address) < load.file_size:
                return self.read(load.offset + skipped, min(size, load.file_size - skipped))
        return np.empty(0, np.uint8)

    @lazy_property
    def build_id(self) -> bytes | None:
        return next(filter(None, map(self._build_id_in, self._note_areas())), None)

    def _note_areas(self) -> Iterator[ProgramHeader | SectionHeader]:
        yield from [header for header in self.program_headers if header.type == c.PT_NOTE][:64]
        yield from [section for section in self.sections if section.type == c.SHT_NOTE][:64]

    def _build_id_in(self, area: ProgramHeader | SectionHeader) -> bytes | None:
        size = min(area.file_size if isinstance(area, ProgramHeader) else area.size, _LARGEST_NOTES)
        if area.offset + size > self.content.size:
            return None
        notes = self.read(area.offset, size)
        # Some linkers put notes that are aligned to 4 in a segment that is aligned to 8.
        return build_id_in_notes(notes, self.order, 4) or build_id_in_notes(notes, self.order, 8)
