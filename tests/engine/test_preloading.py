import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from symbolizer import Symbolizer, symbolize_many
from symbolizer.formats import perf
from symbolizer.objects.binary import Binary
from symbolizer.objects.dwarf_source import BinarySymbols
from tests.support.builds import made_up
from tests.support.tools import build_id_of, run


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


def test_a_batch_reports_the_damage_that_the_other_thread_finds(builds, tmp_path, monkeypatch):
    path, has_warned = builds.install("ran"), threading.Event()
    (tmp_path / "mini").write_bytes(b"\xfd7zXZ\0 and nothing that makes sense")
    run("objcopy", f"--add-section=.gnu_debugdata={tmp_path / 'mini'}", path)
    data = made_up(builds["ran"], path).build_id(path, bytes.fromhex(build_id_of(builds["ran"])))
    note_damage, scan = BinarySymbols.note_damage, perf.scan_recording

    def noted_damage(*arguments):
        note_damage(*arguments)
        has_warned.set()

    def late_scan(*arguments):
        assert has_warned.wait(60)
        return scan(*arguments)

    monkeypatch.setattr(BinarySymbols, "note_damage", noted_damage)
    monkeypatch.setattr(perf, "scan_recording", late_scan)
    monkeypatch.setattr(perf, "_WORTH_PRELOADING", 0)
    monkeypatch.setattr("symbolizer.engine.preloading.cores", lambda: 2)
    with ThreadPoolExecutor(1) as executor:
        (outcome,) = symbolize_many(data.write(tmp_path / "p"), tmp_path / "out", executor=executor)
    assert [one for one in outcome.warnings if "the compressed data is damaged" in one]
