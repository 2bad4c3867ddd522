"""folded, perf-script, callgraph and callgrind."""

import io
import re
from collections import Counter

import pytest

from symbolizer import Error, Symbolizer, UsageError
from symbolizer.writers import FORMATS
from tests.support.known import DEMO, HOSTILE_LINE, PERIODS, STACKS, frames_only, totals
from tests.support.pprof import Pprof
from tests.support.tools import cli, corpus, folded, leaves, parse_folded, run


def written(result, format, **options):
    stream = io.BytesIO()
    result.write(stream, format, **options)
    return stream.getvalue().decode()


def read_back(text):
    return Symbolizer().symbolize(io.BytesIO(text.encode()))


def test_folded_has_a_line_for_each_stack(known, uneven):
    assert folded(known.path, *known.options) == STACKS
    text = written(uneven, "folded", weight="period")
    assert parse_folded(text) == PERIODS
    assert len(text.splitlines()) == len(PERIODS)


def test_folded_keeps_separators_out_of_names(hostile):
    comm, leaf = r"#a:b\x0a</title>\xff", HOSTILE_LINE.replace(";", ":")
    assert written(hostile, "folded") == rf"{comm};main;[<b>\x0a:\udcfe.so];{leaf} 3" + "\n"


def test_folded_streams_lines_longer_than_its_buffer(tmp_path):
    profile = Pprof().function(1, "f" * 999).location(1, 0, 1, (1, 0))
    profile.sample([1] * 700, [2, 2], comm="a").sample([], [3, 3], comm="a")
    result = Symbolizer().symbolize(profile.write(tmp_path / "p"))
    assert written(result, "folded") == "a" + f";{'f' * 999}" * 700 + " 2\na 3\n"


def test_a_format_of_one_event_takes_the_first_with_samples_and_says_so(two_events):
    done = cli("convert", two_events, "--to", "folded")
    assert done.stdout == "app;f 3\n"
    assert "only cycles:u is written; choose misses:u with --event" in done.stderr
    chosen = cli("convert", two_events, "--to", "folded", "--event", "misses")
    assert (chosen.stdout, chosen.stderr) == ("app;f 1\napp;f;g 4\n", "")


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_every_format_takes_no_samples_and_empty_stacks(known, tmp_path, format):
    for name, profile in ("none", known.started()), ("bare", Pprof().sample([], [2, 2])):
        output = tmp_path / f"{name}{format.suffix}"
        Symbolizer().symbolize(profile.write(tmp_path / name)).write(output)
        assert output.stat().st_size or (name == "none" and not format.is_binary)


def test_an_unknown_format_or_suffix_lists_the_known_ones(result, tmp_path):
    with pytest.raises(UsageError, match="flamegraph"):
        result.write(tmp_path / "a", "svg")
    with pytest.raises(UsageError, match=r"\.html"):
        result.write(tmp_path / "a.svg")


def test_perf_script_is_what_perf_prints(tmp_path):
    (tmp_path / "tmp/demo").mkdir(parents=True)
    (tmp_path / "tmp/demo/app").write_bytes((DEMO / "app").read_bytes())
    options = "-f", "-F", "+pid", "--no-inline", "--symfs", tmp_path
    theirs = run("perf", "script", *options, "-i", DEMO / "perf.data")
    ours = written(Symbolizer(sysroot=tmp_path).symbolize(DEMO / "perf.data"), "perf-script")
    assert ours.splitlines() == theirs.splitlines()


def test_perf_script_has_perfs_headings_with_cpus():
    path = corpus("quipper/perf.data.callgraph-3.8")
    theirs = run("perf", "script", "-f", "-F", "+pid", "-i", path)
    ours = written(Symbolizer().symbolize(path), "perf-script")
    assert re.findall(r"^\S.*", ours, re.M) == re.findall(r"^\S.*", theirs, re.M)


@pytest.mark.parametrize("weight", ["samples", "period"])
@pytest.mark.parametrize("name", ["uneven", "demo"])
def test_perf_script_reads_back_to_the_same_stacks(request, name, weight):
    result = request.getfixturevalue(name)
    again = read_back(written(result, "perf-script"))
    assert written(again, "folded", weight=weight) == written(result, "folded", weight=weight)


def test_perf_script_marks_inlined_frames(demo):
    pair = r"\t +(\w+) divides(\+0x\w+) \(inlined\)\n\t +\1 is_prime\2 \(/tmp/demo/app\)\n"
    assert re.search(pair, written(demo, "perf-script"))


def test_perf_script_keeps_names_on_their_lines(hostile):
    again = read_back(written(hostile, "perf-script"))
    assert [(row.function, row.self) for row in again.top(1)] == [(HOSTILE_LINE, 3)]
    assert again.top(by="process")[0].comm == r"\x23a;b\x0a</title>\xff"


def test_perf_script_repeats_added_up_samples_within_a_limit(tmp_path):
    result = Symbolizer().symbolize(Pprof().sample([], [3, 11]).write(tmp_path / "p"))
    assert sorted(re.findall(r"(\d+) cpu:", written(result, "perf-script"))) == ["3", "4", "4"]
    result = Symbolizer().symbolize(Pprof().sample([], [2**40, 1]).write(tmp_path / "p"))
    with pytest.raises(Error, match="too many"):
        written(result, "perf-script")


def graph_nodes(text):
    """Each line of a callgraph, by its path of functions and files from the sampled one."""
    nodes, path, file = {}, [], None
    for line in filter(None, text.splitlines()[1:]):
        indent, name, named_file = re.fullmatch(
            r"( *)\S+% +\[\d+\] +(.+?)(?: @ (.+))?", line
        ).groups()
        file = named_file or file
        path[len(indent) :] = [(name, file)]
        nodes[tuple(path)] = line.partition(" @ ")[0]
    return nodes


def sections(text):
    return re.split(r"^(?=@)", text, flags=re.M)[1:]


def count_in(line):
    return int(re.search(r"\[(\d+)\]", line)[1])


@pytest.mark.parametrize("name", ["v10-freebsd15-forwarding", "v3-freebsd12current-r313730"])
def test_callgraph_is_what_pmcstat_prints_for_the_same_stacks(tmp_path, name):
    theirs = sections(corpus(f"netbenches/{name}.pmc.graph").read_text())[0]
    nodes = graph_nodes(theirs)
    ending = Counter({path: count_in(line) for path, line in nodes.items()})
    for path, line in nodes.items():
        ending[path[:-1]] -= count_in(line)
    profile, ids = Pprof((theirs.split()[1], "count")), {}
    for id, (function, file) in enumerate({path[-1] for path in nodes}, 1):
        ids[function, file] = id
        profile.mapping(id, id, id + 1, 0, file).function(id, function).location(
            id, id, id, (id, 0)
        )
    for path, count in (+ending).items():
        profile.sample([ids[frame] for frame in path], [count])
    ours = written(Symbolizer().symbolize(profile.write(tmp_path / "p")), "callgraph")
    assert graph_nodes(ours) == nodes
    # pmcstat leaves the order of ties open, so only the start is the same byte for byte.
    assert ours.splitlines()[:60] == theirs.splitlines()[:60]
    assert ours.count("\n") == theirs.count("\n")
    roots = [count_in(line) for line in ours.splitlines() if line[:1].isdigit()]
    assert roots == sorted(roots, reverse=True)


def test_callgraph_of_a_real_log_has_pmcstats_counts_by_file():
    """The log's binaries are not public, so only the files along each path can be compared."""

    def by_files(text):
        counts = Counter()
        for section in sections(text):
            for path, line in graph_nodes(section).items():
                counts[tuple(file for _, file in path)] += count_in(line)
        return counts

    log = corpus("netbenches/v10-freebsd15-forwarding.pmc.out")
    ours = by_files(written(Symbolizer().symbolize(log), "callgraph"))
    theirs = by_files(log.with_suffix(".graph").read_text())
    assert {files: count for files, count in ours.items() if len(files) <= 16} == theirs


def test_callgraph_has_a_section_for_each_event(two_events):
    assert written(Symbolizer().symbolize(two_events), "callgraph").splitlines() == [
        *("@ cycles:u [3 samples]", "", "100.0%  [3]        f @ [unknown]", ""),
        *("@ misses:u [5 samples]", "", "80.00%  [4]        g @ [unknown]"),
        *(" 100.0%  [4]         f", "", "20.00%  [1]        f @ [unknown]", ""),
    ]


def test_callgraph_keeps_names_on_their_lines_and_cuts_very_deep_stacks(hostile, tmp_path):
    deepest = max(graph_nodes(written(hostile, "callgraph")), key=len)
    assert [name for name, _ in deepest] == [HOSTILE_LINE, r"[<b>\x0a;\udcfe.so]", "main"]
    deep = Pprof().location(1, 0, 1).sample([1] * 60000, [1, 1]).write(tmp_path / "p")
    assert written(Symbolizer().symbolize(deep), "callgraph").count("%") == 1024


def annotated(result, tmp_path, *options):
    result.write(tmp_path / "out.callgrind")
    text = run("callgrind_annotate", "--threshold=100", *options, tmp_path / "out.callgrind")
    return re.sub(r"\( ?[\d.]+%\)|(?<=\d),(?=\d)", "", text)


def function_costs(text):
    rows = re.findall(r"^ *([1-9]\d*) +[^:\s]+:(.+) \[", text, re.M)
    return {name: int(cost) for cost, name in rows}


def test_callgrind_annotate_finds_self_and_total_despite_recursion(result, tmp_path):
    assert function_costs(annotated(result, tmp_path)) == leaves(STACKS)
    text = annotated(result, tmp_path, "--inclusive=yes")
    threads = {"[thread app]": 19, "[thread pool 1]": 2, "[thread child]": 7}
    assert function_costs(text) == dict(totals(frames_only(STACKS))) | threads
    assert re.search(r"28 +PROGRAM TOTALS", text)


def test_callgrind_annotate_puts_costs_on_source_lines(known, tmp_path):
    result = Symbolizer(**known.settings).symbolize(known.path, lines=True)
    text = annotated(result, tmp_path, "--auto=yes")
    assert re.search(r"^ *15 +__attribute__\(\(noinline\)\) void leaf", text, re.M)


def test_callgrind_has_a_column_for_each_event(two_events, tmp_path):
    text = annotated(Symbolizer().symbolize(two_events), tmp_path, "--inclusive=yes")
    assert "Events recorded:  cycles_u misses_u" in text
    assert re.search(r"3 +5 +\?\?\?:f ", text)
    assert re.search(r"[0.] +4 +\?\?\?:g ", text)


def test_callgrind_keeps_names_on_their_lines(hostile, tmp_path):
    assert function_costs(annotated(hostile, tmp_path)) == {HOSTILE_LINE: 3}


@pytest.mark.parametrize(
    "name",
    [
        "quipper/perf.data.armv7.perf_3.14-3.8",
        "quipper/perf.data.callgraph-3.4",
        "quipper/perf.data.callgraph-3.8",
        "quipper/perf.data.hw_and_sw-3.4",
        "netbenches/v10-freebsd15-forwarding.pmc.out",
        "flamegraph/perf-java-stacks-01.txt",
        "speedscope/rust-mangled.linux-perf.txt",
    ],
)
@pytest.mark.parametrize("format", ["perf-script", "pprof"])
def test_public_recordings_keep_their_stacks_through_a_format(name, format):
    result, stream = Symbolizer().symbolize(corpus(name)), io.BytesIO()
    result.write(stream, format)
    again = Symbolizer().symbolize(io.BytesIO(stream.getvalue()))
    assert sorted(again.events) == sorted(result.events)
    for event in result.events:
        before, after = (parse_folded(written(r, "folded", event=event)) for r in (result, again))
        assert after == before
