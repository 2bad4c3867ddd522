import gzip
import os
from collections import Counter

import pytest

from symbolizer import Error, Symbolizer, merge, read_profile
from tests.support.known import BIAS, HOSTILE, PERIODS, STACKS, frames_only
from tests.support.perf_data import PerfData
from tests.support.pprof import Pprof, go_pprof, message, raw
from tests.support.stacks import name_stacks, read
from tests.support.tools import build_id_of, cli, compile_c, folded, nm, run

GO_PROGRAM = """package main

import ("os"; "runtime/pprof"; "time"; "context")

var kept [][]byte

//go:noinline
func spin() {
	for end := time.Now().Add(300 * time.Millisecond); time.Now().Before(end); {
		kept = append(kept[:len(kept)%64], make([]byte, 1<<16))
	}
}

func main() {
	cpu, _ := os.Create("cpu.pb.gz")
	pprof.StartCPUProfile(cpu)
	pprof.Do(context.Background(), pprof.Labels("job", "spin"), func(context.Context) { spin() })
	pprof.StopCPUProfile()
	heap, _ := os.Create("heap.pb.gz")
	pprof.WriteHeapProfile(heap)
}
"""


def as_pprof_names(stacks):
    return {
        tuple(None if name == "[libgone.so]" else name for name in stack): count
        for stack, count in frames_only(stacks).items()
    }


def test_go_reads_the_stacks_values_labels_and_mappings(known, uneven, tmp_path):
    uneven.write(tmp_path / "out.pb.gz", weight="samples")
    seen = raw(tmp_path / "out.pb.gz")
    assert seen.types == ["samples/count[dflt]", "cpu-clock/nanoseconds"]
    assert seen.stacks(0) == as_pprof_names(STACKS)
    assert seen.stacks(1) == as_pprof_names(PERIODS)
    assert ((2, 1000), ("walk",), "comm:[pool 1] pid:[7] tid:[8]") in seen.samples
    first_mapping = f"{BIAS + 0x1000:#x}/{BIAS + 0x2000:#x}/0x1000 {known.app}"
    assert f"1: {first_mapping} {build_id_of(known.app)} [FN]\n" in seen.text
    assert "[libgone.so]" in go_pprof("-top", tmp_path / "out.pb.gz")


def test_go_shows_lines_and_inlined_frames(demo, tmp_path):
    demo.write(tmp_path / "out.pb.gz", weight="period")
    top = go_pprof("-top", "-lines", tmp_path / "out.pb.gz")
    assert "divides /tmp/demo/app.c:9 (inline)" in top
    assert "Type: cpu-clock:u" in top


def test_our_own_pprof_reads_back(uneven, hostile, tmp_path):
    uneven.write(tmp_path / "out.pb.gz", weight="samples")
    assert folded(tmp_path / "out.pb.gz") == STACKS
    assert folded(tmp_path / "out.pb.gz", "--weight", "period") == PERIODS
    hostile.write(tmp_path / "out.pb.gz")
    assert Symbolizer().symbolize(tmp_path / "out.pb.gz").top()[0].function == HOSTILE


def test_each_event_has_its_own_values(two_events, tmp_path):
    Symbolizer().symbolize(two_events).write(tmp_path / "script.txt")
    Symbolizer().symbolize(tmp_path / "script.txt").write(tmp_path / "out.pb.gz")
    seen = raw(tmp_path / "out.pb.gz")
    assert seen.types[1::2] == ["cycles:u/count", "misses:u/count"]
    assert (seen.stacks(1), seen.stacks(3)) == ({("f",): 300}, {("f",): 10, ("f", "g"): 40})


@pytest.fixture
def unsymbolized(known):
    types = ("alloc_objects", "count"), ("alloc_space", "bytes"), ("delta", "widgets")
    profile = Pprof(*types).function(1, "given_name", "given.c")
    profile.mapping(70, BIAS + 0x1000, BIAS + 0x2000, 0x1000, known.app, build_id_of(known.app))
    profile.location(2**63, 70, known.addresses["leaf"]).location(5, 70, known.addresses["main"])
    profile.location(6, 70, known.addresses["walk"], (1, 77)).location(3, 0, 0x99)
    profile.sample([2**63, 6, 5], [2, 64, -5], user="ann", size=32, pid=4)
    profile.sample([3, 5], [0, 0, 7], packed=False)
    profile.fields += [(13, profile.string("a comment")), (12, 1234), (99, b"from the future")]
    return profile


def test_an_unsymbolized_profile_comes_back_named_and_otherwise_intact(unsymbolized, tmp_path):
    before = unsymbolized.write(tmp_path / "in.pb")
    cli("convert", before, "--to", "pprof", "--lines", "-o", tmp_path / "out")
    after = raw(tmp_path / "out")
    assert [functions for _, functions, _ in after.samples] == [
        ("leaf", "given_name", "main"),
        (None, "main"),
    ]
    assert after.text.partition("Locations")[0] == raw(before).text.partition("Locations")[0]
    assert [values for values, _, _ in after.samples] == [(2, 64, -5), (0, 0, 7)]
    assert "app.c:2 " in after.text
    assert "given.c:77 " in after.text
    assert "[FN][FL][LN][IN]" in after.text
    assert message(*unsymbolized.fields[-3:]) in gzip.decompress((tmp_path / "out").read_bytes())


def test_filters_keep_the_labels_of_a_pprof_profile(unsymbolized, tmp_path):
    result = Symbolizer().symbolize(unsymbolized.write(tmp_path / "in.pb"))
    result.filter(pid=4).write(tmp_path / "out.pb.gz", event="alloc_space")
    seen = raw(tmp_path / "out.pb.gz")
    assert seen.types == ["alloc_objects/count", "alloc_space/bytes"]
    assert seen.samples == [
        ((2, 64), ("leaf", "given_name", "main"), "user:[ann] pid:[4] size:[32]")
    ]


def test_another_build_and_an_address_outside_its_mapping_stay_unnamed(known, tmp_path):
    profile = Pprof().mapping(1, BIAS + 0x1000, BIAS + 0x2000, 0x1000, known.app, "ab" * 20)
    profile.mapping(2, BIAS + 0x1000, BIAS + 0x1001, 0x1000, known.app, build_id_of(known.app))
    profile.location(1, 1, known.addresses["leaf"]).location(2, 2, known.addresses["leaf"])
    result = Symbolizer().symbolize(profile.sample([1, 2], [1, 1]).write(tmp_path / "p"))
    assert result.to_arrow("frames")["status"].to_pylist() == ["wrong-build", "unmapped"]


@pytest.fixture(scope="module")
def go_profiles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    (folder / "main.go").write_text(GO_PROGRAM)
    run("go", "build", "-o", "app", "main.go", cwd=folder)
    run(folder / "app", cwd=folder)
    return folder


@pytest.mark.parametrize(("name", "event"), [("cpu", "cpu"), ("heap", "alloc_space")])
def test_gos_own_profiles_read_as_go_reads_them(go_profiles, tmp_path, name, event):
    path = go_profiles / f"{name}.pb.gz"
    theirs = raw(path)
    counted = folded(path, "--event", event, "--weight", "samples")
    assert frames_only(counted) == theirs.stacks(0) != Counter()
    assert frames_only(folded(path, "--event", event, "--weight", "period")) == theirs.stacks(1)
    Symbolizer().symbolize(path).write(tmp_path / "out.pb.gz")
    assert raw(tmp_path / "out.pb.gz").text == theirs.text


def damaged():
    yield Pprof().sample([4], [1, 1]), "refers to a location"
    yield Pprof().location(1, 0, 1).location(9, 0, 1).sample([4], [1, 1]), "refers to a location"
    yield Pprof().location(1, 3, 1), "refers to a mapping"
    yield Pprof().location(1, 0, 1, (8, 1)), "refers to a function"
    yield Pprof().location(1, 0, 1).location(1, 0, 2), "id of its own"
    yield Pprof().add(5, (1, 1), (2, 500)), "refers to a string"
    yield Pprof().sample([], [1]), "lacks a value"
    yield Pprof().sample([], [2**62, 1]).sample([], [2**62, 1]), "add up"
    yield Pprof().location(1, 0, 1).sample([1] * 70000, [1, 1]), "deeper than the limit"
    yield Pprof().function(1, "f" * 70000).location(1, 0, 1, (1, 1)), "longer than the limit"
    inlining = Pprof().function(1, "f").location(1, 0, 1, *[(1, 1)] * 20000)
    yield inlining.sample([1] * 20000, [1, 1]), "more frames than the limit"


@pytest.mark.parametrize(("profile", "cause"), list(damaged()))
def test_damage_gets_an_error_with_its_cause(tmp_path, profile, cause):
    with pytest.raises(Error, match=f"bad.pb: .*{cause}"):
        read_profile(profile.write(tmp_path / "bad.pb"))


def test_a_profile_cut_before_the_end_of_its_strings_is_refused(unsymbolized, tmp_path):
    data = bytes(unsymbolized)
    for size in range(len(data)):
        (tmp_path / "cut").write_bytes(data[:size])
        with pytest.raises(Error):
            read_profile(tmp_path / "cut")


def test_samples_after_the_tables_survive_a_cut(tmp_path):
    sample = message((2, message((2, 3), (2, 30))))
    (tmp_path / "cut").write_bytes(bytes(Pprof()) + (sample * 3)[:-1])
    profile = read_profile(tmp_path / "cut")
    assert (len(profile), len(profile.warnings)) == (6, 1)


def test_a_refused_file_is_not_used_by_whoever_reads_the_output(known, tmp_path):
    """The file is newer than the recording, and has no build-id there to speak for it."""
    data = PerfData().comm(7, "app").load(7, known.app, BIAS).sample(7, known.addresses["leaf"])
    os.utime(data.write(tmp_path / "p"), (10**9, 10**9))
    result = Symbolizer().symbolize(tmp_path / "p")
    assert set(result.to_pandas("frames")["status"]) == {"wrong-build"}
    result.write(tmp_path / "out.pb.gz")
    result.write(tmp_path / "out.txt")
    assert "leaf" not in run(
        "go", "tool", "pprof", "-top", "-symbolize=local", tmp_path / "out.pb.gz"
    )
    assert (
        {*folded(tmp_path / "out.txt")} == {("app", "[app]")} == {*folded(tmp_path / "out.pb.gz")}
    )


def test_addresses_of_an_unknown_kind_are_not_placed_by_whoever_reads_the_output(known, tmp_path):
    """Without the file, nothing tells a file offset in this text from a run-time address."""
    address = known.addresses["leaf"] - BIAS + 0x10000
    text = f"app 7 1.000000: 1 cycles:\n\t{address:x} [unknown] (/nowhere/app)\n\n"
    Symbolizer().symbolize(read(text.encode())).write(tmp_path / "out.pb.gz")
    again = Symbolizer(maps={"app": known.app}).symbolize(tmp_path / "out.pb.gz")
    frames = again.to_arrow("frames").to_pydict()
    assert (frames["module"], frames["status"]) == (["/nowhere/app"], ["unmapped"])


def test_merged_builds_keep_their_own_mappings_and_can_be_named_later(tmp_path):
    raws, apps = [], []
    for name in ("old", "new"):
        app = compile_c(
            tmp_path / name, f"int {name}(void) {{ return '{name[0]}'; }} int main(void) {{}}"
        )
        data = PerfData().load(
            7, app, BIAS, path="/nowhere/app", build_id=bytes.fromhex(build_id_of(app))
        )
        raws.append(Symbolizer().symbolize(read(data.sample(7, BIAS + nm(app)[name][0]))))
        apps.append(app)
    merge(raws).write(tmp_path / "out.pb.gz")
    assert all(build_id_of(app) in raw(tmp_path / "out.pb.gz").text for app in apps)
    assert name_stacks(tmp_path / "out.pb.gz", search=apps) == [["old"], ["new"]]


def test_merged_pprof_profiles_are_written_afresh(tmp_path):
    def heap(name, size):
        profile = Pprof(("inuse_objects", "count"), ("inuse_space", "bytes"), default=None)
        profile.function(1, name).location(1, 0, 1, (1, 0)).sample([1], [2, size])
        return Symbolizer().symbolize(read(profile))

    merge([heap("f", 10), heap("g", 300), heap("f", 5)]).write(tmp_path / "out.pb.gz")
    seen = raw(tmp_path / "out.pb.gz")
    assert seen.types == ["inuse_objects/count", "inuse_space/bytes[dflt]"]
    assert (seen.stacks(0), seen.stacks(1)) == ({("f",): 4, ("g",): 2}, {("f",): 15, ("g",): 300})
