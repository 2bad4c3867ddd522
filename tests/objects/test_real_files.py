"""Debian's own debug files, and programs in other languages, against llvm-symbolizer."""

from dataclasses import astuple

import pytest

import symbolizer
from benchmarks.harness import LIBJVM
from tests.support.debug_builds import SOURCES
from tests.support.oracles import disagreements, llvm_chains, misnamed, our_chains, random_addresses
from tests.support.tools import debian_debug_file, need, nm, run

LIBC = "/lib/x86_64-linux-gnu/libc.so.6"


def assert_agreement(binary, count=20_000, debug_file=None):
    addresses = sorted(random_addresses(binary, count))
    theirs = llvm_chains(binary, addresses)
    with_lines = sum(bool(chain[0][2]) for chain in theirs)
    module = symbolizer.Symbolizer().module(binary)
    ours = our_chains(module, addresses)
    differing = disagreements(addresses, ours, theirs)
    assert with_lines > count / 2
    assert len(differing) <= with_lines / 1000, differing[:3]
    assert misnamed(debug_file or binary, ours, theirs) == set()
    found = module.lookup(addresses, lines=True)
    distinct = {(location.start, *map(astuple, location.frames)) for location in found}
    assert len(set(found.ids.tolist())) == len(distinct)


@pytest.mark.parametrize("binary", [LIBC, LIBJVM], ids=["libc", "libjvm"])
def test_packaged_debug_file_agrees(binary):
    assert_agreement(binary, 2_000, debian_debug_file(binary))


@pytest.mark.parametrize(
    "binary", ["/usr/bin/python3.11d", "/usr/lib/x86_64-linux-gnu/debug/libstdc++.so.6"]
)
def test_debug_build_agrees(binary):
    assert_agreement(need(binary))


def test_rust_program_agrees(tmp_path):
    run("rustc", "-O", "-g", SOURCES / "words.rs", "-o", tmp_path / "words")
    assert_agreement(tmp_path / "words")


def test_go_program_agrees(tmp_path):
    run("go", "build", "-o", tmp_path / "gopher", SOURCES / "gopher.go")
    assert_agreement(tmp_path / "gopher")


def test_comparison_notices_a_wrong_name(reference):
    theirs = llvm_chains(reference.binary, reference.addresses)
    wrong = {"middle": "innermost", "hidden": "checksum"}
    ours = [[(wrong.get(name, name), *place) for name, *place in c] for c in reference.chains]
    assert misnamed(reference.binary, ours, theirs) == {(b, a) for a, b in wrong.items()}


def test_internal_functions_of_libc_are_named_with_no_flag():
    address, _ = nm(debian_debug_file(LIBC))["_int_malloc"]
    assert symbolizer.Symbolizer().module(LIBC).lookup([address]).functions == ["_int_malloc"]
