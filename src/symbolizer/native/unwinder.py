"""The C unwinder, and the call frame information that it follows."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import I32, NONE, U8, U64
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import check, pointer
from symbolizer.native.captures import Captures
from symbolizer.native.recorder import Recorder
from symbolizer.native.timeline import Timeline
from symbolizer.native.tree import IntervalTree

_SUBJECT = "the call frame information"


class RuleFormat(IntEnum):
    EH_FRAME = lib.SYM_EH_FRAME
    EH_FRAME_UNSIZED = lib.SYM_EH_FRAME_UNSIZED
    DEBUG_FRAME = lib.SYM_DEBUG_FRAME


class FrameSection(NamedTuple):
    data: U8
    format: RuleFormat
    word_size: int = 8
    big_endian: bool = False
    address: int = 0
    """The link-time address of `data`."""
    shift: int = 0
    """Added to each address of code, modulo 2**64."""


class CallFrames:
    """One file's rules by link-time address. The first section that covers an address gives them.

    A function's rows are compiled when a stack first reaches it. Safe to share between threads.
    """

    def __init__(self, sections: Sequence[FrameSection]) -> None:
        self._lent = [pointer(section.data) for section in sections]
        fields = [
            (data, len(data), s.address, s.shift, s.format, s.word_size, s.big_endian)
            for data, s in zip(self._lent, sections, strict=True)
        ]
        out = ffi.new("sym_cfi **")
        check(lib.sym_cfi_open(ffi.new("sym_cfi_section[]", fields), len(fields), out), _SUBJECT)
        self.c: Any = ffi.gc(out[0], lib.sym_cfi_free)


class Code:
    """What one mapping holds, as the `fields` of a `sym_code`."""

    def __init__(self, kind: int) -> None:
        self.fields: tuple[Any, ...] = (kind,)

    def add_text(self) -> None:
        """C asks for this when it needs a file's instructions."""


NO_CODE = Code(lib.SYM_CODE_NONE)
UNMAPPED_CODE = Code(lib.SYM_CODE_UNMAPPED)
MISSING = Code(lib.SYM_CODE_MISSING)
GENERATED = Code(lib.SYM_CODE_GENERATED)


class FileCode(Code):
    def __init__(
        self,
        frames: CallFrames,
        symbols: IntervalTree,
        pieces: Sequence[tuple[int, int, int]],
        text_of: Callable[[int, int], U8],
    ) -> None:
        """Each piece is a bias, and the first and last link-time address that it holds for.

        `text_of` gives the instructions between those two addresses.
        """
        self._lent: list[object] = [frames, symbols]
        self._pieces = ffi.new("sym_piece[]", [(*piece, frames.c) for piece in pieces])
        self._text_of = text_of
        self.fields = lib.SYM_CODE_FILE, self._pieces, len(pieces), symbols.c, False

    def add_text(self) -> None:
        for piece in self._pieces:
            self._lent.append(text := pointer(self._text_of(piece.first, piece.last)))
            piece.text, piece.text_size = text, len(text)
        self.fields = *self.fields[:-1], True


class GeneratedPiece(NamedTuple):
    bias: int
    first: int
    """The link-time address of `text`."""
    frames: CallFrames
    text: U8


class RuledCode(Code):
    """Generated code with rules. Its pieces ascend, and do not overlap."""

    def __init__(self, pieces: Sequence[GeneratedPiece]) -> None:
        self._lent = pieces
        rows = [
            (bias, first, first + len(text) - 1, frames.c, pointer(text), len(text))
            for bias, first, frames, text in pieces
        ]
        self.fields = (
            lib.SYM_CODE_GENERATED,
            ffi.new("sym_piece[]", rows),
            len(rows),
            ffi.NULL,
            True,
        )


class Unwinder:
    """Unwinds captures into `recorder`.

    It fills `stacks` and `cuts`, which have a row for each sample: `NONE` and 0 without a copy of
    the stack. `link_callers` has the site of each caller that a call chain lacks, or `NONE`.
    """

    def __init__(
        self,
        layers: Sequence[Timeline],
        code_of: Callable[..., Code],
        pids: I32,
        clocks: U64,
        highest: int = 0,
    ) -> None:
        """`code_of` is given the value of each layer, once a stack reaches such an address.

        `highest` is the highest address that a process is known to have.
        """
        self.recorder = Recorder()
        self.stacks, self.cuts = np.full(len(pids), NONE, np.uint32), np.zeros(len(pids), np.uint8)
        self.link_callers = np.full(len(pids), NONE, np.uint32)
        self._layers, self._code_of = layers, code_of
        self._opened: dict[int, Code] = {}
        self._fields = {
            "layers": [layer.fields for layer in layers],
            "highest": highest,
            "sample_count": len(pids),
            "pids": pointer(pids),
            "clocks": pointer(clocks),
            "stacks": pointer(self.stacks),
            "cuts": pointer(self.cuts),
            "link_callers": pointer(self.link_callers),
        }
        self._c: Any = ffi.gc(ffi.new("sym_unwinder *", self._fields), lib.sym_unwinder_free)

    def unwind(self, captures: Captures) -> None:
        done, at = ffi.new("size_t *"), 0
        while at < captures.length:
            error = lib.sym_unwind_captures(
                self._c, self.recorder.c, captures.c + at, captures.length - at, done
            )
            check(error, "the recording")
            if (at := at + done[0]) < captures.length:
                self._provide(self._c.wanted)

    def settle(self) -> int:
        """After the last capture. Returns how many samples have a caller that was inferred."""
        return int(lib.sym_unwinder_settle(self._c))

    @property
    def last_address(self) -> int:
        """The run-time address at which the last stack ended."""
        return int(self._c.last_pc)

    def _provide(self, number: int) -> None:
        if number in self._opened:
            self._opened[number].add_text()
        else:
            self._opened[number] = self._code_of(*list(self._c.wanted_values)[: len(self._layers)])
        ffi.cast("sym_code *", self._c.codes.data)[number] = self._opened[number].fields
