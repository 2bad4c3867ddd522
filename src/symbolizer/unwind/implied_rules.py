"""Rules for code that toolchains leave without any, but whose frame the ABI fixes.

They are written as a small .debug_frame, so that the unwinder treats them like any others.
"""

import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST
from symbolizer.errors import blame
from symbolizer.model.object_file import ObjectFile, Processor
from symbolizer.native.unwinder import FrameSection, RuleFormat
from symbolizer.objects.golang import GoProgram

_DW_CFA_DEF_CFA, _DW_CFA_EXPRESSION, _DW_CFA_VAL_EXPRESSION = 0x0C, 0x10, 0x16
_DW_CFA_OFFSET, _DW_OP_BREG0 = 0x80, 0x70
_STUB_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".iplt")
_ENTRY_SIZE = 64
_LARGEST_SEARCHED = 1 << 20
"""Only the vdso and musl have trampolines without rules, and their code is smaller than this."""


class _Abi(NamedTuple):
    """Registers are DWARF numbers."""

    sp: int
    fp: int
    pc: int
    return_column: int
    at_entry: bytes
    """The rules at a function's first instruction."""
    plt_header_size: int
    """How much of a dynamic file's .plt those rules would mislead in."""
    sigreturn: bytes
    """A pattern for the instructions of a signal trampoline."""
    context_offset: int
    """From the trampoline's stack pointer to the registers that Linux saved."""
    context: tuple[int, ...]


_ABIS = {
    # Where a stub has pushed something, the top of the stack is no code, and the stack is cut.
    Processor.X86_64: _Abi(
        sp=7,
        fp=6,
        pc=16,
        return_column=16,
        at_entry=bytes([_DW_CFA_DEF_CFA, 7, 8, _DW_CFA_OFFSET | 16, 1]),
        plt_header_size=0,
        sigreturn=rb"\x48\xc7\xc0\x0f\0\0\0\x0f\x05(?<=\x90.{9})",  # nop; mov $15, %rax; syscall
        context_offset=40,
        context=(*range(8, 16), 5, 4, 6, 3, 1, 0, 2, 7, 16),
    ),
    Processor.AARCH64: _Abi(
        sp=31,
        fp=29,
        pc=32,
        return_column=30,
        at_entry=bytes([_DW_CFA_DEF_CFA, 31, 0]),
        plt_header_size=32,
        sigreturn=rb"\x68\x11\x80\xd2\x01\0\0\xd4",  # mov x8, #139; svc #0
        context_offset=312,
        context=tuple(range(33)),
    ),
}


def signal_trampolines(file: ObjectFile) -> FrameSection | None:
    """Old aarch64 kernels describe theirs wrongly, so these rules come before the file's own."""
    abi = _ABIS.get(file.processor)
    size = sum(segment.file_size for segment in file.code_segments)
    if abi is None or not file.has_code or size > _LARGEST_SEARCHED:
        return None
    rules = bytes([_DW_CFA_DEF_CFA, abi.sp, 0]) + b"".join(
        _by_expression(_DW_CFA_EXPRESSION, column, abi.sp, abi.context_offset + 8 * slot)
        for slot, column in enumerate(abi.context)
    )
    # A handler's return address is looked up at the byte before it.
    functions = [
        (segment.address + found.start() - 1, len(found[0]) + 1, b"")
        for segment in file.code_segments
        for found in re.finditer(
            abi.sigreturn, file.read(segment.offset, segment.file_size).data, re.DOTALL
        )
    ]
    return _section(b"S", abi.pc, rules, functions) if functions else None


def stubs_and_entry(file: ObjectFile) -> FrameSection | None:
    """lld and mold describe no PLT, nor does any linker on aarch64; nor ld.so its entry point."""
    if (abi := _ABIS.get(file.processor)) is None:
        return None
    # A process starts with its frame pointer 0, and a return address of 0 ends a stack. Should
    # other code lie here, its frame pointer is no return address, and the stack is cut.
    ending = _by_expression(_DW_CFA_VAL_EXPRESSION, abi.return_column, abi.fp, 0)
    functions = [(file.entry, _ENTRY_SIZE, ending)]
    for section in file.sections:
        header = abi.plt_header_size if section.name == ".plt" and file.is_dynamic else 0
        if section.name in _STUB_SECTIONS and section.size > header:
            functions.append((section.address + header, section.size - header, b""))
    return _section(b"", abi.return_column, abi.at_entry, functions)


def go_frames(file: ObjectFile) -> FrameSection | None:
    """From the sizes of frames in Go's table. Raises `FileError`."""
    if (abi := _ABIS.get(file.processor)) is None or (go := GoProgram.of(file)) is None:
        return None
    with blame(file.path):
        entries = go.table.frame_rules(is_aarch64=file.processor is Processor.AARCH64)
    section = _section(b"", abi.return_column, abi.at_entry, functions=[])
    return section._replace(data=np.concatenate([section.data, entries]))


def _by_expression(instruction: int, column: int, base: int, offset: int) -> bytes:
    """A rule whose expression is register `base` plus an offset below 8192."""
    return bytes([instruction, column, 3, _DW_OP_BREG0 + base, (offset & 0x7F) | 0x80, offset >> 7])


def _section(
    augmentation: bytes,
    return_column: int,
    rules: bytes,
    functions: Iterable[tuple[int, int, bytes]],
) -> FrameSection:
    """Each function is a link-time address, a size, and the rules that it adds."""
    version, code_step, data_step = 1, 1, -8 & 0x7F
    cie = b"\xff" * 4 + bytes([version, *augmentation, 0, code_step, data_step, return_column])
    entries = [cie + rules]
    entries += [struct.pack("<IQQ", 0, at & LAST, size) + more for at, size, more in functions]
    data = b"".join(struct.pack("<I", len(entry)) + entry for entry in entries)
    return FrameSection(np.frombuffer(data, np.uint8), RuleFormat.DEBUG_FRAME)
