"""`.eh_frame_hdr`, the index of a file's unwind rules."""

import struct

import numpy as np

from symbolizer.columns.arrays import LAST, U64, records
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.headers import ElfHeaders

_VERSION = 1
_DW_EH_PE_ABSPTR, _DW_EH_PE_UDATA4, _DW_EH_PE_UDATA8 = 0x00, 0x03, 0x04
_DW_EH_PE_SDATA4, _DW_EH_PE_SDATA8 = 0x0B, 0x0C
_DW_EH_PE_PCREL, _DW_EH_PE_DATAREL = 0x10, 0x30
_LAYOUTS = {
    _DW_EH_PE_UDATA4: "I",
    _DW_EH_PE_UDATA8: "Q",
    _DW_EH_PE_SDATA4: "i",
    _DW_EH_PE_SDATA8: "q",
}
# What every linker writes: the encodings of the pointer to .eh_frame, the count and the table.
_USUAL_START = bytes(
    [
        _VERSION,
        _DW_EH_PE_PCREL | _DW_EH_PE_SDATA4,
        _DW_EH_PE_UDATA4,
        _DW_EH_PE_DATAREL | _DW_EH_PE_SDATA4,
    ]
)


def eh_frame_starts(file: ElfHeaders) -> U64:
    """The link-time address of each function that has rules."""
    header = file.section(".eh_frame_hdr")
    data = file.content_of(header) if header else np.empty(0, np.uint8)
    if header is None or len(data) < 12 or data[:4].tobytes() != _USUAL_START:
        return np.empty(0, np.uint64)
    (count,) = struct.unpack_from(file.order + "I", data.data, 8)
    relative = records(data[12:], (file.order + "i4", 2))[:count, 0]
    starts: U64 = relative.astype(np.int64).view(np.uint64) + np.uint64(header.address)
    return starts


def eh_frame_address(file: ElfHeaders) -> int | None:
    """Without section headers, only the index says where .eh_frame is."""
    at = next((h.address for h in file.program_headers if h.type == c.PT_GNU_EH_FRAME), None)
    header = b"" if at is None else file.bytes_at(at, 12).tobytes()
    if at is None or len(header) < 8 or header[0] != _VERSION:
        return None
    layouts = _LAYOUTS | {_DW_EH_PE_ABSPTR: "Q" if file.word_size == 8 else "I"}
    layout = layouts.get(header[1] & 0x0F)
    base = {0: 0, _DW_EH_PE_PCREL: at + 4, _DW_EH_PE_DATAREL: at}.get(header[1] & 0xF0)
    if layout is None or base is None:
        return None
    pointer: int = struct.unpack_from(file.order + layout, header.ljust(12, b"\0"), 4)[0]
    return (base + pointer) & LAST
