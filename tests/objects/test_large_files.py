"""Debug sections that are read only where they are needed, and the files that change meanwhile."""

import os
import shutil
import struct
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from elftools.elf.elffile import ELFFile

import symbolizer
from symbolizer.model.object_file import OnDisk
from symbolizer.native import dwarf
from symbolizer.objects.elf import debug_sections
from tests.support.debug_builds import (
    Reference,
    addresses_in,
    build,
    chains_of,
    copy,
    overwrite,
    section_place,
)
from tests.support.oracles import disagreements, instruction_addresses, llvm_chains
from tests.support.tools import run

GIB = 1 << 30


@pytest.fixture
def paged(monkeypatch):
    monkeypatch.setattr(debug_sections, "PAGED_FROM", 1)


@pytest.fixture
def spilled(monkeypatch):
    monkeypatch.setattr(debug_sections, "SPILLED_FROM", 1)


def put_holes_before_units(binary, count, size):
    """Moves `.debug_info` to the file's end, after units of `size` that have one entry each."""
    with binary.open("r+b") as stream:
        elf = ELFFile(stream)
        info = elf.get_section_by_name(".debug_info").data()
        abbreviations = elf.get_section_by_name(".debug_abbrev").data()
        headers = {s.name: elf["e_shoff"] + 64 * n for n, s in enumerate(elf.iter_sections())}

        def append(name, write):
            start = stream.seek(0, os.SEEK_END)
            write()
            place = struct.pack("<QQ", start, stream.tell() - start)
            stream.seek(headers[name] + 24)
            stream.write(place)

        def write_units():
            for _ in range(count):
                header = struct.pack("<IQHBBQB", 0xFFFFFFFF, size, 5, 1, 8, len(abbreviations), 1)
                stream.write(header)
                stream.seek(12 + size - len(header), os.SEEK_CUR)
            stream.write(info)

        bare_unit = bytes([1, 0x11, 0, 0, 0, 0])  # code 1: DW_TAG_compile_unit, and no attributes
        append(".debug_abbrev", lambda: stream.write(abbreviations + bare_unit))
        append(".debug_info", write_units)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("flag", ["-gdwarf32", "-gdwarf64"])
def test_units_past_six_gib_are_found_without_reading_those_before(tmp_path, flag):
    binary = build(tmp_path, flag)
    addresses = instruction_addresses(binary)
    expected = llvm_chains(binary, addresses)
    chains_of(binary, addresses)  # so that every module is imported
    put_holes_before_units(binary, 2, 3 * GIB)
    assert section_place(binary, ".debug_info")[1] > 6 * GIB
    before = bytes_read()
    found = chains_of(binary, addresses)
    assert bytes_read() - before < 1 << 20
    binary.unlink()
    assert max(map(len, expected)) >= 3
    assert disagreements(addresses, found, expected) == []


def test_paged_sections_give_the_same_answers(reference, paged):
    assert chains_of(reference.binary, reference.addresses) == reference.chains


def test_paged_package_gives_the_same_answers(tmp_path, monkeypatch):
    built = Reference(tmp_path, "-gsplit-dwarf", compiler="clang-19")
    run("llvm-dwp-19", "-e", built.binary, "-o", f"{built.binary}.dwp")
    for path in tmp_path.glob("*.dwo"):
        path.unlink()
    monkeypatch.setattr(debug_sections, "PAGED_FROM", 1)
    assert chains_of(built.binary, built.addresses) == built.chains


def test_lack_of_address_space_is_not_remembered(reference, app, paged, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(
            "symbolizer.native.dwarf.lib", SimpleNamespace(sym_paged_open=lambda *_: None)
        )
        assert chains_of(app, addresses_in(app, "hidden")[:1]) == [[("hidden", None, None)]]
    assert "does not fit in memory" in caplog.text
    assert chains_of(app, reference.addresses) == reference.chains


def cut_short(path):
    os.truncate(path, section_place(path, ".debug_info")[0] + 100)


def rewritten(path):
    overwrite(path, path.read_bytes().index(b"innermost"), b"wrongname")
    os.utime(path, (1, 1))


def changing_before(monkeypatch, owner, step, change):
    real = getattr(owner, step)
    monkeypatch.setattr(owner, step, lambda *arguments: (change(), real(*arguments))[1])


@pytest.mark.parametrize("change", [cut_short, rewritten])
@pytest.mark.parametrize("step", [(dwarf.DwarfSections, "lend"), (dwarf.Dwarf, "decode")], ids=str)
def test_file_that_changes_while_it_is_paged_gives_only_symbols(
    app, paged, monkeypatch, caplog, cache, step, change
):
    addresses = addresses_in(app, "hidden")
    changing_before(monkeypatch, *step, lambda: change(app))
    assert chains_of(app, addresses) == [[("hidden", None, None)]] * len(addresses)
    assert "changed while it was in use" in caplog.text
    assert not list(cache.glob("*.index"))


def test_file_that_is_replaced_while_it_is_paged_is_read_to_the_end(
    reference, app, paged, monkeypatch, tmp_path
):
    rewritten(other := copy(app, tmp_path / "other"))
    changing_before(monkeypatch, dwarf.DwarfSections, "lend", lambda: other.replace(app))
    assert chains_of(app, reference.addresses) == reference.chains


@pytest.mark.parametrize("codec", ["zlib", "zlib-gnu", "zstd"])
def test_section_that_is_expanded_on_disk_gives_the_same_answers(reference, app, spilled, codec):
    run("objcopy", f"--compress-debug-sections={codec}", app)
    before = len(list(Path("/proc/self/fd").iterdir()))
    assert chains_of(app, reference.addresses) == reference.chains
    assert len(list(Path("/proc/self/fd").iterdir())) <= before


def test_memory_serves_without_a_temporary_folder(reference, app, spilled, monkeypatch):
    run("objcopy", "--compress-debug-sections=zlib", app)
    monkeypatch.setattr(tempfile, "tempdir", str(app))
    assert chains_of(app, reference.addresses) == reference.chains


def test_section_that_fits_neither_on_disk_nor_in_memory_names_the_cure(
    app, monkeypatch, caplog, cache
):
    run("objcopy", "--compress-debug-sections=zlib", app)
    overwrite(app, section_place(app, ".debug_info")[0] + 8, struct.pack("<Q", 5 * GIB))
    usage = shutil.disk_usage(app)._replace(free=GIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    found = symbolizer.Symbolizer().module(app).lookup(addresses_in(app, "hidden"), lines=True)
    assert set(found.functions) == {"hidden"}
    assert "needs 5,120 MiB in a temporary folder; set TMPDIR" in caplog.text
    assert not list(cache.glob("*.index"))


def test_a_read_that_meets_the_closing_of_a_held_file_opens_it_anew(tmp_path):
    """Closing lets other threads run. The hook reads at that moment, as one of them might."""
    (path := tmp_path / "file").write_bytes(b"head and body")
    content, answers = OnDisk.at(path, path.stat(), b"head"), []

    def hook(_frame, event, function):
        if event == "c_return" and function is os.close:
            answers.append(content.read(9, 4).tobytes())

    held = content.hold()
    sys.setprofile(hook)
    try:
        del held
    finally:
        sys.setprofile(None)
    assert answers == [b"body"]
