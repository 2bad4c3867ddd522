"""Stripped Go programs, against the DWARF and symbols that they had before."""

import os
import re
import struct

import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_SH_TYPE_BASE

import symbolizer
from tests.support.debug_builds import SOURCES, addresses_in, chains_of, overwrite, section_place
from tests.support.oracles import llvm_chains, places
from tests.support.tools import RECENT_GO, nm_listing, run

# SYMBOLIZER_TEST_GO lists further `go` programs, parted as PATH is.
TOOLCHAINS = [
    "go",
    RECENT_GO,
    *filter(None, os.environ.get("SYMBOLIZER_TEST_GO", "").split(os.pathsep)),
]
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


# Each kind of build compiles Go's runtime anew, so the recent Go makes only one.
CASES = [(go, name) for go in TOOLCHAINS for name in BUILDS if go != RECENT_GO or name == "plain"]


@pytest.mark.parametrize(("go", "name"), CASES)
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


@pytest.mark.parametrize("go", [go for go in TOOLCHAINS if go != RECENT_GO])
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


def test_init_whose_inlined_calls_have_no_sites_costs_no_lines(tmp_path, caplog):
    """As in OpenTelemetry's `semconv`. Its tree of calls points at itself."""
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys" / "keys.go").write_text("""package keys
        type Value struct { kind int; number uint64; text string; other any }
        type Key string; type Pair struct { Key Key; Value Value }
        func bits(v int64) uint64 { return uint64(v) }
        func wide(v int64) Value { return Value{kind: 2, number: bits(v)} }
        func value(v int) Value { return wide(int64(v)) }
        func (k Key) pair(v int) Pair { return Pair{Key: k, Value: value(v)} }
        const code = Key("code")
        var A, B, C = code.pair(1), code.pair(2), code.pair(3)""")
    (tmp_path / "go.mod").write_text("module app\ngo 1.21\n")
    (tmp_path / "main.go").write_text("""package main
        import "app/keys"
        func main() { println(keys.A.Key, keys.B.Key, keys.C.Key) }""")
    run(RECENT_GO, "build", "-buildvcs=false", "-ldflags=-w", cwd=tmp_path)
    binary = tmp_path / "app"
    (in_main,) = chains_of(binary, addresses_in(binary, "main.main")[:1])
    assert in_main == [("main.main", str(tmp_path / "main.go"), 3)]
    in_init = chains_of(binary, addresses_in(binary, "app/keys.init"))
    assert len(in_init[0]) > 1 and in_init[0][0][2] in range(4, 8)
    assert in_init[0][-1] == ("app/keys.init", None, None)
    assert "damaged" not in caplog.text


def test_damaged_function_costs_only_itself(go, tmp_path, caplog):
    binary = go_build(go, tmp_path / "gopher", "-ldflags=-w")
    trunk, main = (addresses_in(binary, name)[0] for name in ("main.trunk", "main.main"))
    sound = chains_of(binary, [trunk, main])
    # The header's last word leads to pairs of a function's place in the text and its record's.
    data, table = binary.read_bytes(), section_place(binary, ".gopclntab")[0]
    pairs = table + struct.unpack_from("<Q", data, table + 64)[0]
    text = int(re.search(r"^runtime\.text \w (\w+)", nm_listing(binary), re.MULTILINE)[1], 16)
    overwrite(binary, data.index(struct.pack("<I", trunk - text), pairs) + 4, b"\xff" * 4)
    assert chains_of(binary, [trunk, main]) == [[("main.trunk", None, None)], sound[1]]
    assert sound[1][0][2] and "Go's table of functions is damaged" in caplog.text


@pytest.mark.parametrize("symbols", ["--strip-debug", "--strip-all"])
def test_debug_file_with_only_the_table_gives_lines(go, symbols, tmp_path):
    """Fleet agents upload such files. The names of inlined functions may have been in `.rodata`."""
    whole, debug = go_build(go, tmp_path / "whole"), tmp_path / "debug"
    run("objcopy", symbols, whole, debug)
    with debug.open("rb") as stream:
        elf = ELFFile(stream)
        for number, section in enumerate(elf.iter_sections()):
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section.name != ".gopclntab":
                header = elf["e_shoff"] + number * elf["e_shentsize"]
                overwrite(debug, header + 4, struct.pack("<I", ENUM_SH_TYPE_BASE["SHT_NOBITS"]))
    addresses = addresses_in(whole, "main.trunk")[:-32]
    truth = chains_of(whole, addresses)
    assert max(map(len, truth)) == 3
    for ours, true in zip(chains_of(debug, addresses), truth, strict=True):
        unnamed_callee = [(None, *true[0][1:]), ("main.trunk", None, None)]
        assert ours == true or (len(true) > 1 and ours == unnamed_callee)
