import gzip
import io
import json
import os
import pickle
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from symbolizer import Error, Symbolizer, merge, read_profile, read_table
from symbolizer.writers import parquet
from tests.support.known import DEMO, PERIODS, STACKS
from tests.support.named_stacks import stacks_of
from tests.support.pprof import Pprof, raw
from tests.support.tools import ROOT, cli, corpus, run

FROZEN = ROOT / "tests" / "frozen" / "version-1.parquet"
TABLES = "samples", "stacks", "frames"


def written(result, format):
    result.write(stream := io.BytesIO(), format)
    return stream.getvalue()


@pytest.fixture(params=["result", "demo", "hostile", "merged", "empty", "freebsd", "unwound"])
def original(request, result, demo):
    if request.param in ("merged", "empty"):
        return merge([result, demo]) if request.param == "merged" else demo.filter(pid=1)
    real = {
        "freebsd": "netbenches/v10-freebsd15-forwarding.pmc.out",
        "unwound": "fetchme/perf.data",
    }
    if request.param in real:
        return Symbolizer().symbolize(corpus(real[request.param])).filter(time=(0, 0.05))
    return request.getfixturevalue(request.param)


def test_a_result_comes_back_whole_without_any_binary(original, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_FRAMES", 1000)
    monkeypatch.setattr("symbolizer.formats.parquet._ROWS_AT_ONCE", 100)
    original.write(tmp_path / "out.parquet")
    again = Symbolizer(sysroot=tmp_path).symbolize(tmp_path / "out.parquet")
    for name in TABLES:
        assert again.to_arrow(name).to_pylist() == original.to_arrow(name).to_pylist()
    assert written(again, "perf-script") == written(original, "perf-script")
    assert again.named_share == original.named_share
    assert again.diagnose().samples == len(original)


def test_mappings_come_back_for_pprof(demo, tmp_path):
    demo.write(tmp_path / "p.parquet")
    Symbolizer().symbolize(tmp_path / "p.parquet").write(tmp_path / "again.pb.gz")
    demo.write(tmp_path / "direct.pb.gz")
    again, direct = (raw(tmp_path / f"{name}.pb.gz") for name in ("again", "direct"))
    assert again.samples == direct.samples
    assert again.text.partition("Mappings")[2] == direct.text.partition("Mappings")[2]


def test_version_1_opens_as_a_profile(tmp_path):
    (tmp_path / "packed").write_bytes(gzip.compress(FROZEN.read_bytes()))
    assert stacks_of(tmp_path / "packed", weight="samples") == STACKS
    assert stacks_of(FROZEN) == PERIODS
    result = Symbolizer().symbolize(pickle.loads(pickle.dumps(read_profile(FROZEN))))
    for name in TABLES:
        stored = read_table(FROZEN, name)
        assert result.to_arrow(name).select(stored.column_names).to_pylist() == stored.to_pylist()
    result.write(tmp_path / "p.pb.gz")
    assert stacks_of(tmp_path / "p.pb.gz", weight="samples") == STACKS


def test_version_1_adds_up_with_a_new_recording(result):
    merged = merge([Symbolizer().symbolize(FROZEN), result])
    assert (merged.events, merged.top(1, weight="samples")[0].self) == (["cpu-clock"], 30)


def test_events_keep_their_order_units_and_weights(tmp_path):
    types = ("wait", "seconds"), ("inuse_objects", "count"), ("inuse_space", "bytes")
    profile = read_profile(
        Pprof(*types).sample([], [0, 2, 64]).sample([], [1, 0, 0]).write(tmp_path / "p")
    )
    events = [replace(event, weighs_by_period=True) for event in profile.events]
    Symbolizer().symbolize(replace(profile, events=events)).write(tmp_path / "p.parquet")
    assert read_profile(tmp_path / "p.parquet").events == events


def test_tables_and_json_say_where_and_when_each_sample_was_recorded(result, demo, known):
    header = run("perf", "report", "--header-only", "-f", "-i", DEMO / "perf.data")
    host = header.partition("# hostname : ")[2].split()[0]
    when = datetime.fromtimestamp(demo.resolved.profile.system.recorded_at, UTC)
    samples = merge([result, demo]).to_pandas()
    counts = samples.groupby("profile", observed=True)["count"].sum().to_dict()
    assert counts == {str(known.path): 28, str(DEMO / "perf.data"): 585}
    assert (samples["host"].iloc[-1], samples["recorded_at"].iloc[-1]) == (host, when)
    assert pd.isna(samples["host"].iloc[0])
    assert samples["recorded_at"].iloc[0].timestamp() == pytest.approx(
        known.path.stat().st_mtime, abs=1e-3
    )
    report = json.loads(cli("report", DEMO / "perf.data", "--json").stdout)
    assert (report["host"], datetime.fromisoformat(report["recorded_at"])) == (host, when)


def test_a_time_is_rounded_to_the_nearest_microsecond(tmp_path):
    (path := tmp_path / "stacks.folded").write_text("main;work 1\n")
    os.utime(path, ns=(0, 1_798_512_361_130_101_442))
    (when,) = Symbolizer().symbolize(path).to_pandas()["recorded_at"]
    assert when == datetime(2026, 12, 29, 2, 46, 1, 130101, UTC)


def test_a_time_that_no_calendar_has_is_unknown(tmp_path):
    profile = Pprof().sample([], [1, 1])
    profile.fields.append((9, 2**64 - 1))
    assert (
        json.loads(cli("report", profile.write(tmp_path / "p"), "--json").stdout)["recorded_at"]
        is None
    )
    assert Symbolizer().symbolize(tmp_path / "p").to_pandas()["recorded_at"].isna().all()


def without(table, name):
    return table.drop_columns(name)


def with_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.slice(1), "first row was dropped"),
        (lambda table: without(table, "count"), "lacks the column count"),
        (lambda table: without(table, "frames"), "not a whole"),
        (lambda table: with_column(table, "count", [0.5] * 28), "not a whole"),
        (lambda table: with_column(table, "stack", [None] * 28), "not a whole"),
        (lambda table: with_column(table, "frame_table", [1] * 28), "holds no table"),
        (lambda table: with_column(table, "cut", ["new"] * 28), "a cut is 'new'"),
        (lambda table: table.replace_schema_metadata({"symbolizer.version": "9"}), "this version"),
    ],
)
def test_a_changed_file_is_refused_with_the_cause(tmp_path, change, cause):
    pq.write_table(change(pq.read_table(FROZEN)), tmp_path / "p")
    with pytest.raises(Error, match=f"p: .*{cause}"):
        read_profile(tmp_path / "p")


def test_a_small_file_of_very_many_frames_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("symbolizer.formats.input._FREE_EXPANSION", 0)
    monkeypatch.setattr("symbolizer.formats.input._MOST_EXPANSION", 5)
    assert len(read_profile(FROZEN)) == 28
    deep = pa.ListArray.from_arrays(np.arange(29) * 10_000, np.zeros(280_000, np.uint32))
    pq.write_table(with_column(pq.read_table(FROZEN), "frames", deep), tmp_path / "p")
    for read in read_profile, lambda path: read_table(path, "stacks"):
        with pytest.raises(Error, match="expand past the limit"):
            read(tmp_path / "p")
