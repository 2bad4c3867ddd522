"""One binary, looked up on its own."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn, TypeVar

import numpy as np

from symbolizer.api.arguments import Integers, as_uint64, bias_of, flag, path_of, text_of
from symbolizer.api.lookup_result import Locations
from symbolizer.columns.arrays import LAST, U64
from symbolizer.errors import FileError, UsageError
from symbolizer.files import Inputs, StrPath
from symbolizer.locks import lazy_property
from symbolizer.model.locations import Part
from symbolizer.model.names import NO_NAMES, NameSource
from symbolizer.model.object_file import ObjectFile, Segment
from symbolizer.model.status import Status, Trust
from symbolizer.objects.binary import Binary

if TYPE_CHECKING:
    import pandas

    from symbolizer.engine.routing import Answer
    from symbolizer.objects.by_name import Symbol, SymbolsByName

_T = TypeVar("_T")


class Listing(list[_T]):
    """A list of `Symbol` or `Segment` that can also be a table."""

    def __init__(self, records: Iterable[_T] = (), fields: Sequence[str] = ()) -> None:
        super().__init__(records)
        self._fields = fields

    def to_pandas(self) -> "pandas.DataFrame":
        """A column for each field."""
        from symbolizer.model.data_frames import data_frame_of

        return data_frame_of(self, self._fields)


class Module:
    """One binary, from `Symbolizer.module`. To pickle it, send its Symbolizer and path instead."""

    def __init__(self, path: str, load: Callable[[], Binary], trust: Trust | None = None) -> None:
        self.path = path
        """As it was given, or where its build-id was found."""
        self._load, self.binary = load, load()
        self._parts: tuple[Part, ...] = (
            Part(path, Status.NO_SYMBOLS, trust=trust, build_id=self.build_id),
        )

    @property
    def build_id(self) -> str | None:
        """The GNU build-id, in hex."""
        build_id = self.binary.file.build_id
        return build_id.hex() if build_id else None

    @property
    def segments(self) -> Listing[Segment]:
        """The parts that a loader maps. A debug file's offsets may not be its binary's."""
        return Listing(self.binary.file.segments, Segment._fields)

    def symbols(self) -> "Listing[Symbol]":
        """Its functions and variables, by address. Each alias is listed."""
        symbols = sorted(self._by_name.every, key=lambda symbol: symbol.start)
        return Listing(symbols, ("name", "start", "size", "kind", "raw_name"))

    def find(self, name: str) -> "Symbol | None":
        """The function or variable with this name, raw or demangled.

        Of several, it is the global one, or else that with the lowest address.
        """
        return next(iter(self._by_name.named(text_of(name, "name"))), None)

    @lazy_property
    def _by_name(self) -> "SymbolsByName":
        from symbolizer.objects.by_name import SymbolsByName

        return SymbolsByName(self.binary)

    def lookup(
        self,
        addresses: Integers,
        bias: int = 0,
        lines: bool = False,
        *,
        file_offsets: bool = False,
        return_addresses: bool = False,
        data: bool = False,
    ) -> Locations:
        """Name link-time addresses: any sequence of integers. A `uint64` array is not copied.

        - `bias`: subtracted from each address first, so that run-time ones can be passed.
        - `lines`: add files, lines and inlined frames.
        - `file_offsets`: the addresses are offsets into the file.
        - `return_addresses`: each follows a call, so the byte before it is named.
        - `data`: name variables too, in `function`, except thread-local ones. It cannot go with
          `file_offsets`.
        """
        if self.binary.is_provisional:
            with suppress(FileError):
                self.binary = self._load()
                vars(self).pop("_by_name", None)
        column = as_uint64(addresses)
        step_back = flag(return_addresses, "return_addresses")
        shift = ((bias if type(bias) is int else bias_of(bias)) + step_back) & LAST
        source = self.binary.source(lines=flag(lines, "lines"))
        borrowed = () if type(addresses) is list else (column,)
        if flag(file_offsets, "file_offsets"):
            if data:
                raise UsageError("data=True needs addresses, as a variable may have no file offset")
            answer = self._by_file_offset(source, column - np.uint64(shift))
            return Locations(*answer, step_back=step_back)
        ids, table = source.lookup(column, shift)
        if (parts := self._parts)[0].table is not table:
            parts = self._parts = (parts[0].with_table(table),)
        if data is not False and flag(data, "data"):
            rows, variables = self._by_name.variables.lookup(column, shift)
            ids = np.where(rows, rows + np.uint32(len(table)), ids)
            parts = (parts[0], parts[0].with_table(variables))
        return Locations(
            ids, parts, lambda: column - np.uint64(shift), borrowed=borrowed, step_back=step_back
        )

    def _by_file_offset(self, source: NameSource, offsets: U64) -> "Answer":
        from symbolizer.engine.routing import name_in_target, offset_target

        target = offset_target(self._parts[0].with_table(NO_NAMES), source, self.binary.file)
        return name_in_target(target, offsets)

    def write_symbols(self, path: StrPath) -> None:
        """Write its functions, lines and inlined calls as GSYM, which serves as its debug file."""
        from symbolizer.objects.gsym.writer import write_gsym

        binary = self.binary
        debug_files = [binary.debug_file.path] if binary.debug_file else []
        inputs = Inputs.of_binary(binary.file.path).with_files(debug_files)
        with inputs.output(path_of(path)) as stream:
            write_gsym(binary, _with_code_offsets(binary.file), stream)

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Module cannot be pickled; send its Symbolizer and its path instead")

    def __repr__(self) -> str:
        return f"<Module {self.path}>"


def _with_code_offsets(file: ObjectFile) -> list[Segment]:
    """Its segments. A debug file may not tell where code lay; that is then not marked as code."""
    from symbolizer.modules.geometry import pieces_by_offset

    offsets = {piece.first: (piece.first + piece.bias) & LAST for piece in pieces_by_offset(file)}
    return [
        segment._replace(
            offset=offsets.get(segment.address, 0),
            file_size=segment.memory_size,
            is_code=segment.is_code and segment.address in offsets,
        )
        for segment in file.segments
    ]
