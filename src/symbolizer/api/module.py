"""One binary, looked up on its own."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from symbolizer.api.arguments import Integers, as_uint64, bias_of, flag
from symbolizer.api.lookup_result import Locations
from symbolizer.columns.arrays import LAST, U64
from symbolizer.errors import FileError, UsageError
from symbolizer.model.locations import Part
from symbolizer.model.names import NO_NAMES, NameSource
from symbolizer.model.status import Status, Trust
from symbolizer.objects.binary import Binary

if TYPE_CHECKING:
    from symbolizer.engine.routing import Answer


class Module:
    """What `Symbolizer.module` returns."""

    def __init__(self, path: str, load: Callable[[], Binary], trust: Trust | None = None) -> None:
        self.path, self._load = path, load
        self.binary = load()
        self._parts = (Part(path, Status.NO_SYMBOLS, trust=trust, build_id=self.build_id),)

    @property
    def build_id(self) -> str | None:
        """The GNU build-id, in hex."""
        build_id = self.binary.file.build_id
        return build_id.hex() if build_id else None

    def lookup(
        self,
        addresses: Integers,
        bias: int = 0,
        lines: bool = False,
        *,
        file_offsets: bool = False,
        return_addresses: bool = False,
    ) -> Locations:
        """Name each `address - bias`: a link-time address or, with `file_offsets`, a file offset.

        With `return_addresses`, each is named by its call: at the address minus 1.
        """
        if self.binary.is_provisional:
            with suppress(FileError):
                self.binary = self._load()
        column = as_uint64(addresses)
        step_back = flag(return_addresses, "return_addresses")
        shift = ((bias if type(bias) is int else bias_of(bias)) + step_back) & LAST
        source = self.binary.source(lines=flag(lines, "lines"))
        borrowed = () if type(addresses) is list else (column,)
        if flag(file_offsets, "file_offsets"):
            answer = self._by_file_offset(source, column - np.uint64(shift))
            return Locations(*answer, step_back=step_back)
        ids, table = source.lookup(column, shift)
        if (parts := self._parts)[0].table is not table:
            parts = self._parts = (parts[0].with_table(table),)
        return Locations(
            ids, parts, lambda: column - np.uint64(shift), borrowed=borrowed, step_back=step_back
        )

    def _by_file_offset(self, source: NameSource, offsets: U64) -> "Answer":
        from symbolizer.engine.rows import name_in_target, offset_target

        target = offset_target(self._parts[0].with_table(NO_NAMES), source, self.binary.file)
        return name_in_target(target, offsets)

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Module cannot be pickled; send its Symbolizer and its path instead")

    def __repr__(self) -> str:
        return f"<Module {self.path}>"
