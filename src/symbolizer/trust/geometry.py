"""Load bias: run-time address minus link-time address, worked out anew for each mapping."""

from typing import NamedTuple

from symbolizer.columns.arrays import LAST
from symbolizer.elf import constants as c
from symbolizer.elf.file import ElfFile, Segment
from symbolizer.model.changes import Mapping

_PAGE_SIZES = (1 << 12, 1 << 14, 1 << 16)


class Piece(NamedTuple):
    """Link-time addresses `first` to `last` lie at run-time address `link + bias`, modulo 2**64."""

    bias: int
    first: int = 0
    last: int = LAST


def pieces_of(file: ElfFile, mapping: Mapping) -> list[Piece]:
    """The parts of the file's code that a mapping shows. With none, the file does not fit."""
    if mapping.bias is not None:
        return [Piece(mapping.bias & LAST)]
    if not file.has_code:
        return _inferred(file, mapping)
    # lld starts text mid-page, so a file page, and one mapping, can hold parts of two segments.
    end_offset = mapping.offset + mapping.end - mapping.start
    return [
        _piece(segment, mapping.start - mapping.offset + segment.offset - segment.address)
        for segment in file.code_segments or _code_sections(file)
        if segment.offset < end_offset and mapping.offset < segment.offset + segment.file_size
    ]


def _code_sections(file: ElfFile) -> list[Segment]:
    """Older versions of `perf inject --jit` write files that have no segments."""
    return [
        Segment(c.PT_LOAD, c.PF_X, s.offset, s.address, s.size, s.size, s.align)
        for s in file.sections
        if s.flags & c.SHF_EXECINSTR and s.size and not file.loads
    ]


def _piece(segment: Segment, bias: int) -> Piece:
    size = max(segment.file_size or segment.memory_size, 1)
    return Piece(bias & LAST, segment.address, min(segment.address + size - 1, LAST))


def _inferred(file: ElfFile, mapping: Mapping) -> list[Piece]:
    """A separate debug file has lost its file offsets, so go by the size of the mapping."""
    if file.type == c.ET_EXEC:
        return [
            Piece(0, segment.address, min(segment.address + segment.memory_size - 1, LAST))
            for segment in file.code_segments
            if segment.address < mapping.end
            and mapping.start < segment.address + segment.memory_size
        ]
    size = mapping.end - mapping.start
    for page in _PAGE_SIZES:
        fits = [s for s in file.code_segments if _span(s.address, s, page) == size]
        # Loaders first map the whole image with the rights of its first segment.
        if not fits and file.code_segments and file.code_segments[0] is file.loads[0]:
            is_whole = _span(file.loads[0].address, file.loads[-1], page) == size
            fits = [file.loads[0]] if is_whole and mapping.offset == 0 else []
        if len(fits) == 1:
            bias = mapping.start - fits[0].address // page * page
            return [_piece(fits[0]._replace(file_size=0), bias)]
    return []


def _span(start: int, last_segment: Segment, page: int) -> int:
    """The size of the whole pages from link-time address `start` to the end of a segment."""
    return (
        -(-(last_segment.address + last_segment.memory_size) // page) * page - start // page * page
    )
