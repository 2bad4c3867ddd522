"""Every instruction of one program, built in many ways, against llvm-symbolizer and pyelftools."""

from itertools import pairwise
from pathlib import PurePosixPath

import pytest
from elftools.elf.elffile import ELFFile

import symbolizer
from tests.support.debug_builds import (
    FREESTANDING,
    SOURCES,
    addresses_in,
    build,
    chains_of,
    marked_line,
)
from tests.support.oracles import (
    disagreements,
    instruction_addresses,
    is_same_function,
    llvm_chains,
    our_chains,
)
from tests.support.tools import compile_c, nm, run

GCC, CLANG = "gcc", "clang-19"
COLLECTED = ("-ffunction-sections", "-Wl,--gc-sections")
ADDRX_OFFSET = ("-gdwarf-5", "-mllvm", "-minimize-addr-in-v5=Form")
BUILDS = {
    "gcc": (GCC,),
    **{f"{cc}-dwarf{v}": (cc, f"-gdwarf-{v}") for cc in (GCC, CLANG) for v in (2, 3, 4, 5)},
    **{f"{cc}-dwarf64": (cc, "-gdwarf-5", "-gdwarf64") for cc in (GCC, CLANG)},
    "gcc-dwarf4-64": (GCC, "-gdwarf-4", "-gdwarf64"),
    "gcc-strict-dwarf2": (GCC, "-gdwarf-2", "-gstrict-dwarf"),
    "gcc-O0": (GCC, "-O0", "-no-pie"),
    "gcc-type-units": (GCC, "-fdebug-types-section"),
    "gcc-lto": (GCC, "-flto"),
    "clang-lto": (CLANG, "-flto", "-fuse-ld=lld"),
    "clang-thin-lto": (CLANG, "-flto=thin", "-fuse-ld=lld"),
    "clang-line-tables-only": (CLANG, "-gline-tables-only"),
    "clang-block-sections": (CLANG, "-fbasic-block-sections=all", "-fuse-ld=lld"),
    "clang-addrx-offset": (CLANG, *ADDRX_OFFSET),
    "clang-addrx-offset-dwo": (CLANG, *ADDRX_OFFSET, "-gsplit-dwarf"),
    "gcc-collected": (GCC, "-no-pie", *COLLECTED),
    "clang-collected": (CLANG, "-no-pie", "-fuse-ld=lld", *COLLECTED),
    "gcc-zlib": (GCC, "-gz=zlib"),
    "gcc-zdebug": (GCC, "-gz=zlib-gnu"),
    "gcc-zstd": (GCC, "-Wl,--compress-debug-sections=zstd"),
    **{
        f"{cc}-dwo{v}": (cc, f"-gdwarf-{v}", "-gsplit-dwarf") for cc in (GCC, CLANG) for v in (4, 5)
    },
    "gcc-i386": (GCC, "-m32", *FREESTANDING),
    **{
        f"clang-{target}-dwarf{v}": (
            CLANG,
            f"--target={target}-linux-gnu",
            f"-gdwarf-{v}",
            *FREESTANDING,
        )
        for target, v in (("i386", 4), ("aarch64", 5), ("aarch64_be", 5), ("powerpc", 4))
    },
    "clang-powerpc-dwo-zlib": (
        CLANG,
        "--target=powerpc-linux-gnu",
        "-gsplit-dwarf",
        "-gz",
        *FREESTANDING,
    ),
}
# llvm-symbolizer cannot read these, so it is asked about the same code in another packaging.
SAME_CODE = {"gcc-zdebug": "gcc", "gcc-dwo4": "gcc-dwarf4", "gcc-dwo5": "gcc-dwarf5"}


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("matrix")

    def get(name):
        compiler, *flags = BUILDS[name]
        known = root / name / "app"
        return known if known.exists() else build(root / name, *flags, compiler=compiler)

    return get


@pytest.mark.parametrize("name", BUILDS)
def test_every_instruction_agrees_with_llvm_symbolizer(built, name):
    addresses = instruction_addresses(built(name))
    module = symbolizer.Symbolizer().module(built(name))
    ours, theirs = (
        our_chains(module, addresses),
        llvm_chains(built(SAME_CODE.get(name, name)), addresses),
    )
    # Strict DWARF 2 has no call sites, and llvm-symbolizer loses some calls in its cold parts.
    depth = 1 if name == "gcc-strict-dwarf2" else None
    assert disagreements(addresses, *([c[:depth] for c in side] for side in (ours, theirs))) == []
    assert module.binary.problems() == []
    assert max(map(len, ours)) >= 3
    for mine, expected in zip(ours, theirs, strict=True):
        assert bool(mine and mine[0][2]) == bool(expected[0][2])
        for (inlined, *_), (short, *_) in zip(mine[:-1], expected[:-1], strict=False):
            assert is_same_function(inlined, short)
    assert module.lookup(addresses, lines=True).functions == module.lookup(addresses).functions


@pytest.mark.parametrize(
    "name",
    [name for name in BUILDS if name[-6:-1] == "dwarf" or name.endswith(("lto", "19-dwarf64"))],
)
def test_line_table_agrees_with_pyelftools(built, name):
    expected = {}
    with built(name).open("rb") as stream:
        dwarf = ELFFile(stream).get_dwarf_info()
        for program in map(dwarf.line_program_for_CU, dwarf.iter_CUs()):
            states = [entry.state for entry in program.get_entries() if entry.state]
            for row, after in pairwise(states):
                if not row.end_sequence:
                    file = program["file_entry"][row.file - (program["version"] < 5)]
                    place = PurePosixPath(file.name.decode()).name, row.line or None
                    expected |= dict.fromkeys(range(row.address, after.address), place)
    found = [chain[0] for chain in chains_of(built(name), list(expected))]
    assert len(found) > 300
    assert [(PurePosixPath(file).name, line) for _, file, line in found] == list(expected.values())


def test_clang_writes_addresses_as_an_index_and_an_offset(built):
    listing = run("llvm-dwarfdump-19", "--show-form", built("clang-addrx-offset"))
    assert "DW_AT_low_pc [DW_FORM_LLVM_addrx_offset]" in listing


def test_offset_from_a_discarded_address_does_not_lead_into_live_code(tmp_path):
    source = """__attribute__((section(".text.live"))) int main(void) { __asm__(".skip 0x800"); }
    static inline __attribute__((always_inline)) void wide(void) { __asm__(".skip 0x8000"); }
    void first(void) { __asm__(".skip 0x2400"); }
    void second(void) { wide(); }"""
    flags = "-g", *ADDRX_OFFSET, "-Wl,--gc-sections", *FREESTANDING, "-Wl,-Ttext=0x2000"
    binary = compile_c(tmp_path / "app", source, *flags, compiler=CLANG)
    assert "second" not in nm(binary)
    assert chains_of(binary, [0x2600]) == [[("main", f"{binary}.c", 1)]]


def test_chain_is_what_the_source_says(reference):
    assert [
        ("innermost", str(SOURCES / "shared.h"), marked_line("shared.h", "innermost")),
        ("middle", str(SOURCES / "shared.h"), marked_line("shared.h", "middle")),
        ("hidden", str(SOURCES / "plain.c"), marked_line("plain.c", "hidden")),
    ] in reference.chains


@pytest.mark.parametrize("name", ["gcc", "gcc-dwarf2", "gcc-lto", "gcc-dwo5", "clang-19-dwarf5"])
def test_inlined_names_are_qualified(built, name):
    found = (
        symbolizer.Symbolizer()
        .module(built(name))
        .lookup(instruction_addresses(built(name)), lines=True)
    )
    names = {frame.function.partition("(int")[0] for place in found for frame in place.frames[:-1]}
    assert "geometry::(anonymous namespace)::Ruler::measure" in names
    assert "geometry::Box<int>::area() const" in names


def test_cold_part_is_named_by_its_symbol_and_keeps_its_inlined_calls(reference):
    chains = chains_of(reference.binary, addresses_in(reference.binary, "checksum.cold"))
    assert {chain[-1][0] for chain in chains} == {"checksum.cold"}
    assert "innermost" in {chain[0][0] for chain in chains}


def test_dwarf_names_functions_that_have_no_symbol(reference, app):
    addresses = addresses_in(app, "hidden")
    run("objcopy", "--strip-symbol=hidden", app)
    module = symbolizer.Symbolizer().module(app)
    assert set(module.lookup(addresses).functions) == {"hidden"}
    assert our_chains(module, addresses) == chains_of(reference.binary, addresses)


def test_line_zero_has_a_file_and_no_line(built):
    binary = built("clang-19-dwarf5")
    addresses = instruction_addresses(binary)
    pairs = zip(chains_of(binary, addresses), llvm_chains(binary, addresses), strict=True)
    lineless = [(a[0], b[0]) for a, b in pairs if (b[0][1] or "").startswith("/") and not b[0][2]]
    assert lineless
    assert all(mine[1:] == expected[1:] for mine, expected in lineless)


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize(
    ("compiler", "linker", "tombstone"),
    [
        (GCC, "bfd", None),
        (GCC, "gold", None),
        (CLANG, "lld", None),
        (CLANG, "lld", -1),
        (CLANG, "lld", -2),
    ],
)
def test_discarded_function_does_not_shadow_live_code(
    tmp_path, compiler, linker, tombstone, version
):
    flags = [f"-fuse-ld={linker}", f"-gdwarf-{version}", "-ffunction-sections", "-DLARGE"]
    whole = build(tmp_path / "whole", *flags, compiler=compiler)
    if tombstone:
        flags.append(f"-Wl,-z,dead-reloc-in-nonalloc=.debug_*={tombstone % 2**64:#x}")
        flags.append(f"-Wl,-z,dead-reloc-in-nonalloc=.debug_ranges={2**64 - 2:#x}")  # -1 is taken
    collected = build(tmp_path / "collected", *flags, "-Wl,--gc-sections", compiler=compiler)
    assert "discarded" not in nm(collected)
    assert nm(whole)["discarded"][1] > nm(collected)["checksum"][0]
    for function in ("checksum", "hidden", "main"):
        ours = chains_of(collected, addresses_in(collected, function))
        assert ours == chains_of(whole, addresses_in(whole, function))
    start_up = chains_of(collected, [0, 1, 64, *addresses_in(collected, "_start"), 2**64 - 1])
    assert {tuple(chain) for chain in start_up} == {(), (("_start", None, None),)}


@pytest.mark.parametrize(
    ("compiler", "linker"), [(GCC, "gold"), (GCC, "lld"), (CLANG, "lld"), (CLANG, "gold")]
)
def test_folded_code_has_both_names_and_whole_chains(tmp_path, compiler, linker):
    flags = f"-fuse-ld={linker}", "-ffunction-sections", "-Wl,--icf=all"
    binary = build(tmp_path, *flags, *["-fno-ipa-icf"] * (compiler == GCC), compiler=compiler)
    addresses = addresses_in(binary, "twin_one")
    assert addresses == addresses_in(binary, "twin_two")
    module = symbolizer.Symbolizer().module(binary)
    assert set(module.lookup(addresses).functions) == {"twin_one | twin_two"}
    (name,) = set(module.lookup(addresses, lines=True).functions)
    assert name in ("twin_one | twin_two", "twin_two | twin_one")
    names = {tuple(frame[0] for frame in chain) for chain in our_chains(module, addresses)}
    assert names == {(name,), ("innermost", name)}


@pytest.mark.parametrize("keeps_first_set", [False, True])
def test_aranges_may_be_missing_or_partial(reference, app, keeps_first_set):
    part = app.with_name("aranges")
    run("objcopy", f"--dump-section=.debug_aranges={part}", app)
    data = part.read_bytes()
    part.write_bytes(data[: 4 + int.from_bytes(data[:4], "little")])
    change = f"--update-section=.debug_aranges={part}" if keeps_first_set else "-R.debug_aranges"
    run("objcopy", change, app)
    assert chains_of(app, reference.addresses) == reference.chains


def test_equal_chains_share_a_row(reference):
    found = symbolizer.Symbolizer().module(reference.binary).lookup(reference.addresses, lines=True)
    chains = {
        (tuple(chain), tuple((frame.column, frame.start_line) for frame in location.frames))
        for chain, location in zip(reference.chains, found, strict=True)
    }
    assert len(set(found.ids.tolist())) == len(chains) < len(found)
    assert [found[i] for i in range(len(found))] == list(found)
