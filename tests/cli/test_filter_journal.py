"""`symbolizer filter` on systemd-coredump's frames, in the form that systemd 252 wrote."""

import pytest

from symbolizer import Symbolizer
from symbolizer.cli.log_names import LogNamer
from tests.cli.test_filter import answer, named
from tests.support.tools import build_id_of, compile_c, nm

SOURCE = "_Noreturn void stop(void) { for (;;); } void last(void) { stop(); } int main(void) {}"
MODULE_LINES = [
    "Found module {} with build-id: {}",
    "Module {} with build-id {}",
    "Module {} from deb app, build-id={}",
    "Module {}, build-id={}",
]


def stack(app, *, base=0x55D0_C0DE_0000, linked_at=0, names=("n/a", "n/a")):
    """The call is the last instruction of `last`, so it returns to the start of `main`."""
    offsets = (nm(app)[name][0] - linked_at for name in ("stop", "main"))
    return "".join(
        f"    #{number:<2} {base + offset:#018x} {name} (app + {offset:#x})\n"
        for number, (name, offset) in enumerate(zip(names, offsets, strict=True))
    )


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("journal") / "app", SOURCE, "-O0", "-g")


def test_offsets_are_from_the_start_of_the_loaded_file(app, tmp_path):
    fixed = compile_c(tmp_path / "app", SOURCE, "-O0", "-no-pie")
    for file, places in ((app, {}), (fixed, {"base": 0x40_0000, "linked_at": 0x40_0000})):
        text, summary = named(stack(file, **places), lines=False, search=file)
        assert (text, summary) == (stack(file, **places, names=("stop", "last")), None)


def test_named_frame_gets_its_line(app):
    text, _ = named(stack(app, names=("stop", "last")), search=app)
    assert [line.partition(") in ")[2].split()[0] for line in text.splitlines()] == ["stop", "last"]


def test_frames_without_a_file_are_counted_and_left_alone(app):
    log = stack(app) + "#2  0x0000000000000010 n/a (n/a + 0x0)\n"
    text, summary = named(log)
    assert text == log and summary.startswith("2 of 2 frames are unnamed")


@pytest.mark.parametrize("module_line", MODULE_LINES)
def test_listed_build_id_holds_until_the_next_dump(app, module_line):
    namer = LogNamer(Symbolizer(search=app), lines=False)
    with_names = stack(app, names=("stop", "last"))
    for build_id, expected in (("ab" * 20, stack(app)), (None, with_names)):
        answer(namer, "systemd-coredump[9]: Process 7 (app) of user 0 dumped core.\n")
        if build_id:
            answer(namer, f"    {module_line.format('app', build_id)}\n")
        assert answer(namer, stack(app)) == expected
    listed = f"{module_line.format('app', build_id_of(app))}\n"
    assert named(listed + stack(app), lines=False, search=app, strict=True)[0].endswith(with_names)
