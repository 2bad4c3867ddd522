"""Function names from ELF symbol tables."""

import numpy as np

from symbolizer.columns.arrays import LAST, U64, Indexes, Mask, last_addresses
from symbolizer.columns.strings import Strings
from symbolizer.errors import blame
from symbolizer.model.names import NO_SYMBOLS, NameTree
from symbolizer.model.object_file import Binding, FunctionSymbols, ObjectFile

_ONE = np.uint64(1)
_32_BIT_SYSTEM_CALL = b"__ia32_"
"""Linux on x86-64 gives a call without arguments such a name beside `__x64_sys_NAME`."""


def symbol_source(file: ObjectFile, debug: ObjectFile | None = None, shift: int = 0) -> NameTree:
    """The names in every symbol table of a run-time file and of its debug file.

    `shift` is what to add to the debug file's addresses to get the run-time file's.
    """
    from_debug = (part.shifted(shift) for part in (debug.functions() if debug else ()))
    if not (parts := [*file.functions(), *from_debug, *file.stubs()]):
        return NO_SYMBOLS
    with blame(file.path):
        merged = FunctionSymbols.concatenate(parts)
        return source_of(merged, file.function_starts() if (merged.size == 0).any() else None)


def source_of(symbols: FunctionSymbols, boundaries: U64 | None = None) -> NameTree:
    """Choose among aliases, and end each sizeless symbol at the next symbol or boundary."""
    symbols = symbols.take(np.argsort(symbols.start, kind="stable"))
    start, sized = symbols.start, symbols.size > 0
    last = last_addresses(start, symbols.size)
    keep = symbols.names.sizes > 0
    if not sized.all():
        loose = np.flatnonzero(~sized)
        edges = np.sort(start if boundaries is None else np.concatenate([start, boundaries]))
        ends = np.append(edges - _ONE, np.uint64(LAST))
        next_edge = ends[np.searchsorted(edges, start[loose], side="right")]
        last[loose] = np.maximum(np.minimum(next_edge, symbols.reach[loose]), start[loose])
        # A label inside a sized function is no function of its own.
        begun = np.searchsorted(start[sized], start[loose], side="right")
        furthest = np.append(np.uint64(0), np.maximum.accumulate(last[sized]))[begun]
        keep[loose] &= (begun == 0) | (furthest < start[loose])
    chosen = _best_aliases(symbols, last, keep)
    return NameTree.of_symbols(start[chosen], last[chosen], symbols.names.take(chosen))


def _best_aliases(symbols: FunctionSymbols, last: U64, keep: Mask) -> Indexes:
    """One symbol for each range: non-weak, then global, with fewer underscores, and longer.

    The symbols are in order of their starts.
    """
    rows = np.flatnonzero(keep)
    repeats = np.diff(symbols.start[rows]) == 0
    tied = np.flatnonzero(np.append(repeats, False) | np.append(False, repeats))
    rivals = rows[tied]
    names, binding = symbols.names.take(rivals), symbols.binding[rivals]
    demerit = (
        starting_with(names, _32_BIT_SYSTEM_CALL).astype(np.uint64) << 62
        | (binding == Binding.WEAK).astype(np.uint64) << 61
        | (binding == Binding.LOCAL).astype(np.uint64) << 60
        | names.leading(b"_").astype(np.uint64) << 32
        | ~names.sizes
    )
    rows[tied] = rivals[np.lexsort((demerit, ~last[rivals], symbols.start[rivals]))]
    is_first = np.ones(len(rows), bool)
    is_first[1:] = ~repeats | (np.diff(last[rows]) != 0)
    return rows[is_first]


def starting_with(names: Strings, prefix: bytes) -> Mask:
    return _equal(Strings(names.blob, names.starts, np.minimum(names.sizes, len(prefix))), prefix)


def ending_with(names: Strings, suffix: bytes) -> Mask:
    sizes = np.minimum(names.sizes, len(suffix))
    return _equal(Strings(names.blob, names.starts + (names.sizes - sizes), sizes), suffix)


def _equal(names: Strings, wanted: bytes) -> Mask:
    is_equal = np.zeros(len(names), bool)
    is_equal[names.equal_to(wanted)] = True
    return is_equal
