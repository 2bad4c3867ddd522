"""Off-CPU waits, simpleperf's chains, a jitdump's rules and kallsyms: at 100 MB/s, and linearly."""

from functools import partial

import pytest

import symbolizer
from benchmarks.bench_growth import grows
from benchmarks.bench_text_readers import at_rate
from benchmarks.harness import kept
from symbolizer.runtimes.jit import read_jit_file
from symbolizer.runtimes.kallsyms import Kallsyms
from tests.support.jitdump import JitDump, eh_frame
from tests.support.known import KERNEL_TEXT
from tests.support.off_cpu import OffCpuData
from tests.support.simpleperf import SimpleperfData

__all__ = ["grows"]
COUNT, CODE = 200_000, 0x7F00_0000_0000


def stack(number):
    """One of a thousand, 20 frames deep."""
    return [CODE + 64 * (number % 1000 + depth) for depth in range(20)]


def waits(count):
    data = OffCpuData(is_raw=True).comm(7, "app")
    for n in range(count):
        data.wait((7, 7), 1000, stack(n), time=n + 1)
    return bytes(data)


def chains(count):
    data = SimpleperfData()
    for n in range(count):
        data.sample(7, *stack(n)[:2], time=n + 1)
    for n in range(count):
        data.chain(7, n + 1, *stack(n))
    return bytes(data)


def jitdump(count):
    """As from CPython, which gives each function a small trampoline with its own rules."""
    dump, rules = JitDump(), eh_frame(11, b"\x44\x0e\x10")
    dump.data = bytearray(dump.data)
    for n in range(count):
        dump.rules(rules).load(CODE + 64 * n, 11, f"py::function_{n}:/srv/app/module.py")
    return dump.data


def kallsyms(count):
    lines = (f"{KERNEL_TEXT + 64 * n:x} t subsystem_function_{n}\n" for n in range(count))
    return "".join(lines).encode()


FILES = {
    "the waits of `--off-cpu`": (waits, symbolizer.read_profile),
    "simpleperf's call chain records": (chains, symbolizer.read_profile),
    "a jitdump with unwind rules": (jitdump, partial(read_jit_file, lines=False)),
    "kallsyms": (kallsyms, lambda path: Kallsyms(path.read_bytes())),
}


def reading(what, count):
    content, read = FILES[what]
    path = kept(f"{content.__name__}-{count}", lambda path: path.write_bytes(content(count)))
    return path, partial(read, path)


@pytest.mark.parametrize("what", FILES)
def test_speed(compare, what):
    at_rate(compare, f"read {what}", *reading(what, COUNT))


@pytest.mark.parametrize("what", FILES)
def test_growth(grows, what):
    grows(f"read {what}", reading(what, COUNT)[1], reading(what, COUNT // 10)[1])
