"""The functions of a binary, found by name."""

from collections.abc import Iterable
from itertools import repeat

import numpy as np

from symbolizer.locks import lazy_property
from symbolizer.model.demangle import demangle_table
from symbolizer.model.names import Names
from symbolizer.model.object_file import FunctionSymbols
from symbolizer.objects.binary import Binary

_Places = dict[str, dict[int, int]]
"""For each name, the size (or 0) of the function at each link-time address that has it."""


class FunctionsByName:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary

    def starts(self, name: str, size: int | None = None) -> list[int]:
        """The link-time addresses of those with this raw or demangled name, and with this size."""
        places = self._by_raw_name.get(name) or self._by_demangled_name.get(name, {})
        return sorted(start for start, own in places.items() if not size or own in (size, 0))

    @lazy_property
    def _symbols(self) -> list[tuple[str, int, int]]:
        """Those that name addresses, whose sizes are not known here, and then all their aliases."""
        chosen, files = self._binary.symbols.table, (self._binary.file, self._binary.debug_file)
        assert isinstance(chosen, Names)
        starts = chosen.all_starts[1:]
        every = FunctionSymbols.concatenate([p for file in files if file for p in file.functions()])
        # Those of a debug file lie elsewhere if prelink has moved the binary.
        aliases = every.take(np.flatnonzero(np.isin(every.start, starts)))
        symbols = list(zip(chosen.raw_names.decoded(), starts.tolist(), repeat(0)))
        symbols += zip(
            aliases.names.decoded(), aliases.start.tolist(), aliases.size.tolist(), strict=True
        )
        return symbols

    @lazy_property
    def _by_raw_name(self) -> _Places:
        return self._places(name for name, _, _ in self._symbols)

    @lazy_property
    def _by_demangled_name(self) -> _Places:
        """Without spaces, which part one question from the next."""
        names = demangle_table([name for name, _, _ in self._symbols])
        return self._places(name.replace(" ", "") for name in names)

    def _places(self, names: Iterable[str]) -> _Places:
        places: _Places = {}
        for name, (_, start, size) in zip(names, self._symbols, strict=True):
            places.setdefault(name, {})[start] = size
        return places
