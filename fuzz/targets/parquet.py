"""The reader of our Parquet files, and the writers on whatever it accepts.

Damaged bytes seldom get past pyarrow, so any other input says which values of a file to change.
"""

import io
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq

import symbolizer
from tests.support.tools import ROOT

FROZEN = ROOT / "tests" / "frozen" / "version-1.parquet"
FORMATS = ("folded", "callgraph", "callgrind", "flamegraph", "parquet", "pprof")
NUMBERS = (None, 0, 1, 7, 2**31 - 1)
TEXTS = (None, "", "kernel", "jit", "ok", "bad-file", "//anon", "[vdso]", "_Z1fv", "ab")


def seeds(folder):
    yield FROZEN.read_bytes()
    yield bytes(range(0, 240, 20))


@cache
def exported():
    symbolizer.Symbolizer().symbolize(FROZEN).write(stream := io.BytesIO(), "parquet")
    return pq.ParquetFile(stream).read()


def changed(edits):
    table = exported()
    samples = table.to_pylist()
    rows = [*samples[0]["frame_table"], *samples]
    for row, column, value in zip(*(edits[start:60:3] for start in range(3)), strict=False):
        fields = rows[row % len(rows)]
        name = list(fields)[column % len(fields)]
        if isinstance(old := fields[name], bool):
            fields[name] = not old
        elif name == "frames":
            fields[name] = list(edits[: value % 4])
        elif isinstance(old, int | str):
            values = NUMBERS if isinstance(old, int) else TEXTS
            fields[name] = values[value % len(values)]
    pq.write_table(pa.Table.from_pylist(samples, table.schema), stream := io.BytesIO())
    return stream.getvalue()


def parse(data, folder):
    content = data if b"PAR1" in (data[:4], data[-4:]) else changed(data)
    result = symbolizer.Symbolizer().symbolize(symbolizer.read_profile(io.BytesIO(content)))
    symbolizer.merge([result, result]).write(io.BytesIO(), FORMATS[sum(data) % len(FORMATS)])
    result.diagnose()
