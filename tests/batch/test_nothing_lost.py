"""A batch run again: it loses no file and no proven name, and counts nothing twice."""

import json
import os
import shutil

import pytest

from symbolizer import Error, Symbolizer, UsageError, symbolize_many
from symbolizer.batch import job, workers
from tests.batch.test_batch import in_threads
from tests.support.known import BIAS
from tests.support.perf_data import PerfData
from tests.support.tools import parse_folded, run

MONDAY = "main;monday 10\n"


@pytest.fixture
def days(tmp_path):
    (folder := tmp_path / "days").mkdir()
    (folder / "monday.folded").write_text(MONDAY)
    (folder / "tuesday.folded").write_text("main;tuesday 20\n")
    return folder


@pytest.fixture
def recording(known, tmp_path):
    """Its program is a copy, `app` beside it, that a test may remove."""
    return known.recording(shutil.copy(known.app, tmp_path / "app")).write(tmp_path / "p")


def total(path):
    return parse_folded(path.read_text()).total()


def test_a_merge_replaces_no_recording(days):
    with pytest.raises(UsageError, match="no merge that a batch wrote"):
        in_threads(days, None, merge=days / "monday.folded", force=True)
    assert (days / "monday.folded").read_text() == MONDAY


def test_an_output_replaces_no_file_of_the_users(days, tmp_path):
    (out := tmp_path / "out").mkdir()
    theirs = out / "tuesday.folded.folded"
    for _ in range(2):
        theirs.write_text(MONDAY * 2)
        (outcome,) = in_threads(days / "tuesday.folded", out, force=True)
        assert (total(outcome.output), theirs.read_text()) == (20, MONDAY * 2)
        theirs = outcome.output  # the user overwrites ours


def test_earlier_outputs_and_merges_are_not_added_in(days):
    in_threads(days, days, "pprof", merge=days / "first.pb.gz")
    for name in ("all.folded", "all.folded", "again.folded"):
        in_threads(days, None, merge=days / name)
        assert total(days / name) == 30
    in_threads(list(days.glob("[!.]*")), None, merge=days / "by-name.folded")
    assert total(days / "by-name.folded") == 30
    in_threads(days / "first.pb.gz", None, merge=days / "alone.folded")
    assert total(days / "alone.folded") == 30


@pytest.mark.parametrize("change", ["nothing", "touch", "upgrade", "first receipts"])
def test_proven_names_outlive_their_binary(recording, tmp_path, monkeypatch, change):
    (first,) = in_threads(recording, tmp_path / "out")
    text = first.output.read_text()
    (tmp_path / "app").unlink()
    if change == "touch":
        os.utime(recording, (1, 1))
    elif change != "nothing":
        monkeypatch.setattr(job, "__version__", "99")
    if change == "first receipts":
        (path,) = (tmp_path / "out/.symbolizer").iterdir()
        stored = json.loads(path.read_text())
        for key in ("namings", "options", "losses"):
            del stored["receipt"][key]
        stored["receipt"]["files"] = []
        path.write_text(json.dumps(stored))
    for _ in range(2):
        (again,) = in_threads(recording, tmp_path / "out")
        assert (again.state, again.output.read_text()) == ("skipped", text)
        assert "it is kept, as it has names" in again.warnings[-1]
    assert "walk" in text
    assert "walk" not in in_threads(recording, tmp_path / "out", force=True)[0].output.read_text()


def test_other_options_fail_where_they_would_lose_names(recording, tmp_path):
    (first,) = in_threads(recording, tmp_path / "out")
    (tmp_path / "app").unlink()
    assert "it is kept" in in_threads(recording, tmp_path / "out", pid=9)[0].error
    assert "walk" in first.output.read_text()


def test_a_new_recording_at_the_same_path_is_written(known, recording, tmp_path):
    in_threads(recording, tmp_path / "out")
    (tmp_path / "app").unlink()
    known.recording(tmp_path / "app").sample(7, 1).write(recording)
    assert in_threads(recording, tmp_path / "out")[0].state == "written"


def test_a_merge_keeps_its_proven_names(recording, days, tmp_path, caplog):
    in_threads(recording, None, merge=(merged := tmp_path / "all.folded"))
    (tmp_path / "app").unlink()
    in_threads(recording, None, merge=merged)
    assert "it is kept" in caplog.text
    with pytest.raises(Error, match="it is kept"):
        in_threads([recording, days], None, merge=merged)
    assert "walk" in merged.read_text()


def test_assumed_names_go_with_their_file(known, tmp_path):
    data = PerfData().comm(7, "app").load(7, known.app, BIAS, path="/gone/app")
    source = data.sample(7, known.addresses["leaf"]).write(tmp_path / "p")
    (first,) = in_threads(source, tmp_path / "out", symbolizer=Symbolizer(search=known.app))
    assert first.output.read_text() == "app;leaf 1\n"
    assert in_threads(source, tmp_path / "out")[0].output.read_text() == "app;[app] 1\n"


def test_a_package_of_the_same_size_and_time_is_a_change(known, recording, tmp_path):
    package, shares = tmp_path / "build.tar", []
    for content in (b"\0" * known.app.stat().st_size, known.app.read_bytes()):
        (tmp_path / "app").write_bytes(content)
        run("tar", "cf", package, "--remove-files", "-C", tmp_path, "app")
        os.utime(package, (1, 1))
        finder = Symbolizer(search=package)
        shares.append(in_threads(recording, tmp_path / "out", symbolizer=finder)[0].named_share)
    assert shares == [0, 58 / 69]


def test_a_profile_that_met_a_full_cache_is_named_again(recording, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    def batch():
        finder = Symbolizer(search=tmp_path / "build.tgz", cache_dir=tmp_path / "cache")
        return in_threads(recording, tmp_path / "out", symbolizer=finder)[0]

    run("tar", "czf", tmp_path / "build.tgz", "--remove-files", "-C", tmp_path, "app")
    with monkeypatch.context() as patch:
        patch.setattr("symbolizer.sources.packed.package.Package._stage", full)
        assert batch().named_share == 0
    assert "walk" in batch().output.read_text()


def test_a_cluster_without_workers_is_reported(days, tmp_path, monkeypatch, caplog):
    from distributed import Client, LocalCluster

    monkeypatch.setattr(workers, "_QUIET_SECONDS", 0.05)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    local |= {"processes": False, "protocol": "tcp://"}
    with (
        LocalCluster(n_workers=0, local_directory=str(tmp_path / "dask"), **local) as cluster,
        Client(cluster) as client,
    ):

        def add_worker(record):
            if "has no workers" in record.getMessage():
                cluster.scale(1)
            return True

        monkeypatch.setattr(caplog.handler, "filters", [add_worker])
        batch = symbolize_many(days, tmp_path / "out", executor=client.get_executor())
    assert "has no workers" in caplog.text
    assert [outcome.state for outcome in batch] == ["written"] * 2
