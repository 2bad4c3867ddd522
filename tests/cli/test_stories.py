"""The four recipes of docs/missing-names.md, through the command line."""

import os
import shutil

from tests.support.builds import STEPS, debian_package, debug_path, doctor, split
from tests.support.tools import cli, folded, leaves, need, record, run


def frames(profile, *options):
    return {frame for stack in folded(profile, *options) for frame in stack}


def app_in(report):
    return next(module for module in report["modules"] if "/app" in module["path"])


def test_deleted_binary_of_a_container(builds, tmp_path):
    profile = builds.recording("-g", "-B", deleted=True)
    module = app_in(doctor(profile))
    assert module["path"] == f"{builds.path} (deleted)" and module["status"] == "missing-file"
    assert "--sysroot" in module["advice"]
    shutil.copytree(builds["ran"].parent, tmp_path / builds.path.parent.relative_to("/"))
    assert frames(profile, "--sysroot", tmp_path, "--strict") >= STEPS


def test_own_binary_that_is_not_in_the_build_id_table(builds, tmp_path):
    binary = shutil.copy(builds["ran"], tmp_path / "app")
    profile = record(tmp_path / "perf.data", binary, options=["-g", "-B"])
    expected = cli("convert", profile, "--to", "folded", "--lines").stdout
    cli("archive", profile, "-o", tmp_path / "symbols.tar.zst")
    binary.unlink()
    options = "--lines", "--search", tmp_path / "symbols.tar.zst"
    elsewhere = os.environ | {"SYMBOLIZER_CACHE_DIR": str(tmp_path / "empty")}
    assert ";hot " in expected and "hot" not in frames(profile)
    assert cli("convert", profile, "--to", "folded", *options, env=elsewhere).stdout == expected


def test_installed_program_is_told_its_debug_package(tmp_path):
    profile = record(tmp_path / "perf.data", need("xz"), "-0c", need("bash"))
    module = doctor(profile)["modules"][0]
    version = run("dpkg-query", "-W", "-f=${Version}", "liblzma5")
    assert module["status"] == "no-symbols" and f"liblzma5-dbgsym={version}" in module["advice"]


def test_stripped_package_is_named_from_its_debug_package(builds, tmp_path):
    stripped, debug = split(builds["ran"], tmp_path)
    profile = record(tmp_path / "perf.data", stripped)
    symbols = debian_package(tmp_path / "a.deb", {debug_path(debug): debug}, name="app-dbgsym")
    debug.unlink()
    root = tmp_path / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    package = debian_package(tmp_path / "app.deb", {str(stripped): stripped})
    run("dpkg", f"--root={root}", "--force-not-root,bad-path", "--log=/dev/null", "-i", package)
    assert "app-dbgsym:all=1:2.0-3" in app_in(doctor(profile, "--sysroot", root))["advice"]
    assert leaves(folded(profile, "--search", symbols)).most_common(1)[0][0] == "hot"


def test_binary_rebuilt_after_a_recording_without_build_ids(builds):
    profile = builds.recording("-g", "-B")
    builds.install("added")
    assert "never_ran" in run("perf", "script", "-i", profile, "-F", "ip,sym")
    assert not frames(profile) & {"never_ran", "hot", *STEPS}
    assert "wrong-build" in cli("report", profile).stderr
    assert frames(profile, "--search", builds["ran"]) >= STEPS
