"""A copy of /proc/kallsyms. Its addresses are those of the boot in which it was made."""

import numpy as np

from symbolizer.columns.arrays import LAST, Indexes
from symbolizer.errors import FormatError
from symbolizer.model.names import NameTree
from symbolizer.model.object_file import Binding, FunctionSymbols
from symbolizer.native.jit_scan import hex_lines
from symbolizer.symbols.symtab import source_of

LARGEST_KALLSYMS = 1 << 29
PAGE_SIZE = 4096
_BINDINGS = {"t": Binding.LOCAL, "T": Binding.GLOBAL, "w": Binding.WEAK, "W": Binding.WEAK}
_NOT_CODE = 255
_TEXT_ENDS = ("_etext", "_einittext", "__init_end", "_eexittext", "__exittext_end")


class Kallsyms:
    def __init__(self, text: bytes) -> None:
        self.text = text
        self._sources: dict[str | None, NameTree] = {}
        parsed = hex_lines(text.replace(b"\t", b" "), 1)
        rows = np.flatnonzero(parsed.rest.before(b" ").sizes == 1)
        if not len(rows) or len(parsed.rejected) > len(rows):
            raise FormatError("not a kallsyms file, whose lines are `ADDRESS TYPE NAME`")
        if not parsed.numbers.any():
            raise FormatError("every address is 0, because kptr_restrict hid them")
        rest, self._address = parsed.rest.take(rows), parsed.numbers[0, rows]
        bindings = np.full(256, _NOT_CODE, np.uint8)
        bindings[list(map(ord, _BINDINGS))] = list(_BINDINGS.values())
        self._binding = bindings[rest.blob[rest.starts]]
        rest = rest.after_word()
        self._names = rest.before(b" ")
        tags, self._tag = rest.after_word().distinct()
        self._tags = {tag.strip("[]"): number for number, tag in enumerate(tags.decoded())}
        self._is_mark = self._names.leading(b"$") > 0  # ARM's mapping symbols
        for end in _TEXT_ENDS:
            self._binding[self._names.equal_to(end.encode())] = _NOT_CODE

    def address_of(self, name: str) -> int | None:
        found = self._address[self._names.equal_to(name.encode())]
        return int(found[0]) if len(found) else None

    def start_of(self, module: str) -> int | None:
        """The address of a module's first function."""
        rows = self._code(module)
        return int(self._address[rows].min()) if len(rows) else None

    def source(self, module: str | None) -> NameTree:
        """The functions of one module; with "" those of the kernel itself, with None all."""
        if module not in self._sources:
            self._sources[module] = self._build(module)
        return self._sources[module]

    def _build(self, module: str | None) -> NameTree:
        rows = self._code(module)
        start = self._address[rows]
        real = np.flatnonzero(~self._is_mark)
        real = real[np.argsort(self._address[real], kind="stable")]
        edges = self._address[real]
        following = np.searchsorted(edges, start, side="right")
        # Nothing says where a module's last function ends, so it gets the rest of its page.
        is_last = np.append(self._tag[real], -1)[following] != self._tag[rows]
        reach = np.where(is_last, start | np.uint64(PAGE_SIZE - 1), np.uint64(LAST))
        sizes, names = np.zeros(len(rows), np.uint64), self._names.take(rows)
        return source_of(FunctionSymbols(start, sizes, reach, self._binding[rows], names), edges)

    def _code(self, module: str | None) -> Indexes:
        chosen = (self._binding != _NOT_CODE) & ~self._is_mark
        if module is not None:
            chosen &= self._tag == self._tags.get(module, len(self._tags))
        return np.flatnonzero(chosen)
