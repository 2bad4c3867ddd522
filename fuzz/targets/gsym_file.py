"""Whole GSYM files, ours and LLVM's, through the public API."""

import symbolizer
from tests.support.tools import compile_c, run

SOURCE = "static int twice(int x)\n{ return 2 * x; }\nint f(int *p)\n{ return twice(*p) + 1; }"


def seeds(folder):
    library = compile_c(folder / "lib.so", SOURCE, "-g", "-shared", "-nostdlib")
    symbolizer.Symbolizer().module(library).write_symbols(folder / "ours")
    run("llvm-gsymutil-19", "--convert", library, "-o", folder / "theirs")
    return [(folder / name).read_bytes() for name in ("ours", "theirs")]


def parse(data, folder):
    path, addresses = folder / "input", range(0xFF0, 0x1020)
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    with symbolizer.Symbolizer(cache_dir=path / "none") as opened:
        module = opened.module(path)
        list(module.lookup(addresses, lines=True))
        list(module.lookup(addresses, file_offsets=True))
        module.symbols()
        module.write_symbols(folder / "again")
