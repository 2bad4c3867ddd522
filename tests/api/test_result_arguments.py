"""Each ordinary slip gets the right answer, or an error that names the argument."""

import io
import os
import pickle

import numpy as np
import pytest

from symbolizer import Symbolizer, UsageError, diff, merge, read_table, symbolize_many


@pytest.mark.parametrize(
    ("options", "samples"),
    [
        ({"pid": "9"}, 7),
        ({"pid": ["9", np.int32(7)]}, 28),
        ({"pid": np.array([9.0])}, 7),
        ({"pid": None, "comm": None, "time": None, "function": None}, 28),
        ({"comm": b"child"}, 7),
        ({"event": b"cpu-clock"}, 28),
        ({"function": b"walk"}, 10),
        ({"time": [0, np.float32(0.05)]}, 1),
    ],
    ids=str,
)
def test_a_slip_with_one_meaning_gets_the_right_answer(result, options, samples):
    assert len(result.filter(**options)) == samples


SLIPS = {
    "pid": [lambda r, pid=pid: r.filter(pid=pid) for pid in ("app", 1.5, -7, True, [None], b"x")],
    "comm": [lambda r: r.filter(comm=7)],
    "event": [lambda r: r.top(event=0), lambda r: diff(r, r, event=["a", "b", "c"])],
    "function": [lambda r: r.filter(function=[None])],
    "time": [
        lambda r, time=time: r.filter(time=time)
        for time in (3, "1,2", (1,), (-1, None), (None, -1), (2, 1), ("1", "2"), (np.nan, None))
    ],
    "count": [lambda r: r.top("5"), lambda r: r.top(-1), lambda r: diff(r, r, 2.5)],
    "by": [lambda r: r.top(by=None), lambda r: r.callers("leaf", by=["line"])],
    "weight": [lambda r: r.top(weight="bytes"), lambda r: diff(r, r, weight=1)],
    "sort": [lambda r: diff(r, r, sort="delta")],
    "name": [lambda r: r.callers(None), lambda r: r.callees(["leaf"]), lambda r: r.annotate(3)],
    "source_map": [lambda r, m=m: r.annotate("main", source_map=m) for m in ("a=b", {"a": None})],
    "addresses": [lambda r: r.annotate("main", addresses=-1)],
    "path": [
        *(lambda r, p=p: r.write(p, "folded") for p in (None, ["a"], 3, io.StringIO())),
        lambda r: diff(r, r).write(None),
        lambda r: read_table(["a"]),
    ],
    "format": [lambda r: r.write(io.BytesIO(), 3), lambda r: symbolize_many("a", "b", None)],
    "table": [lambda r: r.to_arrow(None), lambda r: r.to_pandas("sample")],
    "results": [lambda r, all=all: merge(all) for all in (None, [], ["perf.data"], "perf.data")],
    "keep_samples": [lambda r: merge([r], keep_samples="no")],
    "before": [lambda r: diff("perf.data", r)],
    "after": [lambda r: diff(r, ["perf.data"]), lambda r: diff(r, [])],
    "paths": [lambda r, p=p: symbolize_many(p, "out") for p in (None, [None], 3, [["a"]])],
    "output": [lambda r, out=out: symbolize_many("a", out) for out in (None, ["out"])],
    "merge": [lambda r: symbolize_many("a", None, merge=True)],
    "jobs": [lambda r, jobs=jobs: symbolize_many("a", "out", jobs=jobs) for jobs in ("2", 0)],
    "executor": [lambda r: symbolize_many("a", "out", executor=2)],
    "symbolizer": [lambda r: symbolize_many("a", "out", symbolizer=Symbolizer)],
}


@pytest.mark.parametrize("argument", SLIPS)
def test_any_other_slip_names_its_argument(demo, argument, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for slip in SLIPS[argument]:
        with pytest.raises(UsageError, match=rf"\b{argument}(:| must| is empty| sizes)"):
            slip(demo)
    assert not list(tmp_path.iterdir())


def test_a_path_may_be_bytes_and_one_result_merges_to_itself(result, tmp_path):
    merge(result).write(path := os.fsencode(tmp_path / "out.parquet"))
    assert len(read_table(path)) == 28


def test_a_result_pickles_whole_and_without_what_a_filter_left_out(demo, result):
    for whole in demo, result, merge([demo, result]):
        copy = pickle.loads(pickle.dumps(whole))
        assert copy.to_arrow().to_pylist() == whole.to_arrow().to_pylist()
        assert copy.to_arrow("frames").to_pylist() == whole.to_arrow("frames").to_pylist()
        assert copy.diagnose().to_dict() == whole.diagnose().to_dict()
    assert len(pickle.dumps(demo)) < 64 * len(demo) + 10_000
    kept = pickle.loads(pickle.dumps(result.filter(pid=9))).resolved.profile
    (stack,) = set(kept.samples.stack.tolist())
    assert len(kept.stacks) == len(kept.stacks[stack]) + 1  # its nodes, and the root
