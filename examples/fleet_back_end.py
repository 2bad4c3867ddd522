"""The back end of a continuous profiler: `python fleet_back_end.py ROWS.parquet STORE OUT.parquet`.

Agents send a `build_id` and a `file_offset` for each frame, and whether it `is_caller`. This names
those rows from a folder of debug files, and keeps their other columns. Needs pyarrow.
"""

import sys
from collections import Counter

import pyarrow.compute as pc
import pyarrow.parquet as pq

import symbolizer

rows_path, store, output = sys.argv[1:]
rows = pq.read_table(rows_path, read_dictionary=["build_id"])

# A caller's offset is that of the instruction after its call.
offsets = pc.subtract(rows["file_offset"], rows["is_caller"].cast(rows["file_offset"].type))
with symbolizer.Symbolizer(search=store) as s:
    found = s.lookup(rows["build_id"], offsets, file_offsets=True, lines=True)

names = found.to_arrow()
for column in ("function", "file", "line", "status"):
    rows = rows.append_column(column, names[column])
pq.write_table(rows, output)
print(found)
print(*(f"{count:,} {status}" for status, count in Counter(found.statuses).items()), sep=", ")
