"""An ELF file as an `ObjectFile`, with what only ELF has."""

import io
import logging
import os
import posixpath
import struct
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from symbolizer import compression
from symbolizer.columns.arrays import LAST, U8, U64, records
from symbolizer.errors import FileError, blame
from symbolizer.locks import lazy_property
from symbolizer.model.object_file import (
    DebugLinks,
    FileLink,
    FunctionSymbols,
    InMemory,
    Linking,
    ObjectFile,
)
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf import kernel_modules, plt, symbol_tables
from symbolizer.objects.elf.headers import ElfHeaders
from symbolizer.objects.elf.relocations import relocated_at

if TYPE_CHECKING:
    from symbolizer.native.dwarf import DwarfSections

LARGEST_MINI_DEBUG_INFO = 256 << 20
_LONGEST_FILE_NAME, _LARGEST_LINK = 255, 1 << 13
# `.eh_frame_hdr`, the index of the unwind rules, has a version and three DW_EH_PE encodings.
_EH_VERSION = 1
_ABSPTR, _UDATA4, _UDATA8, _SDATA4, _SDATA8, _PCREL, _DATAREL = 0, 3, 4, 11, 12, 0x10, 0x30
_EH_LAYOUTS = {_UDATA4: "I", _UDATA8: "Q", _SDATA4: "i", _SDATA8: "q"}
_USUAL_EH_START = bytes([_EH_VERSION, _PCREL | _SDATA4, _UDATA4, _DATAREL | _SDATA4])
"""What every linker writes, for the pointer to `.eh_frame`, the count and the table."""

_log = logging.getLogger(__name__)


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
        return bool(self.debug_sections("info"))

    @lazy_property
    def debug_links(self) -> DebugLinks:
        own = _debug_sup(self, is_supplement=True)
        return DebugLinks(_debuglink(self), _supplement_link(self), own.check if own else None)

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
            tags = self.dynamic_tags()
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
        header = self.section(".eh_frame_hdr")
        data = self.content_of(header) if header else np.empty(0, np.uint8)
        if header is None or len(data) < 12 or data[:4].tobytes() != _USUAL_EH_START:
            return np.empty(0, np.uint64)
        (count,) = struct.unpack_from(self.order + "I", data.data, 8)
        relative = records(data[12:], (self.order + "i4", 2))[:count, 0]
        starts: U64 = relative.astype(np.int64).view(np.uint64) + np.uint64(header.address)
        return starts

    def unsized_eh_frame(self) -> int | None:
        """Without section headers, only the index says where .eh_frame is."""
        at = next((h.address for h in self.program_headers if h.type == c.PT_GNU_EH_FRAME), None)
        header = b"" if at is None else self.bytes_at(at, 12).tobytes()
        if at is None or len(header) < 8 or header[0] != _EH_VERSION:
            return None
        layouts = _EH_LAYOUTS | {_ABSPTR: "Q" if self.word_size == 8 else "I"}
        layout = layouts.get(header[1] & 0x0F)
        base = {0: 0, _PCREL: at + 4, _DATAREL: at}.get(header[1] & 0xF0)
        if layout is None or base is None:
            return None
        pointer: int = struct.unpack_from(self.order + layout, header.ljust(12, b"\0"), 4)[0]
        return (base + pointer) & LAST

    # These serve the reading of its names and lines.

    def relocated_at(self, link_address: int, size: int) -> U8:
        """As `bytes_at`, with the pointers that a loader would fill in for a bias of 0."""
        return relocated_at(self, link_address, size)

    def stubs(self) -> list[FunctionSymbols]:
        """`name@plt`, for the stubs through which it calls other files."""
        return plt.plt_stubs(self)

    def dwarf_sections(self, *, split: bool = False) -> "DwarfSections":
        """With `split`, those that end in `.dwo`. A large one is paged, unless it needs linking."""
        from symbolizer.objects.elf import debug_sections  # only lines need it

        return debug_sections.read(self, split=split)

    @property
    def has_compressed_dwarf(self) -> bool:
        return any(map(self.packed, self.debug_sections("info")))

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


def _link_bytes(file: ElfHeaders, name: str) -> bytes:
    """A link that cannot be read is as good as none."""
    section = file.section(name)
    try:
        fits = section and file.expanded_size(section) <= _LARGEST_LINK
        return file.content_of(section).tobytes() if section and fits else b""
    except FileError as error:
        _log.warning("%s", error)
        return b""


def _debuglink(file: ElfHeaders) -> FileLink | None:
    name, _, rest = _link_bytes(file, ".gnu_debuglink").partition(b"\0")
    padding = -(len(name) + 1) % 4
    base_name = posixpath.basename(os.fsdecode(name))
    return FileLink(base_name, rest[padding : padding + 4]) if base_name else None


def _supplement_link(file: ElfHeaders) -> FileLink | None:
    name, _, build_id = _link_bytes(file, ".gnu_debugaltlink").partition(b"\0")
    if build_id:
        return FileLink(os.fsdecode(name), build_id[:64])
    return _debug_sup(file, is_supplement=False)


def _debug_sup(file: ElfHeaders, *, is_supplement: bool) -> FileLink | None:
    """A version, a flag for which side this is, a path, and a checksum after its size."""
    data = _link_bytes(file, ".debug_sup")
    name, _, checksum = data[3:].partition(b"\0")
    if not checksum or data[2] != is_supplement:
        return None
    return FileLink(os.fsdecode(name), checksum[1 : 1 + min(checksum[0], 64)])
