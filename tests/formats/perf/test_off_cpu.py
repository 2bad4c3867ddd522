"""`perf record --off-cpu`, in both of its layouts, and `--switch-events`."""

import io

import pytest

import symbolizer
from tests.support.off_cpu import DUMMY_TIME, OffCpuData
from tests.support.perf_data import CONTEXT_USER, KERNEL, PerfData, stacks_of
from tests.support.tools import compile_c, record, run

K = 0xFFFF_FFFF_8100_0000


def read(data):
    return symbolizer.read_profile(io.BytesIO(bytes(data)))


def started(*, is_raw):
    return OffCpuData(is_raw=is_raw).comm(7, "app", exec=True).mmap(7, 0x1000, 0x1000, "//anon")


def totals(*, is_raw):
    data = started(is_raw=is_raw)
    if is_raw:
        return data.wait((7, 8), 900, [0x1100, 0x1200]).wait((7, 7), 50, [], time=DUMMY_TIME + 1)
    data.sample(7, 0x1100, 0x1200, tid=8, period=900, time=DUMMY_TIME)
    return data.sample(7, 0, chain=[CONTEXT_USER], period=50, time=DUMMY_TIME + 1)


@pytest.mark.parametrize("is_raw", [False, True], ids=["5.19", "6.16"])
@pytest.mark.parametrize("form", [bytes, OffCpuData.as_pipe], ids=["file", "pipe"])
def test_waits_have_their_stacks_and_durations_but_no_time(is_raw, form, tmp_path):
    profile = read(form(totals(is_raw=is_raw)))
    samples, (event,) = profile.samples, profile.events
    assert stacks_of(profile) == [[0x1100, 0x1200], []]
    assert (samples.pid.tolist(), samples.tid.tolist()) == ([7, 7], [8, 7])
    assert (samples.period.tolist(), samples.time.tolist()) == ([900, 50], [0, 0])
    assert (event.unit, event.weighs_by_period, event.has_chains) == ("nanoseconds", True, True)
    (tmp_path / "map").write_text("1100 10 leaf\n11f0 20 caller\n")
    result = symbolizer.Symbolizer(jit_maps={7: tmp_path / "map"}).symbolize(profile)
    assert result.top(1)[0].function == "leaf"


@pytest.mark.parametrize("ids", [(8, 7), (7, 8)], ids=["tid first", "pid first"])
def test_long_wait_is_written_when_it_ends_by_the_task_that_ran(ids):
    data = started(is_raw=True).wait(ids, 10**9, [0x1100], ip=K, own_pid=99, time=5000, mode=KERNEL)
    profile = read(data.wait((7, 7), 5, [0x1100]))
    samples = profile.samples
    assert stacks_of(profile) == [[0x1100], [0x1100]]
    assert (samples.pid.tolist(), samples.tid.tolist()) == ([7, 7], [8, 7])
    assert (samples.time.tolist(), profile.sites.pid.tolist()) == ([5000, 0], [7])


def test_output_of_another_bpf_program_is_no_wait():
    profile = read(started(is_raw=True).raw(bytes(range(40)), ip=0x1100, own_pid=7, time=5000))
    assert (stacks_of(profile), profile.samples.pid.tolist()) == ([[0x1100]], [7])


def test_wait_whose_chain_overruns_it_is_left_out():
    data = started(is_raw=True)
    profile = read(
        data.raw(data.pack("ii3Q", 7, 7, 900, 5, CONTEXT_USER)).wait((7, 7), 1, [0x1100])
    )
    assert stacks_of(profile) == [[0x1100]]
    assert profile.warnings == ("1 damaged samples were left out",)


@pytest.mark.parametrize(("is_raw", "tids"), [(False, 15), (True, 0)])
def test_archives_know_the_recording_by_the_fields_in_its_records(is_raw, tids):
    times = (2 * DUMMY_TIME + 1) % 2**64
    assert read(totals(is_raw=is_raw)).fingerprint == f"2-{times:x}-{tids:x}"


SLEEPER = """
#include <unistd.h>
__attribute__((noinline)) void long_wait(void) { usleep(200000); __asm__(""); }
__attribute__((noinline)) void naps(void) { for (int i = 0; i < 20; i++) usleep(100); }
int main(void) { long_wait(); naps(); }
"""


@pytest.mark.parametrize("as_text", [False, True], ids=["perf.data", "perf script"])
def test_switches_give_the_time_that_each_stack_slept(tmp_path, as_text):
    options = "-c", "1", "--switch-events", "--call-graph", "dwarf,2048"
    program = compile_c(tmp_path / "app", SLEEPER)
    path = record(tmp_path / "p", program, event="context-switches", options=options)
    if as_text:
        path.write_text(run("perf", "script", "-i", path, "--show-switch-events", "--no-inline"))
    result = symbolizer.Symbolizer().symbolize(path)
    total = {row.function: row.total for row in result.top(100, event="offcpu-time")}
    assert 0.19e9 < total["long_wait"] < 0.4e9
    assert 0 < total["naps"] < total["long_wait"]


class SwitchData(PerfData):
    def attr(self):
        attr = super().attr()
        return attr[:8] + self.pack("Q", 3) + attr[16:]  # context-switches

    def switch(self, tid, misc, time):
        return self.add_with_id(14, b"", misc, tid, time)


def test_wait_runs_from_a_switch_to_sleep_until_the_same_thread_runs():
    enter, sleep, preempt = 0, 1 << 13, 3 << 13
    data = SwitchData().switch(7, enter, 50).sample(7, 0x1100, time=99).switch(7, sleep, 100)
    data.sample(8, 0x1200, time=149).switch(8, sleep, 150).switch(8, enter, 170)
    data.sample(7, 0x1300, time=499).switch(7, preempt, 500).switch(7, enter, 600)
    data.switch(7, sleep, 700).switch(7, enter, 705)  # a switch that was not sampled
    data.switch(7, enter, 400)  # from another processor's buffer
    profile = read(data.switch(7, sleep, 800))
    waits = profile.samples.take(profile.samples.event == 1)
    assert (waits.tid.tolist(), waits.period.tolist()) == ([7, 8, 7], [300, 20, 5])
    assert stacks_of(profile)[3:] == [[0x1100], [0x1200], []]
    assert profile.fingerprint == f"3-{99 + 149 + 499:x}-{7 + 8 + 7:x}"
