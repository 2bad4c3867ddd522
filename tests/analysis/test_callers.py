import json
import re

import pytest

from symbolizer import Symbolizer, UsageError
from tests.support.known import DEMO, STACKS
from tests.support.named_stacks import named, stacks_of
from tests.support.pprof import go_pprof
from tests.support.tools import cli, corpus, folded


def sums(rows):
    return [(row.function, row.self, row.total) for row in rows]


def test_a_recursive_function_is_not_its_own_caller(result):
    assert sums(result.callers("walk")) == [("main", 0, 8)]
    assert sums(result.callees("walk")) == [("leaf", 8, 8)]
    assert sums(result.callers("leaf")) == [("walk", 8, 8), ("main", 7, 8)]
    assert sums(result.callees("main", 2, weight="period")) == [("leaf", 70, 80), ("walk", 0, 80)]
    assert result.callers("main") == []


def test_a_call_counts_once_for_a_sample_that_shows_it_twice(tmp_path):
    result = named(tmp_path / "p", (3, "mababa"), (2, "mb"), (4, "ma"))
    assert sums(result.callers("a")) == [("m", 7, 7), ("b", 3, 3)]
    assert sums(result.callees("a")) == [("b", 0, 3)]
    assert result.callers("a")[0].total_percent == pytest.approx(100 * 7 / 9)


def peek(path):
    """The weight of each function's callers and of its callees, according to Go's pprof."""
    options = "-sample_index=0", "-nodefraction=0", "-edgefraction=0", "-peek=."
    found = {}
    for block in re.split(r"^-+\+-+\n", go_pprof(*options, path), flags=re.M)[2:-1]:
        above, name, below = re.split(r"^ *\d+(?: +\S+){4} +\| (.*)\n", block, flags=re.M)
        edge = r"(\d+) +\S+% \|   (.*?)(?: \(inline\))?$"
        found[name] = [{n: int(w) for w, n in re.findall(edge, t, re.M)} for t in (above, below)]
    return found


@pytest.mark.parametrize("recording", ["inlined", "recursive"])
def test_callers_and_callees_agree_with_go_pprof(recording, demo, tmp_path):
    if recording == "inlined":
        demo.write(path := tmp_path / "p.pb.gz")
    else:
        stacks = stacks_of(corpus("flamegraph/perf-js-stacks-01.txt")) + stacks_of(
            corpus("flamegraph/perf-java-stacks-02.txt")
        )
        assert any(len(set(stack)) < len(stack) for stack in stacks)
        plain = [(n, [re.sub(r"\W", "_", name) for name in s[1:]]) for s, n in stacks.items()]
        named(path := tmp_path / "p", *plain)
    result, expected = Symbolizer().symbolize(path), peek(path)
    assert set(expected) == {row.function for row in result.top(None)}
    for name, sides in expected.items():
        ours = result.callers(name), result.callees(name)
        assert [{row.function: row.total for row in rows} for rows in ours] == sides, name


def test_the_command_shows_the_lines_that_call():
    options = "--search", DEMO, "--callers", "divides", "--by", "line", "--json"
    report = json.loads(cli("report", DEMO / "perf.data", *options).stdout)
    ((row,),) = (event["rows"] for event in report["events"])
    assert row["function"] == "is_prime"
    assert "divides(" in (DEMO / "app.c").read_text().splitlines()[row["line"] - 1]


def test_focus_keeps_the_samples_that_have_a_function(result, known):
    expected = {stack: count for stack, count in STACKS.items() if "walk" in stack}
    assert folded(known.path, *known.options, "--focus", "walk") == expected
    assert len(result.filter(function=["Jitted.run", "[libgone.so]"])) == 10
    assert len(result.filter(function="leaf", pid=9)) == 7


CPP = "_ZN2ns4Tree4findEi", "_ZNK2ns4Tree4findEd", "_ZN2ns4sortIiEEvT_", "_ZN2ns4Tree5eraseEv"
OTHERS = "int java.util.HashMap.hash(java.lang.Object)", "parse.part.0", "main.(*Tree).Walk"


@pytest.mark.parametrize(
    ("name", "samples"),
    [
        ("ns::Tree::find(int)", 1),
        ("_ZNK2ns4Tree4findEd", 2),
        ("ns::Tree::find", 3),
        ("ns::sort", 4),
        ("java.util.HashMap.hash", 16),
        ("parse", 32),
        ("main.(*Tree).Walk", 64),
    ],
)
def test_a_name_may_be_mangled_or_lack_its_parameters(tmp_path, name, samples):
    result = named(tmp_path / "p", *((1 << i, [n]) for i, n in enumerate(CPP + OTHERS)))
    assert len(result.filter(function=name)) == samples


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("sor", "void ns::sort<int>(int)"),
        ("Tree::earse", "ns::Tree::erase()"),
        ("Map::erse", "Map::erase()"),
    ],
)
def test_a_name_that_fits_nothing_gets_the_nearest_ones(tmp_path, name, nearest):
    result = named(tmp_path / "p", *((1, [n]) for n in (*CPP, *OTHERS, "Map::erase()")))
    for ask in result.callers, result.callees, lambda name: result.filter(function=name):
        with pytest.raises(UsageError, match=re.escape(f"the nearest are {nearest!r}")):
            ask(name)
