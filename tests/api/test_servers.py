"""What a server needs of a Symbolizer that lives for months."""

import gc
import io
import resource
import shutil
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from symbolizer import Symbolizer, UsageError
from symbolizer.objects.binary import Binary
from tests.support.known import DEMO
from tests.support.otlp import Otlp, agent_hash
from tests.support.tools import build_id_of, nm, run

APP = DEMO / "app"
MISSING = [f"{number:02x}" * 20 for number in range(1, 9)]


@pytest.fixture(scope="module")
def app():
    """Its build-id, and the address of `insert`."""
    return build_id_of(APP), nm(APP)["insert"][0]


@pytest.fixture
def binaries(monkeypatch):
    """Those that are alive. The garbage collector is off, as a server's may not come for long."""
    alive, load = weakref.WeakSet(), Binary.__init__
    monkeypatch.setattr(Binary, "__init__", lambda *all: load(*all) or alive.add(all[0]))
    gc.disable()
    yield alive
    gc.enable()


def copies(folder, count):
    paths = [shutil.copy(APP, folder / str(number)) for number in range(count)]
    time.sleep(0.03)  # a file that has only just been written is not remembered
    return paths


def test_memory_limit_holds_as_lines_are_loaded_and_frees_at_once(
    app, tmp_path, binaries, monkeypatch
):
    monkeypatch.setattr("symbolizer.objects.index.Index.size", 1 << 20)
    s, paths, tables = Symbolizer(memory_limit=5 << 20), copies(tmp_path, 10), weakref.WeakSet()
    s.lookup(paths, [app[1]] * 10)
    assert len(binaries) == 10
    for path in paths:
        found = s.lookup(path, [app[1]], lines=True)
        assert found[0].frames[0].line
        tables.add(found.table.parts[0].table)
    del found
    assert len(tables) == 3


def test_binary_that_passes_the_limit_alone_still_gives_its_names(app):
    s = Symbolizer(search=DEMO, memory_limit=1)
    assert s.lookup(app[0], [app[1]], lines=True).functions == ["insert"]
    with pytest.raises(UsageError, match="memory_limit"):
        Symbolizer(memory_limit=0)


def test_mapped_indexes_keep_at_most_a_quarter_of_the_descriptors(app, tmp_path, monkeypatch):
    monkeypatch.setattr("symbolizer.objects.index._WORTH_MAPPING", 0)
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (20, 20))
    Symbolizer().lookup(APP, range(0x1000, 0x2000), lines=True)
    s, before = Symbolizer(), len(list(Path("/proc/self/fd").iterdir()))
    for path in copies(tmp_path, 12):
        assert s.lookup(path, [app[1]], lines=True)[0].frames[0].line
    assert len(list(Path("/proc/self/fd").iterdir())) - before == 5


@pytest.mark.parametrize("place", ["search", "sources"])
@pytest.mark.parametrize("id_of", [build_id_of, agent_hash])
def test_forget_lets_a_late_binary_and_a_later_debug_file_take_effect(app, tmp_path, place, id_of):
    (store := tmp_path / "store").mkdir()
    run("strip", "-o", tmp_path / "binary", APP)
    file_id, address = id_of(tmp_path / "binary"), [app[1]]

    def find(request):
        return next(store.glob("debug" if request.wants_debug else "binary"), None)

    s = Symbolizer(**{place: store if place == "search" else find})
    assert s.lookup(file_id, address).statuses == ["missing-file"]
    shutil.copy(tmp_path / "binary", store)
    s.forget(file_id)
    assert s.lookup(file_id, address).statuses == ["no-symbols"]
    run("objcopy", "--only-keep-debug", APP, store / "debug")
    s.forget(app[0])
    assert s.lookup(file_id, address).functions == ["insert"]


def by_rows(s):
    s.lookup(MISSING, [0] * len(MISSING))


def by_otlp(s):
    otlp = Otlp()
    locations = [otlp.location(otlp.mapping("lib.so", gnu=one), 0) for one in MISSING]
    s.symbolize(io.BytesIO(bytes(otlp.sample(locations, [1]))))


@pytest.mark.parametrize("door", [by_rows, by_otlp])
def test_store_is_asked_side_by_side_and_its_misses_are_remembered_briefly(door, monkeypatch):
    together, asked = threading.Barrier(len(MISSING), timeout=20), []

    def store(request):
        together.wait()
        asked.append(request)

    s = Symbolizer(sources=store)
    door(s)
    door(s)
    assert len(asked) == len(set(asked)) == 2 * len(MISSING)
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 31)
    door(s)
    assert len(asked) == 4 * len(MISSING)


def test_threads_that_want_one_build_wait_for_one_download(app):
    asked = []

    def download(request):
        asked.append(request)
        time.sleep(0.1)
        return APP

    s = Symbolizer(sources=download)
    with ThreadPoolExecutor(8) as pool:
        names = set(pool.map(lambda _: s.lookup(app[0], [app[1]]).functions[0], range(8)))
    assert names == {"insert"} and len(asked) == 1


def test_download_that_has_been_cleaned_away_is_fetched_again(app, tmp_path):
    s = Symbolizer(sources=lambda request: shutil.copy(APP, tmp_path))
    for _ in range(2):
        assert s.lookup(app[0], [app[1]]).functions == ["insert"]
        (tmp_path / "app").unlink()


def test_distinct_has_each_location_once(app):
    (build_id, insert), main = app, nm(APP)["main"][0]
    ids = [build_id, MISSING[0], build_id, build_id, MISSING[0]]
    found = Symbolizer(search=DEMO).lookup(ids, [insert + 2, 1, main, insert, 2])
    distinct, inverse = found.distinct()
    assert distinct.functions == ["insert", None, "main"] and inverse.tolist() == [0, 1, 2, 0, 1]
    assert [distinct[row] for row in inverse] == list(found)
    assert distinct.to_pandas()["offset"][0] == 2
    assert len(Symbolizer().lookup([], []).distinct()[0]) == 0


@pytest.mark.parametrize("column", [list, np.array, pd.Series, pa.array])
def test_each_row_says_whether_it_is_a_return_address(app, column):
    start, size = nm(APP)["insert"]
    s, flags = Symbolizer(search=DEMO), column([False, True, False])
    found = s.lookup(app[0], [start, start + size, start + size], return_addresses=flags)
    assert found.functions[:2] == ["insert"] * 2 and found.functions[2] != "insert"
    assert found.to_pandas()["offset"][:2].tolist() == [0, size]
    with pytest.raises(UsageError, match="2 addresses but 3 return_addresses"):
        s.lookup(app[0], [1, 2], return_addresses=flags)
    with pytest.raises(UsageError, match="without nulls"):
        s.lookup(app[0], [1, 2], return_addresses=column([True, None]))
