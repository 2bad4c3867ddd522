"""The three tables in a Parquet file that we wrote."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from symbolizer.columns.arrays import U8, U32
from symbolizer.columns.ragged import Ragged
from symbolizer.errors import Error, FormatError
from symbolizer.formats import UnknownFormat
from symbolizer.formats.input import most_expanded, most_records
from symbolizer.formats.parquet import FRAME_TABLE, MISSING_PACKAGE, STACK, VERSION, VERSION_KEY

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError as error:
    raise Error(MISSING_PACKAGE.format("pyarrow")) from error

_ROWS_PER_BYTE, _ROWS_AT_ONCE = 16, 1 << 14
_TOO_LARGE = "its rows expand past the limit"
JOINED = (
    "it is damaged, or joins several exports, whose frames share numbers; "
    "join those with `symbolizer convert FILE... --to parquet`"
)


@contextmanager
def opened_export(stream: IO[bytes], stored_size: int) -> Iterator["Export"]:
    """Whatever is wrong with the file raises `FormatError`, within the block too."""
    try:
        yield Export(pq.ParquetFile(stream, page_checksum_verification=True), stored_size)
    except (pa.ArrowException, LookupError, ValueError) as error:
        raise FormatError(f"not a whole Parquet export ({error})") from error


class Export:
    def __init__(self, file: pq.ParquetFile, stored_size: int) -> None:
        self._file, self._most_expanded = file, most_expanded(stored_size)
        self.metadata: dict[bytes, bytes] = file.schema_arrow.metadata or {}
        if (version := self.metadata.get(VERSION_KEY)) != b"%d" % VERSION:
            kind = UnknownFormat if version is None else FormatError
            raise kind("not a table that this version of symbolizer wrote")
        # The footer has no checksum, but pyarrow writes the metadata there twice.
        copy = file.metadata.metadata or {}
        if any(copy.get(key, value) != value for key, value in self.metadata.items()):
            raise FormatError("damaged: the two copies of its metadata disagree")
        # Only the groups are asked: pyarrow aborts when asked about a column that is damaged.
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        rows, size = sum(g.num_rows for g in groups), sum(g.total_byte_size for g in groups)
        if rows != file.metadata.num_rows:
            raise FormatError("damaged: its counts of rows disagree")
        if size > self._most_expanded or rows > _ROWS_PER_BYTE * most_records(stored_size):
            raise FormatError(_TOO_LARGE)

    def samples(self) -> pa.Table:
        names = self._file.schema_arrow.names
        return self._file.read([name for name in names if name not in (STACK, FRAME_TABLE)])

    def frames(self) -> pa.Table:
        rows = self._file.read([FRAME_TABLE])[FRAME_TABLE].combine_chunks()
        if not (pa.types.is_list(rows.type) and pa.types.is_struct(rows.type.value_type)):
            raise FormatError(f"damaged: its column {FRAME_TABLE} holds no table")
        if np.count_nonzero(rows.value_lengths().fill_null(0)) > 1:
            raise FormatError(JOINED)
        frames = pa.Table.from_struct_array(rows.flatten())
        return retyped(frames, pa.dictionary(pa.int32(), pa.string()))

    def stacks(self) -> tuple[U32, Ragged]:
        """Each distinct stack's id, ascending, and its frames."""
        ids, stacks, frame_count = np.empty(0, np.uint32), [], 0
        for rows in self._file.iter_batches(_ROWS_AT_ONCE, columns=["stack", STACK]):
            lists = rows[STACK].cast(pa.list_(pa.uint32()))
            if (frame_count := frame_count + len(lists.values)) > self._most_expanded:
                raise FormatError(_TOO_LARGE)
            own, firsts = np.unique(_numbers(rows["stack"]), return_index=True)
            is_new = ~np.isin(own, ids)
            ids, new = np.append(ids, own[is_new]), lists.take(firsts[is_new])
            stacks.append(Ragged.of_lengths(_numbers(new.value_lengths()), _numbers(new.flatten())))
        order = np.argsort(ids)
        return ids[order], Ragged.concatenate(stacks).take(order)


def _numbers(column: pa.Array) -> U32:
    numbers: U32 = column.cast(pa.uint32()).to_numpy()
    return numbers


def retyped(table: pa.Table, kind: pa.DataType) -> pa.Table:
    """With every column of names as `kind`."""

    def is_text(field: pa.Field) -> bool:
        return bool(pa.types.is_string(field.type) or pa.types.is_dictionary(field.type))

    return table.cast(pa.schema(f.with_type(kind) if is_text(f) else f for f in table.schema))


class Texts(NamedTuple):
    values: list[str]
    """Those that occur. A null is empty."""
    ids: U32

    def at(self, row: int) -> str:
        return self.values[self.ids.item(row)]


class Columns:
    """A table's columns as arrays of given types. One that an old file lacks is all null."""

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
