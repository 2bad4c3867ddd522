"""Seeds for the short reader of the files that `perf inject --jit` writes."""

from tests.support.jitdump import file_of_one_function


def seeds(folder):
    yield file_of_one_function(folder / "lib.so").read_bytes()
