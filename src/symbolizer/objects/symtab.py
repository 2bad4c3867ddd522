"""Function names from symbol tables."""

import numpy as np

from symbolizer.columns.arrays import U64, Mask
from symbolizer.columns.strings import Strings
from symbolizer.model.names import NameTree
from symbolizer.model.object_file import FunctionSymbols

_NO_BOUNDARIES = np.empty(0, np.uint64)


def source_of(symbols: FunctionSymbols, boundaries: U64 | None = None) -> NameTree:
    """Choose among aliases, and end each sizeless symbol at the next symbol or boundary."""
    rows, lasts = symbols.choose(_NO_BOUNDARIES if boundaries is None else np.sort(boundaries))
    return NameTree.of_symbols(symbols.start.take(rows), lasts, symbols.names.take(rows))


def starting_with(names: Strings, prefix: bytes) -> Mask:
    return _equal(Strings(names.blob, names.starts, np.minimum(names.sizes, len(prefix))), prefix)


def ending_with(names: Strings, suffix: bytes) -> Mask:
    sizes = np.minimum(names.sizes, len(suffix))
    return _equal(Strings(names.blob, names.starts + (names.sizes - sizes), sizes), suffix)


def _equal(names: Strings, wanted: bytes) -> Mask:
    is_equal = np.zeros(len(names), bool)
    is_equal[names.equal_to(wanted)] = True
    return is_equal
