"""Describe the C extension to cffi: all C under `src/`, and the marked part of every header."""

import os
import re
from graphlib import TopologicalSorter
from pathlib import Path

from cffi import FFI

SOURCE = Path("src")
HEADERS = {
    path.relative_to(SOURCE).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted(SOURCE.rglob("*.h"))
}
INCLUDES = {name: re.findall(r'#include "(.+)"', text) for name, text in HEADERS.items()}
DECLARATIONS = {
    name: marked[1]
    for name in TopologicalSorter(INCLUDES).static_order()
    if (marked := re.search(r"/\* cffi: begin \*/(.*)/\* cffi: end \*/", HEADERS[name], re.DOTALL))
}

builder = FFI()
builder.cdef("".join(DECLARATIONS.values()))
builder.set_source(
    "symbolizer.native._core",
    "".join(f'#include "{name}"\n' for name in DECLARATIONS),
    sources=[str(path) for path in sorted(SOURCE.rglob("*.c"))],
    depends=[str(SOURCE / name) for name in HEADERS],
    include_dirs=[str(SOURCE)],
    extra_compile_args=[
        *("-std=gnu11", "-O2", "-Wall", "-Wextra", "-pthread", "-fvisibility=hidden"),
        *os.environ.get("SYMBOLIZER_CFLAGS", "").split(),
    ],
    extra_link_args=["-pthread", *os.environ.get("SYMBOLIZER_LDFLAGS", "").split()],
)
