"""What Go's compiler and Go's profiler need of our pprof output."""

import os
import re

import pytest

from tests.support.debug_builds import addresses_in
from tests.support.pprof import Pprof, go_pprof, raw
from tests.support.tools import RECENT_GO, build_id_of, cli, compile_c, nm, record, run

# Some processors take no sample in a `step` of one or two instructions.
PROGRAM = """package main

func step(i, s int) int { return (i ^ s) % 1009 * (s % 1013) }

//go:noinline
func hot(n int) (s int) {
	for i := 0; i < n; i++ { s += step(i, s) }
	return
}

//go:noinline
func work() int {
	return hot(50000000) + 1
}

func main() { println(work()) }
"""
GO_SETTINGS = {"GOTOOLCHAIN": "local", "CGO_ENABLED": "0"}


def build(go, folder, *options):
    (folder / "a.go").write_text(PROGRAM)
    run(go, "build", *options, "-o", "a", "a.go", cwd=folder, env=os.environ | GO_SETTINGS)
    return folder / "a"


def start_lines(profile):
    found = re.findall(r" (main\.\w+) \S+ s=(\d+)", go_pprof("-raw", profile))
    return {name: int(line) for name, line in found}


@pytest.mark.parametrize("go", ["go", RECENT_GO], ids=["old", "recent"])
@pytest.mark.parametrize("flags", ["", "-w"], ids=["dwarf", "pclntab"])
def test_functions_have_their_start_lines(tmp_path, go, flags):
    program = build(go, tmp_path, f"-ldflags={flags}")
    profile = Pprof().mapping(1, 0, 0, 0, program)
    for name in "main.hot", "main.work":
        for address in addresses_in(program, name):
            profile.location(address, 1, address).sample([address], [1, 1])
    raw_profile, named = profile.write(tmp_path / "raw.pb"), tmp_path / "named.pb.gz"
    cli("convert", raw_profile, "--lines", "--search", program, "--to=pprof", "-o", named)
    inlined = 3 if go == RECENT_GO else 0  # which Go did not record before 1.20
    assert start_lines(named) == {"main.hot": 6, "main.work": 12, "main.step": inlined}


def test_a_recent_go_optimizes_by_our_profile(tmp_path):
    recording = record(tmp_path / "perf.data", build(RECENT_GO, tmp_path))
    cli("convert", recording, "--lines", "--to", "parquet", "-o", tmp_path / "kept.parquet")
    cli("convert", tmp_path / "kept.parquet", "--to", "pprof", "-o", tmp_path / "cpu.pprof")
    # This is what `go build -pgo` runs first; a whole build would compile the runtime anew.
    arguments = "tool", "preprofile", "-i", tmp_path / "cpu.pprof"
    edges = run(RECENT_GO, *arguments, env=os.environ | GO_SETTINGS)
    assert re.search(r"main\.hot\nmain\.step\n1 \d+\n", edges)  # one line after its start
    compiling = "tool", "compile", "-p=main", "-d=pgodebug=1", "-pgoprofile=cpu.pprof", "a.go"
    assert "hot-callsite-thres" in run(RECENT_GO, *compiling, cwd=tmp_path)


def test_a_frame_that_go_left_with_an_empty_name_is_named(tmp_path):
    app = compile_c(tmp_path / "app", "int main(void) { return 0; }", "-g")
    profile = Pprof().mapping(1, 0, 0, 0, app, build_id_of(app)).function(1, "")
    profile.location(1, 1, nm(app)["main"][0], (1, 0)).location(2, 1, 1, (1, 7))
    profile.sample([1], [1, 1]).sample([2], [1, 1]).write(tmp_path / "cpu.pb")
    cli("convert", tmp_path / "cpu.pb", "--lines", "--to=pprof", "-o", tmp_path / "named.pb.gz")
    assert raw(tmp_path / "named.pb.gz").samples[0][1] == ("main",)
    assert ":7 s=0" in go_pprof("-raw", tmp_path / "named.pb.gz")  # what we cannot name stays
