import io
import json
import re

import numpy as np
import pytest

from symbolizer import Error, Symbolizer, UsageError, diff
from symbolizer.analysis.function_names import folding
from tests.support.known import DEMO, HOSTILE_LINE
from tests.support.named_stacks import named
from tests.support.pprof import Pprof, go_pprof
from tests.support.tools import cli, compile_c, nm, run


def test_functions_are_ranked_by_the_change_in_their_share(tmp_path):
    before = named(tmp_path / "a", (600, "mpa"), (300, "mb"), (100, "mg"), module="/v1/app")
    after = named(tmp_path / "b", (400, "mpa"), (1000, "mb"), (600, "mpn"), module="/v2/app")
    changes = diff(before, after)
    rows = [(r.function, r.module, r.before_percent, r.after_percent) for r in changes[:4]]
    assert rows == [
        ("a", "app", 60, 20),
        ("n", "app", 0, 30),
        ("b", "app", 30, 50),
        ("g", "app", 10, 0),
    ]
    assert [round(row.delta_percent) for row in changes] == [-40, 30, 20, -10, 0, 0]
    totals = {row.function: round(row.delta_total_percent) for row in changes}
    assert totals == {"a": -40, "n": 30, "b": 20, "g": -10, "p": -10, "m": 0}
    assert [row.function for row in diff(before, after, 2, sort="total")] == ["a", "n"]
    assert repr(changes).splitlines()[-1].split() == [
        *("0.00%", "0.00%", "+0.00~", "100.00%", "100.00%", "+0.00~", "app", "m")
    ]


def test_shares_agree_with_go_pprof(demo, tmp_path):
    """pprof scales and rounds each sample, so the periods are large."""
    paths = tmp_path / "before.pb.gz", tmp_path / "after.pb.gz"
    first = demo.to_arrow()["time"].to_numpy()
    third = np.ptp(first) / 3e9
    demo.filter(time=(0, 2 * third)).write(paths[0])
    demo.filter(time=(third, None)).write(paths[1])
    options = "-top", "-nodefraction=0", "-sample_index=1", "-normalize", "-diff_base", *paths
    listed = re.findall(r"^ *(\S+) +(\S+)% +\S+ +(\S+) +(\S+)% +(\w+)", go_pprof(*options), re.M)
    expected = {
        name: [-float(p) if value[0] == "-" else float(p) for value, p in (r[:2], r[2:])]
        for *r, name in listed
        if name != "cum"
    }
    assert max(abs(own) for own, _ in expected.values()) > 10
    rows = json.loads(cli("diff", *paths, "--weight", "period", "--json").stdout)["rows"]
    assert {row["function"] for row in rows} >= set(expected)
    for row in rows:
        ours = row["delta_percent"], row["delta_total_percent"]
        assert ours == pytest.approx(expected.get(row["function"], [0, 0]), abs=0.011)


def test_noise_is_marked_and_a_real_change_is_not(tmp_path):
    chance, shares = np.random.default_rng(1), 1 / np.arange(1, 61)

    def sampled(shares):
        counts = chance.multinomial(4000, shares / shares.sum()).tolist()
        return named(tmp_path / "p", *((n, ["main", f"f{i}"]) for i, n in enumerate(counts)))

    runs = [diff(sampled(shares), sampled(shares)) for _ in range(20)]
    assert sum(not all(row.noise and row.total_noise for row in rows) for rows in runs) <= 2
    slower = shares * np.where(np.arange(60) == 3, 2, 1)
    assert [r.function for r in diff(sampled(shares), sampled(slower)) if not r.noise] == ["f3"]


def test_a_few_samples_with_large_periods_are_noise(tmp_path):
    def heavy(name, *periods):
        profile = Pprof().function(1, "f").function(2, "g")
        profile.location(1, 0, 1, (1, 0)).location(2, 0, 2, (2, 0))
        profile.sample([1], [10_000, 10_000]).sample([2], [1, periods[0]])
        return Symbolizer().symbolize(profile.write(tmp_path / name))

    changes = diff(heavy("a", 1), heavy("b", 10_000), weight="period")
    assert [(round(abs(row.delta_percent)), row.noise) for row in changes] == [(50, True)] * 2


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        *(
            (f"parse{suffix}", "parse")
            for suffix in (".cold", ".cold.1", ".part.0", ".isra.0", ".lto_priv.0", ".llvm.1234567")
        ),
        ("parse.constprop.0.isra.0.cold", "parse"),
        ("parse.__uniq.1234.llvm.56", "parse"),
        ("ns::parse(int) (.part.0.cold)", "ns::parse(int)"),
        ("ns::parse(int) [clone .part.0] [clone .cold]", "ns::parse(int)"),
        ("core::fmt::write::h0123456789abcdef.llvm.42", "core::fmt::write"),
        ("void App$$Lambda$12/0x00007f3c1c001208.run()", "void App$$Lambda.run()"),
        ("void App$$Lambda/0x000000080100a000.run()", "void App$$Lambda.run()"),
        ("LApp$$Lambda$3/1831932724;::run", "LApp$$Lambda;::run"),
        ("LambdaForm$MH/0x00007f3c1c004400.invoke()", "LambdaForm$MH.invoke()"),
        ("stub @ 0x7f3c1c004400", "stub"),
        *(
            (same, same)
            for same in (
                *("main.init.0", "solve._omp_fn.0", "net/http.cold", "App.colder", "[libc.so.6]"),
                *("guest-0x5500001234", "0x7f3c1c004400", "libfoo.so+0x1234", "f(a.cold)"),
            )
        ),
    ],
)
def test_what_is_taken_off_a_name(name, plain):
    assert folding([name])(name) == plain


def test_a_go_function_that_is_called_cold_keeps_its_name():
    assert folding(["main.cold", "main.main"])("main.cold") == "main.cold"
    assert folding(["main.cold", "main.part.0", "main._omp_fn.0"])("main.cold") == "main"


def test_the_parts_that_gcc_splits_off_are_one_function(tmp_path):
    source = """
    extern "C" __attribute__((cold)) void fail(int); volatile int sink;
    namespace ns { int check(int n) { if (n < 0) { fail(n); sink = 3; } return sink; } }
    extern "C" int plain(int n) { if (n > 9) { fail(n); sink = 4; } return sink; }
    """
    (tmp_path / "a.cpp").write_text(source)
    built = compile_c(tmp_path / "a.o", tmp_path / "a.cpp", "-O2", "-c", compiler="g++")
    names = [name for name in nm(built) if "check" in name or "plain" in name]
    assert sum(".cold" in name for name in names) == 2
    for spelled in names, run("c++filt", *names).splitlines():
        split = named(tmp_path / "split", *((1, [name]) for name in spelled))
        whole = named(tmp_path / "whole", (5, ["ns::check(int)"]), (5, ["plain"]))
        assert [row.delta_percent for row in diff(whole, split)] == [0, 0]
        assert {row.function: row.self for row in split.fold().top()} == {
            "ns::check(int)": 2,
            "plain": 2,
        }
    report = cli("report", tmp_path / "split", "--fold").stdout
    assert "cold" not in report and "plain" in report


def test_generated_code_matches_across_processes(tmp_path):
    before, after = (
        named(tmp_path / "p", (1, [f"A$$Lambda${pid}/0x00007f000000{pid}.run"]), module=module)
        for pid, module in ((1234, "/tmp/perf-1234.map"), (5678, "/tmp/perf-5678.map"))
    )
    changes = diff(before, after)
    assert [(r.function, r.delta_percent) for r in changes] == [("A$$Lambda.run", 0)]
    changes.write(page := io.BytesIO())
    assert page.getvalue().count(b"A$$Lambda") == 1


def test_only_like_events_are_compared_unless_both_are_named(result, two_events, known, caplog):
    other = Symbolizer().symbolize(two_events)
    with pytest.raises(UsageError, match="share no event: cpu-clock before, and cycles:u, misses"):
        diff(result, other)
    assert diff(other, other).to_dict()["after"]["event"] == "cycles:u"
    assert "choose misses:u with --event" in caplog.text
    done = cli("diff", known.path, two_events, "--after-event", "misses", "--json")
    first = json.loads(done.stdout)["rows"][0]
    assert (first["function"], first["delta_percent"]) == ("g", 80)
    with pytest.raises(Error, match="no samples to compare"):
        diff(result, result.filter(pid=1))


def test_the_command_writes_a_flame_graph_and_keeps_its_recordings(tmp_path):
    path = DEMO / "perf.data"
    done = cli("diff", path, path, "--search", DEMO, "-n1", "--flamegraph", tmp_path / "g.html")
    assert done.stdout.endswith("... and 6 more\n")
    assert "find_median" in (tmp_path / "g.html").read_text()
    page = tmp_path / "g.html"
    assert "recording itself" in cli("diff", path, page, "--flamegraph", page, status=2).stderr


def test_names_stay_text(hostile):
    changes = diff(hostile, hostile)
    assert HOSTILE_LINE in repr(changes)
    assert "&lt;img" in changes._repr_html_() and "<img" not in changes._repr_html_()
