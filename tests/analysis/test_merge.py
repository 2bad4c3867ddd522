import gc
import io
import json
import pickle
import weakref
from collections import Counter

import pytest

from symbolizer import Symbolizer, merge
from symbolizer.analysis import merging
from symbolizer.writers import FORMATS
from tests.support.known import PERIODS, SOURCE, STACKS
from tests.support.named_stacks import stacks_of
from tests.support.perf_data import PerfData
from tests.support.pprof import Pprof
from tests.support.tools import build_id_of, cli, compile_c, folded, nm


def times(counts, factor):
    return Counter({key: count * factor for key, count in counts.items()})


@pytest.fixture(scope="module")
def other_build(tmp_path_factory):
    source = f"int pad(void) {{ return 1; }}\n{SOURCE}"
    return compile_c(tmp_path_factory.mktemp("other") / "app", source, "-pie", "-fPIE")


def run_of(app, folder, *, bias=0x1000_0000, pid=7, comm="app"):
    """One sample in `leaf` and one in generated code, each called by `main`."""
    at = {name: bias + start + 1 for name, (start, _) in nm(app).items()}
    jit = bias + 0x100_0000
    (folder / f"perf-{pid}.map").write_text(f"{jit:x} 100 Jitted.run\n")
    data = PerfData().comm(pid, comm, exec=True).mmap(pid, jit, 0x1000, "//anon")
    data.load(pid, app, bias, build_id=bytes.fromhex(build_id_of(app)))
    data.sample(pid, at["leaf"], at["main"]).sample(pid, jit + pid % 16, at["main"])
    return Symbolizer().symbolize(data.write(folder / f"{pid}.data"))


@pytest.mark.parametrize("keep_samples", [True, False])
@pytest.mark.parametrize("least_bytes", [0, 1 << 30])
def test_stacks_and_periods_add_up(uneven, monkeypatch, keep_samples, least_bytes):
    monkeypatch.setattr(merging, "_LEAST_BYTES_TO_JOIN", least_bytes)
    merged = merge([uneven] * 5, keep_samples=keep_samples)
    assert stacks_of(merged, weight="samples") == times(STACKS, 5)
    assert stacks_of(merged, weight="period") == times(PERIODS, 5)
    assert merged.named_share == uneven.named_share
    assert repr(merged).startswith("<Result <5 recordings>: 140 samples of cpu-clock")


def test_recordings_of_any_formats_add_up(result, known, tmp_path):
    paths = [tmp_path / name for name in ("p.txt", "p.pb.gz")]
    for path in paths:
        result.write(path)
    merged = merge([result, *map(Symbolizer(**known.settings).symbolize, paths)])
    assert stacks_of(merged) == times(STACKS, 3)
    assert [(row.function, row.self) for row in merged.top(2)] == [("leaf", 45), ("Jitted.run", 18)]


def test_two_builds_add_up_under_their_base_name(known, result, other_build, tmp_path):
    merged = merge([result, run_of(other_build, tmp_path)])
    rows = merged.top(None, weight="samples")
    assert [(r.module, r.self) for r in rows if r.function == "leaf"] == [("app", 16)]
    assert merge([result, result]).top(1)[0].module == str(known.app)
    assert merge([merged, result]).top(1, weight="samples")[0].self == 31


def test_different_events_are_never_summed(result, two_events, tmp_path):
    in_bytes = Pprof(("cpu-clock", "bytes")).sample([], [9]).write(tmp_path / "p")
    others = [Symbolizer().symbolize(path) for path in (two_events, in_bytes, two_events)]
    counts = Counter()
    for row in merge([result, *others]).top(None):
        counts[row.event] += row.self
    assert counts == {"cpu-clock": 28, "cycles:u": 6, "misses:u": 10, "cpu-clock (bytes)": 9}


@pytest.mark.parametrize("least_bytes", [0, 1 << 30])
def test_text_without_periods_adds_only_its_samples(
    result, tmp_path, caplog, monkeypatch, least_bytes
):
    monkeypatch.setattr(merging, "_LEAST_BYTES_TO_JOIN", least_bytes)
    (tmp_path / "p").write_text("app 7 1.000000: cpu-clock: \n\t1234 leaf (/nowhere/app)\n\n")
    merged = merge([result, result, Symbolizer().symbolize(tmp_path / "p"), result, result])
    assert (merged.events, len(merged)) == (["cpu-clock"], 4 * 28 + 1)
    assert stacks_of(merged, weight="period") == stacks_of(merged)
    assert caplog.text.count("lack its periods") == 1


def test_added_up_runs_share_their_stacks_wherever_their_code_was_loaded(other_build, tmp_path):
    runs = [run_of(other_build, tmp_path, bias=pid << 28, pid=pid) for pid in range(1, 5)]
    merged = merge(runs, keep_samples=False)
    assert stacks_of(merged) == {("app", "main", "leaf"): 4, ("app", "main", "Jitted.run"): 4}
    profile = merged.resolved.profile
    assert (len(profile.samples), len({*profile.samples.stack}), len(profile.sites)) == (2, 2, 3)
    assert len(merged.resolved.modules) == 3


def test_results_are_let_go_as_they_are_merged(known, monkeypatch):
    monkeypatch.setattr(merging, "_LEAST_BYTES_TO_JOIN", 0)
    finder, alive = Symbolizer(**known.settings), weakref.WeakSet()

    def results():
        for _ in range(8):
            alive.add((one := finder.symbolize(known.path)).resolved)
            gc.collect(1)
            assert len(alive) <= 3
            yield one

    assert len(merge(results(), keep_samples=False)) == 8 * 28


@pytest.mark.parametrize("keep_samples", [True, False])
def test_a_merged_result_does_all_that_a_result_does(result, demo, keep_samples, caplog):
    merged = merge([result, demo, result.filter(pid=1)], keep_samples=keep_samples)
    assert "only some recordings have lines" in caplog.text
    merged = pickle.loads(pickle.dumps(merged))
    assert stacks_of(merged, event="cpu-clock:u") == stacks_of(demo)
    for known in FORMATS:
        merged.write(io.BytesIO(), known.name)
    assert merged.diagnose().modules[0].path == "/nowhere/libgone.so"


def test_results_without_samples_merge(result):
    assert len(merge([result.filter(pid=1)] * 2)) == 0


def test_report_and_convert_take_several_recordings(known, result, tmp_path):
    result.write(other := tmp_path / "p.pb.gz")
    assert folded(known.path, other, *known.options) == times(STACKS, 2)
    report = json.loads(cli("report", known.path, other, "--json").stdout)
    assert [one["profile"] for one in report["profiles"]] == [str(known.path), str(other)]
    assert report["events"][0]["rows"][0]["self"] == 30
    done = cli("convert", known.path, other, "--to", "pprof", "-o", other, status=2)
    assert "is the recording itself" in done.stderr


def test_each_recording_has_its_own_clock_and_processes(known, result, tmp_path):
    data = known.started().comm(7, "other", exec=True, time=10**12)
    for tenths in range(3):
        data.sample(7, 1, time=10**12 + 1 + tenths * 10**8)
    merged = merge([result, Symbolizer().symbolize(data.write(tmp_path / "p")), result])
    assert len(merged.filter(time=(0, 0.15))) == 6
    processes = [
        (row.pid, row.comm, row.self) for row in merged.top(by="process", weight="samples")
    ]
    assert processes == [(7, "app", 42), (9, "child", 14), (7, "other", 3)]


def test_workers_name_many_recordings_as_one_process_does(known, result, tmp_path):
    (cut := tmp_path / "cut.data").write_bytes(known.path.read_bytes()[:-9])
    paths = [known.path] * 15 + [cut]
    done = cli("report", *paths, *known.options, "--json", "--by", "thread")
    expected = merge(map(Symbolizer(**known.settings).symbolize, paths)).top(by="thread")
    rows = json.loads(done.stdout)["events"][0]["rows"]
    assert [(row["tid"], row["self"]) for row in rows] == [(row.tid, row.self) for row in expected]
    assert done.stderr.count(f"warning: {cut}: ") == 1
    assert f"{known.app}: an ELF binary" in cli("report", known.app, *paths, status=1).stderr
