"""The names that V8 and CPython give to generated code, which hold a file and a line too."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from symbolizer.columns.strings import Strings

BETWEEN_NAMES = " | "
"""In `a | b`, the name of code that belongs to several functions."""
STARTS = "py::", "JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:"
_ANONYMOUS = "(anonymous)"
_LONGEST, _LONGEST_START = 4096, max(map(len, STARTS))
_PYTHON = re.compile(r"(py::([^:]+):)([^:].*)")
# The mark after the colon is the tier. A function, such as `get size`, may hold spaces too.
_UP_TO_A_COLON = r"[^:\n]*+(?::[^:\n]*+)*?"  # as `.*?`, but it tries only the colons
_V8 = re.compile(rf"(\w+:(?:[~^+*]'?)?)(?!:)({_UP_TO_A_COLON}):(\d{{1,9}})(?::(\d{{1,9}}))?")
_V8_PATH = re.compile(r" (?=/|[a-z][\w+-]*:)")


class ScriptName(NamedTuple):
    """`JS:*scan /srv/a.js:10:18`, or `py::Stats.run:/srv/w.py`."""

    function: str
    file: str
    line: int
    """Where the function starts; 0 if the name does not say."""
    column: int
    head: str
    """The name up to its file."""


@lru_cache(1 << 15)
def split_script_name(raw: str) -> ScriptName | None:
    if not raw.startswith(STARTS) or len(raw) > _LONGEST or BETWEEN_NAMES in raw:
        return None
    if raw.startswith("py::") and (python := _PYTHON.fullmatch(raw)):
        return ScriptName(function=python[2], file=python[3], line=0, column=0, head=python[1])
    if not (v8 := _V8.fullmatch(raw)):
        return None
    tier, text, line, column = v8.groups()
    path = _V8_PATH.search(text)
    if (space := path.start() if path else text.rfind(" ")) < 0:
        return None
    return ScriptName(
        function=text[:space] or _ANONYMOUS,
        file=text[space + 1 :],
        line=int(line),
        column=int(column or 0),
        head=tier + text[: space + 1],
    )


def script_names_in(raw_names: Strings) -> dict[int, ScriptName]:
    """Those that are a script's, by their places. Only names with an early colon are decoded."""
    colon = raw_names.before(b":").sizes
    rows = np.flatnonzero(colon < np.minimum(raw_names.sizes, _LONGEST_START))
    if not len(rows):
        return {}
    names = zip(rows.tolist(), map(split_script_name, raw_names.take(rows).decoded()), strict=True)
    return {row: name for row, name in names if name}
