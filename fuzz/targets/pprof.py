"""The pprof reader, and the writers on whatever it accepts."""

import gzip
import io

import symbolizer
from symbolizer.formats import pprof
from symbolizer.formats.input import open_input
from tests.support.known import DEMO
from tests.support.pprof import Pprof

FORMATS = ("folded", "callgraph", "callgrind", "flamegraph", "parquet")


def seeds(folder):
    small = Pprof(("alloc_objects", "count"), ("alloc_space", "bytes"), ("wait", "seconds"))
    small.mapping(4, 0x1000, 0x2000, 0, "/nowhere/app", "abcd").function(9, "f", "f.c")
    small.location(1, 4, 0x1100).location(5, 4, 0x1200, (9, 3), (9, 4)).location(2, 0, 7)
    small.sample([1, 5], [1, 64, 0], comm="app", pid=7).sample([2], [2, -1, 5], packed=False)
    yield bytes(small.sample([], [1, 1, 1]))
    small.mapping(6, 1 << 63, 3 << 62, 0, "[kernel.kallsyms]_text").location(3, 6, (1 << 63) + 9)
    small.function(8, "g<int>()", system_name="_Z1gIiEvv").location(4, 4, 0x1300, (8, 1), (9, 2))
    yield bytes(small.sample([3, 4, 1], [1, 8, 0]).dropping("g|h.*", "hot"))
    result = symbolizer.Symbolizer(search=DEMO).symbolize(DEMO / "perf.data")
    result.filter(time=(0, 0.01)).write(folder / "demo.pb.gz")
    yield gzip.decompress((folder / "demo.pb.gz").read_bytes())


def parse(data, folder):
    profile = pprof.read(open_input(io.BytesIO(data), len))
    # The empty sysroot keeps a mutated path from naming a file of this machine.
    result = symbolizer.Symbolizer(sysroot=folder).symbolize(profile)
    result.top(by="process")
    result.write(io.BytesIO(), "pprof", event=[None, *result.events][-(len(data) % 2)])
    result.write(io.BytesIO(), FORMATS[len(data) % len(FORMATS)])
    if len(result) < 1000:
        result.write(io.BytesIO(), "perf-script")
