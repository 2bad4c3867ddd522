"""A damaged recording gives its whole samples and a warning, or one clear error."""

import contextlib
import gzip
import io
import random

import pytest

import symbolizer
from tests.support.perf_data import PerfData, StackCopyData, compressed, stacks_of
from tests.support.tools import cli

STACKS = [[0x1100, 0x1200], [0x1300], [0x1400, 0x1200]]


def read(data):
    return symbolizer.read_profile(io.BytesIO(bytes(data)))


def recording():
    data = PerfData().text_feature(3, "host").build_id("/app", bytes(range(1, 21)))
    data.comm(7, "app").mmap(7, 0x1000, 0x1000, "/app")
    for stack in STACKS:
        data.sample(7, *stack)
    return data


@pytest.mark.parametrize("form", [bytes, PerfData.as_pipe], ids=["file", "pipe"])
def test_cut_at_any_length_yields_exactly_the_whole_samples(form):
    data = recording()
    whole = form(data)
    ends = [whole.index(record) + len(record) for record in data.records]
    for length in range(len(whole)):
        expected = STACKS[: sum(end <= length for end in ends[2:])]
        try:
            profile = read(whole[:length])
        except symbolizer.Error as error:
            assert not expected, length
            assert "\n" not in str(error)
            continue
        assert stacks_of(profile) == expected, length
        # Nothing says how long a pipe was to be.
        assert profile.warnings or (form is not bytes and (length in ends or not expected)), length


@pytest.mark.parametrize(
    "form",
    [lambda data: bytes(compressed(data, chunk=40)), lambda data: gzip.compress(bytes(data))],
    ids=["-z", "gzip"],
)
def test_compressed_recording_cut_at_any_length_never_passes_for_whole(form):
    whole = form(recording())
    for length in range(len(whole)):
        with contextlib.suppress(symbolizer.Error):
            profile = read(whole[:length])
            assert stacks_of(profile) == STACKS[: len(profile)]
            assert profile.warnings, length


@pytest.mark.parametrize("junk", [bytes(8), b"\x09\0\0\0\0\0\4\0", b"text in the middle"])
def test_samples_before_a_damaged_record_are_kept(junk):
    data = recording()
    data.records.insert(4, junk)
    profile = read(data)
    assert stacks_of(profile) == STACKS[:2]
    assert profile.warnings == ("a record is damaged; only the 2 samples before it were read",)


def test_whole_file_is_not_said_to_be_cut_short():
    data = recording()
    data.features[2] = bytes(50)
    data.records[-1] = data.records[-1][:6] + data.pack("H", 999) + data.records[-1][8:]
    assert read(data).warnings == (
        "its end is damaged, so build-ids may be missing",
        "a record is damaged; only the 2 samples before it were read",
    )
    data.records.insert(0, bytes(8))
    with pytest.raises(symbolizer.Error, match=": damaged before its first sample"):
        read(data)


def test_sample_whose_chain_overruns_it_is_left_out():
    data = recording()
    data.records[3] = data.records[3][:40] + data.pack("Q", 2**61 + 1) + data.records[3][48:]
    profile = read(data)
    assert stacks_of(profile) == [STACKS[0], STACKS[2]]
    assert "damaged samples" in profile.warnings[0]


@pytest.mark.parametrize(
    "section", [b"\xff" * 50, bytes(50), b"\1"], ids=["ones", "zeros", "short"]
)
@pytest.mark.parametrize("feature", [2, 3, 6, 12])
def test_damaged_feature_loses_no_samples(feature, section):
    data = recording()
    data.features[feature] = section
    assert stacks_of(read(data)) == stacks_of(read(data.as_pipe())) == STACKS


def test_feature_that_lies_past_the_end_is_reported():
    data = recording()
    whole, table = bytearray(bytes(data)), 248 + sum(map(len, data.records))
    whole[table : table + 16] = b"\xff" * 16
    profile = read(whole)
    assert (stacks_of(profile), profile.system.hostname) == (STACKS, "host")
    assert "build-ids may be missing" in profile.warnings[0]


def test_compressed_records_may_not_nest_or_be_junk():
    for data in (compressed(compressed(recording())), recording().add(81, b"not zstd")):
        data.records[:0] = recording().records
        assert "compressed" in read(data).warnings[0]


@pytest.mark.parametrize(
    "records",
    [
        [b"\3\0\0\0\0\0\x08\0" * 1000] * 2000,
        [b"\x47\0\0\0\0\0\x10\0" + b"\x7f" * 8, *[bytes(1 << 20)] * 600],
    ],
    ids=["many records", "an endless payload"],
)
def test_decompression_bomb_is_refused(records):
    data = PerfData()
    data.records = records
    with pytest.raises(symbolizer.Error, match="expand past the limit"):
        read(compressed(data))


def test_pipe_that_keeps_adding_events_is_refused():
    data = PerfData()
    for _ in range(3000):
        data.add(64, data.attr()).sample(7, 0x1100)
    with pytest.raises(symbolizer.Error, match="keeps adding events"):
        read(data.as_pipe())


def test_changed_bytes_give_a_result_or_an_error_of_ours(tmp_path):
    copies = StackCopyData().mmap(7, 0x1000, 0x1000, "//anon")
    copies.copy(7, {"rip": 0x1100, "rsp": 64, "rbp": 64}, copies.pack("4Q", 80, 0x1200, 0, 0x1300))
    seeds, chance, results = [bytes(recording()), copies.as_pipe()], random.Random(1), 0
    for _ in range(300):
        data = bytearray(chance.choice(seeds))
        for _ in range(3):
            data[chance.randrange(8, len(data))] = chance.choice([0, 1, 0x7F, 0x80, 0xFF])
        with contextlib.suppress(symbolizer.Error):
            symbolizer.Symbolizer(sysroot=tmp_path).symbolize(read(data)).top()
            results += 1
    assert results > 150


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"PERFILE2\x68\0\0", "cut short within its header"),
        (b"PERFILE2" + b"\xff" * 200, "header is damaged"),
        (bytes(recording())[:260], "cut short before its first sample"),
        (b"\x7fELF" + bytes(100), "not a recording"),
    ],
    ids=["missing", "empty", "cut header", "damaged header", "no whole sample", "another format"],
)
def test_unusable_input_gets_one_line(tmp_path, content, cause):
    path = tmp_path / "perf.data"
    if content is not None:
        path.write_bytes(content)
    (line,) = cli("report", path, status=1).stderr.splitlines()
    assert str(path) in line
    assert cause in line
