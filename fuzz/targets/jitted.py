"""The short reader of the files that `perf inject --jit` writes."""

from pathlib import Path

from symbolizer.model.content import InMemory
from symbolizer.objects.elf import ElfFile, JittedFile
from tests.support.tools import compile_c, run


def seeds(folder):
    (folder / "script").write_text(
        "PHDRS { code PT_LOAD; } SECTIONS { .text : { *(.text*) } :code }"
    )
    flags = "-shared", "-nostdlib", "-fno-asynchronous-unwind-tables", "-Wl,--build-id,-N"
    library = compile_c(folder / "lib.so", "void only(void) {}", *flags, "-T", folder / "script")
    run("strip", "--keep-symbol=only", library)
    data = library.read_bytes()
    (general,) = ElfFile.parse(library, InMemory(data)).functions()[-1:]
    function = JittedFile.parse(library, InMemory(data)).function
    assert function[:3] == (b"only", general.start[0], general.size[0])
    yield data


def parse(data, folder):
    JittedFile.parse(Path("fuzzed"), InMemory(data))
