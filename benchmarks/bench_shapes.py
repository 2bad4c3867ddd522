"""`report` on work of other shapes than one large input: short runs, and many small things."""

import os
import random
import shutil
import sys

import pytest

from benchmarks.harness import SYMBOLIZER, Process, kept
from tests.support.perf_data import PerfData
from tests.support.tools import ROOT, need, record, run

DEMO = ROOT / "examples" / "demo"
METHODS = """
for (let i = 0; i < 3000; i++) {
  const loop = `let s = 0; for (let k = 0; k < n; k++) s += k ^ ${i}; return s`;
  new Function("n", `return (function f${i}(n) { ${loop} })(n)`)(60000);
}
"""


def report(*arguments, **options):
    return Process((*SYMBOLIZER, "report", *arguments), **options)


def test_tiny_recording(compare):
    ours = report(DEMO / "perf.data", "--search", DEMO)
    peer = Process((sys.executable, "-c", "import numpy"))
    work, peer_name = "`report` of the demo", '`python -c "import numpy"`'
    compare(work, ours, peer_name, peer, reach=0.59, rounds=30)


@pytest.fixture(scope="module")
def injected():
    """The recording names its files by their paths, so they are made where they stay."""

    def make(part):
        (folder := part.with_name("node-files")).mkdir(exist_ok=True)
        node = need("node"), "--perf-prof", "--interpreted-frames-native-stack", "-e", METHODS
        options = "-k", "mono", "-F", "4000", "-g"
        raw = record(folder / "raw.data", *node, options=options, event="cpu-clock", cwd=folder)
        ids = "--buildid-dir", folder / "ids"
        run("perf", *ids, "inject", "--jit", "-i", raw, "-o", part, cwd=folder)

    return kept("node-injected.data", make)


@pytest.mark.parametrize("options", [("--children",), ("--no-children", "-g", "none")])
def test_many_small_binaries(compare, injected, options):
    peer = Process(("perf", "report", "--stdio", "-i", injected, *options))
    work = "`report`, Node after `perf inject --jit`"
    compare(work, report(injected), f"`perf report {options[0]}`", peer, reach=1)


def test_lines_of_many_small_binaries(compare, injected):
    work, ours = "the same with `--lines`", report(injected, "--lines")
    compare(work, ours, "our own report without", report(injected), reach=0.2, rounds=3)


def test_full_cache(compare, injected, tmp_path):
    (index := tmp_path / "full" / "index").mkdir(parents=True)
    for _ in range(9000):
        (index / f"{os.urandom(20).hex()}-{os.urandom(16).hex()}.index").write_text("x")
    # With any `--map`, each file goes through the module table, and so gets an index.
    options = injected, "--lines", "--map", f"/unsampled={DEMO / 'app'}"
    ours, peer = report(*options, cache=index.parent), report(*options)
    work = "the same with an index for each file, and 9,000 entries in the cache"
    compare(work, ours, "an empty cache", peer, reach=0.95, rounds=1)


def test_missing_modules_and_searched_binaries(compare):
    def make_pool(folder):
        folder.mkdir()
        for number in range(4000):
            shutil.copy(DEMO / "app", folder / f"binary{number}")

    def recording(count):
        data, chance, start = PerfData(), random.Random(1), 0x5555_5555_5000
        for pid in range(2, count + 2):
            data.mmap(pid, start, 4096, f"/gone/{pid}/conftest", 4096, inode=pid)
            for _ in range(10):
                data.sample(pid, *(start + 0x100 + chance.randrange(0x300) for _ in range(3)))
        return kept(f"missing-{count}.data", data.write)

    pool = kept("pool-4000", make_pool)
    searched_once, not_searched = report(recording(1), "--search", pool), report(recording(50))
    compare(
        "`report`, 50 missing modules without ids, and 4,000 searched binaries",
        report(recording(50), "--search", pool),
        "one module with the search, plus 50 without",
        lambda: (searched_once(), not_searched()),
        reach=1, rounds=3,
    )  # fmt: skip
