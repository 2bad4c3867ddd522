"""The files that `perf inject --jit` writes, one for each compiled method.

A recording has thousands, and reading one as an `ObjectFile` takes a hundred times as long.
"""

import struct
from contextlib import suppress

from symbolizer.model.object_file import JittedFunction
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.notes import build_id_in_notes

_HEAD = b"\x7fELF\2\1"
"""64 bits, little-endian."""
_FILE_HEADER = struct.Struct("<16xH22xQ10xHH")
_SECTION = struct.Struct("<4xIQQQQI20x")
_SYMBOLS = struct.Struct("<24xIBxHQQ")
"""The null symbol, and one more."""


def jitted_function(data: bytes) -> JittedFunction | None:
    """From a whole file. None unless it has a build-id, and one function that fills a section."""
    with suppress(struct.error, IndexError, KeyError):
        return _parse(data) if data.startswith(_HEAD) else None
    return None


def _parse(data: bytes) -> JittedFunction | None:
    linking, table, step, count = _FILE_HEADER.unpack_from(data)
    if linking != c.ET_DYN or step != _SECTION.size:
        return None
    sections = list(_SECTION.iter_unpack(data[table : table + step * count]))
    by_type = {section[0]: section for section in sections}

    def content(section: tuple[int, ...]) -> bytes:
        *_, offset, size, _ = section
        return data[offset : offset + size]

    symbols = by_type[c.SHT_SYMTAB]
    name_at, info, home, address, size = _SYMBOLS.unpack(content(symbols))
    *_, home_address, offset, home_size, _ = sections[home]
    name, end, _ = content(sections[symbols[-1]])[name_at:].partition(b"\0")
    name = name.partition(b"@")[0]
    build_id = build_id_in_notes(content(by_type[c.SHT_NOTE]), "<", 4)
    is_plain = info & 15 == c.STT_FUNC and (address, size) == (home_address, home_size)
    if not (is_plain and size and name and end and build_id) or (address + size) >> 64:
        return None
    has_debug_data = any(
        kind == c.SHT_PROGBITS and not flags & c.SH_FLAGS.SHF_ALLOC for kind, flags, *_ in sections
    )
    return JittedFunction(build_id, name, offset, address, size, has_debug_data)
