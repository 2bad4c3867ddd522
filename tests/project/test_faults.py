"""Mutated input and failed allocations, for every target in `fuzz/`. `make fuzz` goes further."""

import contextlib
import os
import random
import sys

import pytest

import symbolizer
from fuzz import run as fuzzing
from tests.support.tools import PROGRAMS, ROOT, lacking, run

WRAP = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free"
FAILING_MALLOC = ROOT / "fuzz" / "failing_malloc.c"
C_TARGETS = [name for name in fuzzing.names() if fuzzing.has_harness(name)]
PYTHON_TARGETS = [name for name in fuzzing.names() if name not in C_TARGETS]
EXTREMES = b"\0" * 8, b"\xff" * 8, b"\xff" * 7 + b"\x7f", b"\0\0\0\x80", b"\1", b"\n"


def mutated(seed, chance):
    data = bytearray(seed)
    for _ in range(chance.choice((1, 1, 2, 8))):
        at, kind = chance.randrange(len(data) + 1), chance.randrange(8)
        if kind == 0:
            del data[at : chance.choice((at + 1, at + 16, len(data)))]
        else:
            patch = chance.choice(EXTREMES) if kind < 4 else chance.randbytes(1)
            data[at : at + len(patch)] = patch
    return bytes(data)


@pytest.mark.parametrize("name", PYTHON_TARGETS)
def test_mutated_input_raises_nothing_but_our_errors(tmp_path, name):
    target, chance = fuzzing.target(name), random.Random(name)
    seeds, accepted = list(target.seeds(tmp_path)), 0
    for _ in range(150):
        with contextlib.suppress(symbolizer.Error):
            target.parse(mutated(chance.choice(seeds), chance), tmp_path)
            accepted += 1
    assert accepted, "every input was refused, so the parser's depths were not reached"


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    """The C core as objects, with sanitizers and coverage."""
    folder = tmp_path_factory.mktemp("core")
    if not os.path.isdir(run("clang-19", "--print-resource-dir").strip() + "/lib"):  # noqa: PTH112
        lacking("clang's sanitizer libraries")
    sources = (ROOT / "src").rglob("*.c")
    run(
        "clang-19",
        *fuzzing.SANITIZERS,
        "-fsanitize=fuzzer-no-link",
        "-I",
        ROOT / "src",
        "-c",
        *sources,
        cwd=folder,
    )
    return list(folder.glob("*.o"))


@pytest.mark.toolchain
@pytest.mark.parametrize("name", C_TARGETS)
def test_c_survives_mutations_and_each_failed_allocation_without_a_leak(tmp_path, core, name):
    seeds = fuzzing.write_seeds(name, tmp_path / "seeds")
    build = (
        "clang-19",
        *fuzzing.SANITIZERS,
        "-I",
        ROOT / "src",
        fuzzing.TARGETS / f"{name}.c",
        *core,
    )
    run(*build, ROOT / "fuzz" / "fail_each.c", FAILING_MALLOC, WRAP, "-o", tmp_path / "fail")
    assert run(tmp_path / "fail", *seeds.iterdir()).strip().isdigit()
    run(*build, "-fsanitize=fuzzer", "-o", tmp_path / "fuzz")
    run(tmp_path / "fuzz", "-seed=1", "-runs=5000", "-timeout=20", seeds, cwd=tmp_path)


@pytest.mark.toolchain
def test_each_failed_allocation_is_a_memory_error_and_leaks_nothing(tmp_path):
    run("cc", "-fPIC", "-c", FAILING_MALLOC, "-o", tmp_path / "failing.o")
    flags = {"SYMBOLIZER_CFLAGS": "-O0", "SYMBOLIZER_LDFLAGS": f"{WRAP} {tmp_path / 'failing.o'}"}
    build = (
        "setup.py",
        "-q",
        "build",
        "--build-base",
        tmp_path / "build",
        "--build-lib",
        tmp_path / "lib",
    )
    run(sys.executable, *build, cwd=ROOT, env=os.environ | flags)
    paths = {"PYTHONPATH": f"{tmp_path / 'lib'}{os.pathsep}{ROOT}"}
    failures = run(sys.executable, PROGRAMS / "fail_each.py", tmp_path, env=os.environ | paths)
    assert int(failures) > 100
