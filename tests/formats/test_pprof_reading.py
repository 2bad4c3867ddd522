"""What a pprof profile's mappings, default type and patterns mean, as `go tool pprof` has it."""

import gzip
import io

import pytest

from symbolizer import Symbolizer
from tests.support.known import BIAS
from tests.support.perf_data import KERNEL, PerfData
from tests.support.pprof import Pprof, go_top, our_top, raw
from tests.support.stacks import name_stacks, read
from tests.support.tools import build_id_of, compile_c, nm, run

TEXT, SLIDE, FUNCTION_SIZE = 0xFFFF_FFFF_8100_0000, 0x4000, 0x2000
HOT = TEXT + SLIDE + FUNCTION_SIZE + 0x10
HEAP = [("alloc_objects", "count"), ("alloc_space", "bytes")]
HEAP += [("inuse_objects", "count"), ("inuse_space", "bytes")]


@pytest.fixture(scope="module")
def vmlinux(tmp_path_factory):
    """Moved by `SLIDE`, `hot` lies where `wrong` was linked."""
    folder = tmp_path_factory.mktemp("kernel")
    function = (
        f".globl {{0}}; .type {{0}},@function; {{0}}: .skip {FUNCTION_SIZE}; .size {{0}},.-{{0}}\n"
    )
    functions = "".join(map(function.format, ("first", "hot", "other", "wrong")))
    (folder / "k.s").write_text(f".text; .globl _text; _text:\n{functions}")
    link = f"-Wl,-Ttext={TEXT:#x},--build-id,-e,_text"
    run("gcc", "-nostdlib", "-static", link, "k.s", "-o", "vmlinux", cwd=folder)
    return folder / "vmlinux"


def kernel(vmlinux, start, offset, name="[kernel.kallsyms]_text"):
    profile = Pprof().mapping(1, start, TEXT + 0x100000, offset, name, build_id_of(vmlinux))
    return profile.location(1, 1, HOT).sample([1], [1, 1])


@pytest.mark.parametrize(
    ("start", "offset"), [(TEXT + SLIDE, TEXT + SLIDE), (TEXT + SLIDE, 0), (0, TEXT + SLIDE)]
)
def test_the_kernels_mapping_tells_how_far_kaslr_moved_it(vmlinux, start, offset):
    assert name_stacks(read(kernel(vmlinux, start, offset)), vmlinux=vmlinux) == [["hot"]]


def test_a_kernel_that_is_not_placed_brings_a_warning(vmlinux):
    (warning,) = read(kernel(vmlinux, 0, 0, "[kernel.kallsyms]")).warnings
    assert "KASLR" in warning


def test_a_second_boot_is_not_named_by_the_shift_of_the_first(vmlinux):
    profile = kernel(vmlinux, TEXT + SLIDE, 0)
    profile.mapping(2, TEXT, TEXT + 0x100000, 0, "[kernel.kallsyms]_text", build_id_of(vmlinux))
    profile.location(2, 2, HOT).sample([2], [1, 1])
    assert name_stacks(read(profile), vmlinux=vmlinux) == [["hot"], ["no-kernel-symbols"]]


def test_kaslr_survives_our_own_pprof_for_us_and_for_go(vmlinux, tmp_path):
    build_id, start = bytes.fromhex(build_id_of(vmlinux)), TEXT + SLIDE
    data = PerfData().mmap(-1, start, 0x8000, "[kernel.kallsyms]_text", start, build_id=build_id)
    path = tmp_path / "raw.pb.gz"
    Symbolizer().symbolize(read(data.sample(0, HOT, mode=KERNEL))).write(path)
    assert name_stacks(path, vmlinux=vmlinux) == [["hot"]]
    assert f"1: {start:#x}/0xffffffffffffffff/{start:#x} [kernel.kallsyms]_text " in raw(path).text


def test_a_module_in_brackets_is_named_from_kallsyms(tmp_path):
    start = 0xFFFF_FFFF_C000_0000
    lines = f"{TEXT:x} T _text\n{start:x} t ext4_read\t[ext4]\n{start + 64:x} t ext4_end\t[ext4]\n"
    (tmp_path / "kallsyms").write_text(lines)
    profile = Pprof().mapping(1, start, start + 0x1000, 0, "[ext4]").location(1, 1, start + 8)
    found = name_stacks(read(profile.sample([1], [1, 1])), kallsyms=tmp_path / "kallsyms")
    assert found == [["ext4_read"]]


@pytest.mark.parametrize("flags", [("-no-pie",), ("-pie", "-fuse-ld=lld")])
def test_a_mapping_of_the_whole_address_space_has_link_time_addresses(tmp_path, flags):
    source = "".join(f'void f{n}(void) {{ __asm__(".skip 1024"); }}' for n in range(9))
    app = compile_c(tmp_path / "app", source + "int main(void) {}", *flags)
    for limit in (0, 2**64 - 1):
        profile = Pprof().mapping(1, 0, limit, 0, app, build_id_of(app))
        profile.location(1, 1, nm(app)["f2"][0] + 16).sample([1], [1, 1])
        assert name_stacks(read(profile)) == [["f2"]]


def named(types, default, *rows):
    """Each row is the functions from the leaf, a location each, and the values."""
    profile, ids = Pprof(*types, default=default), {}
    for stack, values in rows:
        for name in stack:
            if name not in ids:
                ids[name] = number = len(ids) + 1
                profile.function(number, name).location(number, 0, 0, (number, 1))
        profile.sample([ids[name] for name in stack], values)
    return profile


def assert_as_go(profile, tmp_path, **options):
    path = profile.write(tmp_path / "p.pb")
    assert our_top(Symbolizer().symbolize(path)) == go_top(path, **options)[0]


@pytest.mark.parametrize("default", [None, 0, 1, 2, 3])
def test_the_default_type_of_a_heap_is_ranked(tmp_path, default):
    rows = (["churn", "main"], [500, 600, 7, 8]), (["leak", "main"], [1, 900, 1, 900])
    assert_as_go(named(HEAP, default, *rows), tmp_path)


@pytest.mark.parametrize(
    "types",
    [
        [("contentions", "count"), ("delay", "nanoseconds")],
        [("cycles_sample", "count"), ("cycles_event", "count")],
        [("objects", "count"), ("space", "bytes")],
        [("cycles", "count"), ("misses", "count")],
    ],
    ids=lambda types: types[1][0],
)
def test_without_a_default_the_last_type_is_ranked(tmp_path, types):
    assert_as_go(named(types, None, (["often"], [50, 60]), (["long"], [1, 900])), tmp_path)


def test_samples_of_one_size_stay_samples():
    profile = named([], None, (["f"], [3, 300]), (["g"], [1, 100]))
    assert our_top(Symbolizer().symbolize(read(profile))) == {"f": (3, 3), "g": (1, 1)}


def test_a_heaps_other_event_is_ranked_by_bytes_too():
    result = Symbolizer().symbolize(read(named(HEAP, 0, (["f"], [5, 600, 1, 80]))))
    assert our_top(result, event="inuse_space") == {"f": (80, 80)}


@pytest.mark.parametrize(
    ("drop", "keep"),
    [
        ("malloc", ""),
        ("m.*", "main"),
        ("mall", ""),
        ("main|malloc", ""),
        ("ns::.*|grow", ""),
        (r"\Qmalloc\E|{lambda}", ""),
        (r"ns::.*\<.*\>.*|mal{2}oc", ""),
        ("(", ""),
    ],
)
def test_frames_are_dropped_with_all_that_they_call(tmp_path, drop, keep):
    stacks = (
        ["helper", "malloc", "leak", "main"],
        ["malloc", "middle", "malloc", "twice", "main"],
        ["helper", "malloc"],
        ["malloc"],
        ["ns::pool<int>::take(unsigned long)", "user", "main"],
        ["grow(int)", "user", "main"],
        [],
    )
    profile = named([], 0, *((stack, [1 << n, 1]) for n, stack in enumerate(stacks)))
    profile.function(90, "malloc", system_name="__libc_malloc").function(91, "holder")
    profile.function(92, "inner").location(90, 0, 0, (92, 1), (90, 2), (91, 3))
    path = profile.sample([1, 90, 4], [512, 1]).dropping(drop, keep).write(tmp_path / "p.pb")
    result = Symbolizer().symbolize(path)
    ours = our_top(result)
    assert ours.pop("[no stack]") == (64, 64)
    ours = {name.replace("__libc_", "lib"): values for name, values in ours.items()}
    if "libmalloc" in ours:  # pprof shows a function's name, and we its system name
        ours["malloc"] = tuple(map(sum, zip(ours["malloc"], ours.pop("libmalloc"), strict=True)))
    assert ours == go_top(path)[0]
    assert bool(result.resolved.warnings) == (drop == "(")


def test_names_that_we_find_are_dropped_too_but_written_back(tmp_path):
    source = """volatile int sink;
    static inline __attribute__((always_inline)) void pool(void) { sink++; }
    __attribute__((noinline)) void user(void) { pool(); }
    __attribute__((noinline)) void take(void) { sink--; }
    int main(void) { user(); take(); }"""
    app = compile_c(tmp_path / "app", source, "-g", "-pie", "-fomit-frame-pointer")
    profile = Pprof().mapping(1, BIAS + 0x1000, BIAS + 0x2000, 0x1000, app, build_id_of(app))
    for number, name in enumerate(("take", "user", "main"), 1):
        profile.location(number, 1, BIAS + nm(app)[name][0])
    profile.sample([1, 3], [1, 1]).sample([1, 2, 3], [2, 1]).dropping("take|pool")
    result = Symbolizer().symbolize(read(profile), lines=True)
    assert our_top(result) == {"user": (2, 2), "main": (1, 3)}
    result.write(path := tmp_path / "out.pb.gz")
    assert go_top(path)[0] == our_top(result)
    whole = gzip.decompress(path.read_bytes()).replace(b"take|pool", b"not|these")
    (tmp_path / "whole").write_bytes(whole)
    assert raw(tmp_path / "whole").stacks() == {
        ("main", "take"): 1,
        ("main", "user", "pool", "take"): 2,
    }


def test_a_pattern_that_would_backtrack_without_end_is_harmless():
    profile = named([], 0, (["a" * 200, "main"], [1, 1])).dropping("(a+)+b")
    Symbolizer().symbolize(read(profile)).write(out := io.BytesIO(), "folded")
    assert out.getvalue() == b"[unknown];main;" + b"a" * 200 + b" 1\n"
