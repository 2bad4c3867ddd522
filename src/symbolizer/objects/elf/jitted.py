"""The files that `perf inject --jit` writes, one for each compiled method.

They are ELF files of one function. A recording has thousands, so all that naming needs is taken
from a file in one pass. Lines and unwind rules are read as from any ELF file.
"""

import struct
from typing import NamedTuple

from symbolizer.objects.elf import constants as c

_HEAD = b"\x7fELF\2\1"
"""64 bits, little-endian."""
_FILE_HEADER = struct.Struct("<16xH22xQ10xHH")
"""The type, and the offset, entry size and length of the section table."""
_SECTION = struct.Struct("<4xI8xQQQI20x")
"""The type, address, offset, size and link."""
_SYMBOLS = struct.Struct("<24xIBxHQQ")
"""The null symbol, and one more."""
_ID_NOTE = struct.pack("<III4s", 4, 20, c.NT_GNU_BUILD_ID, b"GNU")
"""What stands before the build-id."""


class OnlyFunction(NamedTuple):
    raw_name: bytes
    address: int
    size: int
    offset: int


def only_function(data: bytes, build_id: bytes) -> OnlyFunction | None:
    """From a whole file. None unless it has this id, and one function that fills a section."""
    try:
        return _read_function(data, build_id) if data.startswith(_HEAD) else None
    except (struct.error, IndexError, KeyError):
        return None


def _read_function(data: bytes, build_id: bytes) -> OnlyFunction | None:
    linking, table_at, entry_size, count = _FILE_HEADER.unpack_from(data)
    if linking != c.ET_DYN or entry_size != _SECTION.size:
        return None
    sections = list(_SECTION.iter_unpack(data[table_at : table_at + entry_size * count]))
    last_of_type = {section[0]: section for section in sections}

    def bytes_of(section: tuple[int, ...]) -> bytes:
        _, _, offset, size, _ = section
        return data[offset : offset + size]

    symbols = last_of_type[c.SHT_SYMTAB]
    name_at, info, home, address, size = _SYMBOLS.unpack(bytes_of(symbols))
    home_type, home_address, offset, home_size, _ = sections[home]
    if (info & 15, home_type) != (c.STT_FUNC, c.SHT_PROGBITS):
        return None
    if (address, size) != (home_address, home_size) or not size or (address + size) >> 64:
        return None
    name, terminator, _ = bytes_of(sections[symbols[-1]])[name_at:].partition(b"\0")
    name, _, _ = name.partition(b"@")
    if not (name and terminator) or bytes_of(last_of_type[c.SHT_NOTE]) != _ID_NOTE + build_id:
        return None
    return OnlyFunction(name, address, size, offset)
