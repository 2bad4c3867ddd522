"""Text that a process moved to huge pages before perf attached."""

import re

import pytest

from symbolizer import Mark, Symbolizer
from tests.support.perf_data import PerfData
from tests.support.tools import PROGRAMS, build_id_of, compile_c, run

GAP, GAP_END = 0x60_0000, 0x80_0000


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """Its one segment of code starts before the gap and ends after it, with `hot` inside."""
    folder = tmp_path_factory.mktemp("huge")
    for name in ("before", "after"):
        (folder / f"{name}.c").write_text('__asm__(".text; .skip 0x200000, 0xcc");')
    others = PROGRAMS / "steps.c", folder / "after.c", "-no-pie", "-O0"
    return compile_c(folder / "app", folder / "before.c", *others)


def locations(app, folder, *, shift=0, sides=("before", "after")):
    listing = run(
        "objdump",
        "-d",
        "--no-show-raw-insn",
        "--start-address=0x601100",
        "--stop-address=0x602000",
        app,
    )
    starts = [int(at, 16) for at in re.findall(r"^ +(\w+):\t(?!int3)", listing, re.M)]
    data, recorded = PerfData(), {"build_id": bytes.fromhex(build_id_of(app)), "time": 0}
    if "before" in sides:
        data.mmap(7, 0x40_1000, GAP - 0x40_1000, app, 0x1000, **recorded)
    data.mmap(7, GAP, GAP_END - GAP, "//anon", time=0)
    if "after" in sides:
        data.mmap(7, GAP_END, 0x3000, app, GAP_END - 0x40_0000, **recorded)
    for start in starts[:200]:
        data.sample(7, start + shift)
    resolved = Symbolizer().symbolize(data.write(folder / "p")).resolved
    return [resolved.locations[row] for row in resolved.site_location.tolist()]


@pytest.mark.parametrize("sides", [("before", "after"), ("before",), ("after",)])
def test_gap_in_a_files_text_is_named_once_its_code_proves_the_file(app, tmp_path, sides):
    found = locations(app, tmp_path, sides=sides)
    assert {(one.status, one.marks) for one in found} == {("ok", Mark.MOVED_TEXT)}
    assert "step0" in {one.function for one in found}


def test_other_code_in_such_a_gap_stays_unnamed(app, tmp_path):
    assert {one.status for one in locations(app, tmp_path, shift=2)} == {"no-jit-map"}
