"""Ten times the input against the input: a ratio of 1 or more means linear growth or better.

A command's start-up, which is its time on a tiny input, is left out on both sides.
"""

import numpy as np
import pytest

import symbolizer
from benchmarks.bench_lookup import addresses_in, functions
from benchmarks.harness import LIBJVM, SYMBOLIZER, Process, best_of, kept
from benchmarks.workloads import jvm_recording, record_jvm
from tests.support.known import DEMO
from tests.support.perf_data import PerfData
from tests.support.tools import compile_c, nm

__all__ = ["functions"]
CODE = 0x7F00_0000_0000
LINEAR = 0.7  # larger tables leave the caches


@pytest.fixture
def grows(compare):
    def run(work, large, small, tiny=None):
        def ten_small():
            for _ in range(10):
                small()

        small()
        tiny = tiny or report(DEMO / "perf.data")
        start_up = best_of(20, tiny) if isinstance(small, Process) else 0
        peer = "a tenth, ten times" + (
            f" ({small.peak_mib:.0f} MiB)" if isinstance(small, Process) else ""
        )
        compare(
            work,
            large,
            peer,
            ten_small,
            reach=LINEAR,
            rounds=3,
            start_up=start_up,
            peer_start_up=10 * start_up,
        )

    return run


def report(path):
    return Process((*SYMBOLIZER, "report", path))


def test_frames(grows):
    large = kept("jvm-long.data", lambda path: record_jvm(path, seconds=300))
    profile = symbolizer.read_profile(large)
    frames = profile.stacks.lengths[profile.samples.stack].sum()
    grows(f"`report`, {frames / 1e6:.0f} million frames", report(large), report(jvm_recording()))


def test_addresses(grows, functions):
    module, addresses = symbolizer.Symbolizer().module(LIBJVM), addresses_in(functions, 10_000_000)
    grows(
        "`lookup`, 10 million addresses",
        lambda: module.lookup(addresses),
        lambda: module.lookup(addresses[:1_000_000]),
    )


def test_symbols(grows):
    def lookup(count):
        def make(path):
            text = ".globl f{0}; .type f{0}, @function; f{0}: .fill {1}; .size f{0}, {1}\n".format
            source = path.with_suffix(".s")
            source.write_text("".join(text(n, 1 + n * 7 % 90) for n in range(count)))
            compile_c(path, source, "-shared", "-nostdlib")
            source.unlink()

        return Process((*SYMBOLIZER, "lookup", "-e", kept(f"symbols-{count}.so", make), "0"))

    grows("`lookup`, a million symbols", lookup(1_000_000), lookup(100_000), tiny=lookup(1))


def test_processes(grows):
    app = DEMO / "app"
    hot = nm(app)["is_prime"][0]

    def recording(count):
        data = PerfData()
        for pid in range(2, count + 2):
            bias = CODE + (pid << 24)
            data.fork(pid, 1).comm(pid, "app", exec=True).mmap(
                pid, bias + 0x1000, 0x1000, app, 0x1000
            )
            for other in range(9):
                data.mmap(pid, bias + (other + 1 << 20), 0x1000, f"/gone/lib{other}.so")
            for offset in range(10):
                data.sample(pid, bias + hot + offset, bias + (1 << 20) + 1)
        return data.write

    large, small = (kept(f"processes-{count}.data", recording(count)) for count in (10_000, 1000))
    grows(
        "`report`, 10,000 processes",
        *(Process((*SYMBOLIZER, "report", path, "--search", app)) for path in (large, small)),
    )


def test_fork_chain(grows):
    def chain(count):
        data = PerfData().mmap(1, CODE, 0x10000, "/gone/sh")
        for pid in range(2, count + 2):
            data.fork(pid, pid - 1)
            for step in range(5):
                data.sample(pid, CODE + (pid * 5 + step) % 0x10000)
        return report(kept(f"forks-{count}.data", data.write))

    grows("`report`, a chain of 10,000 forks", chain(10_000), chain(1000))


def test_jit_symbols(grows):
    def job(count):
        starts = (CODE + 64 * np.random.default_rng(1).permutation(count)).tolist()

        def recording(path):
            data = PerfData().mmap(7, CODE, 64 * count, "//anon")
            for start in starts[::4]:
                data.sample(7, start)
            data.write(path)

        lines = (f"{start:x} 40 Class{start:x}.method()\n" for start in starts)
        names = kept(f"jit-{count}.map", lambda path: path.write_text("".join(lines)))
        return Process(
            (*SYMBOLIZER, "report", kept(f"jit-{count}.data", recording), "--jit-map", f"7={names}")
        )

    grows("`report`, a million JIT symbols", job(1_000_000), job(100_000))
