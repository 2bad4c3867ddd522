"""Damaged debug data costs lines, and never the names that a symbol table has."""

import random
import struct

import pytest
from elftools.elf.elffile import ELFFile

import symbolizer
from tests.support.debug_builds import (
    addresses_in,
    by_id,
    chains_of,
    overwrite,
    section_place,
    split_off,
)
from tests.support.oracles import our_chains
from tests.support.tools import run


def names_only(function, addresses):
    return [[(function, None, None)]] * len(addresses)


@pytest.mark.parametrize(
    ("section", "offset", "data"),
    [
        pytest.param(".debug_info", 0, b"\xff\xff\xff\x7f", id="unit-too-long"),
        pytest.param(".debug_info", 0, b"\x20\0\0\0", id="unit-too-short"),
        pytest.param(".debug_info", 4, b"\x63\0", id="version"),
        pytest.param(".debug_info", 8, b"\xff\xff\xff\x7f", id="abbreviation-offset"),
        pytest.param(".debug_info", None, b"\x7f", id="entries"),
        pytest.param(".debug_line", 4, b"\x63\0", id="line-version"),
        pytest.param(".debug_line", 16, b"\0", id="line-range"),
    ],
)
def test_bad_unit_costs_that_unit_alone(reference, app, caplog, section, offset, data):
    if offset is None:
        with app.open("rb") as stream:
            offset = list(next(ELFFile(stream).get_dwarf_info().iter_CUs()).iter_DIEs())[20].offset
    overwrite(app, section_place(app, section)[0] + offset, data)
    in_first, in_second = addresses_in(app, "checksum"), addresses_in(app, "main")
    for _ in ("built", "from the index"):
        caplog.clear()
        module = symbolizer.Symbolizer().module(app)
        assert our_chains(module, in_first) == names_only("checksum", in_first)
        assert [str(app)] == [one.place for one in module.binary.problems()]
        assert "damaged or oversized DWARF units" in caplog.text
    assert our_chains(module, in_second) == chains_of(reference.binary, in_second)


@pytest.mark.parametrize(
    ("offset", "data", "cause"),
    [
        (40, bytes(40), "compressed data is damaged"),
        (8, struct.pack("<Q", 1 << 40), "larger than the limit"),
    ],
)
def test_bad_compressed_section_leaves_the_symbols(app, caplog, offset, data, cause):
    run("objcopy", "--compress-debug-sections=zlib", app)
    overwrite(app, section_place(app, ".debug_info")[0] + offset, data)
    addresses = addresses_in(app, "checksum")
    assert chains_of(app, addresses) == names_only("checksum", addresses)
    assert cause in caplog.text


def test_debug_file_that_is_cut_short_while_in_use_leaves_the_symbols(app, tmp_path, caplog):
    addresses = addresses_in(app, "checksum")
    debug = split_off(app, by_id(tmp_path, app))
    module = symbolizer.Symbolizer(search=tmp_path).module(app)
    debug.write_bytes(b"")
    assert our_chains(module, addresses) == names_only("checksum", addresses)
    assert "changed while it was in use" in caplog.text


def test_inlining_past_the_limit_falls_back_to_the_symbol(tmp_path):
    inline = "static inline __attribute__((always_inline)) void"
    calls = "".join(f"{inline} f{n + 1}(void) {{ f{n}(); }}\n" for n in range(520))
    source = f"volatile int v; {inline} f0(void) {{ v++; }}\n{calls}int main(void) {{ DEEPEST(); }}"
    (tmp_path / "deep.c").write_text(source)
    for deepest, frames in (("f500", 502), ("f520", 1)):
        run("clang-19", "-g", f"-DDEEPEST={deepest}", tmp_path / "deep.c", "-o", tmp_path / deepest)
        chains = chains_of(tmp_path / deepest, addresses_in(tmp_path / deepest, "main"))
        assert max(map(len, chains)) == frames
        assert {chain[-1][0] for chain in chains} == {"main"}


def test_mutated_debug_sections_never_change_a_function_name(reference, app):
    original, dice = app.read_bytes(), random.Random(5)
    names = [chain[-1][0] if chain else None for chain in reference.chains]
    areas = [
        section_place(app, f".debug_{name}") for name in ("info", "abbrev", "line", "rnglists")
    ]
    for _ in range(60):
        data = bytearray(original)
        for start, size in dice.choices(areas, k=3):
            data[start + dice.randrange(size)] = dice.choice([0, 1, 0x7F, 0x80, 0xFF])
        app.write_bytes(data)
        found = chains_of(app, reference.addresses)
        assert all(chain[-1][0] == name for chain, name in zip(found, names, strict=True) if name)
