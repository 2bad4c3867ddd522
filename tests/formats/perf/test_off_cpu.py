"""`perf record --off-cpu`, in both of its layouts."""

import io

import pytest

import symbolizer
from tests.support.off_cpu import DUMMY_TIME, OffCpuData
from tests.support.perf_data import CONTEXT_USER, KERNEL, stacks_of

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
