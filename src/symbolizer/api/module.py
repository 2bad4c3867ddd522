"""One binary, looked up on its own."""

import operator

from symbolizer.api.addresses import Integers, as_uint64
from symbolizer.api.lookup_result import Locations
from symbolizer.model.locations import Part
from symbolizer.model.status import Status
from symbolizer.symbols.binary import Binary


class Module:
    """What `Symbolizer.module` returns."""

    def __init__(self, path: str, binary: Binary) -> None:
        self.path = path
        self.binary = binary
        self._parts = (Part(path, Status.NO_SYMBOLS),)

    @property
    def build_id(self) -> str | None:
        """The GNU build-id, in hex."""
        build_id = self.binary.file.build_id
        return build_id.hex() if build_id else None

    def lookup(self, addresses: Integers, bias: int = 0, lines: bool = False) -> Locations:
        """Name each link-time address `address - bias`."""
        source = self.binary.source(lines=lines)
        ids, table = source.lookup(as_uint64(addresses), operator.index(bias))
        if (parts := self._parts)[0].table is not table:
            parts = self._parts = (Part(self.path, Status.NO_SYMBOLS, table),)
        return Locations(ids, parts)

    def __repr__(self) -> str:
        return f"<Module {self.path}>"
