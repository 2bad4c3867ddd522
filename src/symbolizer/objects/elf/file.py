"""An ELF file as an `ObjectFile`, with what only ELF has."""

import io
import os
import posixpath
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Self

from symbolizer import compression
from symbolizer.columns.arrays import U8, U64, records
from symbolizer.errors import FileError, blame
from symbolizer.locks import lazy_property
from symbolizer.model.content import InMemory
from symbolizer.model.object_file import DebugLinks, FunctionSymbols, Linking, ObjectFile
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf import debug_sections, kernel_modules, plt, symbol_tables
from symbolizer.objects.elf.eh_frame_header import eh_frame_address, eh_frame_starts
from symbolizer.objects.elf.headers import ElfHeaders
from symbolizer.objects.elf.relocations import relocated_at

if TYPE_CHECKING:
    from symbolizer.native.paged import SectionBytes

LARGEST_MINI_DEBUG_INFO = 256 << 20
_LONGEST_FILE_NAME = 255


class ElfFile(ElfHeaders):
    @classmethod
    def of(cls, file: ObjectFile) -> Self:
        """The same file, where no other format will do."""
        if not isinstance(file, cls):
            raise FileError(file.path, "not an ELF file")
        return file

    # `ObjectFile` says what these mean.

    @property
    def identity(self) -> Hashable:
        return super().identity, self.layout

    @property
    def has_symbol_table(self) -> bool:
        return any(section.type == c.SHT_SYMTAB for section in self.sections)

    @property
    def has_dwarf(self) -> bool:
        return bool(debug_sections.named(self, "info"))

    @lazy_property
    def debug_links(self) -> DebugLinks:
        return debug_sections.links_of(self)

    def functions(self) -> list[FunctionSymbols]:
        return symbol_tables.functions_of(self)

    def variables(self) -> list[FunctionSymbols]:
        return symbol_tables.variables_of(self)

    def address_of(self, symbol: str) -> int | None:
        return symbol_tables.address_of(self, symbol)

    @lazy_property
    def system(self) -> str | None:
        if self.os_abi in c.SYSTEMS:
            return c.SYSTEMS[self.os_abi]
        with suppress(FileError):
            linker = posixpath.basename(self.interpreter or "")
            if self.has_note_of(b"FreeBSD") or linker.startswith("ld-elf"):
                return "freebsd"
            if linker.startswith(("ld-linux", "ld-musl")):
                return "linux"
        return None

    @property
    def is_dynamic(self) -> bool:
        return any(header.type == c.PT_DYNAMIC for header in self.program_headers)

    @lazy_property
    def interpreter(self) -> str | None:
        for path in self.segment_starts(c.PT_INTERP):
            return os.fsdecode(path.tobytes().partition(b"\0")[0])
        return None

    @lazy_property
    def soname(self) -> str | None:
        with suppress(FileError):
            for segment in self.segment_starts(c.PT_DYNAMIC):
                entries = records(segment, (f"{self.order}u{self.word_size}", 2)).tolist()
                tags = dict(takewhile(lambda entry: entry[0] != c.DT_NULL, entries))
                if c.DT_SONAME in tags and c.DT_STRTAB in tags:
                    name = self.bytes_at(tags[c.DT_STRTAB] + tags[c.DT_SONAME], _LONGEST_FILE_NAME)
                    return os.fsdecode(name.tobytes().partition(b"\0")[0])
        return None

    def placed(self, system: str) -> Self:
        if self.linking is not Linking.UNLINKED:
            return self
        return replace(self, layout=kernel_modules.layout_by(system, self))

    def placed_like(self, other: ObjectFile) -> Self:
        if other.linking is not Linking.UNLINKED:
            return self
        return replace(self, layout=kernel_modules.layout_like(other, self))

    def function_starts(self) -> U64:
        return eh_frame_starts(self)

    def unsized_eh_frame(self) -> int | None:
        return eh_frame_address(self)

    # These serve the reading of its names and lines.

    def relocated_at(self, link_address: int, size: int) -> U8:
        """As `bytes_at`, with the pointers that a loader would fill in for a bias of 0."""
        return relocated_at(self, link_address, size)

    def stubs(self) -> list[FunctionSymbols]:
        """`name@plt`, for the stubs through which it calls other files."""
        return plt.plt_stubs(self)

    def dwarf_sections(self, *, split: bool = False) -> Mapping[str, "SectionBytes"]:
        """Ready to decode, by what follows `.debug_`. With `split`, those that end in `.dwo`.

        A large one is paged, unless the file is unlinked.
        """
        return debug_sections.read_split(self) if split else debug_sections.read(self)

    @property
    def has_compressed_dwarf(self) -> bool:
        return any(map(self.packed, debug_sections.named(self, "info")))

    def mini_debug_info(self) -> "ElfFile | None":
        """The symbols that Fedora's packages keep as a compressed file inside the binary."""
        if (section := self.section(".gnu_debugdata")) is None:
            return None
        name = Path(f"{self.path}[{section.name}]")
        with blame(name):
            packed = io.BytesIO(self.content_of(section).data)
            data = compression.read_whole(packed, LARGEST_MINI_DEBUG_INFO)
        if (file := ElfFile.parse(name, InMemory(data))) is None:
            raise FileError(name, "not an ELF file")
        return file
