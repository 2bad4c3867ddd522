"""The names of C++, Rust, D, Swift and OCaml as their source spells them.

A few hundred bytes can stand for a name of terabytes, or for one nested deeper than any stack. So a
library reads a name in this process only if that is sure to be cheap, and otherwise in a child.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from symbolizer.errors import FileError

if TYPE_CHECKING:
    from symbolizer.model.confined import Language

_SWIFT_STARTS = "$s", "$S", "$e", "_T0"
_STARTS = "_Z", "_R", "_D", "caml", *_SWIFT_STARTS
_LEGACY_RUST = re.compile(r"17h[0-9a-f]{16}E")
# The profiles of a batch mostly sample the same functions.
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 1 << 15, 512
# What all the names of a table may take: so much, and so much more for each byte of theirs.
_TABLE_BYTES, _TABLE_GROWTH = 64 << 20, 64
_TABLE_SECONDS, _TABLE_SECONDS_PER_BYTE = 2.0, 20e-6

Spelling = tuple[str, float]
"""A name, and the seconds of processor time that the child spent on it."""


def demangle(raw: str) -> str:
    """The demangled name, or `raw` itself if it is not a mangled one or is past a limit."""
    if not raw.startswith(_STARTS):
        return raw
    try:
        return (_remembered if len(raw) <= _LONGEST_REMEMBERED else _spell)(raw)[0]
    except FileError:
        return raw


def demangle_table(raw_names: Sequence[str], *, remember: bool = True) -> list[str]:
    """Like `demangle`, but once the names have cost far more than real ones do, the rest stay."""
    names, size = list(raw_names), sum(map(len, raw_names))
    bytes_left = _TABLE_BYTES + _TABLE_GROWTH * size
    seconds_left = _TABLE_SECONDS + _TABLE_SECONDS_PER_BYTE * size
    # A table that does not fit among the remembered names would only push them out.
    longest_remembered = _LONGEST_REMEMBERED if remember and len(names) <= _MOST_REMEMBERED else 0
    for number, raw in enumerate(raw_names):
        if not raw.startswith(_STARTS):
            continue
        try:
            name, seconds = (_remembered if len(raw) <= longest_remembered else _spell)(raw)
        except FileError:
            continue
        names[number] = name
        bytes_left -= len(name)
        seconds_left -= seconds
        if bytes_left < 0 or seconds_left < 0:
            break
    return names


def _spell(raw: str) -> Spelling:
    """Raises `FileError` if the name needs the child, and that cannot be started."""
    if "@" in raw:
        symbol, _, version = raw.partition("@")
        name, seconds = _spell(symbol)
        return f"{name}@{'plt' if version.endswith('@plt') else version}", seconds
    if raw.startswith("_Z"):
        if "17h" in raw and _LEGACY_RUST.search(raw) and (name := _rust(raw)) != raw:
            return name, 0
        return _cxx()(raw)
    if raw.startswith("_R"):
        return _rust(raw), 0
    # Without a digit or a standard type it is likelier to be a script's name, such as `$ssl`.
    if raw.startswith(_SWIFT_STARTS) and re.match(r"_T0|\$.(S|.*\d)", raw):
        return _in_child("swift", raw)
    if re.match(r"_D([1-9]|main\b)", raw):
        symbol, dot, suffix = raw.partition(".")  # as gdc's `.part.0`
        name, seconds = _in_child("d", symbol)
        return name + dot + suffix, seconds
    return _ocaml(raw), 0


_remembered = lru_cache(_MOST_REMEMBERED)(_spell)


@cache
def _cxx() -> Callable[[str], Spelling]:
    from symbolizer.model.demangle_cxx import spell

    return spell


def _in_child(language: "Language", raw: str) -> Spelling:
    from symbolizer.model.confined import ask_child

    return ask_child(language, raw)


def _rust(raw: str) -> str:
    """By rustc-demangle, which stops at 500 levels and at a megabyte."""
    import multi_demangle

    return str(multi_demangle.demangle_symbol(raw, language="rust")) if raw.isascii() else raw


def _ocaml(raw: str) -> str:
    """As perf has it: `camlList__map_271` is `List.map_271`, and `$2b` is `+`."""
    if not re.match(r"caml[A-Z]\w*(__|\.)", raw):
        return raw
    name = raw.removeprefix("caml").replace("__", ".")
    return re.sub(r"\$([2-7][0-9a-f])", lambda code: chr(int(code[1], 16)), name)
