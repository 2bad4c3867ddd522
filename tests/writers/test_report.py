import io
import json
import re
from collections import Counter
from dataclasses import replace

import pytest

from symbolizer import Symbolizer, UsageError, read_profile
from tests.support.known import DEMO, HOSTILE, HOSTILE_LINE, PERIODS, STACKS, frames_only, totals
from tests.support.pprof import Pprof
from tests.support.tools import cli, corpus, leaves, run


def own(rows, field="function"):
    return {getattr(row, field): row.self for row in rows if row.self}


def test_self_counts_leaves_and_total_counts_a_recursive_function_once(result):
    rows = result.top(None)
    assert own(rows) == leaves(STACKS)
    assert {row.function: row.total for row in rows} == totals(frames_only(STACKS))
    assert (rows[0].function, rows[0].self_percent) == ("leaf", pytest.approx(100 * 15 / 28))
    assert [row.self for row in rows] == sorted((row.self for row in rows), reverse=True)
    assert result.top(2) == rows[:2]


def test_weighing_by_period_changes_the_order(uneven):
    rows = uneven.top(weight="period")
    assert own(rows) == leaves(PERIODS)
    assert rows[0].function == "walk"


def test_groups_by_module_process_and_thread(result, uneven, known):
    modules = {row.module: (row.self, row.total) for row in result.top(by="module")}
    assert modules == {
        str(known.app): (17, 28),
        "//anon": (6, 6),
        "/nowhere/libgone.so": (4, 4),
        "[kernel.kallsyms]": (1, 1),
    }
    processes = uneven.top(by="process", weight="period")
    assert [(r.pid, r.comm, r.self) for r in processes] == [(7, "app", 1190), (9, "child", 70)]
    threads = [(r.tid, r.comm, r.self) for r in result.top(by="thread")]
    assert threads == [(7, "app", 19), (9, "child", 7), (8, "pool 1", 2)]


def test_lines_agree_with_perf_and_addr2line():
    script = run("perf", "script", "-f", "-F", "ip", "--max-stack", 1, "-i", DEMO / "perf.data")
    places = run("addr2line", "-e", DEMO / "app", input="\n".join(script.split())).splitlines()
    done = cli("report", DEMO / "perf.data", "--search", DEMO, "--by", "line", "--json")
    rows = json.loads(done.stdout)["events"][0]["rows"]
    found = {f"{row['file']}:{row['line']}": row["self"] for row in rows if row["self"]}
    assert found == Counter(place.split()[0] for place in places)


def test_grouping_by_line_without_lines_is_refused(result):
    with pytest.raises(UsageError, match="lines=True"):
        result.top(by="line")


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"pid": 9}, {"leaf": 7}),
        ({"comm": ["pool 1", "child"]}, {"leaf": 7, "walk": 2}),
        ({"time": (0.65, 1.05)}, {"leaf": 1, "walk": 2, "[libgone.so]": 1}),
        ({"time": (None, 0.1)}, {"leaf": 1}),
        ({"time": (2.6, None), "pid": [7, 9]}, {"leaf": 2}),
        ({"pid": 7, "comm": "child"}, {}),
    ],
)
def test_filters(result, filters, expected):
    assert own(result.filter(**filters).top()) == expected


def test_command_prints_percentages_and_sums_up_unnamed_frames(known):
    done = cli("report", known.path, *known.options, "--pid", 7, "--time", ",1.35", "-n", 1)
    assert [line.split() for line in done.stdout.splitlines()] == [
        ["cpu-clock:", "14", "samples"],
        ["self", "%", "total", "%", "module", "function"],
        ["8", "57.14%", "8", "57.14%", "app", "leaf"],
        ["...", "and", "3", "more"],
    ]
    assert "4 of 40 frames are unnamed (missing-file 4)" in done.stderr


@pytest.mark.parametrize("span", ["3", "2,1", "nan,", "a,b", "-1,"])
def test_a_wrong_span_is_a_wrong_call(known, span):
    assert "START,END" in cli("report", known.path, f"--time={span}", status=2).stderr


def test_events_are_reported_apart(two_events):
    report = json.loads(cli("report", two_events, "--json").stdout)
    assert report["samples"] == 8
    assert [(e["event"], e["samples"]) for e in report["events"]] == [
        ("cycles:u", 3),
        ("misses:u", 5),
    ]
    assert report["events"][1]["rows"][1] == {
        "function": "f",
        "module": None,
        "self": 1,
        "total": 5,
        "self_percent": 20.0,
        "total_percent": 100.0,
    }


def test_events_of_a_real_recording_have_perfs_counts():
    path = corpus("quipper/perf.data.hw_and_sw-3.4")
    listed = run("perf", "script", "-f", "-F", "event", "-i", path).split()
    counts = Counter()
    for row in Symbolizer().symbolize(path).top(None):
        counts[f"{row.event}:"] += row.self
    assert counts == Counter(listed)


def test_an_event_may_be_named_without_its_modifiers(two_events):
    result = Symbolizer().symbolize(two_events)
    assert own(result.top(event="misses")) == {"f": 1, "g": 4}
    assert result.top(event="idle") == []
    with pytest.raises(UsageError, match="choose from idle, cycles:u, misses:u"):
        result.top(event="cyc")


def test_a_short_name_that_fits_two_events_is_refused(tmp_path):
    types = ("imc_0/reads/", "count"), ("imc_1/reads/", "count")
    result = Symbolizer().symbolize(Pprof(*types).sample([], [1, 2]).write(tmp_path / "p"))
    assert len(result.filter(event="imc_1")) == 2
    with pytest.raises(UsageError, match="several events match"):
        result.filter(event="reads")


def test_samples_without_a_stack_have_a_row(tmp_path):
    result = Symbolizer().symbolize(Pprof().sample([], [4, 9]).write(tmp_path / "p"))
    assert own(result.top()) == {"[no stack]": 4}
    with pytest.raises(UsageError, match="no times"):
        result.filter(time=(1, 2))


def test_a_recording_without_samples_says_so(known, tmp_path):
    assert cli("report", known.started().write(tmp_path / "p")).stdout == "no samples\n"


def test_names_cannot_steer_a_terminal_or_a_notebook(hostile):
    assert hostile.top()[0].function == HOSTILE
    text = repr(hostile.top()) + repr(hostile) + repr(hostile.top(by="process"))
    assert HOSTILE_LINE in text
    assert text.replace("\n", "").isprintable()
    page = hostile._repr_html_() + hostile.top(by="module")._repr_html_()
    assert "&lt;/script&gt;&lt;img" in page
    assert not any(tag in page for tag in ("<img", "<b>", "<i>", "</script"))


def test_reprs_say_what_is_there(result, known):
    assert result.named_share == 1 - 4 / sum((len(s) - 1) * n for s, n in STACKS.items())
    assert repr(result) == f"<Result {known.path}: 28 samples of cpu-clock, 94.2% of frames named>"
    addresses = [known.addresses["leaf"], 1, known.addresses["odd"], 2]
    found = Symbolizer().module(known.app).lookup(addresses, bias=0x5555_0000_0000)
    shown = f"leaf, (no-symbols), {HOSTILE_LINE}, ..."
    assert repr(found) == f"<Locations of 4 addresses, 2 named: {shown}>"
    assert "&lt;img" in found._repr_html_()
    assert "<img" not in found._repr_html_()


def test_an_event_that_weighs_by_period_does_so_unless_told_otherwise(two_events):
    profile = read_profile(two_events)
    idle, cycles, misses = profile.events
    events = [idle, cycles, replace(misses, weighs_by_period=True)]
    result = Symbolizer().symbolize(replace(profile, events=events))

    def written(format, **options):
        result.write(stream := io.BytesIO(), format, **options)
        return stream.getvalue().decode()

    assert [row.self for row in result.top() if row.self] == [3, 40, 10]
    assert [row.self for row in result.top(weight="samples") if row.self] == [3, 4, 1]
    assert "app;f;g 40\n" in written("folded", event="misses")
    assert "app;f;g 4\n" in written("folded", event="misses", weight="samples")
    assert "summary: 3 50\n" in written("callgrind")
    assert re.findall(r"^@ .*\[(.*)\]", written("callgraph"), re.M) == ["3 samples", "50 events"]


def test_files_are_ranked_and_long_paths_shortened_as_far_as_they_stay_apart(tmp_path):
    deep = "/build/reproducible-path/project-1.2.3+dfsg/build/../source/of/the/library"
    same_end = "a-folder-with-a-long-name/and-another-one/util.c"
    files = f"{deep}/parse.c", f"{deep}/one/{same_end}", f"{deep}/two/{same_end}", "/src/main.c"
    profile = Pprof()
    for id, file in enumerate((*files, files[0]), 1):
        profile.function(id, f"f{id}", file).location(id, 0, id, (id, 1)).sample([id], [9 - id] * 2)
    rows = Symbolizer().symbolize(profile.write(tmp_path / "p")).top(by="file")
    assert [(row.file, row.self) for row in rows] == [*zip(files, (12, 7, 6, 5), strict=True)]
    assert [line.split()[-1] for line in repr(rows).splitlines()[2:]] == [
        ".../source/of/the/library/parse.c",
        f".../one/{same_end}",
        f".../two/{same_end}",
        "/src/main.c",
    ]
