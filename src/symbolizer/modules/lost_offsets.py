"""Recovers the file offsets of a binary's code from its separate debug file.

eu-strip leaves the program headers as they were. objcopy keeps only addresses, sizes and
alignments; but an offset must equal its address modulo the alignment, and linkers waste no
room in the file.
"""

from collections.abc import Iterator, Sequence

from symbolizer.model.object_file import ObjectFile, Section, Segment

_ELF_HEADER_SIZE = {4: 52, 8: 64}
_UNSTORED = (".bss", ".sbss", ".lbss", ".noptrbss", ".relro_padding")


def code_with_offsets(file: ObjectFile) -> list[Segment]:
    """The code segments as the binary had them. One that two layouts fit is left out."""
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
        offset = (
            _first_offset(file, segment, inside) if previous is None else _after(previous, segment)
        )
        if offset is None:
            return
        yield (previous := segment._replace(offset=offset, file_size=segment.memory_size))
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
