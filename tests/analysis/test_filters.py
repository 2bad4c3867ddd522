"""`--hide`, `--show`, `--ignore`, `--module` and `--tid`; short names; answers as pandas tables."""

import json

import numpy as np
import pytest

from symbolizer import Symbolizer, UsageError, symbolize_many
from tests.support.named_stacks import named, stacks_of
from tests.support.pprof import Pprof, go_top, our_top
from tests.support.tools import cli


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Random stacks over two modules, three source files, inlined frames and an unnamed address."""
    chance, profile = np.random.default_rng(3), Pprof(("samples", "count"))
    profile.mapping(1, 0x1000, 0x2000, 0, "/bin/app").mapping(2, 0x2000, 0x3000, 0, "/lib/libz.so")
    for id in range(1, 10):
        profile.function(id, f"f{id}", f"src/file{id % 3}.c")
    for id in range(1, 21):
        functions = chance.choice(range(1 + id % 2, 10, 2), 1 + id % 3)  # each in one module
        lines = [(function, id) for function in functions.tolist()]
        profile.location(id, 1 + id % 2, 0x1000 * (1 + id % 2) + id, *lines)
    profile.location(21, 2, 0x2100)
    for count in range(1, 80):
        profile.sample(chance.integers(1, 22, chance.integers(1, 6)).tolist(), [count])
    return profile.write(tmp_path_factory.mktemp("mixed") / "p.pb.gz")


@pytest.mark.parametrize(
    "filters",
    [
        {"hide": "f[1-3]"},
        {"hide": "libz"},
        {"show": r"file1\.c|f2"},
        {"show": "^/bin/"},
        {"ignore": "f4|file0"},
        {"ignore": "f9", "hide": "f[19]", "show": "f[1-5]"},
    ],
    ids=str,
)
def test_filters_agree_with_go_pprof(mixed, tmp_path, filters):
    expected, _ = go_top(mixed, *(f"-{name}={pattern}" for name, pattern in filters.items()))
    whole = Symbolizer().symbolize(mixed)
    result = whole.filter(**filters)
    assert our_top(result) == expected != our_top(whole)
    for suffix in ".pb.gz", ".parquet":
        result.write(path := tmp_path / f"p{suffix}")
        assert stacks_of(path) == stacks_of(result)


@pytest.mark.parametrize("pattern", [r"\.py$", "py::"])
def test_with_show_a_python_function_calls_python_functions(tmp_path, pattern):
    def called(*names):
        return [frame for name in names for frame in (f"py::{name}:/w.py", "_PyEval_EvalFrame")]

    named(path := tmp_path / "p", (3, called("main", "Stats.run", "add")), (1, ["gc"]))
    for side, function in ("--callers", "main"), ("--callees", "add"):
        done = cli("report", path, "--show", pattern, side, "Stats.run", "--json")
        rows = json.loads(done.stdout)["events"][0]["rows"]
        assert [(row["function"], row["total"]) for row in rows] == [(function, 3)]


def test_module_and_thread(known, result, tmp_path):
    by_module = {row.module: row.self for row in result.top(None, by="module")}
    for name in "app", str(known.app):
        assert len(result.filter(module=name)) == by_module[str(known.app)]
    assert len(result.filter(module=["libgone.so", "pp"])) == by_module["/nowhere/libgone.so"]
    thread = result.top(by="thread")[-1]
    assert 0 < len(result.filter(tid=thread.tid)) == thread.self < len(result)
    (outcome,) = symbolize_many(known.path, tmp_path, tid=thread.tid, hide="main", jobs=1)
    assert outcome.samples == thread.self and "main" not in outcome.output.read_text()


def test_a_bad_pattern_is_named(result):
    with pytest.raises(UsageError, match=r"hide: 'f\(' is no regular expression"):
        result.filter(hide="f(")


def test_long_names_are_short_in_text_and_whole_elsewhere(tmp_path):
    long = "void std::vector<std::pair<int, long>, std::allocator<int>>::push_back<int>(int const&)"
    result = named(tmp_path / "p", (2, [long]), (1, ["ns::parse(int)"]))
    assert [line.split("app")[1].strip() for line in repr(result.top()).splitlines()[2:]] == [
        "std::vector::push_back",
        "ns::parse(int)",
    ]
    assert result.top()[0].function == long
    assert len(result.filter(function="std::vector::push_back")) == 2


def test_every_answer_is_a_pandas_table(demo, known, tmp_path):
    top = demo.top(by="line")
    assert top.to_pandas()[["line", "self"]].to_numpy().tolist()[0] == [top[0].line, top[0].self]
    assert demo.callers("divides").to_pandas()["function"].tolist() == ["is_prime"]
    annotation = demo.annotate("is_prime")
    assert annotation.to_pandas()["self"].sum() == annotation.listings[0].self
    assert annotation.to_pandas("addresses")["address"][0] == annotation.addresses[0].address
    assert demo.diagnose().to_pandas()["samples"].sum() == len(demo)
    assert symbolize_many(known.path, tmp_path, jobs=1).to_pandas()["samples"].tolist() == [28]
    assert list(demo.top(0).to_pandas().columns[:3]) == ["event", "function", "module"]
