"""The names of C++, Rust, D, Swift, OCaml and scripts as their source spells them.

A few hundred bytes can stand for a name of terabytes, or for one nested deeper than any stack.
LLVM's demangler has no limits, so it gets only the C++ names that cannot cost much, which are
nearly all. The `demangle` package has limits, and reads the rest about 40 times slower.
It also gets the few that LLVM may misread.
"""

import re
import time
from collections.abc import Callable
from functools import cache
from types import ModuleType

import numpy as np

from symbolizer.columns.strings import Strings
from symbolizer.model import script_names
from symbolizer.model.script_names import BETWEEN_NAMES as BETWEEN_NAMES
from symbolizer.native.symbols import suits_llvm, which_suit_llvm

_SWIFT_STARTS = "$s", "$S", "$e", "_T0"
_STARTS = "_Z", "_R", "_D", "caml", *_SWIFT_STARTS, *script_names.STARTS
_LEGACY_RUST = re.compile(r"17h[0-9a-f]{16}E")

# What all the names of a table may take: so much, and so much more for each byte of theirs.
_TABLE_BYTES, _TABLE_GROWTH = 64 << 20, 64
_TABLE_SECONDS, _TABLE_SECONDS_PER_BYTE = 2.0, 20e-6
# The profiles of a batch mostly sample the same functions.
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 1 << 16, 2048
_remembered: dict[str, str] = {}


def demangle(raw: str) -> str:
    """The demangled name, or `raw` itself if it is not a mangled one or is past a limit."""
    if not raw.startswith(_STARTS) and BETWEEN_NAMES not in raw:
        return raw
    return _remembered.get(raw) or _remember(raw, _spell(raw))


def demangle_table(raw_names: Strings, *, remember: bool = True) -> list[str]:
    """Like `demangle`, but once the names have cost far more than real ones do, the rest stay."""
    names, new_rows = raw_names.decoded(), []
    for row, raw in enumerate(names):
        if known := _remembered.get(raw):
            names[row] = known
        elif raw.startswith(_STARTS) or BETWEEN_NAMES in raw:
            new_rows.append(row)
    if not new_rows:
        return names
    size = int(raw_names.sizes.sum(dtype=int))
    bytes_left = _TABLE_BYTES + _TABLE_GROWTH * size - sum(map(len, names))  # remembered ones too
    deadline = time.thread_time() + _TABLE_SECONDS + _TABLE_SECONDS_PER_BYTE * size
    # A table that does not fit among the remembered names would only push them out.
    remember = remember and len(names) <= _MOST_REMEMBERED
    are_plain = which_suit_llvm(raw_names.take(np.array(new_rows))).tolist()
    for number, row in enumerate(new_rows):
        raw = names[row]
        name = names[row] = _spell_plain(raw) if are_plain[number] else _spell(raw)
        if remember:
            _remember(raw, name)
        bytes_left -= len(name)
        # Reading the clock takes about as long as a usual name does.
        if bytes_left < 0 or ((name == raw or number % 16 == 0) and time.thread_time() > deadline):
            break
    return names


def _remember(raw: str, name: str) -> str:
    if len(_remembered) >= _MOST_REMEMBERED:
        _remembered.clear()
    if len(raw) + len(name) <= _LONGEST_REMEMBERED:
        _remembered[raw] = name
    return name


def _spell(raw: str) -> str:
    if BETWEEN_NAMES in raw:
        names = demangle_table(Strings.of(raw.split(BETWEEN_NAMES)), remember=False)
        return BETWEEN_NAMES.join(dict.fromkeys(names))
    if raw.startswith(script_names.STARTS):
        script = script_names.split_script_name(raw)
        return script.function if script else raw
    if "@" in raw:
        symbol, _, version = raw.partition("@")
        return f"{_spell(symbol)}@{'plt' if version.endswith('@plt') else version}"
    if raw.startswith("_Z"):
        if "17h" in raw and _LEGACY_RUST.search(raw) and (name := _rust(raw)) != raw:
            return name
        return _spell_plain(raw) if suits_llvm(raw) else _limited().spell_cxx(raw) or raw
    if raw.startswith("_R"):
        return _rust(raw)
    # Without a digit or a standard type it is likelier to be a script's name, such as `$ssl`.
    if raw.startswith(_SWIFT_STARTS) and re.match(r"_T0|\$.(S|.*\d)", raw):
        return _limited().spell_swift(raw) or raw
    if re.match(r"_D([1-9]|main\b)", raw):
        symbol, dot, suffix = raw.partition(".")  # as gdc's `.part.0`
        return (_limited().spell(symbol, "d") or symbol) + dot + suffix
    return _ocaml(raw)


def _spell_plain(raw: str) -> str:
    """For a C++ name that suits LLVM."""
    try:
        return _llvm()(raw) or raw
    except ValueError:  # it cannot read all that gcc writes
        return _limited().spell_cxx(raw) or raw


@cache
def _llvm() -> Callable[[str], str | None]:
    from pycxxfilt import itanium_demangle

    return itanium_demangle


def _limited() -> ModuleType:
    from symbolizer.model import demangle_limited

    return demangle_limited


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
