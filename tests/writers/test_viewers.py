"""The flame graph, and speedscope, in a real browser."""

import random
from pathlib import Path

import pytest

from symbolizer import Symbolizer
from tests.support.browser import chromium
from tests.support.known import HOSTILE_LINE, STACKS
from tests.support.pprof import Pprof
from tests.support.tools import lacking, need

FRAMES = """[...document.querySelectorAll('#graph div')].map(d => ({
    text: d.textContent, kinds: d.className, ...d.getBoundingClientRect().toJSON(),
    colour: getComputedStyle(d).backgroundColor}))"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as context:
        yield context


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's flame graph, which must raise nothing and fetch nothing."""
    page, surprises, path = browser.new_page(), [], tmp_path / "graph.html"
    for event in "pageerror", "dialog", "console":
        page.on(event, lambda what: surprises.append(what))
    page.on("request", lambda asked: asked.url == path.as_uri() or surprises.append(asked.url))

    def open_graph(result, **options):
        result.write(path, **options)
        page.goto(path.as_uri())
        return page

    yield open_graph
    page.close()
    assert surprises == []


def drawn_stacks(page, samples):
    """Each frame's path and width in samples, from the geometry alone."""
    frames = page.evaluate(FRAMES)

    def path(frame):
        middle = frame["left"] + frame["width"] / 2
        above = [f for f in frames if f["top"] <= frame["top"] and f["left"] < middle < f["right"]]
        return tuple(f["text"] for f in sorted(above, key=lambda f: f["top"]))[1:]

    return {path(f): round(samples * f["width"] / frames[0]["width"]) for f in frames}


def test_widths_are_the_samples_and_unnamed_frames_show_their_cause(show, result):
    expected = {}
    for stack, count in STACKS.items():
        shown = tuple(name.replace("so]", "so] (missing-file)") for name in stack)
        for depth in range(len(stack) + 1):
            expected[shown[:depth]] = expected.get(shown[:depth], 0) + count
    page = show(result)
    assert drawn_stacks(page, 28) == expected
    page.hover("#graph .unnamed")
    details = page.inner_text("#details")
    assert "/nowhere/libgone.so" in details
    assert "missing-file: The file was not found." in details
    assert "total 4 samples (14.29%)" in details


def test_kernel_user_jit_and_inlined_frames_differ_in_colour(show, result, demo):
    frames = {frame["text"]: frame for frame in show(result).evaluate(FRAMES)}
    page = show(demo)
    page.click("#graph >> text=count_primes")
    frames |= {frame["text"]: frame for frame in page.evaluate(FRAMES)}
    chosen = [frames[name] for name in ("do_fault", "leaf", "Jitted.run", "divides")]
    assert [frame["kinds"] for frame in chosen] == ["kernel", "user", "jit", "inlined"]
    assert len({frame["colour"] for frame in chosen}) == 4


def test_a_click_zooms_and_escape_goes_back(show, result):
    page = show(result)
    whole = drawn_stacks(page, 28)
    page.click("#graph >> text=child")
    assert drawn_stacks(page, 7) == {("child", "main", "leaf")[:depth]: 7 for depth in range(4)}
    page.keyboard.press("Escape")
    assert drawn_stacks(page, 28) == whole


def test_search_counts_a_recursive_function_once(show, result):
    page = show(result)
    page.keyboard.type("/WALK")
    assert page.inner_text("#matched") == "Matched 10 samples (35.71%)"
    assert page.locator("#graph .match").all_inner_texts() == ["walk"] * 4
    page.fill("#search", "[libgone")
    assert page.inner_text("#matched") == "Matched 4 samples (14.29%)"
    page.check("#regex")
    assert "Invalid regular expression" in page.inner_text("#matched")
    page.fill("#search", "^(do_|Jit)")
    assert page.inner_text("#matched") == "Matched 7 samples (25.00%)"


def test_weighing_by_period_shows_its_unit(show, result):
    page = show(result, weight="period")
    page.hover("#graph >> text=pool 1")
    assert "total 1,000 nanoseconds" in page.inner_text("#details")


def test_names_stay_text(show, hostile):
    page = show(hostile)
    page.hover("#graph div:last-child")
    assert page.inner_text("#details").splitlines()[0] == HOSTILE_LINE
    assert page.inner_text("h1") == r"<i>\udcff\x0a.data"
    assert page.locator("img, b, h1 i").count() == 0


def test_no_samples_give_an_empty_graph(show, result):
    page = show(result.filter(pid=1))
    assert page.locator("#graph div").all_inner_texts() == ["all"]
    assert page.inner_text("#summary").startswith("0 samples")


def test_only_what_is_wide_enough_is_drawn_yet_all_is_searched(show, tmp_path):
    profile, seeded = Pprof(), random.Random(1)
    for id in range(1, 101):
        profile.function(id, f"f{id}.").location(id, 0, id, (id, 0))
    stacks = [seeded.choices(range(1, 101), k=20) for _ in range(5000)]
    for stack in stacks:
        profile.sample(stack, [1, 1])
    page = show(Symbolizer().symbolize(profile.write(tmp_path / "p")))
    assert 100 < page.locator("#graph div").count() < 200
    page.fill("#search", "f7.")
    assert f"Matched {sum(7 in stack for stack in stacks):,} " in page.inner_text("#matched")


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
