"""Binaries, for the search for their call frame sections, stubs and trampolines."""

from symbolizer.objects import object_of_bytes
from symbolizer.unwind.rules import FrameSource
from tests.support.tools import run


def seeds(folder):
    source, binary = folder / "small.c", folder / "small.so"
    source.write_text("void other(void); void call(void) { other(); }")
    for target in ("x86_64", "aarch64"):
        for flags in ([], ["-gline-tables-only", "-fno-asynchronous-unwind-tables"]):
            options = f"--target={target}-linux-gnu", "-fuse-ld=lld", "-shared", "-nostdlib"
            run("clang", *options, *flags, source, "-o", binary)
            yield binary.read_bytes()
            run("llvm-objcopy-19", "--strip-sections", binary)
            yield binary.read_bytes()


def parse(data, folder):
    file = object_of_bytes("fuzzed", data)
    FrameSource(file, file).text(file.entry, file.entry + 100)
