"""A library with as much DWARF as a browser: one large unit, linked many times."""

import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tests.support.tools import run

DEBUG_INFO_SIZE = 3 << 30
TYPES, MEMBERS, FUNCTIONS = 2000, 50, 200

_INLINED = """
static inline int leaf(int x) { return x * sink + 3; }
static inline int middle(int x) {
    sink = leaf(x + 1);
    return leaf(sink ^ x);
}
"""


def _source():
    members = " ".join(f"int m{number};" for number in range(MEMBERS))
    yield "static volatile int sink;"
    yield _INLINED
    for number in range(TYPES):
        yield f"struct type{number} {{ {members} }};"
    for number in range(FUNCTIONS):
        yield f"__attribute__((used)) static int function{number}(struct type{number} *p) {{"
        yield f"    p->m1 = middle(p->m2 + {number});"
        yield "    return middle(p->m3) + leaf(p->m4);"
        yield "}"


def link_huge_library(path):
    with tempfile.TemporaryDirectory() as scratch:
        source, unit = Path(scratch, "unit.c"), Path(scratch, "unit.o")
        source.write_text("\n".join(_source()))
        flags = "-c", "-g", "-O2", "-fPIC", "-fno-eliminate-unused-debug-types"
        run("gcc", *flags, source, "-o", unit)
        with unit.open("rb") as stream:
            unit_size = ELFFile(stream).get_section_by_name(".debug_info")["sh_size"]
        copies = [unit] * (DEBUG_INFO_SIZE // unit_size + 1)
        run("ld.lld-19", "-shared", "--build-id", *copies, "-o", path)
