"""`trend`, and folders as input."""

import json
import os
import shutil
import sys

import numpy as np
import pytest

from symbolizer import FileError, Symbolizer, symbolize_many, trend
from symbolizer.analysis.noise import Runs, find_steps
from tests.support.builds import debian_package
from tests.support.known import DEMO
from tests.support.perf_data import PerfData
from tests.support.tools import ROOT, build_id_of, cli, compile_c, nm, run

SHARES = np.array([0.1, 0.4, 0.2, *np.full(30, 0.01)])
DAY = 86_400


def steps(means, chance, *, load=0.0):
    """In 30 runs of 2,000 samples. `load` slows all functions of a run alike."""
    counts = chance.poisson(2000 * means * chance.lognormal(0, load, means.shape[1]))
    found = find_steps(Runs(counts.astype(float), np.ones(means.shape[1])))
    return {row: found[row] for row in np.flatnonzero(found).tolist()}


@pytest.mark.parametrize("load", [0, 0.15])
def test_steps_are_found_and_seldom_invented(load):
    chance, flat = np.random.default_rng(1), np.repeat(SHARES[:, None], 30, axis=1)
    assert sum(bool(steps(flat, chance, load=load)) for _ in range(100)) <= 2
    stepped = flat.copy()
    stepped[0, 18:] *= 1.2
    found = [steps(stepped, chance, load=load) for _ in range(100)]
    assert sum(abs(one.get(0, 0) - 18) <= 2 for one in found) >= (80 if not load else 55)
    assert sum(bool(one.keys() - {0}) for one in found) <= 3


@pytest.mark.parametrize(
    ("weights", "step"),
    [
        ([1000, 1010, 1500], 2),
        ([1000, 2000], 1),
        ([1000, 1040], 0),
        ([10, 10, 10, 10, 12, 12, 12, 12], 0),
        ([0, 0, 0, 0, 50, 50, 50, 50], 4),
        ([1000, 1010] * 5 + [1500], 10),
        ([1500] + [1000, 1010] * 5, 0),
        ([1000, 1010] * 3 + [3000] + [1000, 1010] * 3, 0),
        ([1000], 0),
    ],
)
def test_short_series_outliers_and_new_functions(weights, step):
    series = Runs(np.array([weights], float), np.ones(len(weights)))
    assert find_steps(series).tolist() == [step]


@pytest.fixture
def days(tmp_path):
    """Eight profiles, whose names go against their times. From the sixth, `parse` costs double."""
    (folder := tmp_path / "days").mkdir()
    (folder / "README").write_text("Nightly profiles.\n")
    for day in range(8):
        new = "main;added 200\n" if day == 7 else ""
        path = folder / f"{9 - day}.stacks"
        path.write_text(f"main;parse {500 * (1 + (day >= 5)) + day}\nmain;draw 3000\n{new}")
        os.utime(path, (day * DAY + DAY, day * DAY + DAY))
    return folder


def test_a_folder_is_followed_in_order_of_time(days):
    found = json.loads(cli("trend", days, "--json").stdout)
    assert found["profiles"] == [str(days / f"{9 - day}.stacks") for day in range(8)]
    rows = {row["function"]: row for row in found["rows"]}
    assert rows["parse"]["self"] == [500, 501, 502, 503, 504, 1005, 1006, 1007]
    assert (rows["main"]["self"][0], rows["main"]["total"][0]) == (0, 3500)
    changes = {name: row["changed_at"] for name, row in rows.items() if row["changed_at"]}
    assert changes == {"parse": str(days / "4.stacks"), "added": str(days / "2.stacks")}
    series = trend(Symbolizer().symbolize(days))
    assert series.to_dict()["rows"] == found["rows"]
    assert repr(series).splitlines()[2].split()[:3] == ["502", "1,006", "+100%"]
    table = series.to_pandas()
    assert table[table["function"] == "parse"]["self"].tolist() == rows["parse"]["self"]
    assert table["recorded_at"].dt.day.tolist()[:2] == [2, 3]


def test_focus_on_a_function_that_only_some_profiles_have(days):
    rows = json.loads(cli("trend", days, "--json", "--focus", "added").stdout)["rows"]
    assert rows[0]["self"] == [0] * 7 + [200]
    assert "no sampled function" in cli("trend", days, "--focus", "nowhere", status=2).stderr


@pytest.mark.parametrize("format", ["folded", "parquet", "pprof"])
def test_the_output_of_a_batch_is_a_series_too(days, tmp_path, format):
    symbolize_many(days, tmp_path / "named", format, jobs=1)
    shutil.rmtree(days)
    series = trend(Symbolizer().symbolize(tmp_path / "named"))
    assert (series[0].function, series[0].self[4:6]) == ("parse", [504, 1005])


def test_every_command_takes_a_folder(tmp_path):
    (folder := tmp_path / "runs").mkdir()
    with pytest.raises(FileError, match="there is no recording in this folder"):
        Symbolizer().symbolize(folder)
    for name in "a.data", "b.data", "app":
        shutil.copy(DEMO / ("app" if name == "app" else "perf.data"), folder / name)
    for command in ["report", folder], ["doctor", folder], ["annotate", folder, "is_prime"]:
        assert json.loads(cli(*command, "--search", folder, "--json").stdout)["samples"] == 2 * 585
    Symbolizer(search=folder).archive(folder, archive := tmp_path / "all.tar.zst")
    assert (
        Symbolizer(search=archive).symbolize(folder).callers("is_prime")[0].function
        == "count_primes"
    )
    (folder / "c.data").write_text("damaged")
    assert "c.data: not a recording" in cli("report", folder, status=1).stderr


def test_the_example_finds_the_release_from_packages_and_recordings(tmp_path):
    source = "int parse(int n) { return n * VERSION; } int main(int n, char **v) { return n; }"
    for version, parse_samples in (1, 300), (2, 300), (3, 600):
        app = compile_c(tmp_path / "app", source, f"-DVERSION={version + 2}")
        debian_package(tmp_path / f"app_{version}.deb", {"/usr/bin/app": app})
        (folder := tmp_path / "profiles" / f"v{version}").mkdir(parents=True)
        starts = {name: 0x10000000 + start for name, (start, _) in nm(app).items()}
        for number in range(3):
            data = PerfData().comm(7, "app", exec=True)
            data.load(7, app, 0x10000000, build_id=bytes.fromhex(build_id_of(app)))
            for name in ["parse"] * (parse_samples + number) + ["main"] * 500:
                data.sample(7, starts[name])
            when = (3 * version + number) * DAY
            os.utime(data.write(folder / f"{number}.data"), (when, when))
        app.unlink()
    arguments = tmp_path / "profiles", tmp_path / "named", *tmp_path.glob("*.deb")
    text = run(sys.executable, ROOT / "examples" / "trend.py", *arguments)
    assert "parse became slower in v3, after v2" in text
    assert "in 3 and 3 runs" in text
