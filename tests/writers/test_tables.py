import re
import sys
from collections import Counter

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from symbolizer import Error, Symbolizer, UsageError, read_table
from symbolizer.writers import parquet
from tests.support.known import BIAS, DEMO, HOSTILE, JIT, PERIODS, STACKS
from tests.support.pprof import Pprof
from tests.support.tools import ROOT, build_id_of, cli, leaves, parse_folded, run

FROZEN = ROOT / "tests" / "frozen" / "version-1.parquet"
TABLES = ("samples", "stacks", "frames")


def joined(samples, stacks, frames, weight="count"):
    """Folded stacks, from the three data frames."""
    rows = stacks.merge(frames, on="frame").sort_values("depth", ascending=False)
    paths = rows.groupby("stack")["label"].apply(tuple)
    counts = Counter()
    for comm, stack, value in zip(samples["comm"], samples["stack"], samples[weight], strict=True):
        counts[comm, *paths[stack]] += value
    return counts


def test_the_three_tables_join_to_the_stacks(uneven):
    tables = [uneven.to_pandas(name) for name in TABLES]
    assert joined(*tables) == STACKS
    assert joined(*tables, weight="period") == PERIODS


def test_the_default_table_has_each_sample_with_its_own_frame(result, known):
    samples = result.to_pandas()
    assert samples["label"].value_counts().to_dict() == leaves(STACKS)
    assert result.to_arrow().drop_columns("recorded_at").slice(8, 1).to_pylist() == [
        {"event": "cpu-clock", "time": 1_900_000_000, "pid": 7, "tid": 8, "cpu": None}
        | {"comm": "pool 1", "count": 1, "period": 10, "stack": 2, "cut": None}
        | {"address": known.addresses["walk"], "label": "walk", "function": "walk"}
        | {"module": str(known.app), "file": None, "line": None, "code": "user", "status": "ok"}
        | {"profile": str(known.path), "host": None}
        | {"trust": "build-id", "marks": None, "build_id": build_id_of(known.app)}
        | {
            "start": (start := int(re.search(r"(\w+) T walk\n", run("nm", known.app))[1], 16)),
            "offset": (known.addresses["walk"] - start) % 4096,
        }
    ]
    by_label = samples.drop_duplicates("label").set_index("label")
    assert pd.isna(by_label["function"]["[libgone.so]"])
    assert by_label["status"]["[libgone.so]"] == "missing-file"
    assert (by_label["code"]["Jitted.run"], by_label["code"]["do_fault"]) == ("jit", "kernel")
    assert by_label["address"]["do_fault"] == known.addresses["do_fault"]


def test_names_are_dictionaries_of_only_what_occurs(result):
    table = result.filter(pid=9).to_arrow()
    assert not any(pa.types.is_string(field.type) for field in table.schema)
    assert table["function"].chunk(0).dictionary.to_pylist() == ["leaf"]
    assert sorted(result.filter(pid=9).to_pandas("frames")["function"]) == ["leaf", "main"]


def test_frames_show_lines_inlining_and_marks(demo, known, tmp_path):
    frames = demo.to_pandas("frames")
    inlined = frames[frames["inlined"] & (frames["module"] == "/tmp/demo/app")]
    assert set(zip(inlined["function"], inlined["line"], strict=True)) == {("divides", 9)}
    (tmp_path / "copies").write_text(f"{JIT:x} 100 {known.addresses['walk']:x}\n")
    result = Symbolizer(translations={7: tmp_path / "copies"}).symbolize(known.path)
    marked = result.to_pandas("frames").dropna(subset="marks")
    assert marked[["function", "marks"]].to_numpy().tolist() == [["walk", "translated"]]


def test_a_sample_without_a_stack_has_no_frame(tmp_path):
    profile = Pprof().location(1, 0, 2**64 - 3).sample([], [4, 9]).sample([1], [1, 1])
    samples = Symbolizer().symbolize(profile.write(tmp_path / "p")).to_pandas()
    assert samples["address"].tolist() == [pd.NA, 2**64 - 3]
    assert samples["count"].tolist() == [4, 1]


def test_names_stay_as_they_are(hostile):
    assert hostile.to_pandas()["function"].tolist() == [HOSTILE] * 3


def test_locations_convert_with_a_row_for_each_address_or_frame():
    addresses = range(0x1150, 0x11A0)
    found = Symbolizer().module(DEMO / "app").lookup([*addresses, 1], lines=True)
    assert found.to_arrow()["function"].to_pylist() == found.functions
    assert found.to_pandas()["status"].iloc[-1] == "no-symbols"
    listed = run("addr2line", "-fi", "-e", DEMO / "app", *map(hex, addresses)).splitlines()
    frames = found.to_pandas("frames").iloc[:-1]
    assert frames["function"].tolist() == listed[::2]
    assert frames.query("depth == 0")["position"].tolist() == list(range(len(addresses)))
    assert "divides" in listed


def test_no_addresses_give_an_empty_table(known):
    found = Symbolizer().module(known.app).lookup([], bias=BIAS)
    assert (len(found.to_pandas()), len(found.to_arrow("frames"))) == (0, 0)
    with pytest.raises(UsageError, match="addresses, frames"):
        found.to_arrow("stacks")


@pytest.mark.parametrize("filters", [{}, {"pid": 1}])
def test_one_parquet_file_holds_all_three_tables(demo, tmp_path, monkeypatch, filters):
    monkeypatch.setattr(parquet, "_GROUP_FRAMES", 1000)
    result = demo.filter(**filters)
    result.write(tmp_path / "out.parquet")
    for name in TABLES:
        table = read_table(tmp_path / "out.parquet", name)
        assert table.schema == result.to_arrow(name).schema
        assert table.to_pylist() == result.to_arrow(name).to_pylist()
    assert len(pq.ParquetFile(tmp_path / "out.parquet").read()) == len(result)


def test_pandas_alone_reads_the_stacks_from_standard_output(known, tmp_path):
    done = cli("convert", known.path, *known.options, "--to", "parquet", text=False)
    (tmp_path / "out").write_bytes(done.stdout)
    samples = pd.read_parquet(tmp_path / "out")
    labels = [frame["label"] for frame in samples["frame_table"][0]]
    rows = zip(samples["comm"], samples["frames"], strict=True)
    assert Counter((comm, *(labels[i] for i in ids[::-1])) for comm, ids in rows) == STACKS


def test_a_version_1_export_still_reads():
    assert joined(*(read_table(FROZEN, name).to_pandas() for name in TABLES)) == STACKS


def test_exports_keep_every_column_of_version_1(result, tmp_path):
    result.write(tmp_path / "out.parquet")
    frozen, current = pq.read_schema(FROZEN), pq.read_schema(tmp_path / "out.parquet")
    for old in frozen:
        if old.name == "frame_table":
            assert set(old.type.value_type) <= set(current.field(old.name).type.value_type)
        else:
            assert current.field(old.name) == old
    assert current.metadata[b"symbolizer.version"] == frozen.metadata[b"symbolizer.version"] == b"1"


def test_other_files_are_refused(tmp_path):
    pq.write_table(pa.table({"a": [1]}), tmp_path / "other")
    (tmp_path / "cut").write_bytes(FROZEN.read_bytes()[:-20])
    for name, cause in ("other", "not a table that"), ("cut", "not a whole"), ("no", "No such"):
        with pytest.raises(Error, match=f"{name}: {cause}"):
            read_table(tmp_path / name)


def test_a_missing_package_is_named(result, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for module in ("tables", "parquet"):
        monkeypatch.delitem(sys.modules, f"symbolizer.writers.{module}")
    with pytest.raises(Error, match="tables need the package `pyarrow`"):
        result.write(tmp_path / "out.parquet")
    assert not list(tmp_path.iterdir())


def test_the_pandas_example_names_the_hottest_line_and_its_caller():
    text = run(sys.executable, DEMO.parent / "hot_lines.py", DEMO / "perf.data", DEMO)
    stacks = parse_folded(
        cli("convert", DEMO / "perf.data", "--to=folded", "--search", DEMO).stdout
    )
    assert ["find_median", str(leaves(stacks)["insert"])] in map(str.split, text.splitlines())
    assert "/tmp/demo/app.c" in text
