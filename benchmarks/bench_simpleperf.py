"""Reading the symbols that simpleperf embeds, in both versions of their feature."""

import time
from functools import partial

import pytest

import symbolizer
from benchmarks.harness import kept
from tests.support.simpleperf import ELF_FILE, FILE, FILE2, SimpleperfData

BYTES_PER_SECOND = 100e6
LINEAR = 0.7  # larger tables leave the caches
either_version = pytest.mark.parametrize("feature", [FILE, FILE2], ids=["file", "file2"])


def recording(feature, file_count):
    """Each file has 1,000 symbols, with names as long as those of Android's libraries."""

    def write(path):
        data, tables = SimpleperfData(feature).sample(7, 0x1000), []
        for file in range(file_count):
            name = f"_ZN7android9Library{file}14SomeLongerClass12someFunction{{}}EPKcm".format
            symbols = [(16 * n, 16, name(n)) for n in range(1000)]
            tables.append(data.symbols(f"/lib{file}.so", ELF_FILE, symbols).features.pop(feature))
        data.features[feature] = b"".join(tables)
        data.write(path)

    return kept(f"simpleperf-{feature}-{file_count}.data", write)


@either_version
def test_symbols(compare, feature):
    path = recording(feature, 1000)
    steady = partial(time.sleep, path.stat().st_size / BYTES_PER_SECOND)
    work = f"`read_profile`, a million symbols in simpleperf's feature {feature}"
    compare(work, partial(symbolizer.read_profile, path), "100 MB/s", steady, reach=1)


@either_version
def test_growth(compare, feature):
    large, small = recording(feature, 1000), recording(feature, 100)

    def ten_small():
        for _ in range(10):
            symbolizer.read_profile(small)

    work, ours = f"the same, feature {feature}", partial(symbolizer.read_profile, large)
    compare(work, ours, "a tenth, ten times", ten_small, reach=LINEAR)
