"""The examples in the README, the docs and `examples/` run as written."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import symbolizer
from tests.support.known import DEMO
from tests.support.tools import CLI, ROOT, cli, folded, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = [page for page in PAGES if page.name.startswith("guide-")]
OTHERS = [page for page in PAGES if page not in GUIDES]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if re.search(r"^mkdir |(^|\| )symbolizer ", line)]


@pytest.fixture
def demo(tmp_path):
    """A folder with the demo's `perf.data` and `app`, as the manual's examples assume."""
    shutil.copytree(ROOT / "examples" / "demo", tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "examples" / "demo", tmp_path / "examples" / "demo")
    return tmp_path


@pytest.mark.parametrize("page", [p for p in OTHERS if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, demo):
    run(sys.executable, "-c", "\n".join(blocks(page, "python")), cwd=demo)


@pytest.mark.parametrize("page", [p for p in OTHERS if commands(p)], ids=lambda p: p.name)
def test_command_examples(page, demo):
    run_commands(commands(page), demo)


def run_commands(lines, folder):
    script = "\n".join([f'symbolizer() {{ {subprocess.list2cmdline(CLI)} "$@"; }}', *lines])
    environment = os.environ | {"SYMBOLIZER_CACHE_DIR": str(folder / "cache")}
    run("bash", "-e", "-o", "pipefail", "-c", script, cwd=folder, env=environment)


@pytest.mark.parametrize("page", GUIDES, ids=lambda p: p.name)
def test_guide_runs_from_start_to_end(page, demo):
    run_commands(blocks(page, "sh"), demo)
    run(sys.executable, "-c", "\n".join(blocks(page, "python")), cwd=demo)


def test_the_query_for_inclusive_time_agrees_with_top(demo, monkeypatch):
    monkeypatch.chdir(demo)
    (demo / "named").mkdir()
    (demo / "recursive.folded").write_text("main;walk;walk;leaf 3\nmain;walk 3\nmain;leaf 2\n")
    finder, expected = symbolizer.Symbolizer(search="app"), {}
    for name in "perf.data", "recursive.folded":
        result = finder.symbolize(name, lines=True)
        result.write(f"named/{name}.parquet")
        for row in result.top(None, weight="period"):
            expected[row.event, row.function, row.module] = row.total
    example = {}
    exec(blocks(ROOT / "docs" / "guide-old-profiles.md", "python")[-1], example)
    rows = example["duckdb"].sql(example["INCLUSIVE_TIME"]).fetchall()
    assert {row[:3]: row[3] for row in rows} == expected
    assert [total for _, label, _, total in rows if label == "walk"] == [6]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_demo_names_every_frame_on_a_machine_with_no_other_file(tmp_path):
    options = "--search", DEMO, "--sysroot", tmp_path, "--strict", "--lines"
    stacks = folded(DEMO / "perf.data", *options)
    assert {stack[:3] for stack in stacks} == {("app", "_start", "main")}
    functions = {"count_primes", "is_prime", "divides", "find_median", "insert", "hash_text"}
    assert {frame for stack in stacks for frame in stack[3:]} == functions
    shown = cli("lookup", "-e", DEMO / "app", "--lines", "0x1170").stdout
    assert shown.startswith("0x1170\tdivides\t/tmp/demo/app.c:9\tinlined\n0x1170\tis_prime\t")
