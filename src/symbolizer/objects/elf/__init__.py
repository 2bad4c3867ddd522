"""The only code that knows ELF's layout."""

from symbolizer.objects.elf.file import ElfFile
from symbolizer.objects.elf.headers import MAGIC, build_id_in_first_page, build_id_in_notes

__all__ = ["MAGIC", "ElfFile", "build_id_in_first_page", "build_id_in_notes"]
