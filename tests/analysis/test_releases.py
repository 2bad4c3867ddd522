"""The same function across builds, for `diff`, `merge` and `trend`."""

import io
import json

import pytest

from symbolizer import Symbolizer, UsageError, diff, merge, trend
from symbolizer.analysis import merging
from tests.support.named_stacks import named
from tests.support.perf_data import PerfData
from tests.support.pprof import Pprof
from tests.support.tools import build_id_of, cli, compile_c, need_python, nm, record, run

BIAS = 0x1000_0000


def in_modules(path, counts):
    """A result with so many samples in each module's `work`."""
    profile = Pprof().function(1, "work")
    for id, (module, count) in enumerate(counts.items(), 1):
        profile.mapping(id, id << 16, id + 1 << 16, 0, module).location(id, id, id << 16, (1, 0))
        profile.sample([id], [count, count])
    return Symbolizer().symbolize(profile.write(path))


def leaves(path, counts):
    return named(path, *((count, [name]) for name, count in counts.items()))


def moves(before, after):
    return {(row.function, row.module): round(row.delta_percent) for row in diff(before, after)}


@pytest.mark.parametrize(
    ("old", "new", "common"),
    [
        ("/usr/bin/python3.12", "/opt/bin/python3.13t", "python"),
        ("/l/libpython3.12.so.1.0", "/l/libpython3.13.so.1.0", "libpython.so"),
        (
            "/l/_json.cpython-312-arm-linux.so",
            "/l/_json.cpython-313-arm-linux.so",
            "_json.cpython-arm-linux.so",
        ),
        ("/l/libc-2.31.so", "/l/libc.so.6", "libc.so"),
        ("/l/libssl.so.1.0.2k", "/l/libssl.so.3", "libssl.so"),
        ("/l/libstd-8f1c2a90d3b7e465.so", "/l/libstd-0a1b2c3d4e5f6a7b.so", "libstd.so"),
        ("/b/redis-server-7.0.15", "/b/redis-server-v7.2-rc1", "redis-server"),
        ("/1/libc.so.6", "/2/libc.so.6 (deleted)", "libc.so.6"),
    ],
)
def test_a_module_is_matched_without_its_version(tmp_path, old, new, common):
    before, after = (in_modules(tmp_path / "p", {path: 10}) for path in (old, new))
    assert moves(before, after) == {("work", common): 0}
    assert [(row.module, row.self) for row in merge([before, after]).top()] == [(common, 20)]
    assert [(row.module, row.self) for row in trend([before, after])] == [(common, [10, 10])]


@pytest.mark.parametrize("pair", [("libx264.so", "libx265.so"), ("sha256sum", "sha512sum")])
def test_digits_in_a_name_are_no_version(tmp_path, pair):
    before, after = (in_modules(tmp_path / "p", {f"/l/{name}": 10}) for name in pair)
    assert sorted(moves(before, after).values()) == [-100, 100]


def run_of(binary, folder, counts):
    """With so many samples at each of these link-time addresses."""
    data = PerfData().comm(7, "app", exec=True)
    data.load(7, binary, BIAS, build_id=bytes.fromhex(build_id_of(binary)))
    for address, count in counts.items():
        for _ in range(count):
            data.sample(7, BIAS + address)
    return Symbolizer().symbolize(data.write(folder / f"{binary.name}.data"))


def test_a_library_is_matched_by_its_soname(tmp_path):
    runs = []
    for name, flags in ("libold.so", ()), ("libnew.so", ("-DNEW", "-fuse-ld=lld")):
        options = "-shared", "-fPIC", "-Wl,-soname,libwork.so.1", "-Wl,--build-id", *flags
        library = compile_c(tmp_path / name, "int work(int n) { return n * n; }", *options)
        runs.append(run_of(library, tmp_path, {nm(library)["work"][0]: 5}))
    assert moves(*runs) == {("work", "libwork.so"): 0}


@pytest.mark.parametrize("least_bytes", [0, 1 << 30])
@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ("/srv/{}/web/server", "/srv/{}/db/server", ["web/server", "db/server"]),
        ("/web/{}/bin/app", "/db/{}/bin/app", ["web/bin/app", "db/bin/app"]),
        ("/l/libz.so.1.{}", "/l/libz.so.2.{}", ["libz.so.1", "libz.so.2"]),
    ],
)
def test_modules_that_a_recording_tells_apart_stay_apart(
    tmp_path, monkeypatch, least_bytes, first, second, names
):
    before = in_modules(tmp_path / "a", {first.format(1): 90, second.format(1): 10})
    after = in_modules(tmp_path / "b", {first.format(2): 10, second.format(2): 90})
    assert moves(before, after) == {("work", names[0]): -80, ("work", names[1]): 80}
    assert names[0] in repr(diff(before, after))
    monkeypatch.setattr(merging, "_LEAST_BYTES_TO_JOIN", least_bytes)
    alone = [in_modules(tmp_path / "c", {path.format(3): 1}) for path in (first, second, second)]
    rows = merge([*alone, before, after]).top()
    assert [(row.module, row.self) for row in rows] == [(names[1], 102), (names[0], 101)]


@pytest.mark.parametrize("debug_info", [False, True])
def test_static_namesakes_are_matched_though_they_move(tmp_path, debug_info):
    runs = []
    for version, counts in (1, (90, 10)), (2, (10, 90)):
        for name in "a", "b":
            (tmp_path / f"{name}.c").write_text(
                f"static int work(int n) {{ return n * {version + ord(name)}; }}\n"
                f"void *{name}(void) {{ return work; }}\n"
            )
        main = f'int main(void) {{ __asm__(".skip {version * 100}"); }}'
        sources = tmp_path / "a.c", tmp_path / "b.c"
        app = compile_c(
            tmp_path / f"app-{version}", main, *sources, *(["-g"] if debug_info else [])
        )
        starts = sorted(
            int(row.split()[0], 16) for row in run("nm", app).splitlines() if row.endswith(" work")
        )
        result = run_of(app, tmp_path, dict(zip(starts, counts, strict=True)))
        runs.append(Symbolizer().symbolize(result.resolved.profile.path, lines=debug_info))
    found = {row.function: round(row.delta_percent) for row in diff(*runs)}
    assert sorted(found.values()) == [-80, 80]
    if debug_info:
        assert found == {"work [a.c]": -80, "work [b.c]": 80}


@pytest.mark.parametrize(
    ("raw", "function", "file", "line"),
    [
        ("JS:*scan /srv/app/lib/a.js:10:18", "scan", "/srv/app/lib/a.js", 10),
        ("JS:^get size /my app/a.js:3:1", "get size", "/my app/a.js", 3),
        ("JS:+'load node:internal/modules:96:26", "load", "node:internal/modules", 96),
        ("JS:~ file:///a.mjs:1:1", "(anonymous)", "file:///a.mjs", 1),
        ("LazyCompile:*old a.js:7", "old", "a.js", 7),
        ("JS:~made :3:23", "made", None, 3),
        ("py::Stats.run:/srv/w.py", "Stats.run", "/srv/w.py", None),
        ("py::<module>:<frozen os>", "<module>", "<frozen os>", None),
        ("py::detail::cast(int)", "py::detail::cast(int)", None, None),
        ("JS::Evaluate(int) a:1", "JS::Evaluate(int) a:1", None, None),
        ("Builtin:ArrayMap", "Builtin:ArrayMap", None, None),
    ],
)
def test_a_script_name_is_split(tmp_path, raw, function, file, line):
    space = Symbolizer().address_space()
    space.add_jit_symbol(0x1000, 16, raw)
    found = space.lookup([0x1000])
    for location in found[0], next(iter(found)):
        (frame,) = location.frames
        assert (frame.function, frame.file, frame.line) == (function, file, line)
        assert (location.function, location.raw_name) == (function, raw)
    assert len(leaves(tmp_path / "p", {raw: 3, "other": 1}).filter(function=function)) == 3


def test_script_functions_are_matched_across_folders_lines_and_tiers(tmp_path):
    def release(number, tier, counts):
        places = ("scan", "a", 1), ("run", "a", 10), ("run", "b", 10), ("", "a", 20), ("", "a", 30)
        names = [
            f"JS:{tier}{name} /srv/{number}/{file}.js:{line + number}:5"
            for name, file, line in places
        ]
        return leaves(tmp_path / str(number), dict(zip(names, counts, strict=True)))

    before, after = release(1, "*", (20, 35, 5, 30, 10)), release(2, "^", (20, 5, 35, 10, 30))
    expected = {"scan": 0, "run [a.js]": -30, "run [b.js]": 30}
    expected |= {"(anonymous) [a.js:21]": -20, "(anonymous) [a.js:31]": 20}
    assert {row.function: round(row.delta_percent) for row in diff(before, after)} == expected
    assert {row.function for row in before.top()} == set(expected)
    merged = merge([before, after])
    assert {row.function: row.self for row in merged.top()} == dict.fromkeys(expected, 40)
    diff(before, after).write(page := io.BytesIO())
    assert page.getvalue().count(b'"run [b.js]"') == 1


def test_fold_joins_the_files_of_perf_inject(tmp_path):
    result = in_modules(tmp_path / "p", {"/t/jitted-7-1.so": 1, "/t/jitted-7-2.so": 2})
    assert [(row.module, row.self) for row in result.fold().top()] == [("//anon", 3)]


def test_perf_script_text_keeps_a_script_name_whole(tmp_path):
    leaves(tmp_path / "p", {"py::f:/w.py": 1}).write(tmp_path / "p.txt")
    frames = Symbolizer().symbolize(tmp_path / "p.txt").to_pandas("frames")
    assert frames[["function", "file"]].to_numpy().tolist() == [["f", "/w.py"]]


def test_a_java_method_is_found_by_its_class(tmp_path):
    spellings = (
        "java.lang.Object java.util.HashMap.get(java.lang.Object)",
        "Ljava/util/HashMap;::get",
    )
    result = leaves(tmp_path / "p", dict.fromkeys([*spellings, "int a.MyHashMap.get()"], 1))
    assert len(result.filter(function="HashMap.get")) == 2


@pytest.mark.statistical
def test_real_python_releases_have_one_interpreter(tmp_path):
    runs = []
    for version in "3.12", "3.13":
        (script := tmp_path / version / "w.py").parent.mkdir()
        script.write_text("def spin():\n  for i in range(3_000_000): i * i\nspin()\n")
        command = need_python(version), "-X", "perf", script
        data = record(
            tmp_path / f"{version}.data",
            *command,
            options=("--call-graph", "dwarf,512", "-F", "999"),
        )
        runs.append(Symbolizer().symbolize(data))
    rows = [row for row in diff(*runs) if row.function == "_PyEval_EvalFrameDefault"]
    assert [(row.before_percent > 0, row.after_percent > 0) for row in rows] == [(True, True)]


def test_totals_are_withheld_where_one_side_lacks_callers(tmp_path, caplog):
    whole = named(tmp_path / "a", (60, ["main", "middle", "hot"]), (40, ["main", "cool"]))
    broken = named(tmp_path / "b", (70, ["hot"]), (30, ["main", "cool"]))
    changes = diff(broken, whole)
    rows = {row.function: row for row in changes}
    assert round(rows["hot"].delta_percent) == -10
    middle = rows["middle"]
    assert (middle.before_total_percent, middle.after_total_percent) == (None, 60)
    assert (middle.delta_total_percent, middle.total_noise) == (None, True)
    assert middle.delta_total_weight is None
    for text in caplog.text, repr(changes), json.dumps(changes.to_dict()):
        assert "70% of the stacks before end early" in text
    assert diff(whole, broken)[0].after_total_percent is None


def test_threads_with_roots_of_their_own_are_no_broken_stacks(tmp_path):
    before = named(tmp_path / "a", (90, ["main", "f"]), (10, ["worker", "f"]))
    after = named(tmp_path / "b", (10, ["main", "f"]), (50, ["worker", "f"]), (40, ["gc"]))
    changes = diff(before, after, sort="total")
    assert (changes[0].function, round(changes[0].delta_total_percent)) == ("main", -80)
    assert changes.warnings == []


def test_absolute_shows_a_cost_that_the_share_hides(tmp_path):
    def timed(name, **milliseconds):
        profile = Pprof()
        for id, (function, count) in enumerate(milliseconds.items(), 1):
            profile.function(id, function).location(id, 0, id, (id, 0))
            profile.sample([id], [count, count * 10**6])
        return profile.write(tmp_path / name)

    paths = timed("a", loop=661, rest=339), timed("b", loop=447, rest=240)
    share, cost = (
        json.loads(cli("diff", *paths, "--json", *flag).stdout)["rows"]
        for flag in ((), ["--absolute"])
    )
    for rows, is_noise in (share, True), (cost, False):
        (loop,) = (row for row in rows if row["function"] == "loop")
        weights = loop["before_weight"], loop["after_weight"], loop["delta_weight"]
        assert (weights, loop["noise"]) == ((661e6, 447e6, -214e6), is_noise)
    changes = diff(*map(Symbolizer().symbolize, paths), absolute=True)
    assert "661.0 ms  447.0 ms    -214.0 ms " in repr(changes)
    assert changes.to_pandas().set_index("function")["delta_weight"]["rest"] == -99e6


@pytest.mark.parametrize("absolute", [False, True])
def test_the_spread_of_the_runs_decides_what_is_noise(tmp_path, absolute):
    def side(*counts):
        return [leaves(tmp_path / "p", {"f": count, "rest": 10_000}) for count in counts]

    def change(before, after):
        rows = diff(before, after, absolute=absolute)
        return next((row.delta_weight, row.noise) for row in rows if row.function == "f")

    assert change(side(5000), side(6000)) == (1000, False)
    assert change(side(3000, 5000, 7000), side(4000, 6000, 8000)) == (1000, True)
    assert change(side(4900, 5000, 5100), side(5950, 6000, 6000, 6050)) == (1000, False)
    assert change(side(50, 50, 50), side(52, 52, 52)) == (2, True)


def test_weights_of_different_units_are_not_compared(tmp_path):
    paths = [Pprof(("cpu", unit)).sample([], [9]).write(tmp_path / unit) for unit in ("a", "b")]
    with pytest.raises(UsageError, match="some recordings count a and others b"):
        diff(*map(Symbolizer().symbolize, paths), absolute=True)


def test_a_side_may_be_a_folder_of_runs(tmp_path):
    for side, counts in ("old", (100, 110, 90)), ("new", (200, 220)):
        (tmp_path / side).mkdir()
        (tmp_path / side / "notes.md").write_text("# Runs\n")
        for count in counts:
            (tmp_path / side / f"run-{count}").write_text(f"main;f {count}\n")
    page = tmp_path / "change.html"
    done = cli(
        "diff", tmp_path / "old", tmp_path / "new", "--absolute", "--json", "--flamegraph", page
    )
    found = json.loads(done.stdout)
    assert [found["rows"][0][key] for key in ("before_weight", "after_weight")] == [100, 210]
    assert len(found["before"]["profiles"]) == 3 and '"f"' in page.read_text()
