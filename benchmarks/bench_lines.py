"""Lines and inlined frames for random addresses in large binaries."""

import os
import tempfile
from pathlib import Path

import pytest

import symbolizer
from benchmarks.harness import LIBJVM, SYMBOLIZER, Process, kept
from benchmarks.huge_library import link_huge_library
from tests.support.oracles import disagreements, llvm_chains, our_chains, random_addresses
from tests.support.tools import compile_c, debian_debug_file, need

MILLION = 1_000_000
GIMLI, LLVM = "gimli's addr2line", "llvm-symbolizer-19"


@pytest.fixture(scope="module")
def libjvm():
    return debian_debug_file(LIBJVM)


@pytest.fixture(scope="module")
def vmlinux():
    installed = next(Path("/usr/lib/debug/boot").glob("vmlinux-*"), "/usr/lib/debug/boot/vmlinux")
    return Path(need(os.environ.get("SYMBOLIZER_BENCH_VMLINUX", str(installed))))


@pytest.fixture(scope="module")
def huge_library():
    return kept("huge-library.so", link_huge_library)


def questions(binary, count):
    def write(path):
        path.write_text("".join(f"{address:#x}\n" for address in random_addresses(binary, count)))

    return kept(f"{binary.name}-{count}-addresses", write)


def ours(binary, count, cache=None):
    command = *SYMBOLIZER, "lookup", "-e", binary, "--lines"
    return Process(command, stdin=questions(binary, count), cache=cache)


def llvm(binary, count):
    return Process((LLVM, "-e", binary), stdin=questions(binary, count))


def gimli(binary, count):
    """A program around the `addr2line` crate: it takes a binary, and addresses as its input."""
    program = need(os.environ.get("SYMBOLIZER_BENCH_GIMLI", "gimli-peer"))
    return Process((program, binary), stdin=questions(binary, count))


def test_million_addresses_with_an_empty_cache(compare, libjvm):
    work = "lines for a million addresses in libjvm, empty cache"
    peer = gimli(libjvm, MILLION)
    compare(work, ours(libjvm, MILLION), GIMLI, peer, reach=6, rounds=3, most_mib=800)


def test_million_addresses_from_the_index(compare, libjvm, tmp_path):
    ours(libjvm, MILLION, tmp_path / "index")()
    work = "lines for a million addresses in libjvm, from the index"
    indexed, peer = ours(libjvm, MILLION, tmp_path / "index"), gimli(libjvm, MILLION)
    compare(work, indexed, GIMLI, peer, reach=30, rounds=3)


def test_hundred_addresses_with_an_empty_cache(compare, libjvm):
    work = "lines for 100 addresses in libjvm, empty cache"
    compare(work, ours(libjvm, 100), LLVM, llvm(libjvm, 100), reach=3, rounds=3)


def test_reopening_a_large_index_for_one_address(compare, libjvm, tmp_path):
    def reopening(binary):
        addresses = random_addresses(binary, 1)

        def look_up():
            with symbolizer.Symbolizer() as opened:
                return opened.module(binary).lookup(addresses, lines=True)[0]

        assert look_up().frames[0].line
        return look_up

    tiny = compile_c(
        tmp_path / "tiny.so", "int f(int x) { return x; }", "-g", "-shared", "-nostdlib"
    )
    work = "reopening libjvm's index for one address, imports done"
    compare(work, reopening(libjvm), "a tiny index", reopening(tiny), reach=1 / 3, rounds=30)


def in_this_process(binary, count):
    """The time is without start-up and imports. The memory is that of the whole command."""
    addresses, command = random_addresses(binary, count), ours(binary, count)

    def look_up():
        with tempfile.TemporaryDirectory() as cache:
            return our_chains(symbolizer.Symbolizer(cache_dir=cache).module(binary), addresses)

    expected = llvm_chains(binary, addresses)
    assert any(line for (_, _, line), *_ in expected)
    assert disagreements(addresses, look_up(), expected) == []
    command()
    look_up.peak_mib = command.peak_mib
    return look_up


def test_few_addresses_in_the_kernel(compare, vmlinux):
    work = "lines for 20 addresses in vmlinux, empty cache, imports done"
    look_up, peer = in_this_process(vmlinux, 20), llvm(vmlinux, 20)
    compare(work, look_up, LLVM, peer, reach=2, rounds=10, most_mib=120)


def test_few_addresses_in_a_huge_library(compare, huge_library):
    work = "lines for 20 addresses in 3 GiB of DWARF, empty cache, imports done"
    look_up, peer = in_this_process(huge_library, 20), llvm(huge_library, 20)
    compare(work, look_up, LLVM, peer, reach=1, most_mib=256)


def test_million_addresses_in_a_huge_library(compare, huge_library):
    work = "lines for a million addresses in 3 GiB of DWARF, empty cache"
    command, peer = ours(huge_library, MILLION), gimli(huge_library, MILLION)
    compare(work, command, GIMLI, peer, reach=1, rounds=2, most_mib=1024)
