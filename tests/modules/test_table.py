"""The module table: what it keeps, what it notices, and that every door goes through it."""

import ast
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from symbolizer import Symbolizer
from symbolizer.objects.binary import Binary
from tests.support.tools import build_id_of, compile_c, nm

BIAS = 0x7000_0000
FLAGS = "-shared", "-fPIC", "-g"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Two builds that have different functions at one address, and that address."""
    folder = tmp_path_factory.mktemp("libraries")
    built = {
        name: compile_c(folder / name, f"int {name}(int x) {{ return x; }}", *FLAGS)
        for name in ("ran", "not")
    }
    assert nm(built["ran"])["ran"] == nm(built["not"])["not"]
    return built["ran"], built["not"], nm(built["ran"])["ran"][0]


@pytest.fixture
def loads(monkeypatch):
    loaded, load = [], Binary.__init__

    def logged(binary, files):
        loaded.append(files.binary.file.path)
        load(binary, files)

    monkeypatch.setattr(Binary, "__init__", logged)
    return loaded


def settled_copy(source, target):
    """A file that was written within the last tick of the clock is not yet remembered."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    time.sleep(0.03)
    return target


def by_row(symbolizer, path, address):
    return symbolizer.lookup([str(path)], [address])[0]


def by_rows(symbolizer, path, address):
    return symbolizer.lookup([path, None], [address, 0])[0]


def by_module(symbolizer, path, address):
    space = symbolizer.address_space()
    space.add_module(path, BIAS)
    return space.lookup([BIAS + address])[0]


def by_mapping(symbolizer, path, address):
    space = symbolizer.address_space()
    space.add_mapping(BIAS + 0x1000, BIAS + 0x2000, path, 0x1000)
    return space.lookup([BIAS + address])[0]


doors = pytest.mark.parametrize("door", [by_row, by_rows, by_module, by_mapping])


@doors
@pytest.mark.parametrize("option", ["sysroot", "search", "maps"])
@pytest.mark.parametrize("host_has_another", [False, True])
def test_given_path_is_sought_as_the_options_say(
    libraries, tmp_path, door, option, host_has_another
):
    ran, other, address = libraries
    path, root = tmp_path / "lib.so", tmp_path / "root"
    (root / tmp_path.relative_to("/")).mkdir(parents=True)
    rooted = shutil.copy(ran, root / path.relative_to("/"))
    if host_has_another:
        shutil.copy(other, path)
    options = {option: {"lib.so": rooted} if option == "maps" else root}
    found = door(Symbolizer(**options), path, address)
    assert (found.function, found.trust) == ("ran", "assumed")
    assert door(Symbolizer(**options, strict=True), path, address).status == "unverified"


@doors
def test_mere_namesake_does_not_beat_the_file_at_a_given_path(libraries, tmp_path, door):
    ran, other, address = libraries
    (folder := tmp_path / "others").mkdir()
    shutil.copy(other, folder / "lib.so")
    assert door(Symbolizer(folder), tmp_path / "lib.so", address).status == "unverified"
    assert (
        door(Symbolizer(folder), shutil.copy(ran, tmp_path / "lib.so"), address).function == "ran"
    )


@doors
def test_given_path_wins_among_its_namesakes(libraries, tmp_path, door):
    ran, other, address = libraries
    settled_copy(other, tmp_path / "a/lib.so")
    path = settled_copy(ran, tmp_path / "b/lib.so")
    assert door(Symbolizer(search=tmp_path), path, address).function == "ran"


@doors
def test_file_that_is_replaced_or_appears_is_noticed(libraries, tmp_path, door):
    ran, other, address = libraries
    path, root = settled_copy(ran, tmp_path / "lib.so"), tmp_path / "root"
    root.mkdir()
    symbolizer = Symbolizer(search=root)
    assert door(symbolizer, path, address).function == "ran"
    settled_copy(other, path)
    assert door(symbolizer, path, address).function == "not"
    settled_copy(ran, root / path.relative_to("/"))
    assert door(symbolizer, path, address).function == "ran"


def test_link_in_the_sysroot_that_now_leads_elsewhere_is_noticed(libraries, tmp_path):
    ran, other, address = libraries
    settled_copy(ran, tmp_path / "one.so")
    settled_copy(other, tmp_path / "two.so")
    symbolizer, link = Symbolizer(sysroot=tmp_path), tmp_path / "current.so"
    for target, function in ("/one.so", "ran"), ("/two.so", "not"):
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        assert by_row(symbolizer, "/current.so", address).function == function


def test_file_that_appears_where_a_store_said_is_found_without_asking_again(libraries, tmp_path):
    ran, _, address = libraries
    path, asked = tmp_path / "stored", []

    def store(request):
        if not request.wants_debug:
            asked.append(request)
        return path

    symbolizer, build_id = Symbolizer(sources=store), build_id_of(ran)
    assert symbolizer.lookup([build_id], [address]).statuses == ["missing-file"]
    settled_copy(ran, path)
    for lines in (False, True, False):
        assert symbolizer.lookup([build_id], [address], lines=lines).functions == ["ran"]
    assert len(asked) == 1


def test_sweep_over_more_than_fits_reloads_only_some(libraries, tmp_path, loads):
    ran, _, address = libraries
    measured = Symbolizer()
    by_row(measured, settled_copy(ran, tmp_path / "measured.so"), address)
    (entry,) = measured._table._entries.values()
    paths = [shutil.copy(ran, tmp_path / f"{number}.so") for number in range(60)]
    time.sleep(0.03)
    symbolizer = Symbolizer(memory_limit=50 * entry.memory * 4 // 3)
    for _ in range(3):
        loads.clear()
        assert symbolizer.lookup(paths, [address] * 60).functions == ["ran"] * 60
    assert 9 <= len(loads) < 45


def test_threads_that_want_one_file_wait_for_one_load(libraries, monkeypatch, loads):
    ran, _, address = libraries
    load, together = Binary.__init__, threading.Barrier(4)
    monkeypatch.setattr(Binary, "__init__", lambda *all: time.sleep(0.05) or load(*all))
    symbolizer = Symbolizer()

    def name(_):
        together.wait()
        return by_row(symbolizer, ran, address).function

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(name, range(4))) == ["ran"] * 4
    assert loads == [ran]


def test_loading_has_numpy_parse_no_python(libraries, monkeypatch):
    """It does for a dtype such as "(2,)i4", and CPython 3.11's parser is not safe among threads."""
    library, _, address = libraries
    parsed, parse = [], ast.literal_eval
    monkeypatch.setattr(ast, "literal_eval", lambda text: parsed.append(text) or parse(text))
    np.dtype("(2,)i4")
    assert parsed.pop()
    assert Symbolizer().lookup(library, [address], lines=True)[0].frames[0].line == 1
    assert not parsed
