"""The library inside other profilers: rows, changes, and agents that run for long."""

import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import symbolizer
from benchmarks.harness import LIBJVM, Process, drain
from symbolizer.objects import open_object
from tests.support.tools import ROOT

ROWS, LIBRARIES, CHANGES, JIT = 10_000_000, 300, 200_000, 0x7000_0000_0000


def libraries():
    """The first system libraries with a build-id, each with its functions' starts and sizes."""
    found = {}
    for path in sorted(Path("/usr/lib/x86_64-linux-gnu").glob("lib*.so.*")):
        if len(found) < LIBRARIES and not path.is_symlink():
            file = open_object(path)
            tables = [table.take(np.flatnonzero(table.size)) for table in file.functions()]
            if file.build_id and tables and len(tables[0].start):
                starts, rows = np.unique(tables[0].start, return_index=True)
                found[file.build_id.hex()] = starts, tables[0].size[rows]
    return found


def test_one_row(compare):
    s = symbolizer.Symbolizer(search=LIBJVM)
    module = s.module(LIBJVM)
    build_id, address = module.build_id, int(module.binary.file.functions()[0].start.max())
    assert s.lookup([build_id], [address]).statuses == ["ok"]
    calls = range(10_000)
    compare(
        "one row through `s.lookup`, each",
        lambda: drain(s.lookup([build_id], [address]) for _ in calls),
        "one `Module.lookup`",
        lambda: drain(module.lookup([address]) for _ in calls),
        reach=0.2, rounds=10, per=len(calls),
    )  # fmt: skip


def test_rows(compare):
    functions, random = libraries(), np.random.default_rng(1)
    codes, addresses = random.integers(len(functions), size=ROWS), np.empty(ROWS, np.uint64)
    table = pd.DataFrame({"build_id": pd.Categorical.from_codes(codes, list(functions))})
    for build_id, rows in table.groupby("build_id", observed=True).indices.items():
        starts, sizes = functions[build_id]
        picks = random.integers(len(starts), size=len(rows))
        addresses[rows] = starts[picks] + (random.random(len(rows)) * sizes[picks]).astype(
            np.uint64
        )
    table["address"] = addresses
    s = symbolizer.Symbolizer(search="/usr/lib/x86_64-linux-gnu")
    assert set(s.lookup(table["build_id"], table["address"]).statuses) == {"ok"}

    def by_pandas():
        ids = np.empty(ROWS, np.int64)
        for build_id, rows in table.groupby("build_id", observed=True).indices.items():
            ids[rows] = np.searchsorted(functions[build_id][0], addresses[rows], side="right")

    compare(
        f"10 million rows over {len(functions)} libraries to `.ids`, each",
        lambda: s.lookup(table["build_id"], table["address"]).ids,
        "pandas `groupby` with `searchsorted`",
        by_pandas,
        reach=5, rounds=10, per=ROWS,
    )  # fmt: skip


@pytest.mark.parametrize("change", ["add_jit_symbol", "add_mapping"])
def test_change_and_lookup(compare, change):
    s, clock, times = symbolizer.Symbolizer(), count(1), 5000
    module, space = s.module(LIBJVM), s.address_space()
    (text,) = open_object(LIBJVM).code_segments
    inside = text.file_size // 2

    def step():
        time = next(clock)
        start = JIT + (time % 50_000 << 25)
        if change == "add_mapping":
            space.add_mapping(start, start + text.file_size, LIBJVM, text.offset, time=time)
        else:
            space.add_jit_symbol(start + inside, 64, f"method{time}", time=time)
        return space.lookup([start + inside], times=time)

    for _ in range(CHANGES):
        found = step()
    assert found[0].function
    compare(
        f"one `{change}` and one lookup, after 200,000 timed changes",
        lambda: [step().ids for _ in range(times)],
        "one lookup in a module",
        lambda: [module.lookup([text.address + inside]).ids for _ in range(times)],
        reach=0.1, rounds=10, per=times,
    )  # fmt: skip


def agent(changes, processes):
    """JIT code and libraries come and go in one space, and processes beside it."""
    s = symbolizer.Symbolizer()
    space, (text,) = s.address_space(), open_object(LIBJVM).code_segments
    for time in range(1, changes // 2):
        start = JIT + (time << 25)
        if time % 10:
            space.add_jit_symbol(start, 64, f"method{time}", time=time)
        else:
            space.add_mapping(start, start + text.file_size, LIBJVM, text.offset, time=time)
        space.remove(start - (1000 << 25), start - (999 << 25), time=time)
        if time % 1000 == 0:
            assert space.lookup([start + text.file_size // 2]).statuses == ["ok"]
            space.forget(before=time - 1000)
    for _ in range(processes):
        with subprocess.Popen(
            ["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        ) as cat:
            cat.stdin.write(b".")
            cat.stdout.read(1)
            child, maps = s.address_space(), Path(f"/proc/{cat.pid}/maps")
            child.add_proc_maps(maps)
            code = [
                int(line[:12], 16) for line in maps.read_text().splitlines() if " r-xp " in line
            ]
        assert set(child.lookup(code).statuses) <= {"ok", "no-symbols"}
    print(len(list(Path("/proc/self/fd").iterdir())))


def test_agent(compare):
    def command(share):
        call = f"agent({10**6 // share}, {5000 // share})"
        return sys.executable, "-c", f"from benchmarks.bench_embedding import agent; {call}"

    small, large = (Process(command(share), env={"PYTHONPATH": str(ROOT)}) for share in (10, 1))
    small()
    descriptors = [
        subprocess.check_output(command(share), cwd=ROOT, text=True).strip() for share in (10, 1)
    ]
    compare(
        f"a million changes with `forget`, and 5,000 processes ({descriptors[1]} descriptors)",
        large,
        f"a tenth of that ({small.peak_mib:.0f} MiB, {descriptors[0]} descriptors)",
        small,
        reach=0.09, rounds=1, most_mib=round(1.1 * small.peak_mib),
    )  # fmt: skip
