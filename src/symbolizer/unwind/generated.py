"""What the unwinder may follow in generated code whose JIT wrote rules for it."""

from weakref import WeakKeyDictionary

import numpy as np

from symbolizer.columns.arrays import LAST
from symbolizer.native.unwinder import CallFrames, Code, CodePiece, FrameSection, RuleFormat
from symbolizer.runtimes.jit import JitRules

_LINK_ADDRESS = 0x1000
"""The rules hold only relative addresses, so any will do except 0, which marks dropped code."""


class _Compiled:
    def __init__(self) -> None:
        self.bodies: dict[int, CodePiece] = {}
        self.functions: dict[int, Code] = {}


_compiled: WeakKeyDictionary[JitRules, _Compiled] = WeakKeyDictionary()


def generated_code(rules: JitRules, function: int) -> Code:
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


def _read_body(rules: JitRules, body: int) -> CodePiece:
    rows = np.array([body], np.uint32)
    text, frames = rules.texts.join(rows), rules.frames.join(rows)
    end, padding = _LINK_ADDRESS + len(text), -len(text) % 8
    section = FrameSection(frames, RuleFormat.EH_FRAME, 8, rules.big_endian, end + padding)
    return CodePiece(0, _LINK_ADDRESS, end - 1, CallFrames([section]), lambda first, last: text)
