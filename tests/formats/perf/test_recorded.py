"""Each form in which perf writes a recording, beside `perf script`."""

import gzip
import io
import lzma
import os
import re
import signal
import subprocess
import time
from collections import Counter

import pytest

import symbolizer
from symbolizer import compression
from tests.support.tools import (
    PERF_RECORD,
    cli,
    compile_c,
    folded,
    leaves,
    need,
    need_recording,
    parse_folded,
    record,
    run,
)

SOURCE = """
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
__attribute__((noinline)) void hot(long rounds) { for (volatile long i = 0; i < rounds; i++); }
__attribute__((noinline)) int in_child(long rounds) { hot(rounds); return 0; }
int main(int count, char **arguments)
{
    long rounds = atol(arguments[1]);
    if (!fork())
        return in_child(rounds);
    hot(rounds);
    wait(0);
}
"""
ROUNDS = 30_000_000
READING = re.compile(r"RECORD_SAMPLE\(.*?/(\d+):.*? id (\w+), value (\w+)", re.DOTALL)
HEAD = re.compile(r" *(.*?) +(-?\d+)/(-?\d+) +(\d+)\.(\d+): +(\d+) +(\S+): *")


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("forms") / "app", SOURCE)


@pytest.fixture(scope="module")
def plain(app):
    return record(app.with_name("perf.data"), app, ROUNDS)


def in_perf(path):
    """Each sample's thread name, ids, time, period, event and own address."""
    fields = "comm,pid,tid,time,period,event,ip"
    samples = Counter()
    for line in run("perf", "script", "-i", path, "-G", "--ns", "-F", fields).splitlines():
        head = HEAD.match(line)
        comm, pid, tid, seconds, nanoseconds, period, event = head.groups()
        numbers = map(int, (pid, tid, seconds + nanoseconds, period))
        samples[comm, *numbers, event, int(line[head.end() :], 16)] += 1
    assert samples.total() > 20
    return samples


def in_ours(source):
    profile = symbolizer.read_profile(source)
    samples = profile.samples
    own = profile.sites.address[profile.stacks.site[samples.stack]]
    columns = (
        [profile.comms[comm] for comm in samples.comm],
        *(column.tolist() for column in (samples.pid, samples.tid, samples.time, samples.period)),
        [profile.events[event].name for event in samples.event],
        own.tolist(),
    )
    return Counter(zip(*columns, strict=True))


def assert_same_names(path):
    expected = run("perf", "script", "-i", path, "-G", "-F", "ip,sym").split().count("hot")
    assert leaves(folded(path))["hot"] == expected > 0


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["-g"],
        ["-g", "-z"],
        ["-g", "--threads"],
        ["-g", "--threads", "-z"],
        ["-g", "-e", "task-clock/period=300000/u", "--buildid-mmap"],
        ["-g", "-d", "-W", "-R", "-k", "mono", "--sample-identifier", "--user-regs", "-I"],
    ],
    ids=lambda options: " ".join(options) or "plain",
)
def test_samples_are_those_of_perf(tmp_path, app, options):
    path = record(tmp_path / "perf.data", app, ROUNDS, options=options)
    assert in_ours(path) == in_perf(path)


@pytest.mark.parametrize("event", ["cpu-clock:uS", "{cpu-clock,task-clock,page-faults}:uS"])
@pytest.mark.parametrize("stacks", ["fp", "dwarf"])
def test_sampled_counters_are_those_of_perf(tmp_path, app, event, stacks):
    options = ["--call-graph", stacks, "--no-inherit"]
    path = record(tmp_path / "perf.data", app, ROUNDS, options=options, event=event)
    assert in_ours(path) == in_perf(path)
    last_clock = [e.name for e in symbolizer.read_profile(path).events if "clock" in e.name][-1]
    found = folded(path, "--event", last_clock)
    assert sum(n for stack, n in found.items() if "main" in stack and stack[-1] == "hot") > 20


def test_inherited_counter_counts_for_each_thread_alone(tmp_path, app):
    # perf 6.1 subtracts one thread's value from another's, and shows periods of nearly 2**64.
    path = record(tmp_path / "perf.data", app, ROUNDS, event="cpu-clock:uS")
    last = {}
    for tid, counter, value in READING.findall(run("perf", "report", "-D", "-i", path)):
        last[int(tid), counter] = max(int(value, 16), last.get((int(tid), counter), 0))
    assert symbolizer.read_profile(path).samples.period.sum() == sum(last.values()) > 0


def test_call_chains_are_those_of_perf(plain):
    text = run("perf", "script", "-i", plain, "--no-inline", "-F", "ip,sym")
    own = ("hot", "in_child", "main")
    chains = [block.split()[1::2] for block in text.split("\n\n")]
    expected = Counter(tuple(name for name in chain if name in own) for chain in chains if chain)
    found = Counter()
    for stack, count in folded(plain).items():
        found[tuple(name for name in stack[::-1] if name in own)] += count
    assert found == expected
    assert max(map(len, found)) >= 2


def test_system_wide_recording_is_read_as_perf_does(tmp_path, app):
    path = record(tmp_path / "perf.data", app, ROUNDS, options=["-a", "-g"], event="cpu-clock")
    # perf takes an exiting thread's name from another thread that had no id either.
    found, expected = ({s for s in read(path) if s[2] >= 0} for read in (in_ours, in_perf))
    assert found == expected
    assert_same_names(path)


def test_recording_without_times_is_named_by_its_order(tmp_path, app):
    assert_same_names(record(tmp_path / "perf.data", app, ROUNDS, options=["--per-thread"]))


@pytest.mark.parametrize("options", [[], ["-z"]], ids=["plain", "-z"])
def test_pipe_is_read_from_a_file_a_stream_and_standard_input(tmp_path, app, plain, options):
    need_recording()
    command = [need("perf"), *PERF_RECORD, "-g", "-e", "cpu-clock:u", *options, "-o", "-"]
    done = subprocess.run([*command, app, str(ROUNDS)], capture_output=True, check=True)
    path = tmp_path / "piped"
    path.write_bytes(done.stdout)
    assert in_ours(path) == in_ours(io.BytesIO(done.stdout)) == in_perf(path)
    with_message = cli("convert", "-", "--to=folded", input=done.stdout + done.stderr, text=False)
    assert parse_folded(with_message.stdout.decode()) == folded(path)
    assert b"warning" not in with_message.stderr


@pytest.mark.parametrize("codec", [gzip, lzma, compression.zstd()], ids=["gzip", "xz", "zstd"])
def test_whole_file_may_be_compressed(tmp_path, plain, codec):
    (tmp_path / "packed").write_bytes(codec.compress(plain.read_bytes()))
    assert in_ours(tmp_path / "packed") == in_perf(plain)


def test_header_of_a_folder_finds_its_thread_files_or_misses_them(tmp_path, app):
    folder = record(tmp_path / "perf.data", app, ROUNDS, options=["--threads"])
    assert in_ours(folder / "data") == in_perf(folder)
    alone = (folder / "data").rename(tmp_path / "data")
    assert "data.0" in symbolizer.read_profile(alone).warnings[0]


def test_killed_recording_yields_its_samples(tmp_path, app, plain):
    path = tmp_path / "perf.data"
    need_recording()
    command = [need("perf"), *PERF_RECORD, "-g", "-m", "2", "-e", "cpu-clock:u", "-o", path]
    with subprocess.Popen([*command, app, str(1000 * ROUNDS)], start_new_session=True) as perf:
        try:
            while perf.poll() is None and not (path.exists() and path.stat().st_size > 50_000):
                time.sleep(0.01)
        finally:
            os.killpg(perf.pid, signal.SIGKILL)
    assert "did not finish" in symbolizer.read_profile(path).warnings[0]
    # perf reads it once the header gives the size of its data.
    data = bytearray(path.read_bytes())
    data[48:56] = (len(data) - int.from_bytes(data[40:48], "little")).to_bytes(8, "little")
    data[72:104] = bytes(32)
    (tmp_path / "mended").write_bytes(data)
    found, expected = in_ours(path), in_perf(tmp_path / "mended")
    # The event's name was to come with the features.
    assert {s[:5] + s[6:] for s in found} == {s[:5] + s[6:] for s in expected}
    assert leaves(folded(path)).most_common(1)[0][0] == "hot"
