"""The same inputs as `generated`, as the files that users pass beside a recording."""

from contextlib import suppress

import symbolizer
from fuzz.targets.generated import seeds
from tests.support.perf_data import KERNEL, PerfData

__all__ = ["parse", "seeds"]

RECORDING = PerfData().mmap(-1, 0x1000, 0x100, "[kernel.kallsyms]_text", 0x1000)
RECORDING.mmap(-1, 0x2000, 0x100, "[filter]").mmap(7, 0x1000, 0x2000, "//anon")
RECORDING.sample(7, 0x1008, 0x2009).sample(7, 0x1010, 0x2001, mode=KERNEL)


def parse(data, folder):
    path = folder / "input"
    path.write_bytes(data)
    profile = symbolizer.read_profile(RECORDING.write(folder / "perf.data"))
    for setting in ("kallsyms", "jit_maps", "translations"):
        with suppress(symbolizer.Error):
            symbolizer.Symbolizer(**{setting: path}).symbolize(profile, lines=True).top()
    space = symbolizer.Symbolizer().address_space()
    for add in (space.add_jit_map, space.add_proc_maps):
        with suppress(symbolizer.Error):
            add(path)
    list(space.lookup([0x1008, 0x2009, 0x3000], times=[5, 6, 7], lines=True))
