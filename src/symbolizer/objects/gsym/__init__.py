"""LLVM's GSYM, version 1: functions, lines and inlined calls, in a small file that stands alone."""

from symbolizer.objects.binary import Binary, BinaryFiles
from symbolizer.objects.gsym.file import MAGICS, GsymFile

__all__ = ["MAGICS", "GsymFile", "open_gsym"]


def open_gsym(files: BinaryFiles) -> Binary:
    from symbolizer.objects.gsym.source import GsymBinary  # few runs need it

    return GsymBinary(files)
