"""A profiler that names its own samples, and runs for months."""

import contextlib
import gc
import os
import pickle
import random
import resource
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import symbolizer
from symbolizer import Cut, Symbolizer
from symbolizer.objects.binary import Binary
from tests.support.tools import compile_c, nm, parse_folded

BIAS, JIT, TEXT = 0x5555_0000_0000, 0x7000_0000, 0xFFFF_FFFF_8100_0000
SOURCE = """
#include <unistd.h>
__attribute__((noinline)) int NAME(int n) { return n * n + 3; }
int main(void) { char byte; write(1, "", 1); return NAME(read(0, &byte, 1)); }
"""


def build(path, name="work"):
    return compile_c(path, SOURCE, "-g", f"-DNAME={name}", "-Wl,--build-id=none")


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return build(tmp_path_factory.mktemp("agent") / "app")


@pytest.fixture(scope="module")
def at(app):
    return {name: address for name, (address, _) in nm(app).items()}


@contextlib.contextmanager
def running(binary):
    """The path of the process's maps, and its program's load bias."""
    with subprocess.Popen([binary], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        maps = f"/proc/{process.pid}/maps"
        yield maps, int(Path(maps).read_text().partition("-")[0], 16)


def descriptors():
    gc.collect()
    return len(list(Path("/proc/self/fd").iterdir()))


def folded(result, tmp_path):
    result.write(tmp_path / "out.folded")
    return parse_folded((tmp_path / "out.folded").read_text())


def test_own_samples_give_a_full_result(app, at, tmp_path):
    (tmp_path / "kallsyms").write_text(
        f"{TEXT:x} T _text\n{TEXT + 16:x} T fault\n{TEXT + 32:x} T _etext\n"
    )
    space = Symbolizer(kallsyms=tmp_path / "kallsyms").address_space(pid=7, comm="app")
    space.add_module(app, BIAS)
    space.add_jit_symbol(JIT, 16, "old", time=10)
    space.add_jit_symbol(JIT, 16, "new", time=20)
    # `main` follows `work`, so its first byte as a return address belongs to a call in `work`.
    work, main = BIAS + at["work"], BIAS + at["main"]
    stacks = [[JIT, main + 1], [JIT, main + 1], [work, main], [TEXT + 16, main], [1], []]
    times, weights = [15, 25, 30, 30, 30, 30], [1, 2, 4, 8, 16, 32]
    result = space.symbolize(stacks, times, weights)
    assert folded(result, tmp_path) == {
        ("app", "main", "old"): 1,
        ("app", "main", "new"): 2,
        ("app", "work", "work"): 4,
        ("app", "main", "fault"): 8,
        ("app", "[unknown]"): 16,
        ("app",): 32,
    }
    flat = np.array([a for stack in stacks for a in stack], np.uint64), list(map(len, stacks))
    assert folded(space.symbolize(flat, times, weights), tmp_path) == folded(result, tmp_path)
    assert set(result.to_pandas()["pid"]) == {7}
    assert "unmapped" in result.diagnose().text()
    for format in symbolizer.writers.FORMATS:
        result.write(tmp_path / f"out{format.suffix}")
    assert pickle.loads(pickle.dumps(result)).top(None) == result.top(None)


def test_kernel_addresses_without_its_symbols_say_so():
    result = Symbolizer().address_space().symbolize([[TEXT]])
    assert result.to_pandas()["status"].tolist() == ["no-kernel-symbols"]


def test_copy_shares_the_past_and_not_the_future(app, at):
    parent = Symbolizer().address_space()
    parent.add_module(app, BIAS)
    parent.add_jit_symbol(JIT, 8, "shared")
    child = parent.copy()
    parent.add_jit_symbol(JIT + 8, 8, "parent's")
    child.add_jit_symbol(JIT + 16, 8, "child's")
    child.remove(BIAS, BIAS + (1 << 20))
    addresses = [JIT, JIT + 8, JIT + 16, BIAS + at["work"]]
    for space, names in (
        (parent, ["shared", "parent's", None, "work"]),
        (child, ["shared", None, "child's", None]),
    ):
        assert space.lookup(addresses).functions == names
        assert [space.lookup([one])[0].function for one in addresses] == names


def test_forgetting_keeps_every_later_answer(tmp_path, monkeypatch):
    monkeypatch.setattr("symbolizer.engine.live_layer.SPARE_WRITES", 8)
    draw, space, log = random.Random(2), Symbolizer().address_space(), []
    horizon = 0
    for now in range(10, 4000, 10):
        first, size, time = draw.randrange(40), draw.randrange(1, 9), now + draw.randrange(1, 30)
        name = draw.choice([f"f{now}", f"f{now}", None])
        if name:
            space.add_jit_symbol(JIT + first, size, name, time)
        else:
            space.remove(JIT + first, JIT + first + size, time)
        log.append((time, range(first, first + size), name))
        if now % 170 == 0:
            space.forget(before=(horizon := now - 50))
        probes = [(draw.randrange(48), now + draw.randrange(-60, 40)) for _ in range(4)]
        probes = [(address, max(time, 0)) for address, time in probes]
        ordered = sorted(log, key=lambda change: change[0])[::-1]
        truth = [
            next((n for t, span, n in ordered if t <= time and address in span), None)
            if time >= horizon
            else None
            for address, time in probes
        ]
        assert [space.lookup([JIT + a], t)[0].function for a, t in probes] == truth
        assert space.lookup([JIT + a for a, _ in probes], [t for _, t in probes]).functions == truth


def growth(step, count=3000):
    """How many bytes are gained in the second half of `count` steps."""
    tracemalloc.start()
    sizes = []
    for number in range(count):
        step(number)
        if number % 100 == 0:
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    return min(sizes[-4:]) - min(sizes[len(sizes) // 2 - 4 : len(sizes) // 2])


@pytest.mark.parametrize("is_timed", [False, True])
def test_memory_follows_what_is_live(app, at, tmp_path, monkeypatch, is_timed):
    monkeypatch.setattr("symbolizer.engine.live_layer.SPARE_WRITES", 64)
    monkeypatch.setattr("symbolizer.engine.live_modules.MOST_KEPT", 64)
    space = Symbolizer().address_space()

    def step(number):
        start, time = BIAS + (number << 16), number + 1 if is_timed else None
        space.add_mapping(start + 0x1000, start + 0x2000, app, 0x1000, time=time)
        if number % 10 == 0:
            (tmp_path / "perf.map").write_text(f"{JIT:x} 8 {'x' * 999}{number}\n")
            space.add_jit_map(tmp_path / "perf.map", time=time)
            assert space.lookup([start + at["work"], JIT]).functions == [
                "work",
                f"{'x' * 999}{number}",
            ]
            space.forget(before=number if is_timed else 0)
        space.remove(start, start + 0x2000, time=time)

    assert growth(step) < 100_000  # the mappings alone take a million


def test_reading_unchanged_maps_again_costs_no_memory(tmp_path):
    # The system's libc would not stay unchanged: each `perf record` may hard-link it to its cache.
    app = compile_c(tmp_path / "app", SOURCE, "-static", "-DNAME=work")
    space = Symbolizer().address_space()
    with running(app) as (maps, _):
        # pathlib interns a path's parts. If they come and go, Python allocates its table anew.
        _interned = Path(maps, "root", "[vdso]").parts
        assert growth(lambda number: space.add_proc_maps(maps, time=number), 800) < 10_000


def test_binary_is_loaded_and_held_once_for_all_processes(app, at, monkeypatch):
    loads, load = [], Binary.__init__
    monkeypatch.setattr(Binary, "__init__", lambda *args: loads.append(1) or load(*args))
    s, spaces, before, counts = Symbolizer(), [], descriptors(), []
    for _ in range(5):
        with running(app) as (maps, bias):
            spaces.append(s.address_space())
            spaces[-1].add_proc_maps(maps)
        assert spaces[-1].lookup([bias + at["work"]], lines=True).functions == ["work"]
        counts.append(descriptors())
    assert len(loads) == 1 and len(set(counts)) == 1
    spaces.clear()
    assert descriptors() == before


@pytest.mark.parametrize("when", ["before", "after"])
def test_names_survive_the_process_and_its_deleted_binary(app, at, tmp_path, when):
    space, binary = Symbolizer().address_space(), Path(shutil.copy(app, tmp_path))
    with running(binary) as (maps, bias):
        if when == "before":
            if os.geteuid():
                pytest.skip("only root may open /proc/PID/map_files")
            binary.unlink()
        space.add_proc_maps(maps)
    binary.unlink(missing_ok=True)
    build(binary, "never_ran")
    assert space.lookup([bias + at["work"]], lines=True)[0].frames[0].line == 3
    assert space.lookup([bias + at["work"]]).functions == ["work"]


def test_descriptors_are_bounded_and_go_first_where_a_path_remains(app, at, tmp_path, monkeypatch):
    monkeypatch.setattr("symbolizer.engine.live_modules.MOST_HELD", 4)
    s, before, seen = Symbolizer(), descriptors(), []
    for number in range(7):
        with running(binary := Path(shutil.copy(app, tmp_path / str(number)))) as (maps, bias):
            seen.append((s.address_space(), bias))
            seen[-1][0].add_proc_maps(maps)
        if number == 0:
            binary.unlink()
    assert descriptors() - before <= 4
    assert {space.lookup([bias + at["work"]])[0].function for space, bias in seen} == {"work"}


def test_saved_maps_refuse_a_binary_that_was_rebuilt_since(at, tmp_path):
    with running(binary := build(tmp_path / "app")) as (maps, bias):
        saved = Path(shutil.copy(maps, tmp_path / "maps"))

    def found():
        space = Symbolizer().address_space()
        space.add_proc_maps(saved)
        return space.lookup([bias + at["work"]])[0]

    assert found().function == "work"
    build(tmp_path / "new", "never_ran").rename(binary)
    assert (found().function, found().status) == (None, "wrong-build")


@contextlib.contextmanager
def without_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_passing_error_is_logged_and_never_remembered(app, at, tmp_path, caplog):
    def doors(s):
        space, module = s.address_space(), s.module(app)
        space.add_mapping(0x1000, 0x2000, "/elsewhere/app", 0x1000)
        return space.lookup, module.lookup, lambda *a, **k: s.lookup("/elsewhere/app", *a, **k)

    for lookup in doors(Symbolizer(app.parent, assume=True, cache_dir=tmp_path / "warm")):
        lookup([at["work"]] * 2, lines=True)  # imports what it needs
    for door in range(3):
        lookup = doors(Symbolizer(app.parent, assume=True, cache_dir=tmp_path / str(door)))[door]
        caplog.clear()
        with without_descriptors():
            assert not any(frame.line for frame in lookup([at["work"]], lines=True)[0].frames)
        assert "Too many open files" in caplog.text
        assert lookup([at["work"]], lines=True)[0].frames[0].line == 3


def test_unwinding_into_a_library_that_was_not_added_says_unmapped(app, at):
    space, caller = Symbolizer().address_space(), 0x7F00_0000_1234
    space.add_module(app, BIAS)
    registers = {"rip": BIAS + at["work"], "rsp": 0x7FFF_0000_0000}
    stack = space.unwind(registers, caller.to_bytes(8, "little"))
    assert (stack.cut, stack.unmapped_address, len(stack)) == (Cut.UNMAPPED, caller, 1)
    assert space.unwind(registers | {"rip": caller}, bytes(8)).cut is Cut.UNMAPPED
    assert space.unwind(registers, (7).to_bytes(8, "little")).cut is Cut.BAD_FRAME


@pytest.mark.parametrize("lines", [False, True])
def test_locations_pickle_whole_and_without_the_rest_of_their_table(lines):
    libc = "/lib/x86_64-linux-gnu/libc.so.6"
    start = nm(libc, "-D", "--without-symbol-versions")["qsort_r"][0]
    found = Symbolizer().module(libc).lookup([start + 9, 1, start + 200], lines=lines)
    again = pickle.loads(data := pickle.dumps(found))
    assert list(again) == list(found) and again.ids.tolist() == found.ids.tolist()
    assert again.to_arrow("frames").to_pylist() == found.to_arrow("frames").to_pylist()
    assert again[0].start == start and len(data) < 5000


def test_symbolizer_pickles_as_its_settings(app, at):
    s = Symbolizer(app.parent, strict=True, progress=lambda *_: None)
    s.module(app).lookup([at["work"]], lines=True)
    assert pickle.loads(data := pickle.dumps(s)).settings == s.settings
    assert len(data) < 1000


def test_a_mapping_with_only_a_build_id_goes_by_the_file_that_is_found(tmp_path):
    app = compile_c(
        tmp_path / "app", SOURCE, "-DNAME=work", "-no-pie", "-Wl,--build-id=0x0123456789abcdef"
    )
    space = Symbolizer(tmp_path).address_space()
    space.add_mapping(0x401000, 0x402000, None, 0x1000, "0123456789abcdef")
    (found,) = space.lookup([nm(app)["work"][0]])
    assert (found.function, found.module) == ("work", str(app))
