"""The checks themselves: what `.ci/confirm` runs again, and what may skip."""

import os
import subprocess
import sys

import pytest

from tests.support import tools
from tests.support.tools import ROOT, need

PRELUDE = """
import os, pathlib, subprocess, sys, pytest
from tests.support.reruns import note_recording
statistical = pytest.mark.statistical
CRASH = [sys.executable, "-c", "import os; os.abort()"]

def first_time(name="seen"):
    seen = pathlib.Path(name)
    return not seen.exists() and not seen.touch()

@pytest.fixture(scope="module")
def recording():
    note_recording()
"""
BY_CHANCE = """
@statistical
def test_marked(): assert not first_time("marked")
def test_recording(): note_recording(); assert not first_time("recording")
def test_passing(recording): assert first_time("passing")
def test_sharing_a_recording(recording): assert not first_time("sharing")
"""
NOT_BY_CHANCE = {
    "one is not statistical": BY_CHANCE + "def test_plain(): assert not first_time()",
    "child killed": """
def test(recording):
    if first_time(): subprocess.run(["sh", "-c", "kill -9 $$"], check=True)""",
    "child of a shell killed": """
def test(recording):
    if first_time(): subprocess.run(["sh", "-c", "sh -c 'kill -9 $$'; exit $?"], check=True)""",
    "grandchild crashed unseen": """
def test(recording):
    if first_time(): subprocess.run(["sh", "-c", '"$@"; true', "-", *CRASH], check=True)""",
    "fork crashed unseen": """
def test(recording):
    if first_time(): os.waitpid(os.fork() or os.abort(), 0)""",
    "pytest crashed": BY_CHANCE + "def test_crash(recording): first_time() and os.abort()",
}


def confirm(folder, tests, *options):
    (folder / "test_it.py").write_text(PRELUDE + tests)
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SYMBOLIZER", "PYTEST"))
    }
    environment |= {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    pytest_command = sys.executable, "-m", "pytest", "-p", "tests.support.reruns", *options
    command = [need("bash"), ROOT / ".ci" / "confirm", *pytest_command]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("options", [(), ("-p", "xdist", "-n1")], ids=["alone", "xdist"])
def test_statistical_failures_alone_run_again(tmp_path, options):
    done = confirm(tmp_path, BY_CHANCE + "def test_skipping(): pytest.skip()", *options)
    assert done.returncode == 0, done.stdout
    first, _, second = done.stdout.partition("run once more")
    assert "3 failed, 1 passed" in first and "Tests skipped: 1\n" in first
    assert " 3 passed in" in second and "Tests skipped: 0\n" in second


def test_statistical_test_that_fails_twice_fails(tmp_path):
    done = confirm(tmp_path, "def test(recording): assert False")
    assert done.returncode == 1 and done.stdout.count(" 1 failed in") == 2


@pytest.mark.parametrize("case", NOT_BY_CHANCE)
def test_nothing_runs_again_after_a_failure_that_is_no_chance(tmp_path, case):
    done = confirm(tmp_path, NOT_BY_CHANCE[case])
    assert (tmp_path / "seen").exists(), done.stdout
    assert done.returncode != 0 and "run once more" not in done.stdout


def test_nothing_runs_again_after_a_worker_crashed(tmp_path):
    done = confirm(tmp_path, NOT_BY_CHANCE["pytest crashed"], "-p", "xdist", "-n1")
    assert "crashed while running" in done.stdout
    assert done.returncode != 0 and "run once more" not in done.stdout


LACKS = {
    "tool": lambda: tools.need("no-such-tool"),
    "corpus": lambda: tools.corpus("no-such-file"),
    "recording": lambda: tools.need_recording("no-such-event"),
}


@pytest.mark.parametrize("lack", LACKS)
@pytest.mark.parametrize(("required", "outcome"), [("", pytest.skip), ("1", pytest.fail)])
def test_what_is_missing_fails_where_it_is_required(monkeypatch, tmp_path, lack, required, outcome):
    need("perf")
    monkeypatch.setenv("SYMBOLIZER_REQUIRE_TOOLS", required)
    monkeypatch.setattr(tools, "SHARED", tmp_path)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="no-such") as raised:
        LACKS[lack]()
    assert raised.type is outcome.Exception


def test_corpus_is_not_required_of_a_checkout_that_stands_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("SYMBOLIZER_REQUIRE_TOOLS", "1")
    monkeypatch.setattr(tools, "SHARED", tmp_path / "absent")
    with pytest.raises(pytest.skip.Exception):
        tools.corpus()
