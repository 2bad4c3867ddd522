"""Whatever Python reads on the way to lines: links, packages, relocations and Go's header."""

import shutil

import numpy as np

import symbolizer
from fuzz.targets.pclntab import table
from tests.support.debug_builds import SOURCES, add_mini_debug_info, build, copy, split_off
from tests.support.tools import run

SMALL = "-Wl,-z,noseparate-code", "-Wl,-z,norelro"
SEPARATOR = b"\n=companion=\n"
ADDRESSES = np.arange(0, 0x2000, 16, dtype=np.uint64)


def seeds(folder):
    """A binary, and perhaps one file that it may find beside itself."""
    binary = build(folder, *SMALL, "-gz")
    debug = split_off(binary, folder / "companion", link=True)
    yield binary.read_bytes() + SEPARATOR + debug.read_bytes()
    for options in ((), ("--dwarf-5",)):
        binary = build(folder, *SMALL)
        run("dwz", "-m", debug, "--relative", *options, binary, copy(binary, folder / "sibling"))
        yield binary.read_bytes() + SEPARATOR + debug.read_bytes()
    binary = build(folder, *SMALL, "-gdwarf-4", "-gsplit-dwarf")
    run("dwp", "-o", debug, "plain.dwo", "shapes.dwo", cwd=folder)
    yield binary.read_bytes() + SEPARATOR + debug.read_bytes()
    add_mini_debug_info(binary)
    debug.write_bytes(table(18))
    run("objcopy", f"--add-section=.gopclntab={debug}", binary)
    yield binary.read_bytes()
    run("gcc", "-O2", "-g", "-c", SOURCES / "plain.c", "-o", debug)
    yield debug.read_bytes()


def parse(data, folder):
    binary, _, companion = data.partition(SEPARATOR)
    for name, content in (("app", binary), ("companion", companion), ("app.dwp", companion)):
        (folder / name).write_bytes(content)
    shutil.rmtree(folder / "cache", ignore_errors=True)
    for _ in ("built", "from the index"):
        with symbolizer.Symbolizer(cache_dir=folder / "cache") as instance:
            list(instance.module(folder / "app").lookup(ADDRESSES, lines=True))
