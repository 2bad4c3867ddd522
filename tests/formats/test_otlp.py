"""OTLP profiles, in and out. `opentelemetry-proto` is the independent writer and reader."""

import codecs
import gzip
import io
import json
import pickle
from collections import Counter

import pytest
from google.protobuf import json_format

from symbolizer import FileError, Symbolizer, merge, read_profile
from symbolizer.compression import zstd
from tests.support.known import DEMO
from tests.support.otlp import (
    AGENT,
    NOON,
    Otlp,
    Request,
    frames_of,
    length_prefixed,
    samples_of,
    split_prefixed,
    stack_of,
    without_names,
)
from tests.support.tools import build_id_of, cli, corpus, folded, nm, parse_folded, run

APP = DEMO / "app"


def named(data, **options):
    return Symbolizer(search=DEMO).symbolize(io.BytesIO(bytes(data)), **options)


def written(result, format="otlp", **options):
    result.write(output := io.BytesIO(), format, **options)
    return output.getvalue()


def from_agent(leaf="insert"):
    """Three samples in `leaf`, one of them in the kernel, and one in an interpreted function."""
    otlp, symbols = Otlp(), nm(APP)
    # Were the addresses taken for run-time ones, this range would shift them.
    app = otlp.mapping("app", 0x1100, 0x2000, 0x1000, gnu=build_id_of(APP))
    hot, main = (
        otlp.location(app, symbols[name][0], frame_type="native") for name in (leaf, "main")
    )
    kernel = otlp.location(otlp.mapping("vmlinux", gnu="11" * 20), 0x40, "schedule", "kernel")
    thread = {"thread.name": "worker", "thread.id": 8, "cpu.logical_number": 0}
    otlp.resource.resource.attributes.add(key="process.pid", value={"int_value": 7})
    otlp.sample([hot, main], times=[0, 0.5], attributes=thread)
    otlp.sample([kernel, hot, main], times=[0.25], attributes=thread)
    otlp.sample([otlp.location(0, 0, "handle", "cpython"), main], times=[0.75])
    otlp.profile.profile_id = b"0123456789abcdef"
    return otlp


def stacks_of(result):
    return parse_folded(written(result, "folded").decode())


def counted_stacks(request):
    counts = Counter()
    for sample in samples_of(request):
        counts[stack_of(request, sample)] += sum(sample.values) or len(sample.timestamps_unix_nano)
    return counts


def test_agents_addresses_are_link_time_ones_and_its_times_are_its_samples():
    result = named(from_agent())
    assert counted_stacks(Request.FromString(written(result))) == {
        ("insert", "main"): 2,
        ("schedule", "insert", "main"): 1,
        ("handle", "main"): 1,
    }
    table = result.to_pandas()
    assert table["function"].tolist() == ["insert", "insert", "schedule", "handle"]
    assert table["pid"].tolist() == [7] * 4 and table["tid"][:3].tolist() == [8] * 3
    assert table["comm"][0] == "worker" and table["cpu"][0] == 0
    assert result.events == ["cpu"] and table["period"].tolist() == [50_000_000] * 4


@pytest.mark.parametrize(("scope", "expected"), [("from pprof", "insert"), (AGENT, "[app]")])
def test_another_scope_has_run_time_addresses(scope, expected):
    otlp, bias = Otlp(scope), 0x5555_0000_0000
    app = otlp.mapping("app", bias + 0x1000, bias + 0x2000, 0x1000, gnu=build_id_of(APP))
    otlp.sample([otlp.location(app, bias + nm(APP)["insert"][0])], [5])
    assert [(row.function, row.self) for row in named(otlp).top()] == [(expected, 5)]


@pytest.mark.parametrize(
    ("kind", "status"), [("kernel", "no-kernel-symbols"), ("cpython", "no-jit-map")]
)
def test_frame_whose_address_is_no_link_time_one_is_not_named_from_the_file(kind, status):
    otlp = Otlp()
    app = otlp.mapping("app", gnu=build_id_of(APP))
    otlp.sample([otlp.location(app, nm(APP)["insert"][0], frame_type=kind)], times=[0])
    assert named(otlp).to_pandas()["status"].tolist() == [status]


def test_naming_adds_lines_and_inlined_frames_and_keeps_all_else():
    otlp = from_agent()
    address = otlp.tables.location_table[1].address = nm(APP)["is_prime"][0] + 0x20
    unknown_field = b"\xa0\x06\x07"
    otlp.tables.location_table[1].MergeFromString(unknown_field)
    result = pickle.loads(pickle.dumps(named(otlp, lines=True)))
    request = Request.FromString(once := written(result))
    assert without_names(request, otlp.request).SerializeToString() == bytes(otlp)
    (answer,) = json.loads(run("llvm-symbolizer-19", "--output-style=JSON", "-e", APP, address))
    expected = [(frame["FunctionName"], frame["Line"]) for frame in answer["Symbol"]]
    assert [(name, line) for name, _, line in frames_of(request, 1)] == expected
    assert len(expected) == 2
    assert len(set(request.dictionary.string_table)) == len(request.dictionary.string_table)
    assert Request.FromString(written(named(once, lines=True))) == request


def test_line_without_a_name_gives_way_to_one_with():
    otlp = Otlp()
    app = otlp.mapping("app", gnu=build_id_of(APP))
    otlp.sample([otlp.location(app, nm(APP)["main"][0], name="")], [1])
    assert counted_stacks(Request.FromString(written(named(otlp)))) == {("main",): 1}


def as_json_lines(*requests):
    return b"".join(one.json() + b"\n" for one in requests)


def from_json_lines(data):
    return [json_format.Parse(line, Request()) for line in data.splitlines()]


def from_prefixed(data):
    return list(map(Request.FromString, split_prefixed(data)))


def as_edited_json(*requests):
    text = "\n\n".join(json_format.MessageToJson(one.request) for one in requests)
    return codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()


def each_compressed(encode):
    return lambda *requests: length_prefixed(*(zstd().compress(encode(one)) for one in requests))


FORMS = {
    "proto": (length_prefixed, from_prefixed),
    "gzip": (lambda *requests: gzip.compress(length_prefixed(*requests)), from_prefixed),
    "proto with zstd": (each_compressed(bytes), from_prefixed),
    "json": (as_json_lines, from_json_lines),
    "edited json": (as_edited_json, from_json_lines),
    "json with zstd": (each_compressed(Otlp.json), from_json_lines),
}


@pytest.mark.parametrize("form", FORMS)
def test_collectors_file_comes_back_in_its_form_with_each_request_named(form):
    (save, load), leaves = FORMS[form], ("insert", "hash_text")
    requests = list(map(from_agent, leaves))
    requests[1].string("so that the two tables differ")
    result = named(save(*requests))
    assert len(result) == 8
    for request, original, leaf in zip(load(written(result)), requests, leaves, strict=True):
        assert counted_stacks(request)[leaf, "main"] == 2
        assert without_names(request, original.request) == original.request


@pytest.mark.parametrize("form", ["proto", "json"])
def test_filter_keeps_only_the_chosen_times_and_their_values(form):
    save, load = FORMS[form]
    otlp = from_agent()
    otlp.add_profile("off_cpu", "nanoseconds")
    otlp.sample([1], [10, 20, 30], [0, 0.5, 0.75])
    (request,) = load(written(named(save(otlp)).filter(time=(0.4, 0.6))))
    kept = [(s.stack_index, s.values, s.timestamps_unix_nano) for s in samples_of(request)]
    assert kept == [(1, [], [NOON + 500_000_000]), (4, [20], [NOON + 500_000_000])]


def test_count_and_what_it_measures_are_not_added_up():
    otlp = Otlp("from pprof")
    leaf = otlp.location(0, 0, "f")
    otlp.sample([leaf], [3]).add_profile("cpu", "nanoseconds", ("cpu", "nanoseconds", 50_000_000))
    result = named(otlp.sample([leaf], [150_000_000]))
    assert [(row.event, row.self) for row in result.top()] == [("samples", 3), ("cpu", 150_000_000)]


def test_real_capture_is_read_whole_and_written_back(tmp_path):
    """The agent that made it had the layout of 1.8, whose attributes are field 3 of a sample."""
    path = corpus("otlp/k8s.otlp")
    originals, result = from_prefixed(path.read_bytes()), Symbolizer().symbolize(path)
    leaves = Counter(stack_of(one, s)[0] for one in originals for s in samples_of(one))
    table = result.to_pandas()
    assert (
        len(result) == 165 and table["pid"].notna().all() and "[unknown]" not in set(table["comm"])
    )
    del leaves[None]
    assert Counter(table["function"][table["status"] == "ok"]) == leaves
    cli("convert", path, "--to", "otlp", "-o", tmp_path / "named.otlp")
    assert from_prefixed((tmp_path / "named.otlp").read_bytes()) == originals
    comm = table["comm"][0]
    assert len(named(written(result.filter(comm=comm)))) == (table["comm"] == comm).sum()


@pytest.mark.parametrize(
    ("sample", "count"),
    [
        ("0801 120105", 5),  # a value
        ("0801 120105 1a0101", 5),  # with an attribute
        ("0801 120105 2001 2a08 0100000000000000", 5),  # with a link and a time
        ("0801 120170 2a08 0100000000000000", 112),  # a time, and a value that is no attribute
        ("0801 120101 2a08 0100000000000000", 1),
    ],
)
def test_sample_in_the_layout_up_to_1_9_is_not_misread(sample, count):
    otlp = from_agent()
    otlp.tables.link_table.add()
    assert len(named(with_only_sample(otlp, sample))) == count


def with_only_sample(otlp, in_hex):
    """The library would rewrite its fields in today's form, so that is given an unknown one."""
    encoded = bytes.fromhex(in_hex)
    stand_in = bytes([15 << 3 | 2, len(encoded) - 2]).ljust(len(encoded), b"?")
    del otlp.profile.samples[:]
    otlp.profile.samples.add().MergeFromString(stand_in)
    return bytes(otlp).replace(stand_in, encoded)


def without_dictionary(otlp):
    otlp.request.ClearField("dictionary")
    return bytes(otlp)


def as_in_1_7(otlp):
    """There, field 3 of a profile listed locations."""
    otlp.profile.MergeFromString(bytes.fromhex("1a020102"))
    return bytes(otlp)


def with_lost_location(otlp):
    del otlp.tables.location_table[-1]
    return length_prefixed(otlp, from_agent())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (without_dictionary, "layout of opentelemetry-proto 1.8 to 1.11"),
        (as_in_1_7, "layout of"),
        (lambda otlp: with_only_sample(otlp, "0801 1002 1a0105"), "layout of"),  # of 1.7
        (lambda otlp: with_only_sample(otlp, "0801 120103 2005"), "layout of"),  # a bare value
        (lambda otlp: bytes(otlp.sample([1], [1, 2], [0])), "layout of"),
        (lambda otlp: otlp.json().replace(b'"samples":', b'"sample":'), "layout of"),
        (lambda otlp: otlp.json().replace(b'"stackIndex": 1', b'"stackIndex": {}'), "layout of"),
        (lambda otlp: otlp.json().replace(b"resourceProfiles", b"resource_profiles"), "snake_case"),
        (lambda otlp: otlp.json()[:-9], "JSON is cut short"),
        (lambda otlp: bytes(otlp)[:-9], "cut short"),
        (lambda otlp: length_prefixed(otlp)[:-9], "cut short"),
        (with_lost_location, "refers to a location that it lacks"),
    ],
)
def test_other_layout_or_damage_is_refused(damage, cause):
    with pytest.raises(FileError, match=cause):
        read_profile(io.BytesIO(damage(from_agent())))


@pytest.mark.parametrize("save", [length_prefixed, as_json_lines])
def test_file_that_is_still_being_written_gives_its_whole_requests(save):
    profile = read_profile(io.BytesIO(save(from_agent(), from_agent())[:-9]))
    assert len(profile) == 4 and "cut short" in profile.warnings[0]


def test_recording_becomes_one_request_with_its_stacks_threads_and_times(tmp_path):
    result = Symbolizer(search=DEMO).symbolize(DEMO / "perf.data", lines=True)
    result.write(path := tmp_path / "demo.otlp")
    request, expected = Request.FromString(path.read_bytes()), stacks_of(result)
    assert folded(path) == expected
    leaves = Counter()
    for stack, count in counted_stacks(request).items():
        leaves[stack[0]] += count
    assert leaves == {row.function: row.self for row in result.top(None) if row.self}
    tables, (profile,) = request.dictionary, request.resource_profiles[0].scope_profiles[0].profiles
    assert all(table[0] in ("", type(table[0])()) for _, table in tables.ListFields())
    ids = [
        a.value.string_value
        for a in tables.attribute_table
        if "build_id.gnu" in tables.string_table[a.key_strindex]
    ]
    assert build_id_of(APP) in ids
    times = [time for sample in profile.samples for time in sample.timestamps_unix_nano]
    assert 10**18 < profile.time_unix_nano <= min(times)
    assert max(times) < profile.time_unix_nano + profile.duration_nano
    before, after = result.to_pandas(), named(path.read_bytes()).to_pandas()
    for column in ("event", "comm", "pid", "tid", "period"):
        assert Counter(after[column]) == Counter(before[column])


def test_merged_requests_keep_their_events_weights_times_and_hosts():
    otlp = from_agent()
    otlp.resource.resource.attributes.add(key="host.name", value={"string_value": "web1"})
    otlp.add_profile("alloc_space", "bytes")
    merged = merge([named(otlp.sample([1], [4096])), named(from_agent())])
    assert merged.to_pandas()["host"][0] == "web1"
    again = named(data := written(merged))
    assert again.top(None) == merged.top(None)
    assert NOON in samples_of(Request.FromString(data))[0].timestamps_unix_nano


def test_new_request_has_each_id_under_the_key_of_its_kind():
    otlp, ids = (
        Otlp(),
        {"gnu": build_id_of(APP), "go": "/".join(["x" * 20] * 4), "htlhash": "a1" * 16},
    )
    otlp.sample([otlp.location(otlp.mapping("app", **ids), nm(APP)["main"][0])], [1])
    tables = Request.FromString(written(merge([named(otlp)] * 2))).dictionary
    attributes = (tables.attribute_table[i] for i in tables.mapping_table[1].attribute_indices)
    found = {tables.string_table[a.key_strindex]: a.value.string_value for a in attributes}
    assert found == {f"process.executable.build_id.{kind}": one for kind, one in ids.items()}
