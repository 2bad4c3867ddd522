"""Seeds for the short reader of the files that `perf inject --jit` writes."""

from symbolizer.native.symbols import only_functions
from tests.support.tools import compile_c, run

ID = b"twenty bytes of id.."


def seeds(folder):
    flags = (
        "-shared",
        "-nostdlib",
        "-fno-asynchronous-unwind-tables",
        f"-Wl,--build-id=0x{ID.hex()},-N",
    )
    library = compile_c(folder / "lib.so", "void only(void) {}", *flags)
    run("strip", "--keep-symbol=only", library)
    assert next(only_functions([library], [ID])).raw_name == "only"
    yield library.read_bytes()
