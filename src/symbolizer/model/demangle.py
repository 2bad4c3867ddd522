"""The names of C++, Rust, D, Swift, OCaml and scripts as their source spells them.

A few hundred bytes can stand for a name of terabytes, or for one nested deeper than any stack.
LLVM's demangler has no limits, so it gets only the C++ names that cannot cost much, which are
nearly all. The `demangle` package has limits, and reads the rest about 40 times slower.
It also gets the few that LLVM may misread.
"""

import re
import time
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from types import ModuleType

from symbolizer.model import script_names
from symbolizer.model.script_names import BETWEEN_NAMES as BETWEEN_NAMES

_SWIFT_STARTS = "$s", "$S", "$e", "_T0"
_STARTS = "_Z", "_R", "_D", "caml", *_SWIFT_STARTS, *script_names.STARTS
_LEGACY_RUST = re.compile(r"17h[0-9a-f]{16}E")

# What all the names of a table may take: so much, and so much more for each byte of theirs.
_TABLE_BYTES, _TABLE_GROWTH = 64 << 20, 64
_TABLE_SECONDS, _TABLE_SECONDS_PER_BYTE = 2.0, 20e-6
# The profiles of a batch mostly sample the same functions.
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 1 << 16, 512

# These match wherever the Itanium ABI's codes might stand, within identifiers too.
_BACK_REFERENCE = re.compile(r"[ST][0-9A-Z]*_")
_PACK_EXPANSION = re.compile(r"Dp|s[pZ]|f[lrLR][a-z]")
"""A fold's code is followed by that of its operator."""
_FORWARD_REFERENCE = re.compile(r"cv.*T[0-9L]*_", re.DOTALL)
_TEMPLATE_PARAMETER = re.compile(r"T[0-9L]*_")
_LOCAL_NAME = re.compile(r"Z(?:[NSZL0-9]|[a-z].I)")
_SUBSTITUTION = re.compile(r"S[0-9A-Z]*_")
_LONGEST_FOR_LLVM = 768
"""A name nests no deeper than it is long."""
_MOST_EXPANDED_FOR_LLVM = 1 << 20
"""How long a name may be with all that it refers to written out. A byte prints at most 20."""


def demangle(raw: str) -> str:
    """The demangled name, or `raw` itself if it is not a mangled one or is past a limit."""
    if not raw.startswith(_STARTS) and BETWEEN_NAMES not in raw:
        return raw
    return _remembered(raw) if len(raw) <= _LONGEST_REMEMBERED else _spell(raw)


def demangle_table(raw_names: Sequence[str], *, remember: bool = True) -> list[str]:
    """Like `demangle`, but once the names have cost far more than real ones do, the rest stay."""
    names, size = list(raw_names), sum(map(len, raw_names))
    bytes_left = _TABLE_BYTES + _TABLE_GROWTH * size
    deadline = time.thread_time() + _TABLE_SECONDS + _TABLE_SECONDS_PER_BYTE * size
    # A table that does not fit among the remembered names would only push them out.
    spell = demangle if remember and len(names) <= _MOST_REMEMBERED else _spell
    for number, raw in enumerate(raw_names):
        if not raw.startswith(_STARTS) and BETWEEN_NAMES not in raw:
            continue
        name = names[number] = spell(raw)
        bytes_left -= len(name)
        # Reading the clock takes about as long as a usual name does.
        if bytes_left < 0 or ((name == raw or number % 16 == 0) and time.thread_time() > deadline):
            break
    return names


def _spell(raw: str) -> str:
    if BETWEEN_NAMES in raw:
        names = demangle_table(raw.split(BETWEEN_NAMES), remember=False)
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
        return _cxx(raw)
    if raw.startswith("_R"):
        return _rust(raw)
    # Without a digit or a standard type it is likelier to be a script's name, such as `$ssl`.
    if raw.startswith(_SWIFT_STARTS) and re.match(r"_T0|\$.(S|.*\d)", raw):
        return _limited().spell_swift(raw) or raw
    if re.match(r"_D([1-9]|main\b)", raw):
        symbol, dot, suffix = raw.partition(".")  # as gdc's `.part.0`
        return (_limited().spell(symbol, "d") or symbol) + dot + suffix
    return _ocaml(raw)


_remembered = lru_cache(_MOST_REMEMBERED)(_spell)


def _cxx(raw: str) -> str:
    if is_safe_for_llvm(raw) and not _may_mislead_llvm(raw):
        try:
            return _llvm()(raw) or raw
        except ValueError:
            pass  # it cannot read all that gcc writes
    return _limited().spell_cxx(raw) or raw


def _may_mislead_llvm(raw: str) -> bool:
    """Whether a name may hold two function templates, and repeat a parameter by a substitution.

    That stands for the parameter of the template in which it is used. LLVM takes the other's.
    """
    if "T" not in raw or not _LOCAL_NAME.search(raw, 2):
        return False
    parameter = _TEMPLATE_PARAMETER.search(raw)
    return bool(parameter and _SUBSTITUTION.search(raw, parameter.end()))


def is_safe_for_llvm(raw: str) -> bool:
    """Whether a C++ name is sure to be cheap, however a demangler parses it.

    A back-reference stands for a part of what came before it, so it at most doubles the name.
    The expansion of a pack repeats a part for each element, and no pack is longer than the name.
    It reaches the pack only through a template parameter.
    """
    expanded = size = len(raw)
    if size > _LONGEST_FOR_LLVM or ("cv" in raw and _FORWARD_REFERENCE.search(raw)):
        return False
    if "J" in raw:  # every pack starts so
        if "JE" in raw and "A" in raw:  # LLVM can crash on an array of an empty pack
            return False
        if _TEMPLATE_PARAMETER.search(raw):
            expanded *= size ** len(_PACK_EXPANSION.findall(raw))
    # Each reference has an underscore, and those are quicker to count.
    return (
        expanded << raw.count("_") <= _MOST_EXPANDED_FOR_LLVM
        or expanded << len(_BACK_REFERENCE.findall(raw)) <= _MOST_EXPANDED_FOR_LLVM
    )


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
