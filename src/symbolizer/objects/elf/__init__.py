"""The only code that knows ELF's layout."""

from symbolizer.files import StrPath
from symbolizer.model.object_file import ObjectFile
from symbolizer.objects.elf.file import ElfFile
from symbolizer.objects.elf.headers import MAGIC, build_id_in_first_page, build_id_in_notes
from symbolizer.objects.elf.jitted import JittedFile, only_function

__all__ = [
    "MAGIC",
    "ElfFile",
    "JittedFile",
    "build_id_in_first_page",
    "build_id_in_notes",
    "object_of_bytes",
    "only_function",
    "open_object",
]


def open_object(path: StrPath) -> ObjectFile:
    from symbolizer import objects

    return objects.open_object(path)


def object_of_bytes(path: StrPath, data: bytes) -> ObjectFile:
    from symbolizer import objects

    return objects.object_of_bytes(path, data)
