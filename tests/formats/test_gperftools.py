"""Profiles that Debian's gperftools and jemalloc write, against `go tool pprof` and `jeprof`."""

import os
import re
from collections import Counter
from pathlib import Path

import pytest

from symbolizer import Error, Symbolizer, read_profile
from symbolizer.formats import gperftools
from tests.support.gperftools import MAP, cpu_profile
from tests.support.pprof import go_top, our_top, raw
from tests.support.stacks import address_stacks, read
from tests.support.tools import PROGRAMS, compile_c, corpus, lacking, run

SOURCE = PROGRAMS / "allocate.cpp"
IN_USE = {"hoard": 64 << 20, "crumbs": 20000 * 128, "arrays": 1000 * 8192}
HEAP = b"heap profile: 3: 96 [3: 96] @ growth\n1: 32 [1: 32] @ 0x400010 0x400020\n"


def library(name):
    path = Path(run("gcc", f"-print-file-name={name}").strip())
    return str(path.resolve()) if path.is_absolute() else lacking(name)


def produce(app, *arguments, **variables):
    run(app, *arguments, cwd=app.parent, env=os.environ | {"LD_PRELOAD": ""} | variables)


def build(folder, *flags):
    return compile_c(folder / "app", SOURCE, "-g", *flags, compiler="g++")


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return build(tmp_path_factory.mktemp("allocate"))


@pytest.fixture(scope="module")
def heap(app):
    produce(app, HEAPPROFILE="heap", LD_PRELOAD=library("libtcmalloc.so"))
    return max(app.parent.glob("heap.*.heap"))


def own(top):
    return {name: top[name][0] for name in IN_USE}


def total(top):
    return sum(flat for flat, _ in top.values())


def test_cpu_profile_agrees_with_go(app):
    options = {"CPUPROFILE_FREQUENCY": "1000", "LD_PRELOAD": library("libprofiler.so")}
    produce(app, "spin", CPUPROFILE="cpu", **options)
    theirs, whole = go_top(app.parent / "cpu", "-unit=ns", symbolize="local")
    result = Symbolizer().symbolize(app.parent / "cpu")
    ours = our_top(result, weight="period")
    assert (ours["spin"], total(ours)) == (theirs["spin"], whole)
    assert ours["main"][1] >= ours["spin"][1]
    assert (result.resolved.profile.comms, result.resolved.warnings) == (["app"], [])


def test_heap_profile_has_the_programs_own_sizes_as_in_go(heap):
    result, (theirs, whole) = (
        Symbolizer().symbolize(heap),
        go_top(heap, "-unit=b", symbolize="local"),
    )
    assert result.events == ["inuse_space", "alloc_space"]
    assert own(our_top(result)) == IN_USE == own(theirs)
    assert total(our_top(result)) == whole
    assert our_top(result, event="alloc_space")["churn"][0] == 1000 << 17
    assert our_top(result, weight="samples")["crumbs"][0] == 20000


def test_heap_profile_becomes_a_pprof_that_go_ranks_alike(heap, tmp_path):
    Symbolizer().symbolize(heap).write(tmp_path / "out.pb.gz")
    assert raw(tmp_path / "out.pb.gz").types[:2] == [
        "inuse_objects/count",
        "inuse_space/bytes[dflt]",
    ]
    assert own(go_top(tmp_path / "out.pb.gz", "-unit=b")[0]) == IN_USE


def test_a_later_build_at_the_programs_path_is_refused(app, heap, known, tmp_path):
    (tmp_path / "old").write_text(heap.read_text().replace(str(app), str(known.app)))
    os.utime(tmp_path / "old", (10**9, 10**9))
    frames = Symbolizer().symbolize(tmp_path / "old").to_arrow("frames").to_pylist()
    assert {row["status"] for row in frames if row["module"].endswith("/app")} == {"wrong-build"}


def test_growth_and_sampled_heap_agree_with_go_but_for_the_allocators_frames(tmp_path):
    app = build(tmp_path, "-DTCMALLOC", library("libtcmalloc.so"))
    produce(app, TCMALLOC_SAMPLE_PARAMETER="16384")
    for path in (tmp_path / "growth", tmp_path / "sampled"):
        theirs, whole = go_top(path, "-unit=b", symbolize="local")
        ours = our_top(Symbolizer().symbolize(path))
        # Go cannot name the stripped library's frames, so it leaves them as the leaves.
        assert own(ours) == {name: theirs[name][1] for name in IN_USE}
        assert total(ours) == whole


@pytest.mark.parametrize(("is_static", "event"), [(False, "inuse_space"), (True, "alloc_space")])
def test_jemalloc_agrees_with_jeprof(app, tmp_path, is_static, event):
    preload = "" if is_static else library("libjemalloc.so")
    app = build(tmp_path, library("libjemalloc_pic.a")) if is_static else app
    options = (
        f"prof:true,prof_final:true,prof_accum:true,lg_prof_sample:14,prof_prefix:{tmp_path}/je"
    )
    produce(app, MALLOC_CONF=options, LD_PRELOAD=preload)
    (path,) = tmp_path.glob("je.*.heap")
    result = Symbolizer().symbolize(path)
    assert (result.resolved.profile.format, result.resolved.warnings) == ("jemalloc", [])
    text = run("jeprof", "--text", "--show_bytes", f"--{event}", app, path)
    # Its sums with callees, as it takes some of a stripped library's frames for the program's.
    theirs = {name: int(cum) for cum, name in re.findall(r"% +(\d+) +\S+% (\w+)$", text, re.M)}
    ours = our_top(result, event=event)
    assert own(ours) == pytest.approx({name: theirs[name] for name in IN_USE}, abs=2)
    assert total(ours) == pytest.approx(int(re.match(r"Total: (\d+)", text)[1]), abs=10)


@pytest.mark.parametrize(("kind", "unit"), [("cpu", "ns"), ("heap", "b"), ("contention", "ns")])
def test_public_profiles_have_the_depths_and_values_that_go_reads(kind, unit):
    path = corpus(f"pprof-legacy/cppbench.{kind}")
    result, theirs = Symbolizer().symbolize(path), raw(path).samples
    profile = result.resolved.profile
    ours, wanted = Counter(), Counter()
    samples = profile.samples
    for stack, count, period in zip(
        address_stacks(profile), samples.count, samples.period, strict=True
    ):
        ours.update({(len(stack), "count"): int(count), (len(stack), "period"): int(period)})
    for (count, period), stack, _ in theirs:
        wanted.update({(len(stack), "count"): count, (len(stack), "period"): period})
    assert ours == wanted
    assert our_top(result, weight="period") == go_top(path, f"-unit={unit}")[0]
    assert not profile.warnings


@pytest.mark.parametrize("layout", ["<Q", ">Q", "<I", ">I"])
def test_cpu_profile_of_any_word_size_and_byte_order(layout):
    profile = read(
        cpu_profile((3, 0x400010, 0x400020), (1, 0x400030, 0x400030, 0x400020), layout=layout)
    )
    assert address_stacks(profile) == [[0x400010, 0x400020], [0x400030, 0x400020]]
    assert profile.sites.is_return.tolist() == [False, True, False]
    assert (profile.samples.period.tolist(), profile.warnings) == ([3_000_000, 1_000_000], ())


def test_cpu_records_may_straddle_the_chunks_that_are_read():
    records = [(1, *range(0x400000 + n, 0x400000 + n + 50_001)) for n in range(6)]
    assert address_stacks(read(cpu_profile(*records))) == [list(record[1:]) for record in records]


def test_a_cut_cpu_profile_gives_its_whole_records_and_a_warning():
    data = cpu_profile((3, 0x400010), (4, 0x400020))
    for size in range(40, len(data) - len(MAP)):
        profile = read(data[:size])
        assert len(profile) == 3 * (size >= 64) + 4 * (size >= 88)
        assert "cut short" in profile.warnings[0]


def test_damaged_and_cut_lines_are_left_out_with_a_warning():
    profile = read(HEAP + b"1: 32 [1: 32] @ 0x400010 0x40zz\n1: 32 [1: 32] @ 0x400010 0x40")
    assert address_stacks(profile) == [[0x400010, 0x400020]]
    cut, skipped, unplaced = profile.warnings
    assert "cut short" in cut and "line 3 was not" in skipped and "no memory map" in unplaced


def test_the_counts_after_a_damaged_jemalloc_stack_go_to_no_other():
    profile = read(b"heap_v2/1\n@ 0x10\n t*: 1: 8 [0: 0]\n@ 0x20 0xzz\n t*: 2: 16 [0: 0]\n")
    assert (address_stacks(profile), len(profile)) == ([[0x10]], 1)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (HEAP + b"1: 9223372036854775807 [1: 1] @ 0x1\n", "add up to more than 63 bits"),
        (cpu_profile((2**62, 1)), "add up to more than 63 bits"),
        (HEAP + b"1: 1 [1: 1] @" + b" 0x1" * 70000 + b"\n", "a stack is larger than the limit"),
        (HEAP + b"MAPPED_LIBRARIES:\n" + b"1-2: a\n" * 101, "more mappings of code"),
        (b"--- contention:\nsampling period = often\n", "`sampling period` is not a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_passes_a_limit_gets_an_error_with_its_cause(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(gperftools, "MOST_MAPPINGS", 100)
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(Error, match=f"bad: .*{cause}"):
        read_profile(tmp_path / "bad")
