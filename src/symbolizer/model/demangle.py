"""C++ and Rust names as their source spells them."""

import re
from functools import lru_cache

import multi_demangle
import pycxxfilt

_LEGACY_RUST = re.compile(r"17h[0-9a-f]{16}E")
# The profiles of a batch mostly sample the same functions.
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 1 << 15, 512


def demangle(raw: str) -> str:
    """The demangled name, or `raw` itself if it is not a mangled one."""
    if not raw.startswith(("_Z", "_R")):
        return raw
    return _remembered(raw) if len(raw) <= _LONGEST_REMEMBERED else _demangle(raw)


def _demangle(raw: str) -> str:
    if raw.endswith("@plt"):
        return demangle(raw.partition("@")[0]) + "@plt"
    if raw[1] == "R" or ("17h" in raw and _LEGACY_RUST.search(raw)) or _may_explode(raw):
        return str(multi_demangle.demangle_symbol(raw))
    try:
        return pycxxfilt.demangle(raw) or raw
    except ValueError:
        return raw


_remembered = lru_cache(_MOST_REMEMBERED)(_demangle)


def _may_explode(raw: str) -> bool:
    # LLVM's demangler, in pycxxfilt, bounds neither its recursion nor its output, which can double
    # with each back-reference. Every back-reference ends in "_". multi-demangle bounds both.
    references = raw.count("_")
    return (
        len(raw) > 2048
        or references > 28
        or (references > 3 and raw.count("Dp") + raw.count("sp") > 2)
    )
