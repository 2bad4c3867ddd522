"""Stripped Go programs, against the DWARF and symbols that they had before."""

import os
import re

import pytest

import symbolizer
from tests.support.debug_builds import SOURCES, addresses_in, chains_of, overwrite, section_place
from tests.support.oracles import llvm_chains, places
from tests.support.tools import nm_listing, run

# SYMBOLIZER_TEST_GO lists further `go` programs, parted as PATH is.
TOOLCHAINS = ["go", *filter(None, os.environ.get("SYMBOLIZER_TEST_GO", "").split(os.pathsep))]
PIE, EXTERNAL = "-buildmode=pie", "-linkmode=external"
# The flags of the go command and of its linker, and the environment.
BUILDS = {
    "plain": ((), "", {}),
    "pie": ((PIE,), "", {}),
    "386": ((), "", {"GOARCH": "386"}),
    "big-endian": ((), "", {"GOARCH": "s390x"}),
    "cgo": ((), EXTERNAL, {"CGO_ENABLED": "1"}),
    "cgo-pie-lld": ((PIE,), f"{EXTERNAL} -extldflags=-fuse-ld=lld", {"CGO_ENABLED": "1"}),
}


def go_build(go, output, *flags, **environment):
    sources = [SOURCES / "gopher.go", *[SOURCES / "with_c.go"] * ("CGO_ENABLED" in environment)]
    environment = (
        os.environ | {"CGO_ENABLED": "0", "CC": "gcc", "GOTOOLCHAIN": "local"} | environment
    )
    run(go, "build", "-o", output, *flags, *sources, env=environment)
    return output


@pytest.fixture(scope="module", params=TOOLCHAINS)
def go(request):
    return request.param


@pytest.mark.parametrize("name", BUILDS)
def test_stripped_program_keeps_names_lines_and_inlined_calls(go, name, tmp_path):
    flags, linker_flags, environment = BUILDS[name]
    flags = *flags, f"-ldflags=-compressdwarf=false {linker_flags}"
    whole, stripped = go_build(go, tmp_path / "whole", *flags, **environment), tmp_path / "stripped"
    run("llvm-objcopy-19", "--strip-all", whole, stripped)
    module = symbolizer.Symbolizer().module(stripped)
    for function in ("main.trunk", "main.main", "runtime.mallocgc", "runtime.newstack"):
        addresses = addresses_in(whole, function)
        pairs = zip(addresses, llvm_chains(whole, addresses), strict=True)
        addresses, theirs = zip(*[(a, chain) for a, chain in pairs if chain[0][2]], strict=True)
        # DWARF stretches a function's last line over the padding after it.
        ours = [chain for chain in chains_of(stripped, addresses) if chain]
        assert len(ours) > len(theirs) - 32
        assert list(map(places, ours)) == list(map(places, theirs[: len(ours)]))
        assert set(module.lookup(addresses[: len(ours)]).functions) == {function}
    chains = chains_of(stripped, addresses_in(whole, "main.trunk"))
    assert ["main.leaf", "main.branch", "main.trunk"] in [[f[0] for f in chain] for chain in chains]
    if "cgo" in name:
        in_c = addresses_in(whole, "spin_in_c")
        assert set(module.lookup(in_c, lines=True).functions) == {None}
        assert set(symbolizer.Symbolizer().module(whole).lookup(in_c).functions) == {"spin_in_c"}


def test_program_linked_with_s_and_w_is_named(go, tmp_path):
    stripped = go_build(go, tmp_path / "stripped", "-ldflags=-s -w")
    address = addresses_in(go_build(go, tmp_path / "whole"), "main.trunk")[0]
    declared = (SOURCES / "gopher.go").read_text().splitlines().index("func trunk(count int) int {")
    ((frame, *_),) = chains_of(stripped, [address])
    assert frame[:2] == ("main.trunk", str(SOURCES / "gopher.go"))
    assert frame[2] in range(declared + 1, declared + 4)


@pytest.mark.parametrize("linker_flags", ["", "-buildid="])
def test_stripped_plugin_keeps_names_and_lines(go, linker_flags, tmp_path):
    flags = "-buildmode=plugin", f"-ldflags=-compressdwarf=false {linker_flags}"
    whole, stripped = go_build(go, tmp_path / "whole", *flags, CGO_ENABLED="1"), tmp_path / "so"
    run("strip", whole, "-o", stripped)
    start = int(re.search(r"\.trunk [tT] (\w+)", nm_listing(whole))[1], 16)
    addresses = list(range(start, start + 64))
    ours = chains_of(stripped, addresses)
    assert list(map(places, ours)) == list(map(places, llvm_chains(whole, addresses)))
    assert max(map(len, ours)) == 3 and all(chain[-1][0].endswith(".trunk") for chain in ours)


def test_damaged_table_leaves_the_symbols(tmp_path, caplog):
    binary = go_build("go", tmp_path / "gopher", "-ldflags=-w")
    address = addresses_in(binary, "main.trunk")[0]
    overwrite(binary, section_place(binary, ".gopclntab")[0] + 8, b"\xff" * 64)
    assert chains_of(binary, [address]) == [[("main.trunk", None, None)]]
    assert "Go's table of functions is damaged" in caplog.text
