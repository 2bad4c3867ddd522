"""The flame graph page, in a real browser."""

import random
import re
from collections import Counter
from contextlib import ExitStack

import pytest

from symbolizer import Symbolizer, diff
from symbolizer.analysis.selection import Weight
from symbolizer.writers.flamegraph import write_change
from tests.support.browser import chromium, firefox
from tests.support.known import DEMO, HOSTILE_LINE, STACKS, totals
from tests.support.pprof import Pprof

FRAMES = """[...document.querySelectorAll('#graph div')].map(d => ({
    text: d.textContent, kinds: d.className, ...d.getBoundingClientRect().toJSON(),
    colour: getComputedStyle(d).backgroundColor}))"""


@pytest.fixture(scope="module", params=[chromium, firefox])
def shared_page(request):
    with request.param() as context:
        yield context.new_page()


@pytest.fixture
def show(shared_page, tmp_path):
    """Opens a result's flame graph, or a change's, which must raise nothing and fetch nothing.

    A test that changes the browser's clock or window passes a `new_context`'s options.
    """
    surprises, path = [], tmp_path / "graph.html"
    listeners = dict.fromkeys(
        ("pageerror", "dialog", "console"), lambda what: surprises.append(what)
    )
    listeners["request"] = lambda asked: asked.url == path.as_uri() or surprises.append(asked.url)

    def watch(page):
        for event, listener in listeners.items():
            page.on(event, listener)
            cleanup.callback(page.remove_listener, event, listener)

    def open_graph(result, after=None, *, weight="samples", new_context=None):
        if after is None:
            result.write(path, weight=weight)
        else:
            diff(result, after, weight=weight).write(path)
        page = shared_page
        if new_context is not None:
            page = shared_page.context.browser.new_page(**new_context)
            cleanup.callback(page.close)
            watch(page)
        page.goto(path.as_uri())
        return page

    with ExitStack() as cleanup:
        watch(shared_page)
        yield open_graph
    assert surprises == []


@pytest.fixture
def made_up(tmp_path):
    """A result from counts by stack. A stack is a tuple of names, root first."""

    def make(counts, module="/nowhere/app"):
        profile, ids = Pprof().mapping(1, 0, 1 << 20, 0, module), {}
        for id, name in enumerate(dict.fromkeys(name for stack in counts for name in stack), 1):
            ids[name] = id
            profile.function(id, name).location(id, 1, id, (id, 0))
        for stack, count in counts.items():
            profile.sample([ids[name] for name in reversed(stack)], [count, count], comm="app")
        return Symbolizer().symbolize(profile.write(tmp_path / "made-up.pb"))

    return make


def widths(counts):
    """What `drawn_stacks` must find for these stacks."""
    expected = Counter()
    for stack, count in counts.items():
        shown = tuple(name.replace("so]", "so] (missing-file)") for name in stack)
        expected.update(dict.fromkeys((shown[:depth] for depth in range(len(stack) + 1)), count))
    return expected


def ranking(page):
    rows = "[...document.querySelectorAll('#rows tr')].map(r => [...r.cells].map(c => c.innerText))"
    return page.evaluate(rows)


def searched(page, text):
    page.fill("#search", text)
    return matched(page)


def matched(page):
    return page.locator("#matched", has_not_text="Searching").inner_text()


def is_in_view(page, selector):
    box, window = page.locator(selector).bounding_box(), page.locator("#scroller").bounding_box()
    return window["y"] <= box["y"] <= window["y"] + window["height"] - box["height"]


def drawn_stacks(page, samples):
    """Each frame's path and width in samples, from the geometry alone."""
    frames = page.evaluate(FRAMES)

    def path(frame):
        middle = frame["left"] + frame["width"] / 2
        above = [f for f in frames if f["top"] <= frame["top"] and f["left"] < middle < f["right"]]
        return tuple(f["text"] for f in sorted(above, key=lambda f: f["top"]))[1:]

    return {path(f): round(samples * f["width"] / frames[0]["width"]) for f in frames}


def test_widths_are_the_samples_and_unnamed_frames_show_their_cause(show, result):
    page = show(result)
    assert drawn_stacks(page, 28) == widths(STACKS)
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
    assert matched(page) == "Matched 10 samples (35.71%)"
    assert page.locator("#graph .match").all_inner_texts() == ["walk"] * 4
    assert searched(page, "[libgone") == "Matched 4 samples (14.29%)"
    page.check("#regex")
    assert "Invalid regular expression" in matched(page)
    assert searched(page, "^(do_|Jit)") == "Matched 7 samples (25.00%)"


def test_weighing_by_period_shows_its_unit(show, uneven):
    page = show(uneven, weight="period")
    page.hover("#graph >> text=pool 1")
    assert "total 1,000 nanoseconds" in page.inner_text("#details")


def test_names_stay_text(show, hostile):
    page = show(hostile)
    page.hover("#graph div:last-child")
    assert page.inner_text("#details").splitlines()[0] == HOSTILE_LINE
    assert page.inner_text("h1") == r"<i>\udcff\x0a.data"
    assert ranking(page)[0][2] == f"{HOSTILE_LINE} app"
    page.click("#rows tr")
    assert searched(page, "<img src=x").startswith("Matched 3 samples")
    page.reload()
    assert page.input_value("#search") == "<img src=x"
    assert page.locator("img, b, h1 i").count() == 0


def test_no_samples_give_an_empty_graph(show, result):
    page = show(result.filter(pid=1))
    assert page.locator("#graph div").all_inner_texts() == ["all"]
    assert page.inner_text("#summary").startswith("0 samples")


def test_only_what_is_wide_enough_is_drawn_yet_all_is_searched(show, made_up):
    names, seeded = [f"f{id}." for id in range(100)], random.Random(1)
    stacks = [tuple(seeded.choices(names, k=20)) for _ in range(5000)]
    page = show(made_up(Counter(stacks)))
    assert 100 < page.locator("#graph div").count() < 200
    assert f"Matched {sum('f7.' in stack for stack in stacks):,} " in searched(page, "f7.")


def test_the_ranking_adds_up_each_function_and_counts_recursion_once(show, result):
    own = Counter()
    for stack, count in STACKS.items():
        own[stack[-1]] += count
    page = show(result)
    assert [(a, b, name.split()[0]) for a, b, name in ranking(page)] == [
        (f"{own[name] / 28:.2%}", f"{totals(STACKS)[name] / 28:.2%}", name)
        for name in ("leaf", "Jitted.run", "[libgone.so]", "walk", "do_fault", "main")
    ]
    page.click("#by-total")
    assert ranking(page)[0] == ["0.00%", "92.86%", "main app"]


def test_a_long_ranking_grows_on_request(show, made_up):
    page = show(made_up({(f"f{count}",): count for count in range(1, 151)}))
    assert len(ranking(page)) == 100
    page.click("#more")
    assert ranking(page)[-1][2] == "f1 app"
    assert page.is_hidden("#more")


def test_the_inverted_graph_starts_from_the_sampled_frames(show, result):
    page = show(result)
    page.check("#inverted")
    assert drawn_stacks(page, 28) == widths({stack[::-1]: n for stack, n in STACKS.items()})


def test_a_ranked_function_shows_its_callers_and_callees(show, result):
    page = show(result)
    page.click("#rows >> text=walk")
    assert page.inner_text("#graph div") == "Callers of walk"
    callers = {("main", "app"): 5, ("walk", "walk", "main", "app"): 3, ("pool 1",): 2}
    assert drawn_stacks(page, 10) == widths(callers)
    assert ranking(page)[4:6] == [["from", "17.86%", "main app"], ["from", "10.71%", "walk app"]]
    page.click("#callees")
    assert drawn_stacks(page, 10) == widths({("leaf",): 5, ("walk", "walk", "leaf"): 3, (): 2})
    page.keyboard.press("Escape")
    assert drawn_stacks(page, 28) == widths(STACKS)


def test_a_frames_file_and_line_can_be_selected_and_copied(show, demo):
    source = (DEMO / "app.c").read_text().splitlines()
    page = show(demo, new_context={"permissions": ["clipboard-read"]})
    page.clock.install()
    page.hover("#graph >> text=count_primes")
    page.clock.run_for(1000)
    details, address = page.inner_text("#details"), page.url
    assert "is_prime(" in source[int(re.search(r"/app\.c:(\d+)", details)[1]) - 1]
    page.keyboard.press("Control+c")
    assert page.evaluate("navigator.clipboard.readText()") == details
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    page.hover("#graph >> text=is_prime")  # on the way down
    name = page.locator("#details > :first-child").bounding_box()
    page.mouse.move(name["x"] + 1, name["y"] + 8)
    page.mouse.down()
    page.mouse.move(name["x"] + 300, name["y"] + 8, steps=3)
    page.mouse.up()
    assert page.evaluate("String(getSelection()).trim()") == "count_primes"
    assert (page.inner_text("#details"), page.url) == (details, address)


def test_a_frame_lists_its_heaviest_lines(show, tmp_path):
    profile = Pprof().function(1, "f", "/src/f.c")
    for line, count in (10, 1), (20, 3):
        profile.location(line, 0, line, (1, line)).sample([line], [count, count])
    page = show(Symbolizer().symbolize(profile.write(tmp_path / "p"), lines=True))
    page.hover("#graph div:last-child")
    assert page.inner_text("#details").endswith("/src/f.c:20 (75.00%)  ·  f.c:10 (25.00%)")


def test_back_and_reload_keep_the_zoom_and_the_search(show, result):
    page = show(result)
    searched(page, "leaf")
    page.click("#graph >> text=app")
    first = page.evaluate(FRAMES)
    page.click("#graph >> text=walk")
    second = page.evaluate(FRAMES)
    page.reload()
    assert page.evaluate(FRAMES) == second != first
    assert matched(page) == "Matched 16 samples (57.14%)"
    page.go_back()
    assert page.evaluate(FRAMES) == first
    page.go_back()
    assert drawn_stacks(page, 28) == widths(STACKS)
    page.click("#rows >> text=leaf")
    page.reload()
    assert page.inner_text("#graph div") == "Callers of leaf"


def test_an_address_from_another_graph_shows_the_whole(show, result):
    page = show(result)
    page.goto(f"{page.url}#function=length&zoom=999.x&before=1")
    assert drawn_stacks(page, 28) == widths(STACKS)


def test_matches_too_narrow_to_draw_are_marked_ranked_and_visited(show, made_up):
    page = show(made_up({("wide",): 9994, ("a", "hook"): 2, ("b", "c", "hook"): 3, ("d",): 1}))
    assert searched(page, "hook") == "Matched 5 samples (0.05%)"
    assert page.locator("#graph .hides-match").bounding_box()["width"] >= 2
    assert ranking(page) == [["0.05%", "0.05%", "hook app"]]
    for key, path in ("Enter", "b c"), ("Enter", "a"), ("Enter", "a"), ("Shift+Enter", "b c"):
        page.keyboard.press(key)
        assert " ".join(page.locator("#graph div").all_inner_texts()) == f"all app {path} hook"


def test_search_finds_kinds_modules_and_statuses_alike_with_an_expression(show, result, demo):
    counts = {"kernel": 1, "JIT": 6, "libgone": 4, "/nowhere/": 4, "missing": 4, "unnamed": 4}
    counts |= {"Walk ": 10, "pool 1": 2, "kern": 1, "nowhere": 0, "use": 0, "thread": 0}
    page = show(result)
    for is_regex in False, True:
        page.set_checked("#regex", is_regex)
        assert {text: int(searched(page, text).split()[1]) for text in counts} == counts
    page = show(demo)
    page.click("#legend >> text=inlined")
    marked = page.locator("#graph .match").count()
    page.fill("#search", "")
    assert marked == page.locator("#graph .inlined").count() > 0


def test_a_slow_or_invalid_expression_leaves_the_page_alive_and_unmarked(show, made_up):
    page = show(made_up({("a" * 20_000,): 3, ("PhaseChaitin::Split",): 1}), new_context={})
    page.clock.install()
    page.check("#regex")
    assert searched(page, ".*.*Chaitin") == "Matched 1 sample (25.00%)"
    assert page.locator("#graph .match").count() == 1
    assert "Invalid regular expression" in searched(page, "Chaitin(")
    assert page.locator("#graph .match").count() == 0
    page.fill("#search", "(a+)+b")
    page.keyboard.press("Enter")
    page.click("#graph >> text=Chaitin")
    assert page.inner_text("#graph .zoomed") == "PhaseChaitin::Split"
    page.clock.fast_forward(10_000)
    assert matched(page).startswith("Stopped after 10 seconds")
    assert searched(page, "^a+$") == "Matched 3 samples (75.00%)"


def test_frames_show_the_class_and_the_method(show, made_up):
    names = {
        "void com.sun.tools.javac.parser.JavacParser.nextToken()": "JavacParser.nextToken",
        "int[] java.util.Map$Entry.<init>(java.lang.Object, int[])": "Map$Entry.<init>",
        "int a.b.Scope$$Lambda$1/0x00007eff6811d248.apply(int)": "Scope$$Lambda$1.apply",
        "Ljava/io/FileOutputStream;::writeBytes": "FileOutputStream.writeBytes",
        "Lorg/mozilla/javascript/WrapFactory;.wrap": "WrapFactory.wrap",
        "Ljava/lang/String;charAt(I)C": "String.charAt",
        "void Table<Pair<int, long>>::each<Closure>(Closure*) const": "Table::each",
        "Node::operator unsigned int() const": "Node::operator unsigned int() const",
        "<alloc::vec::Vec<T> as Drop>::drop": "<alloc::vec::Vec as Drop>::drop",
    }
    page = show(made_up({(name,): 1 for name in names}))
    assert {*page.locator("#graph div").all_inner_texts()} == {"all", "app", *names.values()}
    assert searched(page, "String.charAt").startswith("Matched 1 sample ")
    page.hover("#graph .match")
    assert page.inner_text("#details > :first-child") == "Ljava/lang/String;charAt(I)C"


def test_a_deep_zoom_and_a_reset_bring_their_frames_into_view(show, made_up):
    page = show(made_up({tuple(f"f{depth}." for depth in range(300)): 1}))
    searched(page, "f200.")
    page.click("#next")
    assert all(is_in_view(page, f"#graph >> text=f{depth}.") for depth in (198, 200, 210))
    page.click("#reset")
    assert is_in_view(page, "#graph >> text=all")


DEEP = tuple(f"f{depth}." for depth in range(100))
SCROLLED = "document.getElementById('scroller').scrollTop"


def test_a_click_leaves_its_frame_under_the_pointer(show, made_up):
    page = show(made_up({DEEP: 1, (*DEEP[:60], "short"): 1}))
    page.evaluate(f"{SCROLLED} = 800")
    before = page.locator("#graph >> text=short").bounding_box()
    page.mouse.dblclick(before["x"] + 20, before["y"] + 8)
    assert page.inner_text("#graph .zoomed") == "short"
    assert page.locator("#graph .zoomed").bounding_box()["y"] == before["y"]
    assert page.inner_text("#details").startswith("short")


def test_back_returns_to_where_the_graph_was_scrolled(show, made_up):
    page = show(made_up({DEEP: 1, (*DEEP[:60], "short"): 1}))
    page.evaluate(f"{SCROLLED} = 800")
    page.click("#rows >> text=short")
    assert page.evaluate(SCROLLED) == 0
    page.evaluate("history.back()")
    page.locator("#graph >> text=f99.").wait_for()
    assert page.evaluate(SCROLLED) == 800


def test_escape_brings_the_focus_into_view(show, made_up):
    page = show(made_up({DEEP: 1}))
    page.focus("#graph >> text=f90.")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    assert is_in_view(page, "#graph :focus")


def test_a_search_marks_the_frames_that_are_drawn_already(show, made_up):
    page = show(made_up({DEEP: 1}))
    frame = page.locator("#graph >> text=f7.").element_handle()
    searched(page, "f7.")
    assert frame.evaluate("frame => frame.isConnected && frame.classList.contains('match')")


def test_matches_can_be_visited_again_after_a_reset(show, made_up):
    page = show(made_up({("main", "hook"): 1, ("main", "other"): 1}))
    searched(page, "hook")
    page.click("#next")
    for visit in (lambda: page.click("#next"), lambda: page.keyboard.press("Enter")):
        page.click("#reset")
        assert not page.locator("#graph .zoomed").count()
        visit()
        assert page.inner_text("#graph .zoomed") == "hook"


@pytest.mark.parametrize("width", [820, 1000, 1200])
def test_a_long_name_leaves_room_for_the_file_and_line(show, tmp_path, width):
    profile = Pprof().mapping(1, 0, 1 << 20, 0, f"/opt/{'release/' * 12}libapp.so")
    profile.function(1, f"f<{'Argument, ' * 90}>", "/src/f.c").location(1, 1, 1, (1, 7))
    result = Symbolizer().symbolize(profile.sample([1], [1, 1]).write(tmp_path / "p"), lines=True)
    page = show(result, new_context={"viewport": {"width": width, "height": 640}})
    page.hover("#graph div:last-child")
    line, bar = (page.locator(one).bounding_box() for one in ("text=f.c:7", "#details"))
    assert line["y"] + line["height"] <= bar["y"] + bar["height"] + 1


def test_narrow_frames_are_not_drawn_as_self_time(show, made_up):
    page = show(made_up({("main",): 1000} | {("main", f"f{n}"): 1 + (n == 7) for n in range(999)}))
    strip, whole = (page.locator(f"#graph {part}").first for part in (".narrow", "div"))
    assert strip.bounding_box()["width"] == pytest.approx(whole.bounding_box()["width"] / 2, abs=1)
    strip.hover()
    assert page.inner_text("#details").startswith("999 frames too narrow to draw\ntotal 1,000 ")
    for zoomed in "main", "f7":
        strip.click()
        assert page.inner_text("#graph .zoomed") == zoomed


def test_the_keyboard_reaches_frames_and_zooms(show, result):
    page = show(result)
    page.focus("#legend button:last-child")
    for key, name in [
        *(("Tab", "all"), ("ArrowDown", "app"), ("ArrowRight", "child"), ("ArrowRight", "pool 1")),
        *(("ArrowLeft", "child"), ("ArrowDown", "main"), ("ArrowUp", "child"), ("Enter", "child")),
    ]:
        page.keyboard.press(key)
        assert page.inner_text(":focus") == page.inner_text("#details > :first-child") == name
    assert drawn_stacks(page, 7) == widths({("child", "main", "leaf"): 7})


def luminance(colour):
    """As WCAG defines it, from `rgb(…)`."""
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("shared_page", [chromium], indirect=True)  # Firefox has no such switch
def test_frames_are_legible_in_light_and_dark(show, result, demo):
    for recording in result, demo:
        page = show(recording)
        searched(page, "main")
        for scheme in "dark", "light":
            page.emulate_media(color_scheme=scheme)
            style = "getComputedStyle(document.body)"
            ink, paper = map(luminance, page.evaluate(f"[{style}.color, {style}.backgroundColor]"))
            assert (paper < ink) == (scheme == "dark")
            for frame in page.evaluate(FRAMES):
                darker, lighter = sorted((ink, luminance(frame["colour"])))
                assert (lighter + 0.05) / (darker + 0.05) >= 4.5, frame


def test_a_narrow_window_cuts_off_no_figure(show, made_up):
    result = made_up({(f"void a.B.c({'java.lang.Object, ' * 30}int)",): 1})
    page = show(result, new_context={"viewport": {"width": 360, "height": 640}})
    page.check("#ranked")
    searched(page, "B.c")
    page.hover("#graph .match")
    for part in "#matched", "#reset", "#graph .match", "#rows tr", "#details > :nth-child(2)":
        box = page.locator(part).bounding_box()
        assert box["x"] + box["width"] <= 360 and box["y"] + box["height"] <= 640, part
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.fixture
def change(show, made_up):
    """From 100 samples to 1,000, of another build in another folder."""
    before = {("main", "same"): 20, ("main", "up"): 10, ("main", "down"): 40, ("old", "gone"): 30}
    after = {("main", "same"): 150, ("main", "same.cold"): 50, ("main", "up"): 550}
    after |= {("main", "down"): 200, ("main", "fresh"): 50}
    return show(made_up(before, "/v1/app"), made_up(after, "/v2/app"))


def test_a_change_is_coloured_and_ranked_by_shares(change):
    assert drawn_stacks(change, 1000)["app", "main", "same"] == 200
    frames = {frame["text"]: frame for frame in change.evaluate(FRAMES)}
    kinds = [frames[name]["kinds"] for name in ("up", "fresh", "down", "same")]
    assert kinds == ["grew", "grew", "shrank", "thread"]
    assert frames["up"]["colour"] != frames["fresh"]["colour"]
    change.hover("#graph >> text=up")
    assert "total 10.00% → 55.00% (+45.00)" in change.inner_text("#details")
    assert [(own.replace("\N{MINUS SIGN}", "-"), name) for own, _, name in ranking(change)[:4]] == [
        *(("+45.00", "up app"), ("-30.00", "gone vanished")),
        *(("-20.00", "down app"), ("+5.00", "fresh appeared")),
    ]


def test_the_ranking_colours_growth_and_shrinkage(change):
    cells = change.locator("#rows td:first-child").all()[:3]
    assert [cell.get_attribute("class") for cell in cells] == ["grew", "shrank", "shrank"]


def test_reset_takes_the_widths_from_after_again(change):
    change.check("#before")
    change.click("#reset")
    assert not change.is_checked("#before")
    assert drawn_stacks(change, 1000)["app", "main", "up"] == 550


def test_what_vanished_in_a_change_can_be_found(change):
    assert change.locator("#graph >> text=gone").count() == 0
    change.hover("#graph >> text=app")
    assert "only before: 30.00% under it, in old" in change.inner_text("#details")
    change.click("#change-legend >> text=vanished")
    assert matched(change).startswith("Matched 30.00% → 0.00%")
    change.click("#next")
    assert change.locator("#graph .match").all_inner_texts() == ["old", "gone"]
    change.keyboard.press("Escape")
    change.reload()
    assert drawn_stacks(change, 100)["app", "old", "gone"] == 30
    change.uncheck("#before")
    assert drawn_stacks(change, 1000)["app", "main", "fresh"] == 50


def test_a_change_matches_jit_code_across_processes_and_takes_an_empty_side(
    show, made_up, tmp_path
):
    before, after = (made_up({("run",): pid}, f"/nowhere/perf-{pid}.map") for pid in (1, 2))
    page = show(before, after)
    assert ranking(page) == [["+0.00", "+0.00", "run anon"]]
    with (tmp_path / "graph.html").open("wb") as stream:
        write_change(before.resolved, after.filter(comm="none").resolved, stream, Weight("samples"))
    page.reload()
    assert page.locator("#graph div").all_inner_texts() == ["all", "app", "run"]
