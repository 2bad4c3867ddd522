"""GSYM files, against the DWARF that they are made of and against llvm-gsymutil."""

import re
import struct
from hashlib import sha256

import numpy as np
import pytest

import symbolizer
from symbolizer import Status, Symbolizer
from tests.support.debug_builds import chains_of, overwrite, split_off
from tests.support.known import DEMO
from tests.support.oracles import llvm_chains, our_chains, places, random_addresses
from tests.support.tools import build_id_of, cli, compile_c, debian_debug_file, folded, nm, run

GSYMUTIL = "llvm-gsymutil-19"
LIBC = "/lib/x86_64-linux-gnu/libc.so.6"


def written(binary, path):
    Symbolizer().module(binary).write_symbols(path)
    return path


def converted(binary, path):
    run(GSYMUTIL, "--convert", binary, "-o", path, "--quiet", "--num-threads=1")
    return path


def gsymutil_places(gsym, addresses):
    """For each address, the files and lines that llvm-gsymutil finds, innermost first."""
    questions = "".join(f"{address:#x} {gsym}\n" for address in addresses)
    answers = re.split(r"(?m)^0x\w+: ", run(GSYMUTIL, "--addresses-from-stdin", input=questions))
    return [
        [(file, int(line)) for file, line in re.findall(r" @ (\S+):(\d+)", answer)]
        for answer in answers[1:]
    ]


def if_named(chains):
    """GSYM has no place for the lines of addresses between functions."""
    return [chain if chain and chain[-1][0] else [] for chain in chains]


def test_ours_answers_as_the_dwarf_does(reference, tmp_path, cache):
    gsym = written(reference.binary, tmp_path / "app.gsym")
    assert not list(cache.glob("*.index"))
    assert chains_of(gsym, reference.addresses) == if_named(reference.chains)
    both = [Symbolizer().module(f).lookup(reference.addresses) for f in (gsym, reference.binary)]
    ours, expected = ([(one.function, one.start, one.size) for one in found] for found in both)
    assert ours == expected


def test_libc_is_read_alike_by_us_and_by_llvm(tmp_path):
    addresses, gsym = random_addresses(LIBC, 3000), tmp_path / "libc.gsym"
    cli("symbols", LIBC, "-o", gsym)
    expected = if_named(chains_of(LIBC, addresses))
    module = Symbolizer().module(gsym)
    few = [our_chains(module, addresses[at : at + 10]) for at in (0, 10)]
    assert few == [expected[:10], expected[10:20]]
    assert our_chains(module, addresses * 3) == expected * 3  # and by now all is decoded
    theirs = gsymutil_places(gsym, addresses)
    pairs = [(a, places(b)) for a, b in zip(theirs, expected, strict=True) if b and b[0][2]]
    assert len(pairs) > 2000 and all(found == wanted for found, wanted in pairs)
    assert gsym.stat().st_size < debian_debug_file(LIBC).stat().st_size / 3


@pytest.mark.parametrize("target", [None, "powerpc64-linux-gnu"], ids=["libstdc++", "big-endian"])
def test_llvms_own_is_read_as_llvm_reads_it(tmp_path, target):
    binary = "/usr/lib/x86_64-linux-gnu/debug/libstdc++.so.6"
    if target:
        source = "static int twice(int x)\n{ return 2 * x; }\nint f(int *p)\n{ return twice(*p); }"
        flags = f"--target={target}", "-g", "-fuse-ld=lld", "-nostdlib", "-shared", "-mabi=elfv2"
        binary = compile_c(tmp_path / "lib.so", source, *flags, compiler="clang-19")
    gsym, addresses = converted(binary, tmp_path / "theirs.gsym"), random_addresses(binary, 500)
    ours = [[place for place in places(chain) if place[0]] for chain in chains_of(gsym, addresses)]
    ours = [[(file, line or 0) for file, line in chain] for chain in ours]
    assert ours == gsymutil_places(gsym, addresses)
    dwarf = map(places, llvm_chains(binary, addresses))
    agreeing = sum(mine == chain for mine, chain in zip(ours, dwarf, strict=True))
    assert agreeing > 300 and max(map(len, ours)) > 1


@pytest.mark.parametrize("make", [written, converted])
def test_it_is_found_as_a_stripped_binarys_debug_file(reference, app, tmp_path, make):
    (store := tmp_path / "store").mkdir()
    make(app, store / "blob")
    run("strip", app)
    start, _ = nm(reference.binary)["main"]
    [chain] = chains_of(app, [start], search=store)
    assert chain == reference.chains[reference.addresses.index(start)]
    assert Symbolizer(search=store).lookup(build_id_of(app), [start])[0].function == "main"


def test_it_is_found_in_a_package_and_kept_in_an_archive(tmp_path):
    written(DEMO / "app", tmp_path / "app.gsym")
    run("tar", "-czf", "symbols.tar.gz", "app.gsym", cwd=tmp_path)
    (root := tmp_path / "root").mkdir()
    options = "--lines", "--sysroot", root, "--search"
    cli(
        "archive",
        DEMO / "perf.data",
        *options,
        tmp_path / "symbols.tar.gz",
        "-o",
        tmp_path / "a.tar.zst",
    )
    assert any(
        "divides" in stack for stack in folded(DEMO / "perf.data", *options, tmp_path / "a.tar.zst")
    )


def test_the_binary_beside_it_names_the_plt(tmp_path):
    app = compile_c(tmp_path / "app", 'int puts(char *); int main() { puts("a"); }', "-g", "-w")
    stub = int(re.search(r"(\w+) <puts@plt>:", run("objdump", "-d", app))[1], 16)
    gsym = converted(app, tmp_path / "app.gsym")
    run("strip", app)
    assert chains_of(app, [stub + 1], search=gsym) == [[("puts@plt", None, None)]]


def test_that_of_another_build_is_not_used(reference, app, tmp_path):
    other = compile_c(tmp_path / "other", "int main(void) { return 0; }", "-g")
    store = written(other, tmp_path / "app.gsym")
    run("strip", app)
    module = Symbolizer(sources=lambda request: store).module(app)
    assert module.lookup([nm(other)["main"][0]]).functions == [None]


@pytest.mark.parametrize("is_from_debug_file", [False, True])
def test_ours_alone_names_a_recording(tmp_path, is_from_debug_file):
    binary = tmp_path / "app"
    binary.write_bytes((DEMO / "app").read_bytes())
    (store := tmp_path / "store").mkdir()
    written(
        split_off(binary, tmp_path / "app.debug") if is_from_debug_file else binary, store / "a"
    )
    options = "--lines", "--sysroot", store, "--search"
    expected = folded(DEMO / "perf.data", *options, DEMO / "app")
    assert folded(DEMO / "perf.data", *options, store) == expected
    assert any("insert" in stack for stack in expected)


def test_llvms_alone_cannot_place_a_recording_and_doctor_says_so(tmp_path):
    (root := tmp_path / "root").mkdir()
    options = "--sysroot", root, "--search", converted(DEMO / "app", tmp_path / "app.gsym")
    text = cli("doctor", DEMO / "perf.data", *options).stdout
    assert "100.0% of samples unnamed" in text and "where the code lay" in text


def test_ours_answers_to_the_agents_hash_of_its_binary(tmp_path):
    binary = compile_c(tmp_path / "app", "int main(void) { return 0; }", "-Wl,--build-id=none")
    (store := tmp_path / "store").mkdir()
    written(binary, store / "blob")
    data = binary.read_bytes()
    file_id = sha256(data[:4096] + data[-4096:] + len(data).to_bytes(8, "big")).hexdigest()[:32]
    assert Symbolizer(search=store).lookup(file_id, [nm(binary)["main"][0]]).functions == ["main"]


def test_damage_is_told_and_leaves_the_names(reference, tmp_path, caplog):
    gsym, (main, _) = written(reference.binary, tmp_path / "a.gsym"), nm(reference.binary)["main"]
    data = gsym.read_bytes()
    (count,) = struct.unpack_from("=I", data, 16)
    for record in np.frombuffer(data, np.uint32, count, 48 + 4 * count).tolist():
        overwrite(gsym, record + 12, b"\xff" * 4)  # the size of its first part
    [found] = Symbolizer().module(gsym).lookup([main], lines=True)
    assert (found.function, found.status, found.frames[0].line) == ("main", Status.OK, None)
    assert "a.gsym: a function's table of lines is damaged" in caplog.text
    for content, cause in (data[:300], "cut short"), (data[:4] + b"\2" + data[5:], "version 2"):
        gsym.write_bytes(content)
        with pytest.raises(symbolizer.FileError, match=f"a.gsym: .*{cause}"):
            Symbolizer().module(gsym)


def test_what_cannot_be_written_is_refused(app, tmp_path):
    before = app.read_bytes()
    assert "one of the inputs" in cli("symbols", app, "-o", app, status=2).stderr
    assert app.read_bytes() == before
    unlinked = compile_c(tmp_path / "a.o", "int f(void) { return 1; }", "-c", "-g")
    assert "until it is linked" in cli("symbols", unlinked, "-o", tmp_path / "a", status=1).stderr
    assert not (tmp_path / "a").exists()
