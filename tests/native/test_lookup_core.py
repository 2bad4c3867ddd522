"""The interval tree and the timeline, against brute-force models."""

import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from symbolizer.columns.arrays import LAST, NONE
from symbolizer.columns.ids import Numbering
from symbolizer.engine.live_layer import LiveLayer
from symbolizer.native.timeline import INHERIT, WRITE, Timeline
from symbolizer.native.tree import IntervalTree, Route, follow_routes
from tests.support.tools import PROGRAMS, ROOT, compile_c, need

PATHS = [{"vector": vector, "threads": threads} for vector in (True, False) for threads in (1, 3)]
addresses = st.one_of(
    st.integers(0, 40),
    st.integers(LAST - 20, LAST),
    st.integers(2**63 - 10, 2**63 + 10),
    st.integers(0, LAST),
)
intervals = st.tuples(addresses, addresses).map(sorted)


def u64(numbers):
    return np.array(numbers, np.uint64)


def edges(spans):
    return [
        0,
        LAST,
        *((edge + step) & LAST for span in spans for edge in span for step in (-1, 0, 1)),
    ]


def depth_order(spans, index):
    return spans[index][0], -spans[index][1], index


def innermost(spans, first, last, candidates):
    holding = [i for i in candidates if spans[i][0] <= first and last <= spans[i][1]]
    return max(holding, key=lambda i: depth_order(spans, i), default=NONE)


def tree_of(spans, gap=NONE):
    firsts, lasts = (u64([span[side] for span in spans]) for side in (0, 1))
    return IntervalTree.of_intervals(firsts, lasts, np.arange(len(spans), dtype=np.uint32), gap)


@given(st.lists(intervals, max_size=40), addresses)
def test_every_path_finds_the_innermost_interval(spans, bias):
    probes = edges(spans)
    expected = [innermost(spans, a, a, range(len(spans))) for a in probes]
    moved = u64([(address + bias) & LAST for address in probes])
    for path in PATHS:
        assert tree_of(spans).lookup(moved, bias, **path).tolist() == expected


@pytest.mark.parametrize("path", PATHS, ids=str)
@pytest.mark.parametrize("clusters", [1, 3, 5000])
def test_large_batch_over_clustered_intervals_agrees_with_bisection(path, clusters):
    random = np.random.default_rng(clusters)
    bases = random.integers(0, LAST - 2**24, clusters, np.uint64)
    firsts = np.unique(
        random.choice(bases, 200_000) + random.integers(0, 2**20, 200_000, np.uint64) * 8
    )
    probes = random.choice(firsts, 300_001) + random.integers(0, 8, 300_001, np.uint64)
    row = np.searchsorted(firsts, probes, side="right") - 1
    tree = IntervalTree.of_intervals(firsts, firsts + 3, np.arange(len(firsts), dtype="u4"), NONE)
    assert (tree.lookup(probes, **path) == np.where(probes - firsts[row] < 4, row, NONE)).all()


DENSE_FIRSTS = [1, 0x401000, 2**63 - 999, LAST - 2**20]
DENSE_SPANS = [2**bits for bits in range(9, 21)]


def dense_starts(first, span):
    """A segment at every byte of one stretch, and a few more across the span."""
    random = np.random.default_rng(span)
    offsets = np.unique(np.r_[0:300, random.integers(0, span, 700)]).astype(np.uint64)
    return np.append(np.uint64(0), offsets + np.uint64(first))


def probes_around(starts):
    return np.concatenate([starts - 1, starts, starts + 1, starts + 256, u64([LAST])])


@pytest.mark.parametrize("first", DENSE_FIRSTS)
@pytest.mark.parametrize("span", DENSE_SPANS)
def test_dense_code_is_searched_by_single_bytes(first, span):
    starts = dense_starts(first, span)
    tree = IntervalTree.of_segments(starts, np.arange(len(starts), dtype=np.uint32))
    probes = probes_around(starts)
    expected = (np.searchsorted(starts, probes, side="right") - 1).tolist()
    assert tree.c.shift <= 8
    for path in PATHS:
        routed = np.zeros(len(probes), np.uint32)
        follow_routes({0: Route(0, tree)}, routed, probes, **path)
        assert tree.lookup(probes, **path).tolist() == routed.tolist() == expected


@pytest.mark.toolchain
def test_every_path_on_aarch64_agrees_with_bisection(tmp_path):
    """Dense trees take NEON's search by bytes, and sparse ones its search by whole addresses."""
    sources = ROOT / "src/_lookup.c", ROOT / "src/core/base/base.c"
    flags = "-O2", "-Wall", "-Wextra", "-Werror", "-static", "-I", ROOT / "src", *sources
    program = compile_c(
        tmp_path / "lookup", PROGRAMS / "lookup.c", *flags, compiler="aarch64-linux-gnu-gcc"
    )
    random = np.random.default_rng(0)
    trees = [dense_starts(first, span) for first in DENSE_FIRSTS for span in DENSE_SPANS]
    for size in (0, 1, 7, 8, 9, 5000):
        scattered = random.integers(0, LAST, size, np.uint64)
        trees += [np.union1d(others, scattered) for others in (u64([0]), trees[0])]
    asked, expected = [], []
    for starts in trees:
        probes = probes_around(starts)
        buckets = IntervalTree.of_segments(starts, np.zeros(len(starts), np.uint32)).c.bucket_count
        asked += [u64([len(starts), buckets, len(probes)]), starts, probes]
        expected += [np.searchsorted(starts, probes, side="right") - 1] * 4
    answer = subprocess.check_output(
        [need("qemu-aarch64"), program], input=np.concatenate(asked).tobytes()
    )
    assert np.array_equal(np.frombuffer(answer, np.uint32), np.concatenate(expected))


@given(
    st.lists(
        st.tuples(st.lists(intervals, max_size=12), addresses, intervals), min_size=1, max_size=4
    )
)
def test_each_address_follows_its_own_route(plans):
    routes, ids, probes, expected = {}, [], [], []
    for number, (spans, bias, (first, last)) in enumerate(plans):
        routes[2 * number] = Route(1000 * number, tree_of(spans, gap=99), (bias, first, last))
        for link in edges([*spans, (first, last)]):
            value = min(innermost(spans, link, link, range(len(spans))), 99)
            ids.append(2 * number)
            probes.append((link + bias) & LAST)
            expected.append(1000 * number + (value if first <= link <= last else 0))
    for path in PATHS:
        found = np.array(ids, np.uint32)
        follow_routes(routes, found, u64(probes), **path)
        assert found.tolist() == expected


def value_at(log, pid, address, time):
    """`log` is in time order."""
    for index in reversed(range(len(log))):
        when, first, last, owner, value = log[index]
        if when <= time and owner == pid and first <= address <= last:
            return (
                value_at(log[:index], value ^ INHERIT, address, when) if value & INHERIT else value
            )
    return 0


def logs(pids, values, most):
    write = st.tuples(st.integers(0, 6), intervals, pids, values)
    return st.lists(write.map(lambda w: (w[0], *w[1], w[2], w[3])), max_size=most)


@given(logs(st.integers(-1, 2), st.integers(0, 3) | st.integers(INHERIT, INHERIT + 3), 16))
def test_timeline_gives_the_latest_write_and_says_how_long_it_lasts(log):
    timeline, ordered = Timeline(np.array(log, WRITE)), sorted(log, key=lambda write: write[0])
    probes, times = sorted(set(edges([write[1:3] for write in log]))), range(8)
    for pid in range(-1, 4):
        for address in probes:
            truth = [value_at(ordered, pid, address, time) for time in times]
            found = timeline.query(np.full(8, pid, np.int32), u64([address] * 8), u64(times))
            assert found.values.tolist() == truth
            for time, until in zip(times, found.steady_until.tolist(), strict=True):
                assert until >= time and set(truth[time : until + 1]) == {truth[time]}


def test_rewriting_the_same_value_does_not_end_its_lifetime():
    log = [(1, 0, 99, 7, 5), (2, 0, 199, 7, 5), (3, 50, 59, 7, 5), (9, 55, 55, 7, 6)]
    found = Timeline(np.array(log, WRITE)).query(
        np.full(2, 7, np.int32), u64([54, 55]), u64([1, 1])
    )
    assert found.steady_until.tolist() == [LAST, 8]


def test_layer_that_grows_in_levels_agrees_with_the_whole_log():
    random, layer, log = np.random.default_rng(3), LiveLayer(Numbering()), []
    most_levels = 0
    for step in range(1500):
        first = int(random.integers(0, 3000))
        write = int(random.integers(0, 50)), first, first + int(random.integers(0, 40)), step % 7
        layer.write(*write)
        log.append((*write[:3], 0, write[3]))
        snapshot = layer.timeline(10**9 if step == 1400 else 1)
        most_levels = max(most_levels, len(snapshot.levels))
        if step % 100 == 0:
            ordered = sorted(log, key=lambda write: write[0])
            probes, times = (
                random.integers(0, 3000, 100).tolist(),
                random.integers(0, 50, 100).tolist(),
            )
            expected = [value_at(ordered, 0, a, t) for a, t in zip(probes, times, strict=True)]
            assert snapshot.values(None, u64(probes), u64(times)).tolist() == expected
            assert list(map(layer.value_at, probes, times)) == expected
            assert snapshot.values(None, u64(probes), None).tolist() == [
                value_at(ordered, 0, a, LAST) for a in probes
            ]
    assert 1 < most_levels <= 4
