"""Finds a binary's call frame information."""

from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from symbolizer.columns.arrays import LAST, U8
from symbolizer.errors import FileError, TransientErrors, blame
from symbolizer.model.changes import Mapping
from symbolizer.model.object_file import ObjectFile
from symbolizer.modules.geometry import Piece
from symbolizer.native.unwinder import MISSING, CallFrames, Code, FileCode, FrameSection, RuleFormat
from symbolizer.objects.binary import Binary
from symbolizer.unwind.implied_rules import go_frames, signal_trampolines, stubs_and_entry

_LARGEST_TEXT = 128 << 20


class FrameSource:
    """What the unwinder reads of one binary. Raises `FileError`."""

    def __init__(self, file: ObjectFile, debug_file: ObjectFile | None) -> None:
        self.frames = _read_call_frames(file, debug_file)
        self._file = file
        self._texts: dict[tuple[int, int], U8] = {}

    def text(self, first: int, last: int) -> U8:
        """The instructions between two link-time addresses, as far as they can be read."""
        if (first, last) not in self._texts:
            room = _LARGEST_TEXT - sum(map(len, list(self._texts.values())))
            try:
                text = self._file.bytes_at(first, min(last - first + 1, max(room, 0)))
            except FileError:
                text = np.empty(0, np.uint8)
            self._texts[first, last] = text
        return self._texts[first, last]


_loaded: WeakKeyDictionary[Binary, FrameSource] = WeakKeyDictionary()


def frame_source(binary: Binary) -> FrameSource:
    """Kept, with the rows compiled so far, for as long as the binary is."""
    if (source := _loaded.get(binary)) is None:
        transient = TransientErrors()
        source = FrameSource(binary.file, binary.debug_file)
        if not transient.occurred:
            _loaded[binary] = source
    return source


def _read_call_frames(file: ObjectFile, debug_file: ObjectFile | None) -> CallFrames:
    sections, go = [signal_trampolines(file), _eh_frame(file)], None
    with suppress(FileError):
        go = go_frames(file)
    # Go's .debug_frame has the same sizes, but would lead on across a switch of stacks.
    sections.append(go or _debug_frame(file, file))
    if debug_file and not go:
        with suppress(FileError):  # it costs only the rules that nothing else gives
            sections += [_eh_frame(debug_file), _debug_frame(debug_file, file)]
    sections.append(stubs_and_entry(file))
    with blame(file.path):
        return CallFrames([section for section in sections if section is not None])


def _eh_frame(file: ObjectFile) -> FrameSection | None:
    word_size, big_endian = file.word_size, file.order == ">"
    if section := file.section(".eh_frame"):
        data = file.section_bytes(section.name)
        return FrameSection(data, RuleFormat.EH_FRAME, word_size, big_endian, section.address)
    if not file.has_code or (address := file.unsized_eh_frame()) is None:
        return None
    data = file.bytes_at(address, LAST)
    return FrameSection(data, RuleFormat.EH_FRAME_UNSIZED, word_size, big_endian, address)


def _debug_frame(file: ObjectFile, run_time_file: ObjectFile) -> FrameSection | None:
    if not (section := file.section(".debug_frame") or file.section(".zdebug_frame")):
        return None
    # Prelink moves a library, but not its debug file.
    both = zip(run_time_file.segments, file.segments, strict=False)
    shift = next((moved.address - original.address for moved, original in both), 0)
    data = file.section_bytes(section.name)
    return FrameSection(
        data, RuleFormat.DEBUG_FRAME, file.word_size, file.order == ">", shift=shift & LAST
    )


def code_in(binary: Binary, mapping: Mapping, pieces: Sequence[Piece]) -> Code:
    """What the unwinder may follow in a mapping that shows these pieces of a binary."""
    file = binary.file
    try:
        source = frame_source(binary)
    except FileError:
        return MISSING
    if not pieces or not (file.has_code or file.section(".debug_frame")):
        return MISSING  # .eh_frame stays behind when a debug file is split off
    if mapping.bias is not None:  # such a mapping may hold data too
        ends = ((s.address, s.address + s.memory_size) for s in file.code_segments)
        pieces = [pieces[0]._replace(first=at, last=min(end - 1, LAST)) for at, end in ends]
    return FileCode(source.frames, binary.symbols.tree, pieces, source.text)
