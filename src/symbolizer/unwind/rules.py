"""Finds the call frame information of a binary, and of generated code whose JIT wrote some.

Toolchains leave some code without any, although the ABI fixes its frame. Rules for that are
written as a small .debug_frame, so that the unwinder treats them like any others.
"""

import re
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from symbolizer.columns.arrays import LAST, U8
from symbolizer.errors import FileError, TransientErrors, blame
from symbolizer.model.changes import Mapping
from symbolizer.model.object_file import ObjectFile, Processor
from symbolizer.modules.geometry import Piece
from symbolizer.native.unwinder import (
    MISSING,
    CallFrames,
    Code,
    CodePiece,
    FrameSection,
    RuleFormat,
)
from symbolizer.objects.binary import Binary
from symbolizer.objects.golang import GoProgram

if TYPE_CHECKING:
    from symbolizer.runtimes.jit import JitRules

_LARGEST_TEXT = 128 << 20
_LINK_ADDRESS = 0x1000
"""A JIT's rules hold only relative addresses, so any will do but 0, which marks dropped code."""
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
    ruled = [CodePiece(*piece, source.frames, source.text) for piece in pieces]
    return Code.of_file(ruled, binary.symbols.tree)


class _Compiled:
    def __init__(self) -> None:
        self.bodies: dict[int, CodePiece] = {}
        self.functions: dict[int, Code] = {}


_compiled: WeakKeyDictionary["JitRules", _Compiled] = WeakKeyDictionary()


def generated_code(rules: "JitRules", function: int) -> Code:
    """For every load of one function. It is kept for as long as the rules are."""
    compiled = _compiled.setdefault(rules, _Compiled())
    if function not in compiled.functions:
        pieces = []
        for address, body in rules.loads_of(function):
            if body not in compiled.bodies:
                compiled.bodies[body] = _read_body(rules, body)
            pieces.append(compiled.bodies[body]._replace(bias=(address - _LINK_ADDRESS) & LAST))
        compiled.functions[function] = Code.generated(pieces)
    return compiled.functions[function]


def _read_body(rules: "JitRules", body: int) -> CodePiece:
    rows = np.array([body], np.uint32)
    text, frames = rules.texts.join(rows), rules.frames.join(rows)
    end, padding = _LINK_ADDRESS + len(text), -len(text) % 8
    section = FrameSection(frames, RuleFormat.EH_FRAME, 8, rules.big_endian, end + padding)
    return CodePiece(0, _LINK_ADDRESS, end - 1, CallFrames([section]), lambda first, last: text)


def _read_call_frames(file: ObjectFile, debug_file: ObjectFile | None) -> CallFrames:
    sections, go = [_signal_trampolines(file), _eh_frame(file)], None
    with suppress(FileError):
        go = _go_frames(file)
    # Go's .debug_frame has the same sizes, but would lead on across a switch of stacks.
    sections.append(go or _debug_frame(file, file))
    if debug_file and not go:
        with suppress(FileError):  # it costs only the rules that nothing else gives
            sections += [_eh_frame(debug_file), _debug_frame(debug_file, file)]
    sections.append(_stubs_and_entry(file))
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


def _signal_trampolines(file: ObjectFile) -> FrameSection | None:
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


def _stubs_and_entry(file: ObjectFile) -> FrameSection | None:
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


def _go_frames(file: ObjectFile) -> FrameSection | None:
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
