"""Recordings from Debian's kernels under QEMU. `make machines ARGS=--keep` renews them."""

import lzma
import re

import pytest

from machines.compare import Judge
from symbolizer import Symbolizer
from tests.support.tools import ROOT

RECORDINGS = ROOT / "tests" / "recordings"
MACHINES = ["x86_64", "aarch64", "s390x"]
MODULE_SOURCE = (ROOT / "machines/guest/spin.c").read_text()


def symbolize(machine, name="chains", *, lines=False, **settings):
    folder = RECORDINGS / machine
    settings.setdefault("kallsyms", folder / "kallsyms")
    settings.setdefault("search", folder)
    return Symbolizer(**settings).symbolize(folder / f"{name}.data", lines=lines)


def locations(result):
    return [result.resolved.locations[row] for row in result.resolved.site_location.tolist()]


def calls(result):
    """Each function with its caller."""
    names, stacks = [one.function for one in locations(result)], result.resolved.profile.stacks
    return {
        (names[callee], names[caller])
        for row in range(len(stacks))
        for callee, caller in zip(stacks[row], stacks[row][1:], strict=False)
    }


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize(
    ("machine", "name"), [*((machine, "chains") for machine in MACHINES), ("aarch64", "copies")]
)
def test_each_frame_is_as_the_guests_perf_has_it_or_differs_for_a_reason(machine, name, lines):
    folder = RECORDINGS / machine
    script = lzma.decompress((folder / f"{name}.txt.xz").read_bytes()).decode()
    result = symbolize(machine, name, lines=lines)
    comparison = Judge(folder / "kallsyms", folder).compare(result, script)
    assert comparison.unexplained == []
    assert comparison.frames > 500


def test_comparison_notices_a_wrong_name():
    folder = RECORDINGS / "x86_64"
    script = lzma.decompress((folder / "chains.txt.xz").read_bytes()).decode()
    for name in ("vfs_write", "on_signal"):
        changed = script.replace(f" {name}+", " other+")
        assert Judge(folder / "kallsyms", folder).compare(symbolize("x86_64"), changed).unexplained


@pytest.mark.parametrize("machine", MACHINES)
def test_modules_file_alone_gives_the_names_of_kallsyms_and_the_lines_of_its_source(
    machine, tmp_path
):
    def in_module(result):
        return [one for one in locations(result) if (one.module or "").endswith("/spin.ko")]

    listed = in_module(symbolize(machine, search=tmp_path))
    lines = (RECORDINGS / machine / "kallsyms").read_text().splitlines(keepends=True)
    (tmp_path / "kallsyms").write_text("".join(line for line in lines if "[spin]" not in line))
    settings = {"kallsyms": tmp_path / "kallsyms", "assume": True}  # too few callers prove the file
    from_file = in_module(symbolize(machine, lines=True, **settings))
    assert [one.function for one in from_file] == [one.function for one in listed]
    assert {"spin_run", "spin_step", "spin_cold"} <= {one.function for one in from_file}
    # GCC gives no line to the two instructions for ftrace that start a function on arm64,
    # and the timer often stops spin_step there.
    lineless = [one for one in from_file if one.frames[-1].line is None]
    assert {one.function for one in lineless} <= ({"spin_step"} if machine == "aarch64" else set())
    for one in (one for one in from_file if one not in lineless):
        body = re.search(rf" {one.function}\(.*?\n}}", MODULE_SOURCE, re.DOTALL)
        first, last = (MODULE_SOURCE.count("\n", 0, at) + 1 for at in body.span())
        assert one.frames[-1].file.endswith("spin.c") and first <= one.frames[-1].line <= last


def test_x86_64_has_its_interrupted_frames_system_call_and_bpf_program():
    found = calls(symbolize("x86_64"))
    assert ("asm_sysvec_apic_timer_interrupt", "spin_step") in found
    assert ("on_signal", "signal_trampoline") in found
    functions = {name for pair in found for name in pair if name}
    assert "__x64_sys_getpid" in functions
    assert any(re.fullmatch(r"bpf_prog_\w{16}_count_down", name) for name in functions)
    assert not [name for name in functions if name.startswith(("__pfx_", "__ia32_", "never_runs"))]


@pytest.mark.parametrize("name", ["chains", "copies"])
def test_aarch64_has_the_calls_of_the_workloads_source(name):
    assert calls(symbolize("aarch64", name)) >= {
        ("leaf", "calls_leaf"),
        ("calls_leaf", "on_signal"),
        ("on_signal", "signal_trampoline"),
        ("calls_leaf", "repeat"),
        ("repeat", "_start"),
        ("el0t_64_sync", "enters_module"),
    }
