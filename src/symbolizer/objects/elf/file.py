"""An ELF file as an `ObjectFile`."""

import io
import os
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self
from weakref import WeakValueDictionary

import numpy as np

from symbolizer import compression
from symbolizer.columns.arrays import U8, U64
from symbolizer.errors import blame
from symbolizer.files import Descriptor, FileStamp, StrPath, open_regular
from symbolizer.locks import lazy_property
from symbolizer.model.object_file import DebugLinks, FunctionSymbols, Linking, ObjectFile
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf import debug_sections, irregular, links, plt, relocatable, symbol_tables
from symbolizer.objects.elf.content import InMemory, OnDisk
from symbolizer.objects.elf.eh_frame_header import eh_frame_address, eh_frame_starts
from symbolizer.objects.elf.headers import ElfHeaders
from symbolizer.objects.elf.relocations import with_pointers

if TYPE_CHECKING:
    from symbolizer.native.paged import SectionBytes

LARGEST_COMPRESSED_FILE = 1 << 30
LARGEST_MINI_DEBUG_INFO = 256 << 20


class ElfFile(ElfHeaders):
    """`ObjectFile` says what each part means."""

    @classmethod
    def open(cls, path: StrPath) -> "ElfFile":
        with open_regular(path) as stream, blame(path):
            head = stream.read(64)
            if compression.is_compressed(head):
                stream.seek(0)
                return cls.of_bytes(path, compression.read_whole(stream, LARGEST_COMPRESSED_FILE))
            status = os.fstat(stream.fileno())
        return _recently_opened(Path(path), OnDisk.at(Path(path).absolute(), status, head), head)

    @classmethod
    def of_bytes(cls, path: StrPath, data: bytes) -> Self:
        return cls.parse(Path(path), InMemory(data), data[:64])

    @property
    def size(self) -> int:
        return self.content.size

    @property
    def stamp(self) -> FileStamp | None:
        return self.content.stamp if isinstance(self.content, OnDisk) else None

    @property
    def identity(self) -> Hashable:
        if isinstance(self.content, OnDisk):
            return self.content, self.layout
        return self.path, self.build_id or self, self.layout

    @lazy_property
    def system(self) -> str | None:
        return c.SYSTEMS.get(self.os_abi) or irregular.system_of(self)

    @property
    def is_dynamic(self) -> bool:
        return any(header.type == c.PT_DYNAMIC for header in self.program_headers)

    @lazy_property
    def interpreter(self) -> str | None:
        return irregular.interpreter_of(self)

    def placed(self, system: str) -> "ElfFile":
        if self.linking is not Linking.UNLINKED:
            return self
        return replace(self, layout=relocatable.layout_by(system, self))

    def placed_like(self, other: ObjectFile) -> "ElfFile":
        if other.linking is not Linking.UNLINKED:
            return self
        return replace(self, layout=relocatable.layout_like(other, self))

    def section_bytes(self, name: str) -> U8:
        section = self.section(name)
        return self.content_of(section) if section else np.empty(0, np.uint8)

    def bytes_at(self, link_address: int, size: int, *, relocated: bool = False) -> U8:
        data = self.stored_at(link_address, size)
        return with_pointers(self, link_address, data) if relocated else data

    def hold(self) -> Descriptor | None:
        return self.content.hold() if isinstance(self.content, OnDisk) else None

    def has_note_of(self, owner: str) -> bool:
        """Only the first note of each segment is looked at, since this is asked of every file."""
        notes = [h for h in self.program_headers if h.type == c.PT_NOTE and h.file_size >= 16]
        names = (self.stored_at(note.address + 12, 4).tobytes() for note in notes[:8])
        return owner.encode().ljust(4, b"\0") in names

    @property
    def has_symbol_table(self) -> bool:
        return any(section.type == c.SHT_SYMTAB for section in self.sections)

    def functions(self) -> list[FunctionSymbols]:
        return symbol_tables.functions_of(self)

    def stubs(self) -> list[FunctionSymbols]:
        return plt.plt_stubs(self)

    def function_starts(self) -> U64:
        return eh_frame_starts(self)

    def address_of(self, symbol: str) -> int | None:
        return symbol_tables.address_of(self, symbol)

    @property
    def has_dwarf(self) -> bool:
        return bool(debug_sections.named(self, "info"))

    @lazy_property
    def debug_links(self) -> DebugLinks:
        return links.links_of(self)

    def dwarf_sections(self, *, split: bool = False) -> Mapping[str, "SectionBytes"]:
        return debug_sections.read_split(self) if split else debug_sections.read(self)

    @property
    def has_compressed_dwarf(self) -> bool:
        return any(map(self.packed, debug_sections.named(self, "info")))

    def unsized_eh_frame(self) -> int | None:
        return eh_frame_address(self)

    def mini_debug_info(self) -> "ElfFile | None":
        if (section := self.section(".gnu_debugdata")) is None:
            return None
        name = f"{self.path}[{section.name}]"
        with blame(name):
            packed = io.BytesIO(self.content_of(section).data)
            return self.of_bytes(name, compression.read_whole(packed, LARGEST_MINI_DEBUG_INFO))


_in_use = WeakValueDictionary[tuple[Path, OnDisk], ElfFile]()


@lru_cache(32)
def _recently_opened(path: Path, content: OnDisk, head: bytes) -> ElfFile:
    """The profiles of a batch ask for the same few files, and rows for all that are loaded."""
    if (file := _in_use.get((path, content))) is None:
        file = _in_use[path, content] = ElfFile.parse(path, content, head)
    return file
