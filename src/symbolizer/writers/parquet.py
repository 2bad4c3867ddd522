"""The three tables in one Parquet file, whose rows are the samples."""

from typing import IO

import numpy as np

from symbolizer.analysis.selection import Weight
from symbolizer.columns.ragged import Ragged
from symbolizer.errors import FormatError, blame
from symbolizer.files import StrPath, open_regular
from symbolizer.model.resolved import Resolved
from symbolizer.writers.tables import VERSION, VERSION_KEY, ResultTable, ResultTables, stacks_table

# isort: split
# Only now, since `tables` explains what to install if pyarrow is missing.
import pyarrow as pa
import pyarrow.parquet as pq

_STACK, _FRAME_TABLE = "frames", "frame_table"
_GROUP_ROWS, _GROUP_FRAMES = 1 << 17, 1 << 22


def write(resolved: Resolved, stream: IO[bytes], weight: Weight) -> None:
    """Counts and periods are both columns, so `weight` plays no part."""
    tables = ResultTables(resolved)
    samples, stacks = tables.samples(), tables.stack_frames
    # Readers refuse dictionaries within lists. The file still stores each name once.
    frames = _retyped(tables.frames(), pa.string())
    frame_rows = pa.StructArray.from_arrays(
        [column.combine_chunks() for column in frames.columns], frames.column_names
    )
    schema = samples.schema.append(pa.field(_STACK, pa.list_(pa.uint32())))
    schema = schema.append(pa.field(_FRAME_TABLE, pa.list_(frame_rows.type)))
    loads = np.cumsum(stacks.lengths[tables.sample_stack].clip(_GROUP_FRAMES // _GROUP_ROWS))
    starts = np.flatnonzero(np.diff(loads // _GROUP_FRAMES, prepend=-1)).tolist()
    with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        for start, end in zip(starts, [*starts[1:], len(samples)], strict=False):
            own = stacks.take(tables.sample_stack[start:end])
            places = np.arange(start, end + 1)
            lists = (
                pa.ListArray.from_arrays(own.starts.astype(np.int32), own.items),
                pa.ListArray.from_arrays((places > 0) * np.int32(len(frames)), frame_rows),
            )
            writer.write_table(pa.table([*samples[start:end].columns, *lists], schema=schema))


def read(path: StrPath, table: ResultTable) -> pa.Table:
    """One table of a file that `write` made."""
    with open_regular(path) as stream, blame(path):
        try:
            file = pq.ParquetFile(stream)
            version = (file.schema_arrow.metadata or {}).get(VERSION_KEY)
            if version != b"%d" % VERSION:
                raise FormatError("not a table that this version of symbolizer wrote")
            return _extract(file, table).replace_schema_metadata({VERSION_KEY: version})
        except (pa.ArrowException, KeyError, UnicodeError) as error:
            raise FormatError(f"not a whole Parquet export ({error})") from error


def _extract(file: pq.ParquetFile, table: ResultTable) -> pa.Table:
    if table is ResultTable.SAMPLES:
        return file.read([n for n in file.schema_arrow.names if n not in (_STACK, _FRAME_TABLE)])
    if table is ResultTable.FRAMES:
        rows = file.read([_FRAME_TABLE])[_FRAME_TABLE].combine_chunks().flatten()
        return _retyped(pa.Table.from_struct_array(rows), pa.dictionary(pa.int32(), pa.string()))
    both = file.read(["stack", _STACK])
    ids, firsts = np.unique(both["stack"].to_numpy(), return_index=True)
    lists = both[_STACK].take(firsts).combine_chunks()
    lengths = lists.value_lengths().to_numpy()
    return stacks_table(ids, Ragged.of_lengths(lengths, lists.flatten().to_numpy()))


def _retyped(table: pa.Table, kind: pa.DataType) -> pa.Table:
    """With every column of names as `kind`."""

    def is_text(field: pa.Field) -> bool:
        return bool(pa.types.is_string(field.type) or pa.types.is_dictionary(field.type))

    return table.cast(pa.schema(f.with_type(kind) if is_text(f) else f for f in table.schema))
