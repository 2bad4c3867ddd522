"""Lines and inlined frames for random addresses in libjvm, as whole processes."""

from benchmarks.harness import LIBJVM, SYMBOLIZER, Process, kept
from tests.support.oracles import random_addresses
from tests.support.tools import debian_debug_file

MILLION = 1_000_000


def ours_and_llvm(count, cache=None):
    text = "".join(f"{address:#x}\n" for address in random_addresses(LIBJVM, count))
    addresses = kept(f"libjvm-{count}-addresses", lambda path: path.write_text(text))
    debug = debian_debug_file(LIBJVM)
    return (
        Process((*SYMBOLIZER, "lookup", "-e", debug, "--lines"), stdin=addresses, cache=cache),
        Process(("llvm-symbolizer-19", "-e", debug), stdin=addresses),
    )


def test_million_addresses_with_an_empty_cache(compare):
    ours, peer = ours_and_llvm(MILLION)
    compare(
        "lines for a million addresses, empty cache",
        ours,
        "llvm-symbolizer-19",
        peer,
        reach=15,
        most_mib=800,
    )


def test_million_addresses_from_the_index(compare, tmp_path):
    ours, peer = ours_and_llvm(MILLION, tmp_path / "index")
    ours()
    ours.peak_mib = 0
    compare(
        "lines for a million addresses, from the index", ours, "llvm-symbolizer-19", peer, reach=80
    )


def test_hundred_addresses_with_an_empty_cache(compare):
    ours, peer = ours_and_llvm(100)
    compare(
        "lines for 100 addresses, empty cache",
        ours,
        "llvm-symbolizer-19",
        peer,
        reach=3,
        peer_rounds=3,
    )
