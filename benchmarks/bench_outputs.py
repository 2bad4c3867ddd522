import os
import shutil
import sys

from benchmarks.harness import SYMBOLIZER, Process, kept
from benchmarks.workloads import jvm_recording, record_jvm
from tests.support.tools import need

PROFILES, DISTINCT = 200, 10


def test_perf_script(compare):
    ours = Process((*SYMBOLIZER, "convert", jvm_recording(), "--to", "perf-script"))
    peer = Process(("perf", "script", "-F", "+pid", "--no-inline", "-i", jvm_recording()))
    compare("`convert --to perf-script`, JVM recording", ours, "`perf script`", peer, reach=3)


def profiles(folder, count):
    """Ten short recordings of the JVM, each under several names."""
    folder.mkdir()
    for number in range(count):
        original = kept(f"short-jvm-{number % DISTINCT}.data", record_short)
        try:
            os.link(original, folder / f"{number}.data")
        except OSError:
            shutil.copy(original, folder / f"{number}.data")
    return folder


def record_short(path):
    record_jvm(path, "-F", "999", seconds=1)


def batch(folder, output):
    return Process((*SYMBOLIZER, "batch", folder, "--to", "perf-script", "-o", output, "--force"))


def test_batch(compare, tmp_path):
    folder = profiles(tmp_path / "in", PROFILES)
    script = f"{need('perf')} script -F +pid --no-inline"
    loop = f'for p in "$0"/*.data; do {script} -i "$p" >"$p.txt"; done'
    peer = Process(("sh", "-ec", loop, profiles(tmp_path / "peer", PROFILES)))
    work = f"`batch --to perf-script`, {PROFILES} JVM recordings"
    compare(
        work, batch(folder, tmp_path / "out"), "a loop of `perf script`", peer, reach=10, rounds=2
    )


def test_batch_memory_is_flat(tmp_path):
    """The peak is that of the largest process."""
    few, many = (
        batch(profiles(tmp_path / f"in-{count}", count), tmp_path / f"out-{count}")
        for count in (PROFILES // 10, PROFILES)
    )
    few(), many()
    print(
        f"\nbatch peaks: {few.peak_mib:.0f} MiB, and {many.peak_mib:.0f} MiB at ten times",
        file=sys.stderr,
    )
    assert many.peak_mib < 1.15 * few.peak_mib
