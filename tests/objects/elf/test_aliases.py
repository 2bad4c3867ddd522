"""One address with several names: aliases, and functions that were folded into one."""

import pickle
import re

import pytest

import symbolizer
from tests.support.tools import compile_c, need, nm, run

BODY = "int {}(int x) {{ return x * 31 + (x >> 3); }}\n"


def folded_library(folder, names, suffix="c"):
    """Each function has a source file of its own, and lld keeps the code of the first."""
    sources = [folder / f"{name}.{suffix}" for name in names]
    for name, source in zip(names, sources, strict=True):
        source.write_text(BODY.format(name))
    flags = "-g", "-O1", "-shared", "-ffunction-sections", "-fuse-ld=lld", "-Wl,--icf=all"
    run(need("gcc"), *flags, *sources, "-o", folder / "lib.so")
    return folder / "lib.so"


def at(binary, name, **options):
    return symbolizer.Symbolizer().module(binary).lookup([nm(binary)[name][0]], **options)


@pytest.mark.parametrize("order", [["audit", "rendering"], ["rendering", "audit"]])
def test_folded_functions_are_both_shown_and_the_file_is_the_first_ones(tmp_path, order):
    library = folded_library(tmp_path, order)
    assert at(library, "audit").functions == ["audit | rendering"]
    (frame,) = at(library, "audit", lines=True)[0].frames
    assert (frame.function, frame.file) == (" | ".join(order), str(tmp_path / f"{order[0]}.c"))


def test_many_folded_functions_are_cut_short_and_each_finds_them(tmp_path):
    library = folded_library(tmp_path, ["e", "d", "c", "b", "a"], suffix="cpp")
    assert at(library, "_Z1ai").functions == ["a(int) | b(int) | c(int) | ..."]
    assert at(library, "_Z1ai", lines=True).functions == ["e(int) | a(int) | b(int) | c(int) | ..."]
    space = symbolizer.Symbolizer().address_space()
    space.add_module(library, 0x10000)
    result = space.symbolize([[0x10000 + nm(library)["_Z1ai"][0]]])
    for name in ("a(int)", "b", "d", "_Z1ei"):
        assert [row.self for row in result.filter(function=name).top()] == [1]


def test_the_two_constructors_of_cxx_are_one_function(tmp_path):
    (tmp_path / "a.cpp").write_text("struct S { int x; S(); }; S::S() : x(7) {}")
    library = compile_c(tmp_path / "lib.so", tmp_path / "a.cpp", "-shared", compiler="g++")
    assert at(library, "_ZN1SC2Ev").functions == ["S::S()"]


def test_an_old_version_yields_to_the_default_one(tmp_path):
    (tmp_path / "versions").write_text("V1 { global: a; }; V2 { global: current; local: *; };")
    source = '__attribute__((symver("a@V1"))) int current(void) { return 1; }'
    flags = "-shared", f"-Wl,--version-script={tmp_path / 'versions'}"
    for strip in ([], ["-s"]):
        library = compile_c(tmp_path / "lib.so", source, *flags, *strip)
        (address,) = re.findall(r"(\w+) T current", run("nm", "-D", library))
        found = symbolizer.Symbolizer().module(library).lookup([int(address, 16)])
        assert found.functions == ["current"]


def test_glibcs_functions_have_the_names_that_programs_call():
    libc = need(run("gcc", "-print-file-name=libc.so.6").strip())
    listed = {n: int(a, 16) for a, n in re.findall(r"(\w+) \w (\w+)@@", run("nm", "-D", libc))}
    names = [
        "free",
        "calloc",
        "write",
        "open",
        "fork",
        "fopen",
        "printf",
        "puts",
        "strtol",
        "strchr",
        "signal",
        "ldexp",
    ]
    found = symbolizer.Symbolizer().module(libc).lookup([listed[name] for name in names])
    assert found.functions == names


@pytest.mark.parametrize("lines", [False, True])
def test_aliases_are_the_other_names_however_a_location_is_read(tmp_path, lines):
    source = BODY.format("add") + BODY.format("alone").replace("31", "5")
    source += 'int plus(int) __attribute__((weak, alias("add")));'
    library = compile_c(tmp_path / "lib.so", source, "-g", "-shared")
    addresses = [nm(library)[name][0] for name in ("add", "alone")] * 20
    for _ in ("built", "from the cache"):
        found = symbolizer.Symbolizer().module(library).lookup(addresses, lines=lines)
        for locations in (found, list(found), pickle.loads(pickle.dumps(found))):
            assert [locations[0].aliases, locations[1].aliases] == [("plus",), ()]
