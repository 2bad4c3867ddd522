"""Logs that FreeBSD 10.4, 12.1 and 14.0 wrote under QEMU, of programs that printed their loads.

`expected.json` has the true count of each function, from those addresses. A few logs are kept in
`recordings/freebsd.tar.xz`, with the programs and their source; the corpus has all 68.
"""

import json
import shutil
from collections import Counter

import pytest

import symbolizer
from tests.support.stacks import comms, location_stacks
from tests.support.tools import ROOT, corpus, run

# Where nothing in the log tells: a PIE under ASLR without call chains, before FreeBSD 14.
UNPLACED = "12.1/aslr-nochains-pielld.pmc"
# Its truth leaves out the three libraries that took turns at one address.
SHARING = "10.4/nochains-pielld.pmc", ("pluglld_", "plugtwin_", "pluggnu_")


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("freebsd")
    run("tar", "-xf", ROOT / "tests" / "recordings" / "freebsd.tar.xz", "-C", folder)
    return folder


def stacks_in(log, root):
    return location_stacks(symbolizer.read_profile(log), sysroot=root, search=root / "w" / "bin")


def counted(folder, name, truth, kind):
    """Our count of each function, and the true one."""
    stacks = stacks_in(folder / name, folder / truth["root"])
    frames = [frame for stack in stacks for frame in (stack[:1] if kind == "self" else stack)]
    ours = Counter(f.function for f in frames if f.function not in (None, "sigcode"))
    return ours, sum(map(Counter, truth[kind].values()), Counter())


def check_all(folder, kind):
    for name, truth in json.loads((folder / "expected.json").read_text()).items():
        ours, true = counted(folder, name, truth, kind)
        surplus = list(ours - true)
        if name == SHARING[0]:
            surplus = [function for function in surplus if not function.startswith(SHARING[1])]
        assert surplus == [], name
        allowed = 0.01 * true.total() if name.startswith("10.4") else 0
        assert (true - ours).total() <= allowed or name == UNPLACED, name


@pytest.mark.parametrize("kind", ["self", "frames"])
def test_kept_logs_have_the_true_names(kept, kind):
    check_all(kept, kind)


def test_every_frame_of_every_log_has_its_true_name():
    check_all(corpus("freebsd"), "frames")


def test_text_has_no_name_that_its_log_lacks(kept):
    truth = json.loads((kept / "expected.json").read_text())["12.1/system.pmc"]
    ours, true = counted(kept, "12.1/system.txt", truth, "frames")
    assert not ours - true and ours.total() > 0.9 * true.total()


def test_reused_thread_id_does_not_bring_a_dead_process_s_name(kept):
    log = kept / "12.1/system.pmc"
    pairs = zip(
        comms(symbolizer.read_profile(log)), stacks_in(log, kept / "root/12.1"), strict=True
    )
    assert {comm for comm, stack in pairs if stack[0].module == "/w/bin/exegnu"} == {"exegnu"}


@pytest.mark.parametrize("release", ["12.1", "14.0"])
def test_handler_returns_to_the_signal_trampoline(kept, release):
    stacks = stacks_in(kept / release / "signal-pielld.pmc", kept / "root" / release)
    names = {tuple(frame.function for frame in stack[:3]) for stack in stacks}
    assert {s for s in names if "pielld_handler" in s} == {
        ("pielld_warm", "pielld_handler", "sigcode")
    }


def test_another_build_whose_code_lies_elsewhere_is_refused(kept, tmp_path):
    root = shutil.copytree(kept / "root/14.0", tmp_path / "root")
    shutil.copy(root / "w/bin/exegnu", root / "w/bin/exelld")
    stacks = stacks_in(kept / "14.0/launch-exelld.pmc", root)
    own = [frame for stack in stacks for frame in stack if frame.module == "/w/bin/exelld"]
    assert len(own) > 1000 and {frame.status for frame in own} == {"wrong-build"}
