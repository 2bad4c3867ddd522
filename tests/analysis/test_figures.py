"""Default shares, beside those of perf and pprof."""

import gzip
import io
import re
import subprocess
from collections import Counter
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import symbolizer
from tests.formats.perf.test_corpus import RECORDINGS
from tests.support.perf_data import PerfData
from tests.support.pprof import Pprof, go_pprof, go_top
from tests.support.tools import compile_c, corpus, need, nm, parse_folded

KERNEL = "[kernel.kallsyms]"


def script(*samples):
    """From each sample's event, period and function."""
    text = "".join(
        f"app 7 {100 + n:.6f}: {period or ''} {event}: \n\t 40{len(name):04x} {name}+0x8 (/app)\n\n"
        for n, (event, period, name) in enumerate(samples)
    )
    return read(text.encode())


def read(data):
    return symbolizer.Symbolizer().symbolize(io.BytesIO(data))


def written(result, format, **options):
    result.write(out := io.BytesIO(), format, **options)
    return out.getvalue()


def own(result, **options):
    return {row.function: row.self for row in result.top(None, **options) if row.self}


@pytest.mark.parametrize("name", RECORDINGS)
def test_default_shares_of_modules_are_those_of_perf_report(name, tmp_path):
    options = [
        "-f",
        "--stdio",
        "--no-children",
        "--no-group",
        "--no-branch-stack",
        "--no-itrace",
        "-g",
        "none",
    ]
    command = [need("perf"), "report", "-i", corpus(name), f"--symfs={tmp_path}", *options]
    command += ["-F", "overhead,dso"]
    report = subprocess.run(command, capture_output=True, text=True, errors="replace")
    sections = re.split(r"^# Samples: .* of events? '(.*)'", report.stdout, flags=re.M)[1:]
    if report.returncode or not sections:
        pytest.skip("this perf cannot read the recording")
    result = symbolizer.Symbolizer(sysroot=tmp_path).symbolize(corpus(name))
    ours = {}
    for event in result.resolved.profile.events:
        for row in result.top(None, by="module", event=event.name):
            module = (row.module or "").rpartition("/")[2]
            ours.setdefault(event.name, Counter())[module] += row.self_percent
    tables = [re.findall(r"^ +([\d.]+)% +(\S.*?) *$", text, re.M) for text in sections[1::2]]
    for shares, table in zip(ours.values(), filter(None, tables), strict=True):
        theirs = Counter()
        for share, module in table:
            # perf has names of its own for anonymous code and for the kernel's modules.
            if module in (KERNEL, "[unknown]") or not module.startswith("["):
                theirs[module] += float(share)
        # A user-mode sample that skidded to a kernel address is unknown to perf.
        unknown, kernel = theirs.pop("[unknown]", 0), theirs.pop(KERNEL, 0)
        assert kernel - 0.05 <= shares[KERNEL] <= kernel + unknown + 0.05
        assert {module: shares[module] for module in theirs} == pytest.approx(theirs, abs=0.05)


@pytest.mark.parametrize("format", ["folded", "pprof", "otlp", "parquet", "perf-script"])
def test_unequal_periods_weigh_in_every_output(format):
    result = script(("cycles", 1, "wake"), ("cycles", 1, "wake"), ("cycles", 900, "compute"))
    assert own(read(written(result, format))) == own(result) == {"compute": 900, "wake": 2}


def test_pprof_and_the_call_graphs_weigh_unequal_periods(tmp_path):
    result = script(("cycles", 1, "wake"), ("cycles", 1, "wake"), ("cycles", 900, "compute"))
    result.write(tmp_path / "p.pb.gz")
    assert go_top(tmp_path / "p.pb.gz")[1] == 902
    assert b"summary: 902" in written(result, "callgrind")
    assert b"[902 events]" in written(result, "callgraph")


def test_equal_periods_are_counted_until_another_rate_is_merged():
    slow, quick = script(("cycles", 900, "a")), script(("cycles", 9, "bb"), ("cycles", 9, "bb"))
    assert own(quick) == {"bb": 2}
    assert own(symbolizer.merge([quick, quick])) == {"bb": 4}
    for keep_samples in (True, False):
        merged = symbolizer.merge([slow, read(written(quick, "pprof"))], keep_samples=keep_samples)
        assert own(merged) == {"a": 900, "bb": 18}


def test_a_recording_without_periods_does_not_vanish_in_a_merge(caplog):
    with_periods = script(("cycles", 900, "a"), ("cycles", 5, "a"))
    assert own(symbolizer.merge([with_periods, script(("cycles", None, "bb"))])) == {
        "a": 2,
        "bb": 1,
    }
    assert "so all are counted" in caplog.text


@pytest.mark.parametrize(
    ("spelling", "joined"),
    [("{}/cycles/", "cycles"), ("{}/cycles/P", "cycles:P"), ("{}/cycles:ppp/", "cycles:ppp")],
)
def test_the_cores_of_a_hybrid_processor_share_one_event(spelling, joined):
    atom, core = spelling.format("cpu_atom"), spelling.format("cpu_core")
    result = script((atom, 5, "start"), (core, 5, "compute"), (core, 5, "compute"))
    both = {"compute": 2, "start": 1}
    assert result.events == [joined]
    assert own(result) == own(result, event="cycles") == own(result, event=joined) == both
    assert parse_folded(written(result, "folded").decode()).total() == 3
    assert own(read(written(result, "pprof"))) == both
    for source in (result, read(written(result, "parquet"))):
        assert own(source, event="cpu_atom") == own(source, event=atom) == {"start": 1}


def test_counters_of_other_units_stay_apart():
    events = "uncore_imc_0/reads/", "uncore_imc_1/reads/", "cpu_core/cycles/", "cpu_atom/slots/"
    assert script(*((event, 1, "f") for event in events)).events == list(events)


@pytest.fixture
def delta(tmp_path):
    """A heap's change: `cache` nets 0, `leak` grows, and `pool` shrinks most."""
    profile = Pprof(("inuse_objects", "count"), ("inuse_space", "bytes"), default=1)
    for number, name in enumerate(("cache", "leak", "pool", "fill", "evict"), 1):
        profile.function(number, name).location(number, 0, 0, (number, 1))
    profile.sample([1, 4], [1, 100]).sample([1, 5], [-4, -100])
    return profile.sample([2, 4], [-1, 30]).sample([3, 5], [-2, -70]).write(tmp_path / "delta.pb")


@pytest.mark.parametrize(("weight", "index"), [(None, 1), ("samples", 0)])
def test_negative_values_rank_as_in_pprof(delta, weight, index):
    text = go_pprof("-top", f"-sample_index={index}", delta)
    listed = re.findall(r"^ *(-?\d+)B? +(\S+)% +\S+% +(-?\d+)B? +\S+% +(\w+)$", text, re.M)
    theirs = {name: (int(flat), float(share), int(cum)) for flat, share, cum, name in listed}
    result = symbolizer.Symbolizer().symbolize(delta)
    merged = symbolizer.merge([result], keep_samples=False)
    for source in (result, merged, read(written(result, "parquet"))):
        rows = source.top(None, weight=weight)
        assert {r.function: (r.self, round(r.self_percent, 2), r.total) for r in rows} == theirs
        assert rows[0].function == listed[0][3]


@pytest.mark.parametrize("format", ["folded", "flamegraph", "callgrind", "perf-script"])
def test_a_format_without_negative_values_refuses_them(delta, format):
    with pytest.raises(symbolizer.Error, match=r"delta\.pb: it has negative values"):
        written(symbolizer.Symbolizer().symbolize(delta), format)


def namesake_recording(folder, *flags):
    """Three samples in the `work` of parse.c, and one in that of emit.c."""
    folder.mkdir()
    for name in ("parse", "emit"):
        body = (
            "__attribute__((noinline)) static void work(void) { for (volatile int i = 9; i--;); }"
        )
        (folder / f"{name}.c").write_text(f"{body}\nvoid {name}(void) {{ work(); work(); }}")
    sources = folder / "parse.c", folder / "emit.c"
    app = compile_c(folder / "app", "int main(void) {}", "-g", *sources, *flags)
    listing = subprocess.check_output(["nm", "-n", app], text=True)
    starts = [int(start, 16) for start in re.findall(r"(\w+) t work", listing)]
    data = PerfData().comm(7, "app").load(7, app, 1 << 40)
    for start in (starts[0], starts[0], starts[0], starts[1]):
        data.sample(7, (1 << 40) + start + 1)
    return symbolizer.Symbolizer(search=app), data.write(folder / "perf.data"), starts


def test_static_functions_of_one_name_have_a_row_each(tmp_path):
    finder, recording, (parse, emit) = namesake_recording(tmp_path / "one")
    by_address = {f"work [{parse:#x}]": 3, f"work [{emit:#x}]": 1}
    result = finder.symbolize(recording)
    assert own(result) == own(read(written(result, "parquet"))) == by_address
    assert own(read(written(result, "folded"))) == by_address
    result = finder.symbolize(recording, lines=True)
    assert own(result) == {"work [parse.c]": 3, "work [emit.c]": 1}
    assert own(symbolizer.merge([result, result])) == {"work [parse.c]": 6, "work [emit.c]": 2}
    assert len(result.filter(function="work")) == 4
    assert len(result.filter(function="work [emit.c]")) == 1
    assert set(result.to_pandas()["function"]) == {"work"}


def test_a_function_that_moves_between_builds_is_no_namesake(tmp_path):
    results = []
    for name, padding in (("old", ""), ("new", "void pad(void) {}")):
        (tmp_path / name).mkdir()
        source = f"{padding} int main(void) {{}}"
        app = compile_c(tmp_path / name / "app", source, "-Wl,--build-id=none")
        data = PerfData().comm(7, "app").load(7, app, 1 << 40)
        data.sample(7, (1 << 40) + nm(app)["main"][0])
        recording = data.write(tmp_path / name / "perf.data")
        results.append(symbolizer.Symbolizer(search=app).symbolize(recording))
    merged = symbolizer.merge(results, keep_samples=False)
    assert own(merged) == own(read(written(merged, "parquet"))) == {"main": 2}


@pytest.mark.parametrize("first_row", [0, 1])
def test_joined_parquet_files_are_refused(first_row):
    monday, tuesday = (
        pq.read_table(
            io.BytesIO(written(read(f"main;{day} 1\nmain;z;{day} 2\n".encode()), "parquet"))
        )
        for day in ("monday", "tuesday")
    )
    pq.write_table(pa.concat_tables([monday, tuesday[first_row:]]), joined := io.BytesIO())
    with pytest.raises(symbolizer.Error, match="joins several exports"):
        read(joined.getvalue())


@pytest.mark.parametrize(("format", "step"), [("parquet", 97), ("folded", 1)])
def test_a_flipped_bit_invents_no_name_or_count(format, step):
    whole = read(b"".join(b"main;parse_%d %d\n" % (n * n, n + 1) for n in range(30)))
    data = written(whole, format)
    data = gzip.compress(data, mtime=0) if format == "folded" else data
    for place in range(0, len(data), step):
        damaged = bytearray(data)
        damaged[place] ^= 1 << place % 8
        with suppress(symbolizer.Error):
            assert own(read(damaged)).items() <= own(whole).items(), place
