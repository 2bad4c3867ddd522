"""The functions and variables of a binary, listed and found by name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from symbolizer.columns.strings import Strings
from symbolizer.locks import lazy_property
from symbolizer.model.demangle import BETWEEN_NAMES, demangle_table
from symbolizer.model.names import NameTree
from symbolizer.model.object_file import Binding, FunctionSymbols
from symbolizer.objects.binary import Binary, names_of
from symbolizer.objects.dwarf_source import prelink_shift

Kind = Literal["function", "variable"]


@dataclass(frozen=True, slots=True)
class Symbol:
    """A function or variable. `start` is a link-time address, and `raw_name` is not demangled."""

    name: str
    start: int
    size: int
    kind: Kind
    raw_name: str


class SymbolsByName:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary

    def named(self, name: str) -> list[Symbol]:
        """Those with this raw or demangled name: global ones first, and then by address."""
        return self._by_raw_name.get(name) or self._by_name.get(name.replace(" ", ""), [])

    @lazy_property
    def variables(self) -> NameTree:
        return NameTree.of_functions(self._of_files("variable"))

    @lazy_property
    def every(self) -> list[Symbol]:
        """With each alias on its own, in the order of `named`."""
        chosen = names_of(self._binary.symbols)
        starts, sizes = chosen.all_starts[1:].tolist(), chosen.all_sizes[1:].tolist()
        size_at = dict(zip(starts, sizes, strict=True))
        found: dict[tuple[str, int], tuple[bool, int, Kind]] = {}
        for kind in ("function", "variable"):
            for raw_name, start, size, is_local in _rows(self._of_files(kind)):
                own_size = size or (size_at.get(start, 0) if kind == "function" else 0)
                found.setdefault((raw_name, start), (is_local, own_size, kind))
        # Go's table and the PLT name functions that no symbol table has.
        for raw_names, start, size in zip(chosen.raw_names.decoded(), starts, sizes, strict=True):
            for raw_name in raw_names.split(BETWEEN_NAMES):
                found.setdefault((raw_name, start), (True, size, "function"))
        keys = [(name, start) for name, start in found if name and BETWEEN_NAMES not in name]
        keys.sort(key=lambda key: (found[key][0], key[1]))
        names = demangle_table(Strings.of(raw_name for raw_name, _ in keys))
        symbols = []
        for name, (raw_name, start) in zip(names, keys, strict=True):
            _, size, kind = found[raw_name, start]
            symbols.append(Symbol(name, start, size, kind, raw_name))
        return symbols

    def _of_files(self, kind: Kind) -> FunctionSymbols:
        binary, parts = self._binary, list[FunctionSymbols]()
        for file in filter(None, (binary.file, binary.debug_file)):
            tables = file.functions() if kind == "function" else file.variables()
            parts += [table.shifted(prelink_shift(binary.file, file)) for table in tables]
        return FunctionSymbols.concatenate(parts)

    @lazy_property
    def _by_raw_name(self) -> dict[str, list[Symbol]]:
        return self._grouped(symbol.raw_name for symbol in self.every)

    @lazy_property
    def _by_name(self) -> dict[str, list[Symbol]]:
        """Without spaces, which demanglers set differently."""
        return self._grouped(symbol.name.replace(" ", "") for symbol in self.every)

    def _grouped(self, keys: Iterable[str]) -> dict[str, list[Symbol]]:
        groups = defaultdict(list)
        for key, symbol in zip(keys, self.every, strict=True):
            groups[key].append(symbol)
        return groups


def _rows(symbols: FunctionSymbols) -> Iterator[tuple[str, int, int, bool]]:
    """Each one's raw name, start and size, and whether it is local."""
    is_local = np.equal(symbols.binding, Binding.LOCAL).tolist()
    starts, sizes = symbols.start.tolist(), symbols.size.tolist()
    return zip(symbols.names.decoded(), starts, sizes, is_local, strict=True)
