"""C++ names in the spelling of LLVM's demangler, which has no limits of its own."""

from pycxxfilt import itanium_demangle

from symbolizer.native.mangled import UNREADABLE, bound, reworded, unmarked

_SAFE_GROWTH = 512
"""How many times its own size a name may print in this process."""


def spell(raw: str, may_reword: bool = True) -> tuple[str, float]:
    """The demangled name or `raw`, and the seconds that the child spent on it."""
    try:
        size = bound(raw.encode())
        if size <= _SAFE_GROWTH * len(raw):
            return itanium_demangle(raw) or raw, 0
    except ValueError:
        size = UNREADABLE
    if size == UNREADABLE:
        return _by_rewording(raw) if may_reword else (raw, 0)
    from symbolizer.model.confined import ask_child

    return ask_child("cxx", raw)


def _by_rewording(raw: str) -> tuple[str, float]:
    """For what compilers write, but LLVM cannot read."""
    seconds = 0.0
    for gcc_scopes in (False, True):
        if other := reworded(raw, gcc_scopes=gcc_scopes):
            name, more_seconds = spell(other, may_reword=False)
            seconds += more_seconds
            if name != other:
                return unmarked(name), seconds
    return raw, seconds
