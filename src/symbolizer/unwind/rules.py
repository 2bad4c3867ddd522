"""Finds a binary's call frame information."""

import struct
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from symbolizer.columns.arrays import LAST, U8
from symbolizer.elf import constants as c
from symbolizer.elf.file import LARGEST_SECTION, ElfFile
from symbolizer.errors import FileError, blame
from symbolizer.native.unwinder import CallFrames, FrameSection, RuleFormat
from symbolizer.symbols.binary import Binary
from symbolizer.unwind.implied_rules import signal_trampolines, stubs_and_entry

_POINTER_LAYOUTS = {0x3: "I", 0x4: "Q", 0xB: "i", 0xC: "q"}
_RELATIVE_TO_PLACE, _RELATIVE_TO_HEADER = 0x10, 0x30
_LARGEST_TEXT = 128 << 20


class FrameSource:
    """What the unwinder reads of one binary. Raises `FileError`."""

    def __init__(self, file: ElfFile, debug_file: ElfFile | None) -> None:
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
        source = _loaded[binary] = FrameSource(binary.file, binary.debug_file)
    return source


def _read_call_frames(file: ElfFile, debug_file: ElfFile | None) -> CallFrames:
    sections = [signal_trampolines(file), _eh_frame(file), _debug_frame(file, file)]
    if debug_file:
        with suppress(FileError):  # it costs only the rules that nothing else gives
            sections += [_eh_frame(debug_file), _debug_frame(debug_file, file)]
    sections.append(stubs_and_entry(file))
    with blame(file.path):
        return CallFrames([section for section in sections if section is not None])


def _eh_frame(file: ElfFile) -> FrameSection | None:
    layout = file.word_size, file.order == ">"
    if section := file.section(".eh_frame"):
        return FrameSection(
            file.section_bytes(section), RuleFormat.EH_FRAME, *layout, section.address
        )
    if not file.has_code or (address := _eh_frame_address(file)) is None:
        return None
    data = file.bytes_at(address, LARGEST_SECTION)
    return FrameSection(data, RuleFormat.EH_FRAME_UNSIZED, *layout, address)


def _eh_frame_address(file: ElfFile) -> int | None:
    """Without section headers, only the header table says where .eh_frame is."""
    at = next((s.address for s in file.segments if s.type == c.PT_GNU_EH_FRAME), None)
    header = b"" if at is None else file.bytes_at(at, 12).tobytes()
    if at is None or len(header) < 8 or header[0] != 1:
        return None
    layouts = _POINTER_LAYOUTS | {0: "Q" if file.word_size == 8 else "I"}
    layout = layouts.get(header[1] & 0x0F)
    base = {0: 0, _RELATIVE_TO_PLACE: at + 4, _RELATIVE_TO_HEADER: at}.get(header[1] & 0xF0)
    if layout is None or base is None:
        return None
    pointer: int = struct.unpack_from(file.order + layout, header.ljust(12, b"\0"), 4)[0]
    return base + pointer & LAST


def _debug_frame(file: ElfFile, run_time_file: ElfFile) -> FrameSection | None:
    if not (section := file.section(".debug_frame") or file.section(".zdebug_frame")):
        return None
    # Prelink moves a library, but not its debug file.
    both = zip(run_time_file.loads, file.loads, strict=False)
    shift = next((moved.address - original.address for moved, original in both), 0)
    data = file.section_bytes(section)
    return FrameSection(
        data, RuleFormat.DEBUG_FRAME, file.word_size, file.order == ">", shift=shift & LAST
    )
