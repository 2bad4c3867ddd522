"""The only code that knows ELF's layout. The rest sees an `ObjectFile`."""

from symbolizer.files import StrPath
from symbolizer.model.object_file import ObjectFile
from symbolizer.objects.elf.file import ElfFile
from symbolizer.objects.elf.headers import MAGIC
from symbolizer.objects.elf.jitted import jitted_function
from symbolizer.objects.elf.notes import build_id_in_first_page, build_id_in_notes

__all__ = [
    "MAGIC",
    "build_id_in_first_page",
    "build_id_in_notes",
    "jitted_function",
    "object_of_bytes",
    "open_object",
]


def open_object(path: StrPath) -> ObjectFile:
    """Open a file, which may be compressed whole, as kernel modules often are."""
    return ElfFile.open(path)


def object_of_bytes(path: StrPath, data: bytes) -> ObjectFile:
    """An image in memory, which messages call `path`."""
    return ElfFile.of_bytes(path, data)
