"""The lookup core and the main job."""

import numpy as np
import pyarrow
import pytest

import symbolizer
from benchmarks.harness import LIBJVM, SYMBOLIZER, Process, drain
from benchmarks.workloads import jvm_recording
from tests.support.tools import debian_debug_file, run

COUNT = 1_000_000
BIAS, STRIDE = 0x7F00_0000_0000, 1 << 25


@pytest.fixture(scope="module")
def functions():
    """The start and size of each function in libjvm."""
    rows = (line.split() for line in run("nm", "-P", debian_debug_file(LIBJVM)).splitlines())
    found = {int(row[2], 16): int(row[3], 16) for row in rows if len(row) == 4 and row[1] in "tTW"}
    return np.array(sorted(found.items()), np.uint64).T.copy()


def addresses_in(functions, count=COUNT):
    """A random byte of a random function, each time."""
    random = np.random.default_rng(1)
    starts, sizes = functions[:, random.integers(functions.shape[1], size=count)]
    return starts + (random.random(count) * sizes).astype(np.uint64)


def test_module(compare, functions):
    module, addresses = symbolizer.Symbolizer().module(LIBJVM), addresses_in(functions)
    assert None not in module.lookup(addresses).functions
    compare(
        "a million addresses in one module, each",
        lambda: module.lookup(addresses).ids,
        "`numpy.searchsorted`",
        lambda: np.searchsorted(functions[0], addresses),
        reach=30, rounds=50, per=COUNT,
    )  # fmt: skip


def test_names_as_a_column(compare, functions):
    module, addresses = symbolizer.Symbolizer().module(LIBJVM), addresses_in(functions)
    names = pyarrow.array(module.lookup(functions[0]).functions)

    def by_searchsorted():
        rows = np.searchsorted(functions[0], addresses, side="right") - 1
        return pyarrow.DictionaryArray.from_arrays(rows, names)

    compare(
        "the same to names in an Arrow column, each",
        lambda: module.lookup(addresses).to_arrow()["function"],
        "`numpy.searchsorted` into names that are at hand",
        by_searchsorted,
        reach=1, rounds=10, per=COUNT,
    )  # fmt: skip


def test_address_space(compare, functions):
    space, link = symbolizer.Symbolizer().address_space(), addresses_in(functions)
    text = next(
        line.split() for line in run("readelf", "-lW", LIBJVM).splitlines() if " R E " in line
    )
    offset, start, size = (int(text[column], 16) for column in (1, 2, 4))
    for bias in range(BIAS, BIAS + 200 * STRIDE, STRIDE):
        space.add_mapping(bias + start, bias + start + size, LIBJVM, offset)
    addresses = (
        link + np.random.default_rng(2).integers(200, size=COUNT, dtype=np.uint64) * STRIDE + BIAS
    )
    assert None not in space.lookup(addresses).functions
    compare(
        "the same through 200 mappings, each",
        lambda: space.lookup(addresses).ids,
        "`numpy.searchsorted` in one module",
        lambda: np.searchsorted(functions[0], link),
        reach=6, rounds=50, per=COUNT,
    )  # fmt: skip


@pytest.fixture(scope="module")
def symcache():
    from symbolic.debuginfo import Archive

    return next(Archive.open(str(debian_debug_file(LIBJVM))).iter_objects()).make_symcache()


@pytest.mark.parametrize("lines", [False, True])
def test_single_address(compare, functions, symcache, lines):
    module, addresses = (
        symbolizer.Symbolizer().module(LIBJVM),
        addresses_in(functions, 10_000).tolist(),
    )
    module.lookup(addresses_in(functions), lines=lines)
    compare(
        f"one `lookup([address], lines={lines})`",
        lambda: drain(module.lookup([address], lines=lines) for address in addresses),
        "`SymCache.lookup`",
        lambda: drain(symcache.lookup(address) for address in addresses),
        reach=2, per=len(addresses),
    )  # fmt: skip


def test_objects(compare, functions, symcache):
    module, addresses = symbolizer.Symbolizer().module(LIBJVM), addresses_in(functions)
    module.lookup(addresses, lines=True)
    some = addresses[:100_000].tolist()
    compare(
        "100,000 addresses with lines, as Python objects",
        lambda: list(module.lookup(some, lines=True)),
        "`SymCache.lookup`",
        lambda: [symcache.lookup(address) for address in some],
        reach=1,
    )


@pytest.mark.parametrize(("totals", "reach"), [("--children", 14), ("--no-children", 1)])
def test_report(compare, totals, reach):
    data = jvm_recording()
    peer = "perf", "report", "-i", data, "--stdio", totals, "-g", "none", "--no-inline"
    compare(
        "`report` of the JVM recording",
        Process((*SYMBOLIZER, "report", data)),
        f"`perf report {totals}`",
        Process(peer),
        reach=reach, rounds=5, most_mib=150,
    )  # fmt: skip
