"""Recordings of Android's simpleperf: public ones, and made-up ones for what those lack."""

import io
import pickle

import pytest

import symbolizer
from tests.support import perf_data as p
from tests.support import simpleperf as s
from tests.support.perf_data import compressed, stacks_of
from tests.support.simpleperf import K, SimpleperfData, every_kind, names_in_simpleperf
from tests.support.tools import build_id_of, compile_c, corpus, nm

either_version = pytest.mark.parametrize("feature", [s.FILE, s.FILE2], ids=["file", "file2"])


def read(data):
    return symbolizer.read_profile(io.BytesIO(bytes(data)))


def located(source, **options):
    """Each sample's locations, leaf first."""
    source = read(source) if isinstance(source, SimpleperfData | bytes) else source
    resolved = symbolizer.Symbolizer().symbolize(source, **options).resolved
    sites = [resolved.locations[row] for row in resolved.site_location.tolist()]
    stacks = resolved.profile.stacks
    return [[sites[site] for site in stacks[row]] for row in resolved.profile.samples.stack]


def names(source):
    return [[location.raw_name for location in stack] for stack in located(source)]


@pytest.mark.parametrize(
    ("name", "samples", "events", "some_function"),
    [
        ("perf_test_max_stack_and_percent_limit", 121, ["cycles"], None),
        ("perf_with_callchain_record", 21, ["cpu-cycles"], "__do_softirq"),
        ("perf_with_jit_symbol", 151, ["cpu-cycles"], "java.lang.Thread.run"),
        ("perf_with_kernel_symbols_available_true", 228, ["cpu-cycles"], "binder_thread_read"),
        ("perf_with_symbols", 935, ["cycles"], "main"),
        ("perf_with_tracepoint_event", 45, ["sched:sched_switch", "cpu-cycles"], "__schedule"),
    ],
)
def test_public_recordings_are_named_as_simpleperf_does(name, samples, events, some_function):
    path = corpus(f"simpleperf/{name}.data")
    profile = symbolizer.read_profile(path)
    assert (len(profile), [event.name for event in profile.events]) == (samples, events)
    assert not profile.warnings
    found = names(profile)
    assert found == names_in_simpleperf(path)
    assert any(some_function in stack for stack in found)


EVERY_NAME = [
    *("schedule", "send", "wlan_init", "read", None),
    *("App.interpreted", "App.compiled", "script"),
]


@either_version
@pytest.mark.parametrize("form", [bytes, lambda data: bytes(compressed(data))], ids=["plain", "-z"])
def test_every_kind_of_file_is_named_from_its_embedded_symbols(feature, form):
    assert names(form(every_kind(feature))) == [EVERY_NAME]


@either_version
def test_profile_pickles_with_its_symbols_before_and_after_it_is_named(feature):
    kallsyms = SimpleperfData().kallsyms(f"{K:x} T idle\n{K + 16:x} T _etext\n".encode())
    kallsyms.sample(7, K, mode=p.KERNEL)
    for data, expected in ((every_kind(feature), EVERY_NAME), (kallsyms, ["idle"])):
        profile = read(data)
        assert names(pickle.loads(pickle.dumps(profile))) == names(profile) == [expected]
        assert names(pickle.loads(pickle.dumps(profile))) == [expected]


def test_old_table_without_an_offset_starts_at_the_mapping():
    data = SimpleperfData().map(7, 0x5000, 0x1000, "/old.so", 0x3000).sample(7, 0x5010)
    data.symbols("/old.so", s.ELF_FILE, [(0x2010, 4, "old")], lowest=0x2000, offset=None)
    assert names(data) == [["old"]]


def test_reused_jit_address_has_the_name_of_its_time():
    data = SimpleperfData()
    for name in ("first", "second"):
        data.map(7, 0x9000, 0x40, name, prot=s.PROT_JIT).sample(7, 0x9010)
        data.symbols(name, s.ELF_FILE, [(0x9000, 0x40, name)])
    assert names(data) == [["first"], ["second"]]


def test_verified_file_comes_before_embedded_symbols_and_an_assumed_one_after(tmp_path):
    app = compile_c(tmp_path / "app", "int main(void) { return 0; }", "-g", "-Wl,--build-id")
    main, _ = nm(app)["main"]
    data = SimpleperfData(machine="x86_64").load(7, app, 0x10000).sample(7, 0x10000 + main)
    data.symbols(app, s.ELF_FILE, [(main, 4, "recorded")])
    assert names(data) == [["recorded"]]
    ((found,),) = located(data.build_id(app, bytes.fromhex(build_id_of(app))), lines=True)
    assert (found.function, found.frames[0].line) == ("main", 1)


@pytest.mark.parametrize(
    ("machine", "addresses", "is_return"),
    [("x86_64", [0x1100, 0x1205], [False, True]), ("aarch64", [0x1100, 0x1204], [False, False])],
)
def test_callers_are_not_moved_into_their_calls_twice(machine, addresses, is_return):
    profile = read(SimpleperfData(machine=machine).sample(7, 0x1100, 0x1204))
    assert stacks_of(profile) == [addresses]
    assert profile.sites.is_return[profile.stacks[profile.samples.stack[0]]].tolist() == is_return


@pytest.mark.parametrize("count", [3, 5000], ids=["one record", "split records"])
def test_embedded_kallsyms_names_the_kernel(count):
    text = "".join(f"{K + 16 * n:x} T function_{n}\n" for n in range(count))
    data = SimpleperfData().kallsyms(text.encode()).sample(7, K + 16 * count - 20, mode=p.KERNEL)
    assert names(data) == [[f"function_{count - 2}"]]


def test_kallsyms_that_lacks_a_part_is_left_out_with_a_warning():
    data = SimpleperfData().kallsyms(f"{K:x} T schedule\n".encode() * 9000)
    del data.records[1]
    profile = read(data.sample(7, K, mode=p.KERNEL))
    assert profile.warnings == ("its copy of kallsyms was left out: its record is damaged",)
    assert names(profile) == [[None]]


def test_longest_call_chain_record_completes_the_sample_of_its_thread_and_time():
    data = SimpleperfData().chain(7, 50, 0x1100, 0x1200).chain(7, 50, 0x1100, 0x1200, 0x1300)
    data.chain(7, 60, 0x1400).sample(7, K, mode=p.KERNEL, time=50).sample(8, 0x1100, time=50)
    profile = read(data.sample(7, 0x1400, 0x1500, time=60))
    assert stacks_of(profile) == [[K, 0x1100, 0x1200, 0x1300], [0x1100], [0x1400, 0x1500]]


def test_events_and_time_come_from_the_meta_info():
    data = SimpleperfData().meta(event_type_info="a,b:c,2,0\ntimer,1,0", timestamp=1600000000)
    profile = read(data.sample(7, 0x1100))
    assert (profile.events[0].name, profile.system.recorded_at) == ("timer", 1600000000)


def test_counter_that_is_opened_later_belongs_to_its_event():
    data = SimpleperfData()
    data.sample_type = p.IP | 64
    for event_id in (11, 12):
        data.add(64, data.attr() + data.pack("Q", event_id))
    data.add(9, data.pack("QQ", 0x1100, 11), p.USER).add(s.EVENT_ID, data.pack("3Q", 1, 1, 13))
    data.add(9, data.pack("QQ", 0x1100, 13), p.USER)
    assert read(data.as_pipe()[:16] + b"".join(data.records)).samples.event.tolist() == [0, 1]


def test_first_mappings_may_lie_in_a_feature():
    data = every_kind()
    data.features[s.INIT_MAP], data.records = b"".join(data.records[:-1]), data.records[-1:]
    assert names(data) == [EVERY_NAME]


def test_tracing_data_may_lie_inside_its_record():
    data = SimpleperfData()
    profile = read(data.add(66, data.pack("I64x", 60)).sample(7, 0x1100))
    assert (stacks_of(profile), profile.warnings) == ([[0x1100]], ())


def test_record_of_more_than_64_kib_is_stepped_over():
    data = SimpleperfData()
    data.records.append(data.pack("IHH", s.KERNEL_SYMBOL, 10, 8) + bytes(10 << 16))
    profile = read(data.sample(7, 0x1100))
    assert stacks_of(profile) == [[0x1100]]
    assert "type 32769" in profile.warnings[0]


@either_version
def test_recording_cut_within_its_symbols_gives_true_names_and_a_warning(feature):
    data = every_kind(feature)
    whole = bytes(data)
    for length in range(whole.index(data.features[feature]), len(whole), 17):
        profile = read(whole[:length])
        assert "cut short" in profile.warnings[0]
        (found,) = names(profile)
        assert all(name in (None, true) for name, true in zip(found, EVERY_NAME, strict=True))


def test_damaged_table_costs_only_its_file():
    data = every_kind()
    count = data.pack("IQI", s.ELF_FILE, 0x2000, 1)
    data.features[s.FILE] = data.features[s.FILE].replace(count, count[:-4] + b"\xff" * 4)
    profile = read(data)
    assert profile.warnings == ("some of its symbols are damaged, and were left out",)
    assert names(profile) == [[None if name == "read" else name for name in EVERY_NAME]]


@either_version
def test_any_changed_byte_of_the_symbols_leaves_the_samples(feature):
    data = every_kind(feature)
    table = data.features[feature]
    for at in range(0, len(table), 5):
        data.features[feature] = table[:at] + b"\xff" + table[at + 1 :]
        assert len(names(data)[0]) == len(EVERY_NAME)


@either_version
def test_table_past_the_limit_is_left_out(feature):
    data = SimpleperfData().sample(7, 0x1100)
    data.features[feature] = bytes(4 * 2**20 + 4)
    assert read(data).warnings == ("its symbols were left out: the table is larger than the limit",)
