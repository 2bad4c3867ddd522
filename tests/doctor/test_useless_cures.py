"""`doctor` gives no cure that would do nothing, and the summary counts no junk."""

import pytest

import symbolizer
from symbolizer.analysis.summary import coverage
from tests.support.builds import BIAS, made_up
from tests.support.following import diagnosis, entry, reported
from tests.support.perf_data import PerfData
from tests.support.tools import compile_c, nm, run

STATIC = "static void hot(void) { for (;;); } int main(void) { hot(); }"


@pytest.mark.parametrize(("vdso", "can_unwind"), [(0xF7F0_0000, False), (0x7FFF_F7F0_0000, True)])
def test_32_bit_process_is_not_told_to_copy_its_stacks(builds, tmp_path, vdso, can_unwind):
    data = PerfData().load(7, builds["ran"], 0x5655_0000).mmap(7, vdso, 0x2000, "[vdso]")
    data.sample(7, 0x5655_0000 + nm(builds["ran"])["hot"][0], 0x10).sample(7, vdso + 8, 0x10)
    report = diagnosis(data.write(tmp_path / "p"))
    assert ("--call-graph dwarf" in entry(report, "short-stacks")["advice"]) == can_unwind
    assert ("32-bit" in entry(report, "[vdso]")["cause"]) != can_unwind


@pytest.mark.parametrize("is_there", [True, False])
def test_precompiled_assembly_is_told_the_settings_of_its_runtime(tmp_path, is_there):
    if is_there:
        (tmp_path / "System.dll").write_bytes(b"MZ" + bytes(8190))
    data = PerfData().mmap(7, 0x10000, 0x1000, tmp_path / "System.dll").sample(7, 0x10008)
    with_dump, without = entry(diagnosis(data.write(tmp_path / "p")), "System.dll")["commands"]
    assert "-k mono" in with_dump and "DOTNET_PerfMapEnabled=1" in with_dump
    assert "DOTNET_ReadyToRun=0" in without


@pytest.mark.parametrize("has_dwarf", [False, True])
def test_function_without_a_symbol_is_not_taken_for_padding(tmp_path, has_dwarf):
    flags = STATIC, "-O0", "-g", "-Wl,--no-eh-frame-hdr"
    whole, app = compile_c(tmp_path / "whole", *flags), tmp_path / "app"
    if has_dwarf:
        compile_c(app, *flags, "-Wl,--discard-all")
    else:
        run("objcopy", "--discard-all", whole, app)
    data = PerfData().load(7, app, BIAS).sample(7, BIAS + nm(whole)["hot"][0] + 4)
    module = entry(diagnosis(data.write(tmp_path / "p"), "--search", app), "app")
    assert "padding" not in module["cause"]
    blanks = {} if has_dwarf else {"FILE_FOLDER_OR_PACKAGE": whole}
    assert reported(module["commands"][0], **blanks) == ["hot"]


def test_junk_callers_are_not_counted_as_unnamed_frames(builds, tmp_path):
    data, hot = made_up(builds["ran"], builds["ran"]), BIAS + nm(builds["ran"])["hot"][0]
    data.sample(7, hot, 0x10, 0xDEAD_BEEF)
    assert symbolizer.Symbolizer().symbolize(data.write(tmp_path / "p")).named_share == 1
    result = symbolizer.Symbolizer().symbolize(data.sample(7, 0x10, 0x20).write(tmp_path / "p"))
    assert "frames are unnamed (unmapped 1)" in coverage(result.resolved).line()
