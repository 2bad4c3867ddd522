"""Writing libjvm's symbols as GSYM, and the first answers from that file."""

import tempfile

import symbolizer
from benchmarks.harness import LIBJVM, SYMBOLIZER, Process
from tests.support.oracles import our_chains, random_addresses
from tests.support.tools import debian_debug_file

GSYMUTIL = "llvm-gsymutil-19"


def test_writing(compare, tmp_path):
    debug_file, ours, theirs = debian_debug_file(LIBJVM), tmp_path / "ours", tmp_path / "theirs"
    writing = Process((*SYMBOLIZER, "symbols", debug_file, "-o", ours))
    peer = Process((GSYMUTIL, "--convert", debug_file, "-o", theirs, "--quiet"))
    compare("writing libjvm's GSYM, empty cache", writing, GSYMUTIL, peer, reach=3, rounds=2)
    assert ours.stat().st_size <= 1.1 * theirs.stat().st_size


def test_first_addresses(compare, tmp_path):
    debug_file, gsym = debian_debug_file(LIBJVM), tmp_path / "libjvm.gsym"
    Process((*SYMBOLIZER, "symbols", debug_file, "-o", gsym))()
    addresses = random_addresses(debug_file, 50)

    def first_answers(file):
        with (
            tempfile.TemporaryDirectory() as cache,
            symbolizer.Symbolizer(cache_dir=cache) as fresh,
        ):
            chains = our_chains(fresh.module(file), addresses)
        return [chain for chain in chains if chain and chain[-1][0]]

    assert first_answers(gsym) == first_answers(debug_file)
    compare(
        "the first 50 addresses from libjvm's GSYM, imports done",
        lambda: first_answers(gsym),
        "its debug file, empty cache",
        lambda: first_answers(debug_file),
        reach=20,
        rounds=3,
    )
