"""The examples in the README, the docs and `examples/` run as written."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.known import DEMO
from tests.support.tools import CLI, ROOT, cli, folded, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if re.search(r"(^|\| )symbolizer ", line)]


@pytest.fixture
def demo(tmp_path):
    """A folder with the demo's `perf.data` and `app`, as the manual's examples assume."""
    shutil.copytree(ROOT / "examples" / "demo", tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "examples" / "demo", tmp_path / "examples" / "demo")
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, demo):
    run(sys.executable, "-c", "\n".join(blocks(page, "python")), cwd=demo)


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_command_examples(page, demo):
    script = "\n".join(
        [f'symbolizer() {{ {subprocess.list2cmdline(CLI)} "$@"; }}', *commands(page)]
    )
    environment = os.environ | {"SYMBOLIZER_CACHE_DIR": str(demo / "cache")}
    run("bash", "-e", "-o", "pipefail", "-c", script, cwd=demo, env=environment)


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
