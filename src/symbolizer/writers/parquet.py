"""The three tables in one Parquet file, whose rows are the samples."""

import json
import os
from dataclasses import asdict
from typing import IO

import numpy as np

from symbolizer.analysis.selection import Weight
from symbolizer.errors import blame
from symbolizer.files import StrPath, open_regular
from symbolizer.formats import parquet
from symbolizer.model.resolved import Resolved
from symbolizer.writers.tables import ResultTable, ResultTables, stacks_table

with parquet.importing("pyarrow"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_GROUP_ROWS, _GROUP_FRAMES = 1 << 17, 1 << 22


def write(resolved: Resolved, stream: IO[bytes], weight: Weight) -> None:
    """Counts and periods are both columns, so `weight` plays no part."""
    tables = ResultTables(resolved)
    samples, stacks = tables.samples(), tables.stack_frames
    # Readers refuse dictionaries within lists. The file still stores each name once.
    frames = parquet.retyped(tables.frames(), pa.string())
    frame_rows = pa.StructArray.from_arrays(
        [column.combine_chunks() for column in frames.columns], frames.column_names
    )
    schema = samples.schema.append(pa.field(parquet.STACK, pa.list_(pa.uint32())))
    schema = schema.append(pa.field(parquet.FRAME_TABLE, pa.list_(frame_rows.type)))
    events = json.dumps([asdict(event) for event in resolved.profile.events])
    recordings = str(len(resolved.profile.all_recordings))
    schema = schema.with_metadata(
        {**schema.metadata, parquet.EVENTS_KEY: events, parquet.RECORDINGS_KEY: recordings}
    )
    loads = np.cumsum(stacks.lengths[tables.sample_stack].clip(_GROUP_FRAMES // _GROUP_ROWS))
    starts = np.flatnonzero(np.diff(loads // _GROUP_FRAMES, prepend=-1)).tolist()
    with pq.ParquetWriter(stream, schema, compression="zstd", write_page_checksum=True) as writer:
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
    with (
        open_regular(path) as stream,
        blame(path),
        parquet.opened_export(stream, os.fstat(stream.fileno()).st_size) as export,
    ):
        if table is ResultTable.STACKS:
            export.frames()  # refuses joined files, whose stacks share numbers
            return stacks_table(*export.stacks())
        found = export.samples() if table is ResultTable.SAMPLES else export.frames()
        return found.replace_schema_metadata({parquet.VERSION_KEY: str(parquet.VERSION)})
