"""The OTLP reader in each of its forms, and the writers on whatever it accepts."""

import gzip
import io

import symbolizer
from tests.support.known import DEMO
from tests.support.otlp import Otlp, length_prefixed
from tests.support.tools import build_id_of, nm

FORMATS = ("folded", "pprof", "flamegraph", "parquet")


def seeds(folder):
    small = Otlp()
    app = small.mapping(
        "app", 0x1000, 0x2000, 0x1000, gnu=build_id_of(DEMO / "app"), htlhash="ab" * 16
    )
    hot = small.location(app, nm(DEMO / "app")["insert"][0], frame_type="native")
    kernel = small.location(small.mapping("vmlinux"), 0x40, "schedule", "kernel")
    small.resource.resource.attributes.add(key="process.pid", value={"int_value": 7})
    small.sample([kernel, hot], times=[0, 0.5], attributes={"thread.name": "app", "thread.id": 8})
    small.add_profile("alloc_space", "bytes")
    small.sample([small.location(0, 0, "f"), hot], [64, -1], [0.25, 0.75]).sample([], [3], [0])
    yield bytes(small)
    yield length_prefixed(small, gzip.compress(bytes(small)))
    yield small.json() + b"\n" + small.json()


def parse(data, folder):
    # The empty sysroot keeps a mutated path from naming a file of this machine.
    s = symbolizer.Symbolizer(search=DEMO / "app", sysroot=folder)
    result = s.symbolize(io.BytesIO(data))
    result.top(by="process")
    result.write(io.BytesIO(), "otlp", event=[None, *result.events][-(len(data) % 2)])
    symbolizer.merge([result, result]).write(io.BytesIO(), "otlp")
    result.write(io.BytesIO(), FORMATS[len(data) % len(FORMATS)])
