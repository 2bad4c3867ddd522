"""The C unwinder, and the call frame information that it follows."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import I32, NONE, U8, U64, Records
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.captures import Captures
from symbolizer.native.recorder import Recorder, Scanned
from symbolizer.native.timeline import Timeline
from symbolizer.native.tree import IntervalTree

_SITE = record_type("sym_site")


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
        error = lib.sym_cfi_open(ffi.new("sym_cfi_section[]", fields), len(fields), out)
        check(error, "the call frame information")
        self.c: Any = ffi.gc(out[0], lib.sym_cfi_free)


class CodePiece(NamedTuple):
    """Link-time addresses `first` to `last`, which lie at run-time address link + `bias`."""

    bias: int
    first: int
    last: int
    frames: CallFrames
    text_of: Callable[[int, int], U8]
    """Gives the instructions between two link-time addresses."""


class Code:
    """What one mapping holds, as the `fields` of a `sym_code`.

    The pieces of generated code ascend, and do not overlap.
    """

    def __init__(
        self, kind: int, pieces: Sequence[CodePiece] = (), symbols: IntervalTree | None = None
    ) -> None:
        self._pieces, self._lent = pieces, [symbols]
        self._c = ffi.new("sym_piece[]", [(p.bias, p.first, p.last, p.frames.c) for p in pieces])
        self.fields = kind, self._c, len(pieces), symbols.c if symbols else ffi.NULL, False

    @classmethod
    def of_file(cls, pieces: Sequence[CodePiece], symbols: IntervalTree) -> "Code":
        return cls(lib.SYM_CODE_FILE, pieces, symbols)

    @classmethod
    def generated(cls, pieces: Sequence[CodePiece]) -> "Code":
        return cls(lib.SYM_CODE_GENERATED, pieces)

    def add_text(self) -> None:
        """C asks for this when it needs the instructions."""
        for piece, c in zip(self._pieces, self._c, strict=True):
            self._lent.append(text := pointer(piece.text_of(piece.first, piece.last)))
            c.text, c.text_size = text, len(text)
        self.fields = *self.fields[:-1], True


NO_CODE = Code(lib.SYM_CODE_NONE)
UNMAPPED_CODE = Code(lib.SYM_CODE_UNMAPPED)
MISSING = Code(lib.SYM_CODE_MISSING)
GENERATED = Code(lib.SYM_CODE_GENERATED)


class CodeFinder(NamedTuple):
    layers: Sequence[Timeline]
    code_of: Callable[..., Code]
    """Is given the value that each layer has at an address, once a stack reaches it."""


class Unwinder:
    """Unwinds captures.

    It fills `stacks` and `cuts`, which have a row for each sample: `NONE` and 0 without a copy of
    the stack. `link_callers` has the site of each caller that a call chain lacks, or `NONE`.
    """

    def __init__(self, finder: CodeFinder, pids: I32, clocks: U64, highest: int = 0) -> None:
        """`highest` is the highest address that a process is known to have."""
        self.stacks, self.cuts = np.full(len(pids), NONE, np.uint32), np.zeros(len(pids), np.uint8)
        self.link_callers = np.full(len(pids), NONE, np.uint32)
        self._finder, self._recorder = finder, Recorder()
        self._opened: dict[int, Code] = {}
        self._fields = {
            "recorder": self._recorder.c,
            "layers": [layer.fields for layer in finder.layers],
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
            error = lib.sym_unwind_captures(self._c, captures.c + at, captures.length - at, done)
            check(error, "the recording")
            if (at := at + done[0]) < captures.length:
                self._provide(self._c.wanted)

    def finish(self) -> tuple[Scanned, int]:
        """The tree of `stacks`, and how many samples have a caller that was inferred."""
        inferred = ffi.new("size_t *")
        check(lib.sym_unwinder_finish(self._c, inferred), "the recording")
        return self._recorder.finish(), inferred[0]

    def take_only_stack(self) -> Records:
        """In place of `finish`, after one capture of process 0: its `sym_site`s, leaf first."""
        return adopt(self._recorder.c.last_sites[0], _SITE)[::-1]

    @property
    def last_address(self) -> int:
        """The run-time address at which the last stack ended."""
        return int(self._c.last_pc)

    def _provide(self, number: int) -> None:
        if number in self._opened:
            self._opened[number].add_text()
        else:
            layers, code_of = self._finder
            self._opened[number] = code_of(*list(self._c.wanted_values)[: len(layers)])
        ffi.cast("sym_code *", self._c.codes.data)[number] = self._opened[number].fields
