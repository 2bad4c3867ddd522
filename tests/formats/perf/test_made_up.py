"""Forms of perf.data that no recording at hand has, written from <linux/perf_event.h>."""

import io

import pytest

import symbolizer
from symbolizer.model.changes import Mapping
from tests.support import perf_data as p
from tests.support.builds import made_up, module_of
from tests.support.perf_data import PerfData, StackCopyData, compressed, stacks_of
from tests.support.tools import PROGRAMS, compile_c, run

K = 0xFFFF_FFFF_8100_0000
ADDR, READ, ID, CPU, STREAM_ID, RAW, BRANCH_STACK = 8, 16, 64, 128, 512, 1024, 2048
IDENTIFIER = 1 << 16
either_order = pytest.mark.parametrize("order", "<>")


def read(data):
    return symbolizer.read_profile(io.BytesIO(bytes(data)))


def user_mappings(profile):
    return [c for c in profile.changes if isinstance(c, Mapping) and c.pid >= 0]


def small(order="<"):
    data = PerfData(order).text_feature(3, "host").text_feature(6, "s390x")
    data.comm(7, "app", exec=True).mmap(7, 0x1000, 0x2000, "/app", 0x3000)
    data.sample(7, 0x1100, 0x1200, period=5).sample(7, K, mode=p.KERNEL, tid=8)
    return data.build_id("/app", bytes(range(1, 17)))


@either_order
@pytest.mark.parametrize(
    "form",
    [bytes, PerfData.as_pipe, compressed, lambda data: compressed(data, kind=83, chunk=7)],
    ids=["file", "pipe", "zstd", "second zstd"],
)
def test_every_form_is_read_in_either_byte_order(order, form):
    profile = read(form(small(order)))
    assert stacks_of(profile) == [[0x1100, 0x1200], [K]]
    assert (profile.samples.tid.tolist(), profile.samples.period.tolist()) == ([7, 8], [5, 1])
    assert profile.samples.time.tolist() == [3000, 4000]
    assert [profile.comms[comm] for comm in profile.samples.comm] == ["app", "app"]
    (mapping,) = user_mappings(profile)
    assert (mapping.time, mapping.start, mapping.end) == (2000, 0x1000, 0x3000)
    assert (mapping.file.path, mapping.offset) == ("/app", 0x3000)
    assert mapping.file.build_id == bytes(range(1, 17))
    assert (profile.system.hostname, profile.system.machine) == ("host", "s390x")
    assert not profile.warnings


def test_features_of_a_32_bit_big_endian_machine_are_found():
    data = bytearray(bytes(small(">")))
    data[72:80] = data[76:80] + data[72:76]
    assert read(data).system.hostname == "host"


@either_order
@pytest.mark.parametrize("header_size", [72, 104])
def test_old_magic_is_the_same_in_either_byte_order(order, header_size):
    data = small(order)
    profile = read(b"PERFFILE" + data.pack("Q", header_size) + bytes(data)[16:])
    assert stacks_of(profile) == [[0x1100, 0x1200], [K]]


@either_order
@pytest.mark.parametrize(
    ("read_format", "counters"),
    [
        (0, [9]),
        (0b10111, [55, 9, 9, 1, 9]),
        (0b01000, [2, 9, 9]),
        (0b11111, [2, 9, 9, 55, 1, 9, 0, 2, 9]),
    ],
    ids=["value", "every part of a value", "group", "every part of a group"],
)
def test_every_sample_field_is_stepped_over(order, read_format, counters):
    data = StackCopyData(order=order)
    data.sample_type, data.read_format = (1 << 25) - 1 & ~(1 << 14), read_format
    data.branch_sample_type = 1 << 17 | 1 << 19  # with a hardware index, and counters
    data.add(
        9,
        data.pack("QQiiQQQQI4xQ", 1, 0x1100, 7, 8, 1234, 9, 1, 1, 3, 55)
        + data.pack(f"{len(counters)}Q", *counters)
        + data.pack("4Q", 3, p.CONTEXT_USER, 0x1100, 0x1200)
        + data.pack("I12s", 12, b"raw data")
        + data.pack("10Q", 2, *[9] * 9)
        + data.pack("21Q", 2, *range(100, 120))
        + data.pack("Q16sQ", 16, b"the stack", 8)
        + bytes(80),
        p.USER,
    )
    profile = read(data)
    samples = profile.samples
    columns = samples.pid, samples.tid, samples.time, samples.cpu, samples.period
    assert [column.item() for column in columns] == [7, 8, 1234, 3, 55]
    assert stacks_of(profile) == [[0x1100, 0x1200]]
    batch = next(batch for batch in profile.stack_copies.captures() if batch.length)
    capture = batch.c[0]
    assert (capture.stack_start, capture.registers[16], capture.registers[15]) == (107, 108, 119)
    assert bytes(capture.stack[0 : capture.stack_size]) == b"the stac"


def test_sample_may_have_only_its_address():
    data = PerfData(sample_type=p.IP)
    profile = read(data.add(9, data.pack("Q", 0x1100), p.USER))
    assert (stacks_of(profile), profile.samples.pid.item()) == ([[0x1100]], -1)


@either_order
def test_events_with_different_fields_are_told_apart_by_their_ids(order):
    data = PerfData(order)
    for fields, event_id in ((p.IP, 11), (p.IP | p.PERIOD, 12)):
        data.sample_type = IDENTIFIER | fields
        data.add(64, data.attr() + data.pack("Q", event_id))
    for body in ([12, 0x1100, 55], [11, 0x1200], [13, 0x1300]):
        data.add(9, data.pack(f"{len(body)}Q", *body), p.USER)
    profile = read(data.as_pipe()[:16] + b"".join(data.records))
    assert stacks_of(profile) == [[0x1100], [0x1200]]
    assert (profile.samples.event.tolist(), profile.samples.period.tolist()) == ([1, 0], [55, 1])
    assert profile.warnings == ("1 damaged samples were left out",)


@either_order
def test_mmap2_of_rhel_7_0_has_no_protection_and_flags(order):
    data = PerfData(order)
    body = data.pack("iiQQQIIQQ", 7, 7, 0x1000, 0x1000, 0, 8, 1, 99, 0) + p.padded("/usr/bin/app")
    (mapping,) = user_mappings(read(data.add_with_id(10, body, p.USER, 7)))
    assert mapping.file.path == "/usr/bin/app"


def test_data_mappings_hold_no_code():
    data = PerfData()
    body = data.pack("iiQQQ", 7, 7, 0x1000, 0x1000, 0) + p.padded("/data")
    assert user_mappings(read(data.add_with_id(1, body, p.USER | 1 << 13, 7))) == []


def test_short_build_id_is_padded_unless_its_size_is_given():
    data = PerfData().mmap(7, 0x1000, 1, "/old").mmap(7, 0x2000, 1, "/new")
    data.build_id("/old", b"\1" * 15 + b"\0", sized=False).build_id("/new", b"\1" * 15 + b"\0")
    old, new = (mapping.file.possible_ids for mapping in user_mappings(read(data)))
    assert b"\1" * 15 + b"\0" in old
    assert new == (b"\1" * 15 + b"\0",)


@pytest.mark.parametrize(
    ("is_call_stack", "callers"), [(True, [0x1300, 0x1400]), (False, [0x1200])]
)
def test_lbr_call_stack_replaces_the_user_chain_but_plain_branches_do_not(is_call_stack, callers):
    data = PerfData()
    data.sample_type |= BRANCH_STACK
    data.branch_sample_type = is_call_stack << 11
    tail = data.pack("7Q", 2, 0x1300, 0x1000, 0, 0x1400, 0x12F0, 0)
    chain = [p.CONTEXT_KERNEL, K, K + 9, p.CONTEXT_USER, 0x1100, 0x1200]
    data.sample(7, 0x1100, 0x1200, tail=tail).sample(7, K, mode=p.KERNEL, chain=chain, tail=tail)
    profile = read(data)
    assert stacks_of(profile) == [[0x1100, *callers], [K, K + 9, 0x1100, *callers]]
    # LBR has the address of each call itself.
    assert profile.sites.is_return[profile.stacks[profile.samples.stack[0]]].any() != is_call_stack


def test_deferred_user_chain_joins_the_samples_that_wait_for_it():
    data = PerfData()
    for cookie in (5, 6):
        chain = [p.CONTEXT_KERNEL, K, K + 9, p.CONTEXT_USER_DEFERRED, cookie]
        data.sample(7, K, mode=p.KERNEL, chain=chain)
    data.sample(7, 0x1100, chain=[p.CONTEXT_USER_DEFERRED, 5])
    data.sample(9, 0x1500, chain=[p.CONTEXT_USER_DEFERRED, 5])
    profile = read(data.add_with_id(22, data.pack("4Q", 5, 2, 0x1100, 0x1200), p.USER, 7))
    assert stacks_of(profile) == [
        [K, K + 9, 0x1100, 0x1200],
        [K, K + 9],
        [0x1100, 0x1200],
        [0x1500],
    ]
    joined = profile.stacks[profile.samples.stack[0]]
    assert profile.sites.is_return[joined].tolist() == [False, True, False, True]


def test_lost_samples_are_counted_once_though_perf_repeats_them():
    data = small()
    data.add_with_id(2, data.pack("QQ", 1, 1000), 0, 7).add_with_id(
        2, data.pack("QQ", 1, 234), 0, 7
    )
    profile = read(data.add_with_id(13, data.pack("Q", 1234), 0, 7))
    assert profile.lost == 1234
    assert "lost 1,234 samples" in profile.warnings[0]


@pytest.mark.parametrize(("kind", "layout"), [(66, "I4x"), (71, "Q32x")], ids=["tracing", "aux"])
def test_payload_outside_its_record_is_skipped(kind, layout):
    data = PerfData()
    decoys = PerfData().sample(7, 0x666).records[0] * 30_000
    data.add(kind, data.pack(layout, len(decoys))).records.append(decoys)
    assert stacks_of(read(data.sample(7, 0x1100).as_pipe())) == [[0x1100]]


@pytest.mark.parametrize("kind", [60, 200, 1000, 40_000, 0x12345678])
@pytest.mark.parametrize("form", [bytes, PerfData.as_pipe, compressed])
def test_unknown_records_and_odd_sizes_are_stepped_over(kind, form):
    data = PerfData().add(kind, b"odd", 5).add(kind, bytes(13)).sample(7, 0x1100).add(kind, b"")
    data.features |= {4: b"", 60: b"unknown"}
    profile = read(form(data))
    assert stacks_of(profile) == [[0x1100]]
    warning = f"stepped over 3 records of unknown types, the first of type {kind}"
    assert profile.warnings == (warning,)


def test_precise_sample_has_no_frames_of_the_kernel_that_it_entered_later():
    data, kernel = PerfData(), [p.CONTEXT_KERNEL, K, K + 9]
    for user in ([p.CONTEXT_USER, 0x1108, 0x1200], [], [p.CONTEXT_USER_DEFERRED, 5]):
        data.sample(7, 0x1100, mode=p.USER | p.PRECISE, chain=kernel + user)
    profile = read(data.add_with_id(22, data.pack("4Q", 5, 2, 0x1108, 0x1300), p.USER, 7))
    assert stacks_of(profile) == [[0x1100, 0x1200], [0x1100], [0x1100, 0x1300]]


def test_folder_of_kcore_has_the_kallsyms_of_its_boot(tmp_path):
    (tmp_path / "kcore_dir").mkdir()
    (kallsyms := tmp_path / "kcore_dir" / "kallsyms").touch()
    paths = tmp_path, small().write(tmp_path / "data"), small().write(tmp_path / "other.data")
    found = [symbolizer.read_profile(path).system.kallsyms for path in paths]
    assert found == [kallsyms, kallsyms, None]


@pytest.mark.parametrize("form", [bytes, compressed])
def test_records_span_the_windows_in_which_they_are_read(form):
    data = PerfData()
    for number in range(1, 3000):
        data.sample(7, *range(number, number + number % 200 + 1))
    expected = [list(range(number, number + number % 200 + 1)) for number in range(1, 3000)]
    assert stacks_of(read(form(data))) == expected


def test_largest_copies_of_a_tight_loop_are_no_decompression_bomb():
    """A real recording of such a loop compressed 3,400 times."""
    data = StackCopyData().copy(7, {"rip": 0x1100}, bytes(65_000))
    data.records *= 5000
    assert len(read(compressed(data))) == 5000


@either_order
def test_injected_jit_code_is_kept_only_where_an_address_may_lie_in_it(order):
    data = PerfData(order).mmap(7, 0x9000, 0x100, "/app")
    for number in range(1, 5):
        data.mmap(7, 0x1000 * number, 0x100, f"/jit/jitted-7-{number}.so")
    # The caller's address is just past the end, as after a call that does not return.
    profile = read(data.sample(7, 0x1000, 0x3100))
    paths = [mapping.file.path for mapping in user_mappings(profile)]
    assert paths == ["/app", "/jit/jitted-7-1.so", "/jit/jitted-7-3.so"]


def test_samples_that_a_filter_dropped_are_not_lost():
    data = small()
    profile = read(data.add_with_id(13, data.pack("Q", 5000), 1 << 15, 7))
    assert (profile.lost, list(profile.warnings)) == (0, [])


def test_table_of_build_ids_that_perf_6_12_padded_is_read_whole():
    data = PerfData().mmap(7, 0x1000, 1, "/one").mmap(7, 0x2000, 1, "/two")
    for path, build_id in (("/one", b"\1" * 20), ("/two", b"\2" * 20)):
        data.build_id(path, build_id).features[2] += bytes(36)
    profile = read(data)
    assert [m.file.build_id for m in user_mappings(profile)] == [b"\1" * 20, b"\2" * 20]
    assert not profile.warnings


def test_first_20_bytes_of_a_longer_build_id_find_it_in_a_package(tmp_path):
    build_id = bytes(range(1, 33))
    binary = compile_c(tmp_path / "new", PROGRAMS / "steps.c", f"-Wl,--build-id=0x{build_id.hex()}")
    run("tar", "-cf", "files.tar", "new", cwd=tmp_path)
    profile = read(made_up(binary, "/gone/app").build_id("/gone/app", build_id[:20]))
    module = module_of(symbolizer.Symbolizer(search=tmp_path / "files.tar").symbolize(profile))
    assert (module.status, module.trust) == ("ok", "build-id")
