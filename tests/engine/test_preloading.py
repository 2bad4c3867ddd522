import threading
import time

import pytest

from symbolizer import Symbolizer
from symbolizer.formats import perf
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
    loads, load, scan = [], Binary.__init__, perf.scan_recording

    def logged_load(*arguments):
        loads.append(threading.current_thread() is threading.main_thread())
        load(*arguments)

    def slow_scan(*arguments):
        time.sleep(0.2)
        while False in on_main_thread and not loads:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return scan(*arguments)

    monkeypatch.setattr(Binary, "__init__", logged_load)
    monkeypatch.setattr(perf, "scan_recording", slow_scan)
    monkeypatch.setattr(perf, "_WORTH_PRELOADING", 0)
    monkeypatch.setattr("symbolizer.engine.preloading.cores", lambda: 2)
    path, deadline = builds.install(installed), time.monotonic() + 60
    data = made_up(builds["ran"], path).build_id(path, bytes.fromhex(build_id_of(builds["ran"])))
    result = Symbolizer([tmp_path] * is_searching).symbolize(data.write(tmp_path / "p"))
    assert result.top(1)[0].function == ("hot" if installed == "ran" else "[app]")
    assert loads == on_main_thread
