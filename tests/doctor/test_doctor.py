import os
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest

from symbolizer import Symbolizer
from symbolizer.doctor.debug_packages import debug_package
from tests.support.builds import BIAS, doctor, made_up, module_of, split, with_id
from tests.support.perf_data import PerfData
from tests.support.tools import cli, corpus, lacking, need, nm, run


def findings(profile):
    return {
        finding.kind: finding for finding in Symbolizer().symbolize(profile).diagnose().findings
    }


def test_json_counts_samples_frames_and_names_by_module(builds, tmp_path):
    binary, data = builds["ran"], PerfData()
    hot = BIAS + nm(binary)["hot"][0] + 4
    data.load(7, binary, BIAS, inode=1).load(8, binary, BIAS, inode=2)
    data.mmap(7, 0x1000, 0x1000, "/gone/lib.so", build_id=b"\1" * 20)
    for _ in range(3):
        data.sample(7, hot, 0x1010, 0x1020, 0x9000)
    report = doctor(data.sample(7, 0x1010, hot).sample(8, hot).write(tmp_path / "p"), "--assume")
    keys = "path", "build_id", "samples", "frames", "named", "status", "trust", "file"
    assert report["samples"] == 5
    assert [tuple(module[key] for key in keys) for module in report["modules"]] == [
        ("/gone/lib.so", "01" * 20, 1, 7, 0, "missing-file", None, None),
        ("[unknown]", None, 0, 3, 0, "unmapped", None, None),
        (str(binary), None, 4, 5, 5, "ok", "assumed", str(binary)),
    ]
    assert "/gone/lib.so: no such file" in report["modules"][0]["tried"]
    assert "--search" in report["modules"][0]["advice"]
    assert "assumed" in report["modules"][2]["cause"]


def test_foreign_recording_is_diagnosed():
    report = doctor(corpus("quipper/perf.data.callgraph-3.8"))
    kernel = next(module for module in report["modules"] if module["path"] == "[kernel.kallsyms]")
    assert kernel["status"] == "no-kernel-symbols" and "--kallsyms" in kernel["advice"]
    assert sum(module["samples"] for module in report["modules"]) == report["samples"]


def test_anonymous_regions_have_their_share_and_hottest_addresses(tmp_path):
    data = PerfData().mmap(7, 0x10000, 0x1000, "//anon").mmap(7, 0x10000, 0x2000, "//anon")
    data.mmap(7, 0x50000, 0x1000, "//anon").mmap(7, 0x90000, 0x1000, "//anon")
    for address in Counter({0x11008: 5, 0x10004: 2, 0x50010: 3}).elements():
        data.sample(7, address)
    (module,) = doctor(data.write(tmp_path / "p"))["modules"]
    assert module["status"] == "no-jit-map" and "--translate 7=FILE" in module["advice"]
    assert [(r["start"], r["end"], r["samples"]) for r in module["regions"]] == [
        ("0x10000", "0x12000", 7),
        ("0x50000", "0x51000", 3),
    ]
    assert module["regions"][0]["hottest"][0] == {"address": "0x11008", "samples": 5}
    assert "0x10000-0x12000  70.0%\n      0x11008 (50.0%)" in cli("doctor", tmp_path / "p").stdout


def test_recording_options_that_lose_information_are_named(builds):
    assert set(findings(builds.recording("-B"))) == {"no-stacks", "no-kernel", "no-build-ids"}
    profile = builds.recording("-g", "--buildid-mmap")
    builds.install("ran")
    found = findings(profile)
    assert set(found) == {"no-kernel"} and "perf_event_paranoid" in found["no-kernel"].advice.text


def test_stacks_at_the_kernels_limit_have_their_share_and_cure(builds, tmp_path):
    hot = BIAS + nm(builds["ran"])["hot"][0] + 4
    data = PerfData().load(7, builds["ran"], BIAS).sample(7, *[hot] * 127).sample(7, *[hot] * 127)
    finding = findings(data.sample(7, hot).write(tmp_path / "p"))["deep-stacks"]
    assert finding.samples == 2 and "66.7% of the stacks" in finding.advice.cause
    assert "perf_event_max_stack" in finding.advice.text


def test_text_from_the_recording_stays_text(builds, tmp_path):
    name = "<b>$(x) 'y';z"
    profile = made_up(builds["ran"], f"/gone/\x1b[2J\n{name}").write(tmp_path / "my $HOME.data")
    diagnosis = Symbolizer().symbolize(profile).diagnose()
    assert "\x1b" not in cli("doctor", profile).stdout + str(diagnosis)
    assert "<b>$" not in diagnosis._repr_html_() and "&lt;b&gt;$" in diagnosis._repr_html_()
    command = diagnosis.modules[0].advice.commands[-1]
    assert shlex.split(command)[2:] == [str(profile), "--map", f"\x1b[2J\n{name}=FILE"]


def test_largest_loss_comes_first_and_the_rest_fits_a_screen(builds, tmp_path):
    data, hot = PerfData().load(7, builds["ran"], BIAS), BIAS + nm(builds["ran"])["hot"][0]
    for n in range(1, 41):
        data.mmap(7, n << 12, 0x1000, f"/gone/lib{n}.so")
    for address in Counter(
        {hot: 2000, 1 << 12: 200, **{n << 12: 1 for n in range(2, 41)}}
    ).elements():
        data.sample(7, address)
    diagnosis = Symbolizer().symbolize(data.write(tmp_path / "p")).diagnose()
    lines = diagnosis.text(width=200).splitlines()
    titles = [line for line in lines[1:] if line[:1].strip()]
    assert titles[0].startswith("100.0% of the stacks end early")
    assert titles[1].startswith("/gone/lib1.so: 8.9% of samples unnamed")
    assert any(title.startswith("39 more, each under 0.1%") for title in titles)
    assert len(lines) <= 24 and "no such file" not in str(diagnosis)
    everything = cli("doctor", tmp_path / "p", "--all").stdout
    assert everything.count("(missing-file)") == everything.count(".so: no such file") == 40


def test_many_equal_losses_share_one_cure(tmp_path):
    data = PerfData()
    for n in range(1, 41):
        data.mmap(7, n << 12, 0x1000, f"/gone/lib{n}.so").sample(7, n << 12, 1 << 12)
    text = str(Symbolizer().symbolize(data.write(tmp_path / "p")).diagnose())
    assert text.count("--sysroot") == 1 and "more, the largest 2.5%" in text
    assert len(text.splitlines()) <= 24


def test_recording_without_samples_has_a_diagnosis(tmp_path):
    PerfData().comm(7, "a").write(tmp_path / "p")
    assert cli("doctor", "p", cwd=tmp_path).stdout == "p: 0 samples\n"


@pytest.mark.parametrize(
    ("pattern", "owner", "package"),
    [
        ("lib/*/liblzma.so.5", "liblzma5", "liblzma5-dbgsym"),
        ("lib/*/libc.so.6", "libc6", "libc6-dbg"),
        ("bin/sort", "coreutils", "coreutils-dbgsym"),
        ("bin/bash", "bash", "bash-dbgsym"),
    ],
)
def test_dpkg_names_the_package_under_either_spelling_of_usr(pattern, owner, package):
    need("dpkg-query")
    file = next(Path("/usr").glob(pattern), None) or lacking(pattern)
    version = run("dpkg-query", "-W", "-f=${Version}", owner)
    command = debug_package(file.resolve()).commands[-1]
    assert shlex.split(command) == ["sudo", "apt", "install", f"{package}={version}"]


def test_rpm_of_a_sysroot_names_the_package(builds, tmp_path):
    stripped, _ = split(builds["ran"], tmp_path)
    spec = "Name: app\nVersion: 2.0\nRelease: 3\nSummary: x\nLicense: MIT\nAutoReq: no\n"
    spec += f"%description\n%install\ninstall -D {stripped} %{{buildroot}}/bin/app\n"
    (tmp_path / "app.spec").write_text(f"{spec}%files\n/bin/app\n")
    run("rpmbuild", "-bb", f"--define=_topdir {tmp_path}", tmp_path / "app.spec")
    if os.geteuid():
        pytest.skip("only root can install into another root")
    (package,), root = tmp_path.glob("RPMS/*/*.rpm"), tmp_path / "root"
    run("rpm", f"--root={root}", "--dbpath=/var/lib/rpm", "-i", "--nodeps", package)
    shutil.copytree(root / "bin", root / "usr/bin")
    profile = with_id(builds["ran"], "/usr/bin/app", tmp_path / "p")
    advice = module_of(Symbolizer(sysroot=root).symbolize(profile)).advice
    assert f"debuginfo-install app-2.0-3.{os.uname().machine}" in advice.text
