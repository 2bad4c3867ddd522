"""The three tables in a Parquet file that we wrote."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from symbolizer.columns.arrays import U32
from symbolizer.columns.ragged import Ragged
from symbolizer.errors import Error, FormatError
from symbolizer.formats import UnknownFormat
from symbolizer.formats.input import most_expanded, most_records
from symbolizer.formats.parquet.fields import (
    FRAME_TABLE,
    MISSING_PACKAGE,
    STACK,
    VERSION,
    VERSION_KEY,
)

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError as error:
    raise Error(MISSING_PACKAGE.format("pyarrow")) from error


@contextmanager
def opened_export(stream: IO[bytes]) -> Iterator["Export"]:
    """Whatever is wrong with the file raises `FormatError`, within the block too."""
    try:
        yield Export(pq.ParquetFile(stream))
    except (pa.ArrowException, KeyError, UnicodeError) as error:
        raise FormatError(f"not a whole Parquet export ({error})") from error


class Export:
    def __init__(self, file: pq.ParquetFile) -> None:
        self._file = file
        self.metadata: dict[bytes, bytes] = file.schema_arrow.metadata or {}
        if (version := self.metadata.get(VERSION_KEY)) != b"%d" % VERSION:
            kind = UnknownFormat if version is None else FormatError
            raise kind("not a table that this version of symbolizer wrote")

    def check_expansion(self, stored_size: int) -> None:
        about = self._file.metadata
        groups = [about.row_group(number) for number in range(about.num_row_groups)]
        rows, size = sum(g.num_rows for g in groups), sum(g.total_byte_size for g in groups)
        if rows > 16 * most_records(stored_size) or size > most_expanded(stored_size):
            raise FormatError("its rows expand past the limit")

    def samples(self) -> pa.Table:
        names = self._file.schema_arrow.names
        return self._file.read([name for name in names if name not in (STACK, FRAME_TABLE)])

    def frames(self) -> pa.Table:
        rows = self._file.read([FRAME_TABLE])[FRAME_TABLE].combine_chunks()
        if not (pa.types.is_list(rows.type) and pa.types.is_struct(rows.type.value_type)):
            raise FormatError(f"damaged: its column {FRAME_TABLE} holds no table")
        frames = pa.Table.from_struct_array(rows.flatten())
        return retyped(frames, pa.dictionary(pa.int32(), pa.string()))

    def stacks(self) -> tuple[U32, Ragged]:
        """Each distinct stack's id, ascending, and its frames."""
        ids, stacks = np.empty(0, np.uint32), []
        for group in range(self._file.num_row_groups):
            own, firsts = np.unique(_numbers(self._read("stack", group)), return_index=True)
            is_new = ~np.isin(own, ids)
            lists = self._read(STACK, group).cast(pa.list_(pa.uint32())).take(firsts[is_new])
            ids = np.append(ids, own[is_new])
            stacks.append(
                Ragged.of_lengths(*map(_numbers, (lists.value_lengths(), lists.flatten())))
            )
        order = np.argsort(ids)
        return ids[order], Ragged.concatenate(stacks).take(order)

    def _read(self, name: str, group: int) -> pa.Array:
        return self._file.read_row_group(group, [name])[name].combine_chunks()


def _numbers(column: pa.Array) -> U32:
    numbers: U32 = column.cast(pa.uint32()).to_numpy()
    return numbers


def retyped(table: pa.Table, kind: pa.DataType) -> pa.Table:
    """With every column of names as `kind`."""

    def is_text(field: pa.Field) -> bool:
        return bool(pa.types.is_string(field.type) or pa.types.is_dictionary(field.type))

    return table.cast(pa.schema(f.with_type(kind) if is_text(f) else f for f in table.schema))
