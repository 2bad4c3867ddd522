"""LLVM's GSYM, version 1: functions, lines and inlined calls, in a small file that stands alone."""

from symbolizer.objects.gsym.file import MAGICS, GsymFile
from symbolizer.objects.interface import SourceFiles, SymbolSource

__all__ = ["MAGICS", "GsymFile", "open_gsym"]


def open_gsym(files: SourceFiles) -> SymbolSource:
    from symbolizer.objects.gsym.source import GsymSource  # few runs need it

    return GsymSource(files)
