"""The files that users pass beside a recording."""

from contextlib import suppress

import symbolizer
from fuzz.targets import generated, translators
from tests.support.known import DEMO
from tests.support.perf_data import KERNEL, PerfData

RECORDING = PerfData().mmap(-1, 0x1000, 0x100, "[kernel.kallsyms]_text", 0x1000)
RECORDING.mmap(-1, 0x2000, 0x100, "[filter]").mmap(7, 0x1000, 0x2000, "//anon")
RECORDING.sample(7, 0x1008, 0x2009).sample(7, 0x1010, 0x2001, mode=KERNEL)
RECORDING.load(7, DEMO / "app", 0x400000).sample(7, 0x1018, tid=8)


def seeds(folder):
    yield from generated.seeds(folder)
    yield from translators.seeds(folder)
    yield b"1000 8 tcg-prologue-buffer\n1008 8 guest-0x1170\n1010 10 f+0x4\n1008 20 guest-0x5170\n"


def parse(data, folder):
    path = folder / "input"
    path.write_bytes(data)
    profile = symbolizer.read_profile(RECORDING.write(folder / "perf.data"))
    for setting in ("kallsyms", "jit_maps", "translations"):
        with suppress(symbolizer.Error):
            named = symbolizer.Symbolizer(origins=DEMO / "app", **{setting: path})
            named.symbolize(profile, lines=True).diagnose()
    space = symbolizer.Symbolizer().address_space()
    for add in (space.add_jit_map, space.add_proc_maps):
        with suppress(symbolizer.Error):
            add(path)
    list(space.lookup([0x1008, 0x2009, 0x3000], times=[5, 6, 7], lines=True))
