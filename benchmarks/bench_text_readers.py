"""gperftools' profiles, folded stacks and `filter`: bytes a second, and growth with the size.

The stacks are drawn at random from the functions of libjvm, so nearly all of them are distinct.
"""

import io
import os
import time
from functools import cache, partial
from pathlib import Path

import capstone
import numpy as np
import pytest

import symbolizer
from benchmarks.bench_growth import grows
from benchmarks.harness import LIBJVM, kept
from symbolizer.cli.filter import copy_named
from symbolizer.cli.log_names import LogNamer
from symbolizer.native.scan import LogScan
from symbolizer.objects import open_object
from tests.support.gperftools import cpu_profile
from tests.support.tools import build_id_of, debian_debug_file, nm

__all__ = ["grows"]
BYTES_PER_SECOND = 100e6
BIAS, DEPTH, FUNCTIONS = 0x7F00_0000_0000, 24, 10_000
MAP = f"{BIAS:x}-{BIAS + (1 << 25):x} r-xp 00000000 00:00 0 {LIBJVM}\n".encode()


@cache
def functions():
    """Names with link-time return addresses. Other addresses would refute the file in a log."""
    file, found = open_object(LIBJVM), []
    (text,) = file.code_segments
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    for name, (start, size) in nm(debian_debug_file(LIBJVM)).items():
        is_code = 0 <= start - text.address < text.file_size
        if is_code and name.startswith("_ZN") and len(found) < FUNCTIONS:
            code = bytes(file.bytes_at(start, min(size, 256)))
            for address, length, mnemonic, _ in decoder.disasm_lite(code, start):
                if mnemonic == "call":
                    found.append((name, address + length))
                    break
    return found


def stacks(count, frame):
    words = np.array([frame(*function) for function in functions()], object)
    return words[np.random.default_rng(1).integers(len(words), size=(count, DEPTH))].tolist()


def cpu(count):
    records = ([3, *stack] for stack in stacks(count, lambda _, address: BIAS + address))
    return cpu_profile(*records, memory_map=MAP)


def with_addresses(header, record, count):
    rows = stacks(count, lambda _, address: f"{BIAS + address:#x}")
    lines = (record.format(" ".join(stack)) for stack in rows)
    return f"{header}\n{''.join(lines)}MAPPED_LIBRARIES:\n".encode() + MAP


def folded(count):
    return "".join(f"{';'.join(stack)} 3\n" for stack in stacks(count, lambda n, _: n)).encode()


def log(frame, count):
    frame = partial(frame.format, path=LIBJVM, id=build_id_of(LIBJVM))
    rows = stacks(count // 4, lambda _, address: frame(link=address, pc=BIAS + address) + "\n")
    return "".join(f"READ of size 4 in thread T0\n{''.join(stack)}\n" for stack in rows).encode()


PROFILES = {
    "a gperftools CPU profile": cpu,
    "a gperftools heap profile": partial(
        with_addresses, "heap profile: 1: 1 [1: 1] @ heap_v2/524288", "  3: 4096 [  5: 8192] @ {}\n"
    ),
    "a contention profile": partial(with_addresses, "--- contentionz 1 ---", " 5760 2 @ {}\n"),
    "a jemalloc heap dump": partial(
        with_addresses, "heap_v2/524288", "@ {}\n  t*: 3: 4096 [0: 0]\n  t0: 3: 4096 [0: 0]\n"
    ),
    "folded stacks": folded,
}
LOGS = {
    "sanitizer reports": partial(log, "    #1 {pc:#x}  ({path}+{link:#x}) (BuildId: {id})"),
    "glibc's backtraces": partial(log, "{path}(+{link:#x}) [{pc:#x}]"),
    "bpftrace's stacks": partial(log, "{id} {link:#x}"),
}


def written(what, count):
    make = (PROFILES | LOGS)[what]
    name = "".join(filter(str.isalpha, what))
    return kept(f"{name}-{count}", lambda path: path.write_bytes(make(count)))


def at_rate(compare, work, path, ours):
    size = path.stat().st_size
    allowed = partial(time.sleep, size / BYTES_PER_SECOND)
    compare(f"{work}, {size / 1e6:.0f} MB", ours, "100 MB/s", allowed, reach=1, rounds=3)


@pytest.mark.parametrize("what", PROFILES)
def test_reading(compare, what):
    path = written(what, 300_000)
    at_rate(compare, f"read {what}", path, partial(symbolizer.read_profile, path))


@pytest.mark.parametrize("what", PROFILES)
def test_growth_of_reading(grows, what):
    reads = (partial(symbolizer.read_profile, written(what, n)) for n in (300_000, 30_000))
    grows(f"read {what}, 300,000 stacks", *reads)


def filtering(path):
    """All of the command's work, once libjvm's lines are loaded."""
    finder = symbolizer.Symbolizer(search=LIBJVM)

    def work():
        with Path(os.devnull).open("wb") as out:
            copy_named(str(path), LogNamer(finder, lines=True), out)

    copy_named(str(path), LogNamer(finder, lines=True), named := io.BytesIO())
    assert b".cpp:" in named.getbuffer()[:10_000].tobytes(), "the frames got no names"
    return work


@pytest.mark.parametrize("what", LOGS)
def test_scan_of_a_log(compare, what):
    path = written(what, 200_000)
    at_rate(
        compare, f"find the frames of {what}", path, partial(LogScan().frames_in, path.read_bytes())
    )


@pytest.mark.parametrize("what", LOGS)
def test_filter(compare, what):
    path = written(what, 200_000)
    at_rate(compare, f"`filter` {what}", path, filtering(path))


def test_growth_of_filter(grows):
    paths = (written("sanitizer reports", count) for count in (200_000, 20_000))
    grows("`filter`, 1.2 million frames", *map(filtering, paths))
