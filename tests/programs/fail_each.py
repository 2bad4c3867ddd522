"""Fails each allocation of the C core in turn, in a build linked with fuzz/failing_malloc.c."""

import ctypes
import gc
import io
import itertools
import sys
from pathlib import Path

import symbolizer
from symbolizer.native import _core
from tests.support.jitdump import JitDump
from tests.support.perf_data import PerfData
from tests.support.tools import ROOT, nm

folder, app = Path(sys.argv[1]), ROOT / "examples" / "demo" / "app"
countdown, live = (
    ctypes.c_long.in_dll(ctypes.CDLL(_core.__file__), name)
    for name in ("allocations_until_failure", "live_allocations")
)
hot = nm(app)["is_prime"][0] + 4
dump = (
    JitDump(1)
    .lines(0x9000, [(0, 1, "a.js")])
    .load(0x9000, 8, "jitted")
    .write(folder / "jit-1.dump")
)
data = PerfData().comm(1, "app").load(1, app, 0).mmap(1, 0x9000, 4096, "//anon")
recording = data.sample(1, hot, 0x9001).write(folder / "perf.data")


def job():
    with symbolizer.Symbolizer(search=app, cache_dir=recording / "no cache") as opened:
        text, folded = io.BytesIO(), io.BytesIO()
        opened.symbolize(recording, lines=True).write(text, format="perf-script")
        opened.symbolize(symbolizer.read_profile(io.BytesIO(text.getvalue()))).write(
            folded, format="folded"
        )
        space = opened.address_space()
        space.add_module(app, 0)
        space.add_jit_map(dump)
        return folded.getvalue(), list(space.lookup([hot, 0x9000], lines=True))


right = job()
assert right[0] == b"app;jitted;is_prime 1\n" and right[1][0].frames[0].line, right
gc.collect()
at_rest = live.value
gc.freeze()
for victim in itertools.count(1):
    countdown.value = victim
    try:
        assert job() == right, f"a failure of allocation {victim} changed the result silently"
    except MemoryError:
        assert countdown.value <= 0
    gc.collect()
    assert live.value == at_rest, f"a failure of allocation {victim} leaks"
    if countdown.value > 0:
        break
print(victim - 1)
