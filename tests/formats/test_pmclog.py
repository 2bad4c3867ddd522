"""Reading hwpmc logs and their text. Names are in test_pmclog_names.py."""

import gzip
import json
import re
from collections import Counter

import pytest

import symbolizer
from tests.support.pmclog import FREQUENCY, PMCID, STARTED, PmcLog
from tests.support.stacks import address_stacks, comms, events, location_stacks, read
from tests.support.tools import corpus

REAL = ("netbenches/v10-freebsd15-forwarding", "netbenches/v3-freebsd12current-r313730")


@pytest.fixture(params=["binary", "text"])
def load(request):
    return lambda log: read(log if request.param == "binary" else log.text)


@pytest.mark.parametrize("name", REAL)
def test_real_log_has_the_chains_that_pmcstat_prints(name):
    text = gzip.decompress(corpus(f"{name}.R.txt.gz").read_bytes()).decode()
    printed = Counter(
        (int(pid), int(cpu), tuple(int(a, 16) for a in chain.split()[1::2]))
        for pid, cpu, chain in re.findall(r"callchain (\S+) \S+ (\d+) .*\n((?:\.\.\..*\n)*)", text)
    )
    expected = json.loads(corpus("expected.json").read_text())[f"{name}.pmc.out"]["samples"]
    assert printed.total() == expected
    for suffix in (".pmc.out", ".R.txt.gz"):
        profile = symbolizer.read_profile(corpus(name + suffix))
        samples, stacks = profile.samples, map(tuple, address_stacks(profile))
        assert Counter(zip(samples.pid, samples.cpu, stacks, strict=True)) == printed
        assert (len(profile.events), profile.warnings) == (1, ())


@pytest.mark.parametrize("name", REAL)
def test_real_log_without_its_files_has_the_modules_that_pmcstat_found(name, tmp_path):
    graph = corpus(f"{name}.pmc.graph").read_text()
    expected = Counter()
    for count, path in re.findall(r"^\S+ +\[(\d+)\] +\S+ @ (.*)", graph, re.MULTILINE):
        expected[path.rpartition("/")[2]] += int(count)
    profile = symbolizer.read_profile(corpus(f"{name}.pmc.out"))
    leaves = [stack[0] for stack in location_stacks(profile, sysroot=tmp_path)]
    assert Counter(leaf.module.rpartition("/")[2] for leaf in leaves) == expected
    assert {leaf.status for leaf in leaves} == {"missing-file"}


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("width", [4, 8])
@pytest.mark.parametrize("release", [10, 12, 14])
@pytest.mark.parametrize("first", ["kernel", "library", "exec"])
def test_every_release_width_and_byte_order_is_read(release, width, order, first):
    kernel, library = (
        (0xFFFFFFFF80200000, 0x3A4B00084000) if width == 8 else (0xC0400000, 0x28084000)
    )
    log = PmcLog(release, width, order)
    if first == "kernel":
        log.map_in(-1, kernel, "kernel")
    if first == "library":
        log.map_in(7, library, "/lib/libm.so.5")
    log.exec(7, "/bin/app", entry=library - 0x8000, base=library - 0x9000, dyn=0)
    log.map_in(-1, kernel, "kernel").map_in(7, library, "/lib/libé.so").fork(7, 8)
    log.map_out(7, library, library + 4096)
    for pid in (7, 8):
        log.sample(pid, kernel + 5, library + 9, 0x400123, user=False, cpu=3)
    profile = read(log)
    assert address_stacks(profile) == [[kernel + 5, library + 9, 0x400123]] * 2
    assert (profile.samples.cpu.tolist(), comms(profile)) == ([3, 3], ["app", "app"])
    assert [[place.module for place in stack] for stack in location_stacks(profile)] == [
        ["kernel", "/lib/libé.so" if release == 10 else None, "/bin/app"],  # 10 logs samples late
        ["kernel", "/lib/libé.so", "/bin/app"],
    ]


def test_counters_of_one_event_on_several_cpus_are_one_event(load):
    log = PmcLog().allocate(PMCID | 1 << 20, 0x6A).allocate(0x20312, "clock.hard")
    log.allocate(0x20313, 0x6A).allocate(0x120314, 0x6A)
    for pmcid in (PMCID, PMCID | 1 << 20, 0x20312, 0x20313, 0x120314, 0x99):
        log.sample(1, 0x1000, pmcid=pmcid)
    twice = ["event-0x6a"] * 2, ["event-0x6a#2"] * 2
    assert events(load(log)) == [*twice[0], "clock.hard", *twice[1], "pmcid-0x99"]


def test_period_is_the_events_per_sample():
    log = PmcLog(order=">").allocate(5, 1, period=(1 << 32) + 3).sample(1, 0x1000, pmcid=5)
    assert read(log).samples.period.tolist() == [(1 << 32) + 3]


def test_samples_are_put_in_order_of_the_cycle_counter_and_timed_in_nanoseconds():
    log = PmcLog().sample(1, 0x20, time=3 * FREQUENCY).sample(1, 0x10, time=FREQUENCY // 2)
    profile = read(log)
    assert address_stacks(profile) == [[0x10], [0x20]]
    assert (profile.samples.time - STARTED * 10**9).tolist() == [500_000_000, 3_000_000_000]
    assert profile.system.recorded_at == STARTED + 3


def test_old_log_keeps_file_order_as_its_times_run_backwards():
    log = PmcLog(10).sample(1, 0x20, time=3 * FREQUENCY).sample(1, 0x10, time=FREQUENCY)
    assert address_stacks(read(log)) == [[0x20], [0x10]]


def test_text_that_has_the_cycle_counter_is_put_in_order():
    lines = PmcLog().sample(1, 0x20).sample(1, 0x10).lines
    text = "".join(f"{t:20} {line}\n" for t, line in zip((1, 2, 9, 9, 5, 5), lines, strict=True))
    assert address_stacks(read(text.encode())) == [[0x10], [0x20]]


def test_threads_have_their_own_names_or_else_their_process_s():
    log = PmcLog().process(5, "sh").thread(100001, 5, "sh").thread(100002, 5, 'a "b"')
    log.sample(5, 1).sample(5, 1, tid=100002).sample(5, 1, tid=100003).fork(5, 6)
    log.sample(6, 1, tid=100004).exec(5, "/bin/ls", entry=0, base=0, dyn=0).sample(5, 1)
    assert comms(read(log.sample(9, 1, tid=100009))) == ["sh", 'a "b"', "sh", "sh", "ls", ":100009"]


def test_obsolete_samples_without_a_chain_are_read(load):
    assert address_stacks(load(PmcLog(10).pc_sample(4, 0x401234))) == [[0x401234]]


def test_payloads_of_multipart_samples_are_no_frames(load):
    log = PmcLog().sample(1, 0x10, 0x20, parts=[(3, [7, 8, 9]), (2, [6])])
    profile = load(log.sample(1, parts=[(3, [7])]))
    assert (address_stacks(profile), profile.warnings) == ([[0x10, 0x20], []], ())


def test_records_after_a_close_or_an_unknown_type_are_read():
    log = PmcLog().add(1, b"").add(99, bytes(40)).add(2, b"").sample(1, 0x10)
    assert (len(read(log)), read(log).warnings) == (1, ())


def test_dropped_samples_are_counted():
    log = PmcLog()
    profile = read(log.add(2, log.words(PMCID, 0, 1, 40)).sample(1, 0x10))
    assert (profile.lost, profile.warnings) == (40, ("hwpmc dropped 40 samples",))


@pytest.mark.parametrize("version", [0x02000000, 0x06000000, 0x0B000000])
def test_unknown_version_is_refused(load, version):
    with pytest.raises(symbolizer.Error, match=f"version {version:#010x}"):
        load(PmcLog(version=version).sample(1, 0x10))


def test_log_cut_anywhere_gives_its_whole_samples_or_a_clear_error():
    log = PmcLog().map_in(1, 0x1000, "/a").sample(1, 0x10, 0x20)
    first_end, data = len(bytes(log)), bytes(log.sample(1, 0x30, 0x40))
    for size in range(first_end + 1, len(data)):
        profile = read(data[:size])
        assert address_stacks(profile) == [[0x10, 0x20]]
        assert "cut short" in profile.warnings[0]
    for size in (4, 19, 50, 113, first_end - 1):
        with pytest.raises(symbolizer.Error, match="cut short"):
            read(data[:size])


def test_damage_keeps_the_samples_before_it():
    log = PmcLog().add(14, b"").sample(1, 0x10).add(16, bytes(4))
    profile = read(bytes(log) + bytes(64))
    assert address_stacks(profile) == [[0x10]]
    assert profile.warnings == (
        "a record is damaged; only the 1 samples before it were read",
        "2 damaged records were left out",
    )


def test_text_cut_within_its_last_sample_loses_only_that():
    log = PmcLog().sample(1, 0x401010, 0x402020)
    first_end, text = len(log.text), log.sample(1, 0x403030, 0x404040).text
    for size in range(first_end + 1, len(text) - 1):
        profile = read(text[:size])
        assert address_stacks(profile) == [[0x401010, 0x402020]]
        assert profile.warnings


def test_records_that_span_chunks_are_read(load):
    log = PmcLog()
    for number in range(3000):
        log.sample(1, *range(0x800000000 + number, 0x800000033 + number))
    assert address_stacks(load(log)) == [
        list(range(0x800000000 + number, 0x800000033 + number)) for number in range(3000)
    ]


@pytest.mark.parametrize("period", ["\x01", "\n", 'A"', ""])
def test_period_that_text_prints_for_a_software_event_is_no_name(period):
    log = PmcLog().allocate(0x20F00, period).sample(1, 0x10, pmcid=0x20F00)
    profile = read(log.text)
    assert (events(profile), profile.warnings) == (["software-event"], ())
