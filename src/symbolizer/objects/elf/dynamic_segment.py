"""The symbols that only the dynamic segment leads to. pyelftools reads them, imported on use."""

import os
from typing import IO, Any, NamedTuple, cast

from symbolizer.columns.arrays import U8
from symbolizer.errors import FileError
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.headers import ElfHeaders

_MOST_READS = 1 << 18
"""pyelftools reads field by field, so this bounds the time that a damaged file can take."""


class DynamicSymbols(NamedTuple):
    table: U8
    strings: U8


def dynamic_symbols(file: ElfHeaders) -> DynamicSymbols | None:
    """For a file whose section headers were removed. Only its hash table counts the symbols."""
    numbers = [n for n, header in enumerate(file.program_headers) if header.type == c.PT_DYNAMIC]
    if not numbers:
        return None
    from elftools.elf.elffile import ELFFile

    try:
        dynamic: Any = ELFFile(cast(IO[bytes], _ContentStream(file))).get_segment(numbers[0])
        table, strings, strings_size = (
            dynamic.get_table_offset(tag)[0] for tag in ("DT_SYMTAB", "DT_STRTAB", "DT_STRSZ")
        )
        if not (table and strings and strings_size):
            return None
        table_size = dynamic.num_symbols() * dynamic.elfstructs.Elf_Sym.sizeof()
    except (FileError, MemoryError):
        raise
    except Exception as error:  # on damaged input it raises nearly every kind
        raise FileError(file.path, f"a segment is damaged ({error})") from error
    return DynamicSymbols(file.bytes_at(table, table_size), file.bytes_at(strings, strings_size))


class _ContentStream:
    """A file's content as pyelftools reads it."""

    _BLOCK = 1 << 16

    def __init__(self, file: ElfHeaders) -> None:
        self._file, self._position, self._reads = file, 0, 0
        self._block_at, self._block = 0, b""

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int) -> bytes:
        self._reads += 1
        if self._reads > _MOST_READS or size > self._BLOCK:
            raise FileError(self._file.path, "a segment is damaged, or larger than the limit")
        if not self._block_at <= self._position <= self._block_at + len(self._block) - size:
            left = max(self._file.content.size - self._position, 0)
            self._block_at = self._position
            self._block = (
                bytes(self._file.read(self._position, min(left, self._BLOCK))) if left else b""
            )
        start = self._position - self._block_at
        data = self._block[start : start + size]
        self._position += len(data)
        return data
