"""The columns of an export's table, as arrays of the types that they must have."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from symbolizer.columns.arrays import U8, U32
from symbolizer.errors import FormatError


class Texts(NamedTuple):
    values: list[str]
    """Those that occur. A null is empty."""
    ids: U32

    def at(self, row: int) -> str:
        return self.values[self.ids.item(row)]


class Columns:
    """A column that the file is too old to have is all null."""

    def __init__(self, table: pa.Table, required: Sequence[str]) -> None:
        if missing := [name for name in required if name not in table.column_names]:
            raise FormatError(f"damaged: it lacks the column {missing[0]}")
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def numbers(self, name: str, dtype: DTypeLike, null: int = 0) -> NDArray[Any]:
        filler = pa.array(np.full(1, null, dtype))[0]
        return np.array(self._column(name, filler.type).fill_null(filler).to_numpy(), dtype)

    def texts(self, name: str) -> Texts:
        column = self._column(name, pa.dictionary(pa.int32(), pa.string())).combine_chunks()
        values = [value or "" for value in column.dictionary.to_pylist()]
        column.validate(full=True)
        used = column.indices.fill_null(len(values)).dictionary_encode()
        values.append("")
        ids = used.indices.to_numpy().astype(np.uint32)
        return Texts([values[number] for number in used.dictionary.to_pylist()], ids)

    def choices(self, name: str, known: Sequence[str]) -> U8:
        """Each row's place in `known`."""
        values, ids = self.texts(name)
        if unknown := [value for value in values if value not in known]:
            raise FormatError(f"damaged, or from a later version: a {name} is {unknown[0]!r}")
        return np.array([known.index(value) for value in values], np.uint8)[ids]

    def _column(self, name: str, kind: pa.DataType) -> pa.ChunkedArray:
        if name not in self._table.column_names:
            return pa.chunked_array([pa.nulls(len(self), kind)])
        return self._table[name].cast(kind)
