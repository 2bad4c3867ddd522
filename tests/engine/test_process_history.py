"""Mappings over time: in real recordings, and in made-up ones where the order must be exact."""

import subprocess
from collections import Counter

import numpy as np
import pytest

from tests.support.perf_data import PerfData
from tests.support.spinning import library, program, share
from tests.support.tools import folded, leaves, nm, record

BIAS = 0x7F00_0000_0000


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two libraries that have `aaa` and `bbb` at one address, and that run-time address."""
    folder = tmp_path_factory.mktemp("twins")
    a, b = (library(folder / f"lib{name}.so", f"SPIN({name})") for name in ("aaa", "bbb"))
    assert nm(a)["aaa"] == nm(b)["bbb"]
    return a, b, BIAS + nm(a)["aaa"][0]


def stacks_of(tmp_path, data):
    return folded(data.write(tmp_path / "perf.data"))


def test_forked_child_and_thread_use_the_mappings_that_they_inherit(tmp_path):
    source = """SPIN(in_child) SPIN(in_thread)
    int main(void) {
        if (!fork()) { in_child(); _exit(0); }
        pthread_t thread; pthread_create(&thread, 0, (void *)in_thread, 0); pthread_join(thread, 0); wait(0);
    }"""
    stacks = folded(record(tmp_path / "perf.data", program(tmp_path / "app", source, "-pthread")))
    counts = leaves(stacks)
    assert (
        share(counts, "in_child", "in_thread") > 0.8
        and min(counts["in_child"], counts["in_thread"]) > 5
    )
    assert {stack[0] for stack in stacks} == {"app"}


def test_exec_replaces_a_program_at_the_same_addresses(tmp_path):
    second = program(tmp_path / "second", "SPIN(after) int main(void) { after(); }", "-no-pie")
    source = 'SPIN(before) int main(int n, char **v) { before(); execl(v[1], "second", NULL); }'
    stacks = folded(
        record(tmp_path / "perf.data", program(tmp_path / "first", source, "-no-pie"), second)
    )
    assert {(s[0], s[-1]) for s in stacks if s[-1] in ("before", "after")} == {
        ("first", "before"),
        ("second", "after"),
    }


def test_library_loaded_where_a_closed_one_was(tmp_path, twins):
    source = """
    void *use(char *path, char *name) { void *h = dlopen(path, RTLD_NOW), (*f)(void) = dlsym(h, name); f(); dlclose(h); return f; }
    int main(int n, char **v) { return use(v[1], "aaa") != use(v[2], "bbb"); }"""
    counts = leaves(
        folded(record(tmp_path / "perf.data", program(tmp_path / "app", source), *twins[:2]))
    )
    assert share(counts, "aaa", "bbb") > 0.8 and min(counts["aaa"], counts["bbb"]) > 5


def test_process_that_ran_before_a_system_wide_recording_is_named(tmp_path):
    app = program(tmp_path / "early", "SPIN(hot) int main(void) { for (;;) hot(); }")
    with subprocess.Popen([app]) as process:
        try:
            data = record(
                tmp_path / "perf.data", "sleep", "0.3", event="cpu-clock", options=("-a",)
            )
        finally:
            process.kill()
    stacks = folded(data)
    assert stacks["early", "hot"] > 5
    assert not stacks["early", "[unknown]"]


def test_child_keeps_mapping_that_parent_replaces_after_fork(tmp_path, twins):
    a, b, address = twins
    data = PerfData().comm(1, "parent").load(1, a, BIAS).fork(2, 1).fork(3, 2).comm(3, "grandchild")
    data.load(1, b, BIAS).sample(1, address).sample(2, address).sample(3, address)
    assert stacks_of(tmp_path, data) == {
        ("parent", "bbb"): 1,
        ("parent", "aaa"): 1,
        ("grandchild", "aaa"): 1,
    }


@pytest.mark.parametrize("invented", [{"time": 0}, {"misc": 1 << 13}], ids=["time 0", "flag"])
def test_invented_fork_does_not_overwrite_the_childs_own_mappings(tmp_path, twins, invented):
    a, b, address = twins
    data = PerfData().load(1, a, BIAS, time=0).load(2, b, BIAS, time=0).fork(2, 1, **invented)
    assert leaves(stacks_of(tmp_path, data.sample(2, address, time=9000))) == {"bbb": 1}


def test_exec_and_pid_reuse_forget_the_old_mappings(tmp_path, twins):
    a, b, address = twins
    data = PerfData().comm(1, "shell").comm(2, "old").load(2, a, BIAS).sample(2, address)
    data.comm(2, "new", exec=True).sample(2, address).load(2, b, BIAS).sample(2, address)
    data.fork(2, 1).sample(2, address)
    expected = [("old", "aaa"), ("new", "[unknown]"), ("new", "bbb"), ("shell", "[unknown]")]
    assert stacks_of(tmp_path, data) == Counter(expected)


@pytest.mark.parametrize("parent", [-1, -(2**31) + 1])
def test_fork_from_an_impossible_parent_inherits_nothing(tmp_path, twins, parent):
    a, _, address = twins
    data = PerfData().comm(1, "init").load(1, a, BIAS).fork(2, parent).sample(2, address)
    assert stacks_of(tmp_path, data) == {(":2", "[unknown]"): 1}


def test_partial_remap_leaves_both_ends_with_their_bias(tmp_path, twins):
    source = "".join(
        f"__attribute__((aligned(4096))) SPIN({name})" for name in ("low", "middle", "high")
    )
    wide = library(tmp_path / "libwide.so", source, "-fno-toplevel-reorder")
    low, middle, high = (BIAS + nm(wide)[name][0] for name in ("low", "middle", "high"))
    data = PerfData().load(1, wide, BIAS).mmap(1, middle, 4096, tmp_path / "libgone.so")
    stacks = stacks_of(tmp_path, data.sample(1, low, middle + 1, high + 1))
    assert stacks == {(":1", "high", "[libgone.so]", "low"): 1}


def test_records_out_of_time_order_are_placed_by_time(tmp_path, twins):
    a, b, address = twins
    data = PerfData().sample(1, address, time=40).load(1, b, BIAS, time=30)
    data.sample(1, address, time=20).sample(1, address, time=21).load(1, a, BIAS, time=10)
    assert leaves(stacks_of(tmp_path, data.sample(1, address, time=5))) == {
        "[unknown]": 1,
        "aaa": 2,
        "bbb": 1,
    }


def test_every_frame_is_named_as_of_its_own_samples_time(tmp_path, twins):
    random, data, expected = np.random.default_rng(5), PerfData().comm(1, "app"), Counter()
    slots = ["[unknown]"] * 4
    for _ in range(1500):
        if random.random() < 0.1:
            slot, twin = int(random.integers(3)), int(random.integers(2))
            data.load(1, twins[twin], BIAS + (slot << 20))
            slots[slot] = ("aaa", "bbb")[twin]
        stack = random.integers(4, size=random.integers(1, 5)).tolist()
        data.sample(1, *(twins[2] + 1 + (slot << 20) for slot in stack))
        expected["app", *(slots[slot] for slot in reversed(stack))] += 1
    assert stacks_of(tmp_path, data) == expected
