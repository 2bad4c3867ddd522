"""The logs of DynamoRIO and QEMU: each read at 100 MB/s, and in linear time."""

import time
from functools import partial

import pytest

from benchmarks.bench_growth import grows
from benchmarks.harness import kept
from symbolizer.runtimes import dynamorio, qemu
from symbolizer.runtimes.jit import read_jit_file
from tests.support.code_caches import TRACES, pc_samples, trace

__all__ = ["grows"]
BYTES_PER_SECOND = 100e6
CACHE, GUEST = 0x7F00_0000_0000, 0x7F80_0000_0000


def traces(count):
    kinds = [(blocks, [code for code, _ in body]) for blocks, body in TRACES.values()]
    return "".join(trace(CACHE + 256 * n, *kinds[n % len(kinds)], n)[0] for n in range(count // 25))


def one_long_trace(count):
    code = [f"48 83 c0 {n % 200:02x}" if n % 9 else "75 f0" for n in range(count // 2)]
    return trace(CACHE, [(GUEST, code)], code)[0]


def samples(count):
    return pc_samples(*((CACHE + 64 * n, "fragment", GUEST + 32 * n, 8) for n in range(count)))


def guest_lines(count):
    return "".join(f"{CACHE + 16 * n:x} 10 guest-{GUEST + 4 * n:#x}\n" for n in range(count))


def read_dynamorio(path):
    dynamorio.merged([dynamorio.read_log(path).ranges])


def read_qemu(path):
    code = read_jit_file(path, lines=False)
    assert qemu.split(code, None, 0, None)


LOGS = {
    "DynamoRIO's traces": (traces, read_dynamorio),
    "one trace of DynamoRIO": (one_long_trace, read_dynamorio),
    "`-prof_pcs` samples": (samples, read_dynamorio),
    "QEMU's perf map": (guest_lines, read_qemu),
}


def reading(log, lines):
    text_of, read = LOGS[log]
    path = kept(f"{text_of.__name__}-{lines}.txt", lambda path: path.write_text(text_of(lines)))
    return partial(read, path), path.stat().st_size


@pytest.mark.parametrize("log", LOGS)
def test_speed(compare, log):
    ours, size = reading(log, 1_000_000)
    allowed = partial(time.sleep, size / BYTES_PER_SECOND)
    compare(f"read {log}, {size / 1e6:.0f} MB", ours, "100 MB/s", allowed, reach=1)


@pytest.mark.parametrize("log", LOGS)
def test_growth(grows, log):
    grows(f"read {log}, a million lines", reading(log, 1_000_000)[0], reading(log, 100_000)[0])
