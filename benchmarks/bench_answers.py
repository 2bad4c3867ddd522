import sys

import pytest

from benchmarks.bench_outputs import DISTINCT, PROFILES, profiles
from benchmarks.harness import SYMBOLIZER, Process, kept
from benchmarks.workloads import jvm_recording, record_jvm
from tests.support.tools import cli

PPROF = "go", "tool", "pprof", "-symbolize=none"


def as_pprof(recording):
    """With the names that symbolizer gives it, so that pprof has none to look up."""
    return kept(
        f"{recording.name}.pb.gz", lambda path: cli("convert", recording, "--to=pprof", "-o", path)
    )


def many_profiles(folder, count):
    """The recordings of `profiles`, as they are and as pprof files."""
    recordings = sorted(profiles(folder, count).iterdir())
    converted = [as_pprof(kept(f"short-jvm-{n % DISTINCT}.data", None)) for n in range(count)]
    (named := folder.with_name(f"{folder.name}-pprof")).mkdir()
    for number, path in enumerate(converted):
        (named / f"{number}.pb.gz").write_bytes(path.read_bytes())
    return {"perf.data": recordings, "pprof": sorted(named.iterdir())}


@pytest.mark.parametrize("format", ["pprof", "perf.data"])
@pytest.mark.parametrize("command", ["convert", "batch"])
def test_merge(compare, tmp_path, command, format):
    inputs, merged = many_profiles(tmp_path / "in", PROFILES), tmp_path / "merged.pb.gz"
    output = "-o" if command == "convert" else "--merge"
    ours = Process((*SYMBOLIZER, command, *inputs[format], "--to=pprof", output, merged))
    peer = Process((*PPROF, "-proto", "-output", tmp_path / "peer.pb.gz", *inputs["pprof"]))
    work = f"`{command} {output}`, {PROFILES} JVM profiles in {format} files"
    compare(
        work, ours, "`go tool pprof -proto`", peer, reach=5 if format == "pprof" else 3, rounds=4
    )


@pytest.mark.parametrize("format", ["pprof", "perf.data"])
def test_diff(compare, format):
    recordings = jvm_recording(), kept("jvm-again.data", record_jvm)
    converted = list(map(as_pprof, recordings))
    ours = Process((*SYMBOLIZER, "diff", *(converted if format == "pprof" else recordings)))
    peer = Process((*PPROF, "-top", "-nodecount=30", "-normalize", "-diff_base", *converted))
    work = f"`diff`, two JVM recordings in {format} files"
    compare(work, ours, "`go tool pprof -diff_base`", peer, reach=3, rounds=2)


def test_trend(compare, tmp_path):
    inputs = many_profiles(tmp_path / "in", PROFILES)["pprof"]
    ours = Process((*SYMBOLIZER, "trend", inputs[0].parent))
    merge = Process((*SYMBOLIZER, "convert", *inputs, "--to=pprof", "-o", tmp_path / "all.pb.gz"))
    work = f"`trend`, {PROFILES} JVM profiles in pprof files"
    compare(work, ours, "our own merge, `convert -o`", merge, reach=1, rounds=3)


def test_merge_memory_is_flat(tmp_path):
    """The peak is that of the largest process."""
    few, many = (
        Process((*SYMBOLIZER, "batch", folder, "--merge", tmp_path / "all.pb.gz"))
        for folder in (profiles(tmp_path / f"in-{n}", n) for n in (PROFILES, 10 * PROFILES))
    )
    few(), many()
    print(
        f"\nbatch --merge peaks: {few.peak_mib:.0f} MiB, and {many.peak_mib:.0f} MiB at ten times",
        file=sys.stderr,
    )
    assert many.peak_mib < 1.15 * few.peak_mib
