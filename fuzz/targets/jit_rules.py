"""Jitdumps with unwind rules, added to an address space and unwound through."""

import importlib
import struct

import symbolizer
from tests.support.jitdump import JitDump, eh_frame

CODE = 0x10000

# Loaded now, while atheris instruments imports.
importlib.import_module("symbolizer.engine.code_finder")


def seeds(folder):
    for order in "<>":
        dump = JitDump(order=order)
        for number, name in enumerate(("one", "one", "other")):
            dump.rules(eh_frame(11, b"\x44\x0e\x10", order)).load(CODE + 16 * number, 11, name)
        yield dump.move(1, CODE, CODE + 48, 11, time=5).data


def parse(data, folder):
    (folder / "jit.dump").write_bytes(data)
    space = symbolizer.Symbolizer().address_space()
    space.add_jit_map(folder / "jit.dump")
    stack = struct.pack("<8Q", *range(CODE + 5, CODE + 69, 8))
    for offset in range(0, 64, 16):
        space.unwind({"rip": CODE + offset, "rsp": 64, "rbp": 80}, stack)
