"""How a file's segments lie in a mapping: whether they fit it, and with which load bias.

The bias is the run-time address minus the link-time address.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symbolizer.columns.arrays import LAST
from symbolizer.model.changes import Mapping
from symbolizer.model.object_file import Linking, ObjectFile, Section, Segment
from symbolizer.sources.binary_keys import PAGE_SIZES, code_extents

_FIXED, _MOVABLE = Linking.FIXED, Linking.MOVABLE  # members are slow to get from their enum
_ELF_HEADER_SIZE = {4: 52, 8: 64}
_UNSTORED = (".bss", ".sbss", ".lbss", ".noptrbss", ".relro_padding")


class Piece(NamedTuple):
    """Link-time addresses `first` to `last` lie at run-time address `link + bias`, modulo 2**64."""

    bias: int
    first: int = 0
    last: int = LAST


def pieces_of(file: ObjectFile, mapping: Mapping) -> list[Piece]:
    """The parts of the file's code that a mapping shows. With none, the file does not fit."""
    if mapping.bias is not None:
        return [Piece(mapping.bias & LAST)]
    if file.linking is _FIXED and (own := _at_own_addresses(file, mapping)):
        return own
    if file.has_code:
        return _by_offset(_stored_code(file), mapping)
    return _by_size(file, mapping) or _by_offset(_code_with_offsets(file), mapping)


def _at_own_addresses(file: ObjectFile, mapping: Mapping) -> list[Piece]:
    """A fixed program's bias is 0 wherever its code lies in the file, which patchelf changes.

    A mapping that starts well below the program may instead stand for file offsets.
    """
    segments, page = file.code_segments, PAGE_SIZES[-1]
    shown = [
        s for s in segments if s.address < mapping.end and mapping.start < s.address + s.memory_size
    ]
    if not shown or mapping.start < file.segments[0].address // page * page - page:
        return []
    return [_piece(segment._replace(file_size=0), 0) for segment in shown]


def _by_offset(segments: Sequence[Segment], mapping: Mapping) -> list[Piece]:
    # lld starts text mid-page, so a file page, and one mapping, can hold parts of two segments.
    start, end = extent_of(mapping)
    return [
        _piece(segment, mapping.start - mapping.offset + segment.offset - segment.address)
        for segment in segments
        if segment.offset < end and start < segment.offset + segment.file_size
    ]


def _stored_code(file: ObjectFile) -> Sequence[Segment]:
    """Older versions of `perf inject --jit` write files that have no segments."""
    return file.code_segments if file.segments else code_sections(file)


def code_sections(file: ObjectFile) -> list[Segment]:
    code = [section for section in file.sections if section.is_code and section.size]
    return [Segment(s.offset, s.address, s.size, s.size, 1, is_code=True) for s in code]


def _piece(segment: Segment, bias: int) -> Piece:
    size = max(segment.file_size or segment.memory_size, 1)
    return Piece(bias & LAST, segment.address, min(segment.address + size - 1, LAST))


def _by_size(file: ObjectFile, mapping: Mapping) -> list[Piece]:
    """For a mapping that has just the size of one code segment, whatever its offset."""
    size = mapping.end - mapping.start
    for page in PAGE_SIZES:
        fits = [s for s in file.code_segments if _span(s.address, s, page) == size]
        # Loaders first map the whole image with the rights of its first segment.
        if not fits and file.code_segments and file.code_segments[0] is file.segments[0]:
            is_whole = _span(file.segments[0].address, file.segments[-1], page) == size
            fits = [file.segments[0]] if is_whole and mapping.offset == 0 else []
        if len(fits) == 1:
            bias = mapping.start - fits[0].address // page * page
            return [_piece(fits[0]._replace(file_size=0), bias)]
    return []


def _span(start: int, last_segment: Segment, page: int) -> int:
    """The size of the whole pages from link-time address `start` to the end of a segment."""
    end = last_segment.address + last_segment.memory_size
    return ((end + page - 1) // page - start // page) * page


def extent_of(mapping: Mapping) -> tuple[int, int]:
    """The file offsets at which a mapping starts and ends."""
    return mapping.offset, mapping.offset + mapping.end - mapping.start


def shows_code(file: ObjectFile, mappings: Sequence[Mapping]) -> bool:
    """Some mapping holds code of this file, at an address where that code can run."""
    for mapping in mappings:
        for piece in pieces_of(file, mapping):
            if file.linking is not _FIXED or piece.bias == 0 or mapping.bias is not None:
                return True
    return not mappings


def has_extent(file: ObjectFile, mappings: Sequence[Mapping]) -> bool:
    """Some mapping starts and ends just where a loader would put this file's code."""
    # `perf inject` makes up mappings that are not whole pages.
    extents = [extent_of(m) for m in mappings if (m.end - m.start) % PAGE_SIZES[0] == 0]
    return not (extents and file.has_code and code_extents(file.segments).isdisjoint(extents))


def pieces_by_offset(file: ObjectFile) -> list[Piece]:
    """The pieces of the file's code, if file offsets stand for run-time addresses."""
    segments: Sequence[Segment]
    if file.linking is Linking.UNLINKED:
        segments = code_sections(file) if file.has_code else []
    else:
        segments = _stored_code(file) if file.has_code else _code_with_offsets(file)
    return [_piece(segment, segment.offset - segment.address) for segment in segments]


def moved_by(file: ObjectFile, mappings: Sequence[Mapping]) -> int:
    """How much further into the file that ran its code lay, as after patchelf. Else 0.

    It can be told from a mapping of code that has the size of a segment, but not its offset.
    """
    for mapping in mappings:
        for piece in _by_size(file, mapping):
            segment = next(s for s in file.code_segments if s.address == piece.first)
            offset_then = mapping.offset + (piece.bias + segment.address - mapping.start)
            return (offset_then - segment.offset) & LAST
    return 0


def lies_as_stated(file: ObjectFile, mappings: Sequence[Mapping]) -> bool:
    """Some mapping is all or part of what a loader maps of this file's code."""
    if file.linking is not _MOVABLE:
        return True
    page = PAGE_SIZES[0]
    for mapping in mappings:
        start, end = extent_of(mapping)
        for segment in file.code_segments:
            first, limit = segment.offset // page * page, segment.offset + segment.file_size + page
            if mapping.bias is not None or (first <= start and end < limit):
                return True
    return has_extent(file, mappings)


def moved_back(mapping: Mapping, distance: int) -> Mapping:
    """The mapping as it would be of a file whose code had not been `moved_by` so much."""
    return mapping._replace(offset=(mapping.offset - distance) & LAST) if distance else mapping


def _code_with_offsets(file: ObjectFile) -> list[Segment]:
    """A debug file's code segments as the binary had them. One that two layouts fit is left out.

    eu-strip leaves the program headers as they were. objcopy keeps only addresses, sizes and
    alignments; but an offset must equal its address modulo the alignment, and linkers waste no
    room in the file.
    """
    if all(segment.file_size == segment.memory_size for segment in file.code_segments):
        return list(file.code_segments)
    return [segment for segment in _laid_out(file) if segment.is_code]


def _laid_out(file: ObjectFile) -> Iterator[Segment]:
    """The segments from the first on, for as long as each one's offset follows."""
    previous = None
    for segment in file.segments:
        inside = [
            section
            for section in file.sections
            if section.size
            and section.address
            and 0 <= section.address - segment.address < segment.memory_size
        ]
        offset = _after(previous, segment) if previous else _first_offset(file, segment, inside)
        if offset is None:
            return
        previous = segment._replace(offset=offset, file_size=segment.memory_size)
        yield previous
        if any(section.name in _UNSTORED for section in inside):
            return


def _first_offset(file: ObjectFile, segment: Segment, sections: Sequence[Section]) -> int | None:
    """0, if the segment leaves room for the file's headers before its first section."""
    first = min(
        (section.address for section in sections), default=segment.address + segment.memory_size
    )
    is_aligned = segment.address % max(segment.align, 1) == 0
    return 0 if is_aligned and first - segment.address >= _ELF_HEADER_SIZE[file.word_size] else None


def _after(previous: Segment, segment: Segment) -> int | None:
    end, align = previous.offset + previous.file_size, max(segment.align, 1)
    gap = segment.address - previous.address - previous.memory_size
    padding = (segment.address - end) % align
    # lld and mold skip one page of addresses, and go on in the same page of the file.
    is_packed = gap - padding == align and segment.address % align != 0
    # A larger gap was asked for. Linkers close it in the file, but BOLT and patchelf keep it.
    return end + padding if gap == padding or is_packed else None
