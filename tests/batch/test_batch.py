import gzip
import json
import os
import pty
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import get_context

import pytest

from symbolizer import Error, Symbolizer, symbolize_many
from symbolizer.batch import job, workers
from symbolizer.batch.outputs import survey
from symbolizer.objects.binary import Binary
from tests.support.known import DEMO, STACKS
from tests.support.tools import CLI, cli, corpus, folded, parse_folded, run


def states(batch):
    return {outcome.path.name: outcome.state for outcome in batch}


def in_threads(*arguments, **options):
    with ThreadPoolExecutor(2) as executor:
        return symbolize_many(*arguments, executor=executor, **options)


@pytest.fixture
def folder(known, result, tmp_path):
    """The known recording in four forms, two bad ones, and files that are no recordings."""
    folder = tmp_path / "profiles"
    (folder / "old").mkdir(parents=True)
    shutil.copy(known.path, folder / "perf.data")
    (folder / "old" / "perf.data").write_bytes(gzip.compress(known.path.read_bytes()))
    result.write(folder / "script.txt")
    result.write(folder / "cpu", "pprof")
    (folder / "cut").write_bytes(known.path.read_bytes()[:50])
    (folder / "empty.data").touch()
    (folder / "notes.txt").write_text("These are from the old server.\n")
    shutil.copy(known.app, folder)
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to(folder)
    return folder


def test_mixed_formats_are_written_and_bad_profiles_fail_alone(folder, known, tmp_path):
    out = tmp_path / "out"
    done = cli("batch", folder, "--to", "folded", "-o", out, *known.options, status=1)
    outputs = {str(path.relative_to(out)): path for path in out.rglob("*.folded")}
    assert {*outputs} == {
        f"{n}.folded" for n in ("perf.data", "old/perf.data", "script.txt", "cpu")
    }
    assert all(parse_folded(path.read_text()) == STACKS for path in outputs.values())
    assert ["94.2%", "28", "written", f"{folder}/cpu"] in map(str.split, done.stdout.splitlines())
    assert done.stdout.endswith("4 written, 0 skipped, 2 failed, 2 ignored as not recordings\n")
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == [
        f"{folder}/cut",
        f"{folder}/empty.data",
    ]


def test_json_has_each_outcome_with_its_warnings(two_events, tmp_path):
    done = cli("batch", two_events, "--to", "folded", "-o", tmp_path, "--json")
    (outcome,) = json.loads(done.stdout)["profiles"]
    assert outcome == {
        "path": str(two_events),
        "state": "written",
        "output": f"{tmp_path}/two.pb.folded",
        "samples": 8,
        "named_share": 1.0,
        "error": None,
        "warnings": outcome["warnings"],
    }
    assert done.stderr == f"symbolizer: warning: {two_events}: {outcome['warnings'][0]}\n"
    assert "only cycles:u is written" in done.stderr


def test_real_recordings_come_out_as_convert_writes_them(tmp_path):
    names = "netbenches/v10-freebsd15-forwarding.pmc.out", "flamegraph/perf-dd-stacks-01.txt"
    batch = symbolize_many([*map(corpus, names), corpus("lnt/segments-dyn.perf_data")], tmp_path)
    assert [parse_folded(o.output.read_text()) for o in batch] == [folded(o.path) for o in batch]
    assert len(batch) == 3


def test_a_missing_path_fails_and_an_empty_folder_is_an_error(tmp_path):
    (outcome,) = in_threads(tmp_path / "nothing", tmp_path / "out")
    assert (outcome.state, outcome.error) == ("failed", "No such file or directory")
    done = cli("batch", tmp_path, "--to", "folded", "-o", tmp_path / "out", status=1)
    assert "there is no recording in" in done.stderr


def test_a_second_run_reads_nothing(known, tmp_path, monkeypatch):
    (first,) = in_threads(known.path, tmp_path)
    monkeypatch.setattr(Symbolizer, "symbolize", None)
    (second,) = in_threads(known.path, tmp_path)
    assert (first.state, second.state) == ("written", "skipped")
    assert (second.samples, second.named_share) == (28, first.named_share)


def test_what_changes_the_output_is_redone(known, tmp_path):
    source, out = shutil.copy(known.path, tmp_path / "p"), tmp_path / "out"
    (outcome,) = in_threads(source, out)
    for change in (
        outcome.output.unlink,
        lambda: outcome.output.write_text("half"),
        lambda: source.write_bytes(bytes(known.recording().sample(7, 1))),
        lambda: next((out / ".symbolizer").iterdir()).write_text("{"),
    ):
        change()
        assert [in_threads(source, out)[0].state for _ in range(2)] == ["written", "skipped"]
    for options in {"force": True}, {"lines": True}, {"weight": "period"}, {"pid": 9}:
        assert in_threads(source, out, **options)[0].state == "written"


@pytest.mark.parametrize("place", ["search/deep/er/renamed", "recorded/app"])
def test_only_profiles_that_gain_symbols_are_redone(known, tmp_path, place):
    (tmp_path / "search").mkdir()
    lacking = known.recording(tmp_path / "recorded/app").write(tmp_path / "lacking.data")

    def batch():
        finder = Symbolizer(search=tmp_path / "search")
        return in_threads([lacking, known.path], tmp_path / "out", symbolizer=finder)

    assert batch()[0].named_share == 0
    (tmp_path / place).parent.mkdir(parents=True)
    shutil.copy(known.app, tmp_path / place)
    assert states(again := batch()) == {"lacking.data": "written", "known.data": "skipped"}
    assert "main;walk;leaf" in again[0].output.read_text()
    (tmp_path / place).unlink()
    assert states(batch()) == {"lacking.data": "skipped", "known.data": "skipped"}


def test_a_debug_file_beside_a_stripped_binary_and_a_jit_map_are_new_symbols(known, tmp_path):
    (tmp_path / "bin").mkdir()
    run("objcopy", "--only-keep-debug", known.app, tmp_path / "app.debug")
    link = f"--add-gnu-debuglink={tmp_path}/app.debug"
    run("objcopy", "--strip-all", link, known.app, tmp_path / "bin/app")
    source = known.recording(tmp_path / "bin/app").write(tmp_path / "p")
    shares = [in_threads(source, tmp_path / "out")[0].named_share]
    (tmp_path / "app.debug").rename(tmp_path / "bin/app.debug")
    shares.append(in_threads(source, tmp_path / "out")[0].named_share)
    shutil.copy(known.folder / "jit.map", tmp_path / "perf-7.map")
    shares.append(in_threads(source, tmp_path / "out")[0].named_share)
    assert shares == [0, 58 / 69, 64 / 69]


def test_outputs_never_collide(known, tmp_path):
    names = "a/perf.data", "b/perf.data", "b/PERF.DATA", "b/" + "x" * 254 + "1", "b/" + "x" * 255
    for count, name in enumerate(names, 1):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        data = known.started()
        for _ in range(count):
            data.sample(7, 1)
        data.write(tmp_path / name)
    outcomes = [o for name in "ab" for o in in_threads(tmp_path / name, tmp_path / "out")]
    counts = {o.path: parse_folded(o.output.read_text()).total() for o in outcomes}
    assert counts == {tmp_path / name: count for count, name in enumerate(names, 1)}
    assert {o.state for o in in_threads(tmp_path / "b", tmp_path / "out")} == {"skipped"}


def test_outputs_beside_their_profiles_neither_replace_nor_join_them(known, result, tmp_path):
    shutil.copy(known.path, tmp_path / "p")
    result.filter(pid=9).write(tmp_path / "p.txt")
    first = in_threads(tmp_path, tmp_path, "perf-script")
    second = in_threads(tmp_path, tmp_path, "perf-script")
    assert [o.samples for o in first] == [28, 7]
    assert states(second) == {"p": "skipped", "p.txt": "skipped"}
    assert len(Symbolizer().symbolize(tmp_path / "p.txt")) == 7


def copies(known, folder, count):
    folder.mkdir()
    return [shutil.copy(known.path, folder / f"{number}.data") for number in range(count)]


def test_a_worker_loads_each_binary_once_and_lets_go(known, tmp_path, monkeypatch):
    loads, load = [], Binary.__init__
    monkeypatch.setattr(Binary, "__init__", lambda *args: loads.append(1) or load(*args))
    steps = []
    finder = Symbolizer(progress=lambda *step: steps.append(step))
    with ThreadPoolExecutor(1) as executor:
        paths = copies(known, tmp_path / "in", 5)
        symbolize_many(paths, tmp_path / "out", executor=executor, symbolizer=finder)
    assert (len(loads), job._symbolizers) == (1, {})
    assert steps == [("Profiles", done, 5) for done in range(1, 6)]


def test_a_callers_pool_of_fresh_processes_fits(known, tmp_path):
    finder = Symbolizer(**known.settings, progress=lambda *step: None)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        (outcome,) = symbolize_many(known.path, tmp_path, executor=executor, symbolizer=finder)
    assert parse_folded(outcome.output.read_text()) == STACKS


@pytest.mark.statistical
def test_a_terminal_shows_a_progress_bar(known, tmp_path):
    """The second profile is slow to come, as it is read from a pipe."""
    os.mkfifo(tmp_path / "slow")
    paths = known.path, tmp_path / "slow", shutil.copy(known.path, tmp_path)
    ours, theirs = pty.openpty()
    command = [*CLI, "batch", *paths, "--to", "folded", "-o", tmp_path / "out", "-j1"]
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=env):
        os.close(theirs)
        with (tmp_path / "slow").open("wb") as slow:
            time.sleep(0.6)
            slow.write(known.path.read_bytes())
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"Profiles" in shown
    assert b"%" in shown


@pytest.mark.statistical
def test_dask_loses_nothing_when_a_worker_is_killed(known, tmp_path):
    from distributed import Client, LocalCluster

    copies(known, tmp_path / "in", 60)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    local |= {"local_directory": str(tmp_path / "dask"), "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        worker, pid = next(iter(client.run(os.getpid).items()))
        arguments = "--to", "folded", "-o", "out", "--scheduler", cluster.scheduler_address
        command = [*CLI, "batch", "in", *arguments, *known.options]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
            while process.poll() is None and not (
                any(tmp_path.glob("out/*.folded")) and client.processing()[worker]
            ):
                time.sleep(0.01)
            os.kill(pid, signal.SIGKILL)
            assert len([*tmp_path.glob("out/*.folded")]) < 60
            summary = process.communicate()[0]
    assert (process.returncode, summary.count("94.2%")) == (0, 60)
    assert [parse_folded(path.read_text()) for path in tmp_path.glob("out/*.folded")] == [
        STACKS
    ] * 60
    assert len([*(tmp_path / "out").iterdir()]) == 61


def test_a_scheduler_address_that_is_none_gets_one_line(known, tmp_path):
    options = "--to", "folded", "-o", tmp_path, "--scheduler", "nonsense://"
    assert len(cli("batch", known.path, *options, status=1).stderr.splitlines()) == 1


def test_a_scheduler_that_does_not_answer_gets_an_error(monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(Error, match="no Dask scheduler"), workers.dask_executor(address):
            pass


def test_the_batch_example_writes_flame_graphs(tmp_path):
    text = run(sys.executable, DEMO.parent / "old_profiles.py", DEMO, tmp_path, DEMO)
    assert "1 written" in text
    assert "find_median" in (tmp_path / "perf.data.html").read_text()


def test_a_users_store_is_asked_again_even_if_it_cannot_be_pickled(known, tmp_path):
    lacking, store = known.recording(tmp_path / "gone/app").write(tmp_path / "p"), []
    finder = Symbolizer(sources=[lambda request: next(iter(store), None)])
    outcomes = [*symbolize_many(lacking, tmp_path / "out", symbolizer=finder)]
    store.append(known.app)
    for _ in range(2):
        outcomes += symbolize_many(lacking, tmp_path / "out", symbolizer=finder)
    assert [outcome.state for outcome in outcomes] == ["written", "written", "skipped"]
    assert "main;walk;leaf" in outcomes[1].output.read_text()


def test_files_that_were_unpacked_into_the_cache_are_no_change(known, tmp_path, monkeypatch):
    lacking = known.recording(tmp_path / "gone/app").write(tmp_path / "p")
    (search := tmp_path / "search").mkdir()
    run("tar", "czf", search / "app.tar.gz", "-C", known.folder, "app")
    finder = Symbolizer(search=[search, search / "app.tar.gz"], cache_dir=search / "cache")
    (first,) = in_threads(lacking, tmp_path / "out", symbolizer=finder)
    assert "main;walk;leaf" in first.output.read_text()
    shutil.rmtree(search / "cache" / "unpacked")
    monkeypatch.setattr(Symbolizer, "symbolize", None)
    assert in_threads(lacking, tmp_path / "out", symbolizer=finder)[0].state == "skipped"


def test_origins_count_as_a_change_and_our_own_cache_does_not(known, tmp_path):
    cache, guest = tmp_path / "cache", shutil.copy(known.app, tmp_path / "guest")

    def surveyed(**options):
        settings = Symbolizer(cache_dir=cache, **options).settings
        return survey(settings, tmp_path / "out", None)

    before = surveyed(search=tmp_path), surveyed(origins=guest)
    (cache / "unpacked").mkdir(parents=True)
    (cache / "unpacked" / "app").touch()
    assert (surveyed(search=tmp_path), surveyed(origins=guest)) == before
    assert surveyed(origins=[(guest, 0x1000)]) != before[1]
    guest.write_bytes(b"rebuilt")
    assert surveyed(origins=guest) != before[1]


def test_a_workers_warning_of_a_damaged_package_is_in_the_outcome(known, tmp_path):
    source, package = shutil.copy(known.path, tmp_path / "p"), tmp_path / "cut.deb"
    package.write_bytes(b"!<arch>\ncut short")
    (tmp_path / "pool").mkdir()
    shutil.move(package, tmp_path / "pool")
    source.write_bytes(
        bytes(known.recording().mmap(7, 1 << 40, 4096, "/gone/a").sample(7, 1 << 40))
    )
    done = cli(
        "batch", source, "--to", "folded", "-o", tmp_path / "out", "--search", tmp_path / "pool"
    )
    assert done.stderr.count("cut.deb") == 1


def test_a_changed_image_as_sysroot_is_noticed(tmp_path):
    image = tmp_path / "root.tar"
    image.write_bytes(bytes(1024))
    settings = Symbolizer(sysroot=image).settings
    before = survey(settings, tmp_path / "out", None)
    image.write_bytes(bytes(2048))
    assert survey(settings, tmp_path / "out", None) != before
