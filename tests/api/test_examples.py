"""The examples of embedding."""

import sys

import pandas as pd
import pytest

from symbolizer import Symbolizer
from tests.support.known import DEMO
from tests.support.tools import ROOT, build_id_of, need, nm, run


@pytest.mark.statistical
def test_embedded_profiler_follows_its_workers_and_writes_pprof(tmp_path):
    need("cc")
    run(sys.executable, ROOT / "examples" / "embedded_profiler.py", tmp_path / "out.pb.gz")
    result = Symbolizer().symbolize(tmp_path / "out.pb.gz")
    assert len({row.pid for row in result.top(by="process")}) == 2
    for comm, function in ("deflate", "deflate"), ("xz", "lzma_code"):
        rows = {row.function: row for row in result.filter(comm=comm).top(None)}
        assert rows[function].total_percent > 30


def test_back_end_names_a_table_from_debug_files(tmp_path):
    (store := tmp_path / "store").mkdir()
    run("objcopy", "--only-keep-debug", DEMO / "app", store / "blob")
    start, size = nm(DEMO / "app")["insert"]
    ids = [build_id_of(DEMO / "app")] * 2 + ["ab" * 20]
    rows = {
        "build_id": ids,
        "file_offset": [start, start + size, 7],
        "is_caller": [False, True, False],
    }
    pd.DataFrame(rows).to_parquet(tmp_path / "rows.parquet")
    script = ROOT / "examples" / "fleet_back_end.py"
    run(sys.executable, script, tmp_path / "rows.parquet", store, tmp_path / "out.parquet")
    named = pd.read_parquet(tmp_path / "out.parquet")
    assert named["function"][:2].tolist() == ["insert"] * 2 and named["line"][:2].all()
    assert named["status"].tolist() == ["ok", "ok", "missing-file"]
