"""The parts of ELF that are irregular or seldom needed. pyelftools reads them, imported on use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple, cast

from symbolizer.columns.arrays import U8
from symbolizer.errors import FileError
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.headers import ElfHeaders

_MOST_READS = 1 << 18
"""pyelftools reads field by field, so this bounds the time that a damaged file can take."""
_MOST_NOTES, _MOST_BYTES = 64, 1 << 16


class DynamicSymbols(NamedTuple):
    table: U8
    strings: U8


def interpreter_of(file: ElfHeaders) -> str | None:
    """The path of a program's run-time linker."""
    path = next(_contents(file, c.PT_INTERP), None)
    return None if path is None else os.fsdecode(path.partition(b"\0")[0])


def _contents(file: ElfHeaders, kind: int) -> Iterator[bytes]:
    """The start of each of the first segments of a type."""
    for header in [header for header in file.program_headers if header.type == kind][:8]:
        yield file.read(header.offset, min(header.file_size, _MOST_BYTES), "a segment").tobytes()


def _has_note(file: ElfHeaders, owner: str) -> bool:
    """Only a file that has the name at all is worth importing pyelftools for."""
    with suppress(FileError):
        if any(owner.encode() in notes for notes in _contents(file, c.PT_NOTE)):
            with _segments(file, c.PT_NOTE) as found:
                notes = (note for one in found for note in islice(one.iter_notes(), _MOST_NOTES))
                return any(note["n_name"] == owner for note in notes)
    return False


def system_of(file: ElfHeaders) -> str | None:
    """`linux` or `freebsd`, by a file's notes or its run-time linker."""
    if _has_note(file, "FreeBSD"):
        return "freebsd"
    with suppress(FileError):
        linker = PurePosixPath(interpreter_of(file) or "").name
        if linker.startswith(("ld-elf", "ld-linux", "ld-musl")):
            return "freebsd" if linker.startswith("ld-elf") else "linux"
    return None


def dynamic_symbols(file: ElfHeaders) -> DynamicSymbols | None:
    """For a file whose section headers were removed. Only its hash table counts the symbols."""
    with _segments(file, c.PT_DYNAMIC) as found:
        if not found:
            return None
        dynamic = found[0]
        table, strings, strings_size = (
            dynamic.get_table_offset(tag)[0] for tag in ("DT_SYMTAB", "DT_STRTAB", "DT_STRSZ")
        )
        if not (table and strings and strings_size):
            return None
        table_size = dynamic.num_symbols() * dynamic.elfstructs.Elf_Sym.sizeof()
    return DynamicSymbols(file.bytes_at(table, table_size), file.bytes_at(strings, strings_size))


@contextmanager
def _segments(file: ElfHeaders, kind: int) -> Iterator[list[Any]]:
    """pyelftools' objects for the first segments of a type. Its errors become a `FileError`."""
    numbers = [n for n, header in enumerate(file.program_headers) if header.type == kind][:8]
    if not numbers:
        yield []
        return
    from elftools.elf.elffile import ELFFile

    try:
        parsed = ELFFile(cast(IO[bytes], _ContentStream(file)))
        yield [parsed.get_segment(number) for number in numbers]
    except (FileError, MemoryError):
        raise
    except Exception as error:  # on damaged input it raises nearly every kind
        raise FileError(file.path, f"a segment is damaged ({error})") from error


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
