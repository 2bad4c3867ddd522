"""Names the functions that a symbol table lacks, as after `--discard-all`, from the DWARF."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Mask
from symbolizer.columns.ids import ascending, renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.model.names import NO_NAMES, NameSource, NameTable, NameTree
from symbolizer.model.object_file import ObjectFile


def with_dwarf_functions(
    symbols: NameTree, file: ObjectFile, lines: Callable[[], NameSource]
) -> NameSource:
    """`symbols` itself, unless the file has unwind rules for a function that they do not name."""
    if (text := file.section(".text")) is None:
        return symbols
    starts = file.function_starts()
    in_text = starts - np.uint64(text.address) < text.size
    # The rules of a signal's trampoline start one byte before it.
    is_named = (symbols.tree.lookup(starts) | symbols.tree.lookup(starts + np.uint64(1))) != 0
    lacking = starts[in_text & ~is_named]
    if not len(lacking):
        return symbols
    starts = ascending(starts)
    return _DwarfFunctions(symbols, lines, starts, np.append(False, np.isin(starts, lacking)))


@dataclass(frozen=True, eq=False)
class _DwarfFunctions:
    """A `NameSource` that reads the DWARF only once an address needs it."""

    symbols: NameTree
    lines: Callable[[], NameSource]
    starts: U64
    lacks_symbol: Mask
    """For the code before the first of `starts`, and then for each of them."""

    def lookup(self, addresses: U64, bias: int) -> tuple[U32, NameTable]:
        rows, table = self.symbols.lookup(addresses, bias)
        missed = addresses[rows == 0] - np.uint64(bias & LAST)
        if not self.lacks_symbol[np.searchsorted(self.starts, missed, side="right")].any():
            return rows, table
        rows, table = self.lines().lookup(addresses, bias)
        distinct, rows = renumber(np.append(rows, np.uint32(0)), len(table))
        names = table.take(distinct)
        # Only the function that holds the code is kept, as a symbol would give it.
        is_named = names.holders() < len(names.raw_names)
        outermost = names.chains.items[names.chains.starts[1:][is_named] - np.uint64(1)]
        holders = replace(
            names,
            chains=Ragged.of_lengths(is_named.astype(np.uint32), outermost),
            file=np.zeros_like(names.file),
            line=np.zeros_like(names.line),
            files=NO_NAMES.files,
            column=None,
            start_line=None,
        )
        return (rows * is_named[rows])[:-1], holders
