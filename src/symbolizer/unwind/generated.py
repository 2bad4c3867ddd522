"""What the unwinder may follow in generated code whose JIT wrote rules for it."""

from weakref import WeakKeyDictionary

import numpy as np

from symbolizer.columns.arrays import LAST, U8
from symbolizer.native.unwinder import (
    GENERATED,
    CallFrames,
    Code,
    FrameSection,
    GeneratedPiece,
    RuledCode,
    RuleFormat,
)
from symbolizer.runtimes.jit import JitRules

_LINK_ADDRESS = 0x1000
"""The rules hold only relative addresses, so any will do except 0, which marks dropped code."""


class _Compiled:
    def __init__(self) -> None:
        self.bodies: dict[int, tuple[CallFrames, U8]] = {}
        self.functions: dict[int, Code] = {}


_compiled: WeakKeyDictionary[JitRules, _Compiled] = WeakKeyDictionary()


def generated_code(rules: JitRules, function: int) -> Code:
    """For every load of one function. It is kept for as long as the rules are."""
    compiled = _compiled.setdefault(rules, _Compiled())
    if function not in compiled.functions:
        pieces, loads = [], rules.loads_of(function)
        for address, body in zip(loads.addresses.tolist(), loads.bodies.tolist(), strict=True):
            if body not in compiled.bodies:
                compiled.bodies[body] = _read_body(rules, body)
            bias = (address - _LINK_ADDRESS) & LAST
            pieces.append(GeneratedPiece(bias, _LINK_ADDRESS, *compiled.bodies[body]))
        compiled.functions[function] = RuledCode(pieces) if pieces else GENERATED
    return compiled.functions[function]


def _read_body(rules: JitRules, body: int) -> tuple[CallFrames, U8]:
    rows = np.array([body], np.uint32)
    text, frames = rules.texts.join(rows), rules.frames.join(rows)
    padding = -len(text) % 8
    address = _LINK_ADDRESS + len(text) + padding
    section = FrameSection(frames, RuleFormat.EH_FRAME, 8, rules.big_endian, address)
    return CallFrames([section]), text
