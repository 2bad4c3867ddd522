"""Our output in other people's viewers."""

import io
import re
from collections import Counter
from pathlib import Path

import pytest

from symbolizer import Symbolizer
from tests.support.browser import chromium
from tests.support.known import HOSTILE_LINE, STACKS
from tests.support.pprof import Pprof
from tests.support.tools import lacking, need


@pytest.fixture(scope="module")
def browser():
    with chromium() as context:
        yield context


@pytest.mark.parametrize("name", ["out.txt", "out.folded", "out.pb.gz", "callgrind.out.1"])
def test_speedscope_loads_it(browser, result, tmp_path, name):
    """`npm install -g speedscope` provides the viewer, which works from local files."""
    viewer = Path(need("speedscope")).resolve().parents[1] / "dist" / "release" / "index.html"
    if not viewer.exists():
        lacking("speedscope's own pages")
    result.filter(comm="app").write(tmp_path / name, "callgrind" if "grind" in name else None)
    page = browser.new_page()
    page.goto(viewer.as_uri())
    page.set_input_files("input[type=file]", tmp_path / name)
    page.click("text=Sandwich")
    rows = page.locator("tr", has_text="walk")
    rows.first.wait_for()
    # In perf's text, speedscope weighs a sample by the time to its neighbours.
    assert name == "out.txt" or "(42%)" in rows.first.inner_text()
    assert page.locator("tr", has_text="Jitted.run").count() == 1
    page.close()


def in_firefox_profiler(result):
    """Counts by thread and stack, by the rules of its `import/linux-perf.ts` at df31314e.

    A frame is a function and its library. The library is the last group in parentheses that
    holds no `)`. A frame whose function starts with `(` is dropped, as is a sample with no frame.
    """
    result.write(stream := io.BytesIO(), "perf-script")
    text, counts = stream.getvalue().decode(), Counter()
    assert text[0] not in "{# \t", "the text would be taken for another format"
    for sample in filter(None, text.split("\n\n")):
        heading, *lines = sample.split("\n")
        comm, pid, tid = re.match(r"(\S.*?) +(\d+)/(\d+) +(?:\[\d+] +)?[\d.]+:", heading).groups()
        frames = [re.match(r"\s+\w+ (.+) \(([^)]*)\)", line).groups() for line in reversed(lines)]
        kept = [(re.sub(r"\+0x[0-9a-f]+$", "", f), lib) for f, lib in frames if f[0] != "("]
        counts[comm, int(pid), int(tid), tuple(kept)] += bool(kept)
    return +counts


def test_the_firefox_profiler_finds_every_thread_function_and_library(result, known):
    ids = {"app": (7, 7), "pool 1": (7, 8), "child": (9, 9)}
    frames = {
        "[libgone.so]": ("[unknown]", "/nowhere/libgone.so"),
        "Jitted.run": ("Jitted.run", "//anon"),
        "do_fault": ("do_fault", "[kernel.kallsyms]"),  # which it colours as the kernel
    }
    assert in_firefox_profiler(result) == {
        (comm, *ids[comm], tuple(frames.get(name, (name, str(known.app))) for name in names)): count
        for (comm, *names), count in STACKS.items()
    }


def test_the_firefox_profiler_keeps_odd_names_whole(hostile):
    (((comm, _, _, stack), count),) = in_firefox_profiler(hostile).items()
    assert (comm, count) == (r"\x23a;b\x0a</title>\xff", 3)
    assert [function for function, _ in stack] == ["main", "[unknown]", HOSTILE_LINE]


def test_the_firefox_profiler_is_not_misled_by_brackets(tmp_path):
    profile = Pprof().mapping(1, 0, 0x1000, 0, "/nowhere/v (2)/app")
    profile.function(1, "(anonymous namespace)::f()").location(1, 1, 0x10, (1, 0))
    profile.sample([1], [1, 1], comm="{app}", pid=7)
    frame = "{anonymous namespace}::f()", r"/nowhere/v \x282\x29/app"
    result = Symbolizer().symbolize(profile.write(tmp_path / "p"))
    assert in_firefox_profiler(result) == {(r"\x7bapp}", 7, 7, (frame,)): 1}
