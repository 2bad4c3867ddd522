"""`address_space()`, as a profiler that embeds the library uses it."""

import ctypes
import os
import random
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import symbolizer
from tests.support.jitdump import JitDump
from tests.support.known import DEMO
from tests.support.spinning import library, program
from tests.support.tools import build_id_of, nm

BIAS, JIT = 0x7F00_0000_0000, 0x1000_0000


@pytest.fixture(scope="module")
def lib(tmp_path_factory):
    return library(tmp_path_factory.mktemp("space") / "libhot.so", "SPIN(hot)")


@pytest.fixture(scope="module")
def hot(lib):
    return BIAS + nm(lib)["hot"][0]


@pytest.fixture
def space():
    with symbolizer.Symbolizer() as opened:
        yield opened.address_space()


def test_every_address_has_a_status(space, lib, hot, tmp_path):
    (tmp_path / "cut.so").write_bytes(lib.read_bytes()[:5000])
    space.add_mapping(BIAS, BIAS + 0x2000, lib, build_id=build_id_of(lib))
    space.add_mapping(0x10000, 0x20000, tmp_path / "gone.so")
    space.add_mapping(0x20000, 0x30000, lib, build_id=b"\1" * 20)
    space.add_mapping(0x30000, 0x40000, "//anon")
    space.add_mapping(0x40000, 0x50000, tmp_path / "cut.so")
    found = space.lookup(
        [hot, BIAS + 8, 5, 0x10000, 0x20000 + hot - BIAS, 0x30000, 0x40000 + hot - BIAS]
    )
    assert found.statuses == [
        "ok",
        "no-symbols",
        "unmapped",
        "missing-file",
        "wrong-build",
        "no-jit-map",
        "bad-file",
    ]
    assert found.functions == ["hot", *[None] * 6]
    assert (found[0].module, found[0].trust, found[2].module) == (str(lib), "build-id", None)


def test_one_function_in_two_mappings_has_one_id(space, lib, hot):
    space.add_mapping(BIAS, BIAS + 0x2000, lib)
    space.add_mapping(0x5000, 0x6000, lib, offset=0x1000)
    found = space.lookup([hot, 0x4000 + hot - BIAS])
    assert found.functions == ["hot", "hot"] and found.ids[0] == found.ids[1]


def test_return_addresses_are_named_by_their_call(space, lib, hot):
    space.add_module(lib, BIAS)
    addresses = np.array([hot + nm(lib)["hot"][1]], np.uint64)
    assert space.lookup(addresses, return_addresses=True).functions == ["hot"]
    assert space.lookup(addresses).functions != ["hot"]


def test_changes_hold_from_their_time_in_whatever_order_they_are_made(space, lib, hot):
    space.add_jit_symbol(hot, 4, "later", time=40)
    space.remove(BIAS, BIAS + 0x9000, time=30)
    space.add_module(lib, BIAS, time=10)
    assert space.lookup([hot] * 5, times=[9, 10, 29, 30, 40]).functions == [
        None,
        "hot",
        "hot",
        None,
        "later",
    ]
    assert space.lookup([hot]).functions == ["later"]
    assert space.lookup([hot], times=15).functions == ["hot"]


def test_change_without_a_time_holds_from_the_start_and_covers_the_present(space):
    space.add_jit_symbol(JIT, 16, "timed", time=100)
    space.add_jit_symbol(JIT, 32, "untimed")
    assert space.lookup([JIT, JIT + 20, JIT + 20], times=[100, 0, 500]).functions == ["untimed"] * 3
    space.remove(JIT, JIT + 8)
    assert space.lookup([JIT, JIT + 8]).functions == [None, "untimed"]


def test_removing_the_front_of_a_mapping_keeps_the_bias_of_the_rest(space, lib, hot):
    space.add_mapping(BIAS, BIAS + 0x2000, lib)
    space.remove(BIAS, hot + 1)
    assert space.lookup([hot, hot + 1]).statuses == ["unmapped", "ok"]


def test_jit_symbol_survives_an_anonymous_mapping_but_not_a_file(space, lib, hot):
    space.add_jit_symbol(hot, 8, "generated")
    space.add_mapping(BIAS, BIAS + 0x2000, "//anon")
    assert space.lookup([hot, hot + 8]).statuses == ["ok", "no-jit-map"]
    space.add_mapping(BIAS, BIAS + 0x2000, lib)
    assert space.lookup([hot]).functions == ["hot"]


def test_jit_files(space, tmp_path):
    (tmp_path / "perf-1.map").write_text("1000 10 old\n1000 8 new name\n")
    dump = (
        JitDump()
        .lines(JIT, [(0, 7, "a.js")])
        .load(JIT, 16, "first", time=10)
        .load(JIT, 16, "second", time=20)
    )
    space.add_jit_map(tmp_path / "perf-1.map")
    space.add_jit_map(dump.write(tmp_path / "jit-1.dump"))
    found = space.lookup([0x1000, 0x1008, JIT, JIT, JIT], times=[0, 0, 5, 15, 25])
    assert found.functions == ["old | new name", "old", None, "first", "second"]
    assert found[3].frames == (symbolizer.Frame("first"),)
    assert space.lookup([JIT], times=[15], lines=True)[0].frames == (
        symbolizer.Frame("first", "a.js", 7),
    )


def test_translated_address_is_named_as_its_origin_and_marked(space, lib, hot):
    space.add_module(lib, BIAS)
    space.add_translation(JIT, 0x4000, hot)
    found = space.lookup([JIT + 0x3FFF, hot, JIT + 0x4000])
    assert [(one.function, one.translated) for one in found] == [
        ("hot", True),
        ("hot", False),
        (None, False),
    ]


def test_covered_changes_without_times_are_let_go(lib, hot, monkeypatch):
    monkeypatch.setattr("symbolizer.engine.live_layer.SPARE_WRITES", 50)
    space = symbolizer.Symbolizer().address_space()
    space.add_module(lib, BIAS)
    draw, truth, sizes = random.Random(1), [None] * 64, []
    tracemalloc.start()
    for step in range(6000):
        first, size = draw.randrange(60), draw.randrange(1, 5)
        name = draw.choice([None, "hot", f"compiled {step} " + "x" * 500])
        space.remove(JIT + first, JIT + first + size)
        if name == "hot":
            space.add_translation(JIT + first, size, hot)
        elif name:
            space.add_jit_symbol(JIT + first, size, name)
        truth[first : first + size] = [name] * size
        if step % 100 == 0:
            assert space.lookup([hot, *range(JIT, JIT + 64)]).functions == ["hot", *truth]
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert min(sizes[-10:]) - min(sizes[10:20]) < 300_000  # the names alone take a million bytes


def test_changes_with_times_are_all_kept(monkeypatch):
    monkeypatch.setattr("symbolizer.engine.live_layer.SPARE_WRITES", 5)
    space = symbolizer.Symbolizer().address_space()
    for time in range(100):
        space.add_jit_symbol(JIT, 8, f"f{time}", time=time)
    assert space.lookup([JIT] * 100, times=range(100)).functions == [f"f{n}" for n in range(100)]


def test_whole_range_of_64_bits_can_be_named(space):
    space.add_jit_symbol(0, 2**64 - 1, "low")
    space.add_jit_symbol(2**64 - 1, 1, "top")
    assert space.lookup([0, 2**63, 2**64 - 1]).functions == ["low", "low", "top"]


def test_wrong_arguments_are_refused(space):
    for call in (
        lambda: space.add_mapping(9, 1, "x"),
        lambda: space.add_mapping(1, 9, "x", build_id="no hex"),
        lambda: space.add_jit_symbol(1, -1, "x"),
        lambda: space.lookup([1, 2], times=[1]),
    ):
        with pytest.raises(symbolizer.UsageError):
            call()


def test_own_process_is_named_from_proc(space, lib):
    address = ctypes.cast(ctypes.CDLL(str(lib)).hot, ctypes.c_void_p).value
    space.add_proc_maps("/proc/self/maps")
    assert (space.lookup([address])[0].function, space.lookup([address])[0].trust) == (
        "hot",
        "build-id",
    )


def test_saved_proc_maps_with_crlf_and_spaces_in_a_path(space, lib, hot, tmp_path):
    path = shutil.copy(lib, tmp_path / "my lib.so")
    lines = (
        f"{BIAS:X}-{BIAS + 0x1000:X} r--p 0 08:01 7 {path}",
        "",
        f"{BIAS + 0x1000:x}-{BIAS + 0x2000:x} r-xp 00001000 08:01 7    {path}",
    )
    (tmp_path / "maps").write_text("\r\n".join(lines), encoding="utf-8-sig")
    space.add_proc_maps(tmp_path / "maps")
    assert space.lookup([hot, BIAS]).statuses == ["ok", "unmapped"]
    with pytest.raises(symbolizer.Error, match="line 1 is not"):
        space.add_proc_maps(lib)


def test_running_program_that_was_deleted_is_still_named(space, tmp_path):
    app = program(
        tmp_path / "app", 'SPIN(hot) int main(void) { printf("%p\\n", hot); fflush(0); getchar(); }'
    )
    with subprocess.Popen([app], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        address = int(process.stdout.readline(), 16)
        app.unlink()
        try:
            next(Path(f"/proc/{process.pid}/map_files").iterdir()).stat()
        except PermissionError:
            pytest.skip("the kernel forbids reading /proc/PID/map_files")
        space.add_proc_maps(f"/proc/{process.pid}/maps")
        assert space.lookup([address]).functions == ["hot"]


def test_file_replaced_after_it_was_mapped_is_refused(space, hot, tmp_path):
    space.add_mapping(BIAS, BIAS + 0x2000, library(tmp_path / "lib.so", "SPIN(hot)"))
    library(tmp_path / "new.so", "SPIN(never_ran)").rename(tmp_path / "lib.so")
    assert space.lookup([hot]).statuses == ["wrong-build"]


def test_binary_cut_short_while_in_use_does_no_harm(hot, tmp_path):
    path = library(tmp_path / "lib.so", "SPIN(hot)", "-g")
    module = symbolizer.Symbolizer(cache_dir=tmp_path / "cache").module(path)
    os.truncate(path, 100)
    assert module.lookup([hot], bias=BIAS).functions == ["hot"]
    assert module.lookup([hot], bias=BIAS, lines=True).functions == ["hot"]


def test_threads_look_up_while_others_add(space, lib, hot):
    space.add_module(lib, BIAS)

    def work(thread):
        for step in range(150):
            start, bias = (
                JIT + (thread << 20) + 16 * step,
                BIAS + ((thread * 1000 + step + 1) << 20),
            )
            space.add_jit_symbol(start, 16, f"f{thread}.{step}")
            space.add_mapping(bias, bias + 0x2000, lib)
            found = space.lookup([start, JIT + (thread << 20), hot, hot - BIAS + bias])
            assert found.functions == [f"f{thread}.{step}", f"f{thread}.0", "hot", "hot"]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


FORKING = """
import os, sys, threading, numpy as np, symbolizer
space, stop = symbolizer.Symbolizer().address_space(), []
space.add_module(sys.argv[1], 0)
addresses = np.full(300_000, int(sys.argv[2]), np.uint64)
def churn():
    while not stop:
        space.add_jit_symbol(1 << 40, 8, "busy")
        space.lookup(addresses[:9])
space.lookup(addresses).functions
thread = threading.Thread(target=churn); thread.start()
for _ in range(20):
    if not (child := os.fork()):
        space.add_jit_symbol(1 << 41, 8, "child")
        os._exit(space.lookup(addresses)[0].function != "hot" or space.lookup([1 << 41]).functions != ["child"])
    assert os.waitpid(child, 0)[1] == 0
stop.append(1); thread.join()
"""


def test_child_forked_amid_other_threads_can_look_up(lib, hot):
    command = [sys.executable, "-Wignore", "-c", FORKING, lib, str(hot - BIAS)]
    done = subprocess.run(command, capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_no_file_stays_open_however_many_are_mapped(space, lib, hot, tmp_path):
    before = len(list(Path("/proc/self/fd").iterdir()))
    for number in range(100):
        space.add_module(shutil.copy(lib, tmp_path / f"{number}.so"), number << 20)
    assert set(space.lookup([hot - BIAS + (n << 20) for n in range(100)]).functions) == {"hot"}
    assert len(list(Path("/proc/self/fd").iterdir())) <= before


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, symbolizer; print({'numpy', 'click', 'rich', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_module_with_a_build_id_is_sought_and_proven_by_it():
    s = symbolizer.Symbolizer(search=DEMO, strict=True)
    space = s.address_space()
    space.add_module("/gone/renamed", 0x10000, build_id=build_id_of(DEMO / "app"))
    found = space.lookup([0x11170])[0]
    assert (found.function, found.trust) == ("is_prime", "build-id")
    with pytest.raises(symbolizer.FileError, match="refused"):
        space.add_module(DEMO / "app", 0x20000, build_id="12" * 20)
