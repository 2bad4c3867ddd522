import threading
import time

import pytest

from symbolizer import Symbolizer, formats
from symbolizer.objects.binary import Binary
from tests.support.builds import made_up
from tests.support.tools import build_id_of


@pytest.mark.parametrize(
    ("installed", "is_searching", "on_main_thread"),
    [("ran", False, [False]), ("ran", True, [True]), ("added", False, [])],
    ids=["recorded build", "with other sources", "other build"],
)
def test_only_the_recorded_build_is_loaded_during_the_scan_and_not_again(
    builds, tmp_path, monkeypatch, installed, is_searching, on_main_thread
):
    loads, load, read = [], Binary.__init__, formats.read_recording

    def logged_load(*arguments):
        loads.append(threading.current_thread() is threading.main_thread())
        load(*arguments)

    def slow_read(opened):
        time.sleep(0.2)
        while False in on_main_thread and not loads:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return read(opened)

    monkeypatch.setattr(Binary, "__init__", logged_load)
    monkeypatch.setattr(formats, "read_recording", slow_read)
    monkeypatch.setattr("symbolizer.api.symbolizer._WORTH_PRELOADING", 0)
    for module in "api.symbolizer", "engine.opener":
        monkeypatch.setattr(f"symbolizer.{module}.cores", lambda: 3)
    path, deadline = builds.install(installed), time.monotonic() + 60
    data = made_up(builds["ran"], path).build_id(path, bytes.fromhex(build_id_of(builds["ran"])))
    result = Symbolizer([tmp_path] * is_searching).symbolize(data.write(tmp_path / "p"))
    assert result.top(1)[0].function == ("hot" if installed == "ran" else "[app]")
    assert loads == on_main_thread


def test_libraries_are_loaded_while_the_files_of_perf_inject_are_read(
    builds, tmp_path, monkeypatch
):
    threads, load, has_loaded = [], Binary.__init__, threading.Event()

    def logged_load(*arguments):
        threads.append(threading.current_thread())
        load(*arguments)
        has_loaded.set()

    def slow_reading(*_, **__):
        assert has_loaded.wait(60)
        return {}

    monkeypatch.setattr(Binary, "__init__", logged_load)
    monkeypatch.setattr("symbolizer.engine.steps.open_injected", slow_reading)
    monkeypatch.setattr("symbolizer.engine.recording._MANY_CHANGES", 0)
    monkeypatch.setattr("symbolizer.engine.opener.cores", lambda: 2)
    path = builds.install("ran")
    data = made_up(builds["ran"], path).build_id(path, bytes.fromhex(build_id_of(builds["ran"])))
    assert Symbolizer().symbolize(data.write(tmp_path / "p")).top(1)[0].function == "hot"
    assert len(threads) == 1
    assert threads != [threading.main_thread()]
