"""ELF headers, symbol tables, PLT stubs and the layout of modules, through the public API."""

import symbolizer
from tests.support.tools import ROOT, compile_c

SOURCE = 'int other(int); int f(int x) { return other(x) + 1; } asm(".text; bare: nop");'
MACHINES = "x86_64", "i386", "aarch64", "armv7", "riscv64", "powerpc64"


def seeds(folder):
    for machine in MACHINES:
        flags = f"--target={machine}-linux-musl", "-fuse-ld=lld", "-nostdlib", "-shared", "-fPIC"
        yield compile_c(
            folder / "lib.so", SOURCE, *flags, "-Wl,--build-id,-soname,l.so", compiler="clang-19"
        ).read_bytes()
    yield compile_c(folder / "module.o", SOURCE, "-c").read_bytes()
    yield from (module.read_bytes() for module in ROOT.glob("tests/recordings/*/spin.ko"))


def parse(data, folder):
    path, addresses = folder / "input", range(0, 0x12000, 0x100)
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    # A cache folder that cannot be made keeps one input's index from serving the next.
    with symbolizer.Symbolizer(cache_dir=path / "none") as opened:
        space = opened.address_space()
        space.add_mapping(0, 0x20000, path)
        list(space.lookup(addresses))
        space.add_module(path, 0x100)
        list(space.lookup(addresses))
        list(opened.module(path).lookup(addresses))
