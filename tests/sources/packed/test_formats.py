import gzip
import os
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import pytest

from symbolizer import Symbolizer, compression
from symbolizer.settings import Settings
from symbolizer.sources.search_order import SearchOrder
from tests.support.builds import (
    debian_package,
    debug_path,
    made_up,
    module_of,
    split,
)
from tests.support.packages import (
    alpine_package,
    conda_package,
    docker_archive,
    large_rpm,
    names,
    oci_layout,
    rpm_package,
    tar_bytes,
    tarball,
    zip_of,
)
from tests.support.tools import cli, run


@pytest.mark.parametrize("leaf", ["/kallsyms", ""])
def test_kallsyms_is_found_in_a_perf_archive(tmp_path, leaf):
    build_id, text = bytes(range(20)), b"ffffffff81000000 T _text\n"
    member = f"[kernel.kallsyms]/{build_id.hex()}{leaf}", text
    places = SearchOrder(Settings(search=(tarball(tmp_path / "a", member, mode="w:bz2"),)))
    assert [path.read_bytes() for path in places.by_build_id(build_id, "kallsyms")] == [text]


@pytest.mark.parametrize("codec", ["xz", "gzip", "zstd", "none"])
def test_packages_are_read_without_installing_them(builds, profile, tmp_path, codec):
    stripped, debug = split(builds["ran"], tmp_path)
    binary = debian_package(tmp_path / "app.deb", {"/usr/bin/app": stripped}, codec)
    symbols = debian_package(tmp_path / "app.ddeb", {debug_path(stripped): debug}, codec)
    assert "hot" not in names(profile, search=binary)
    assert "hot" in names(profile, search=[binary, symbols])


def test_damaged_package_in_a_folder_costs_only_itself(builds, profile, tmp_path, caplog):
    (pool := tmp_path / "pool").mkdir()
    whole = debian_package(pool / "b.deb", {"/usr/bin/app": builds["ran"]}, listed=False)
    (pool / "a.deb").write_bytes(whole.read_bytes()[:200])
    assert "hot" in names(profile, search=pool)
    assert f"{pool}/a.deb: not searched" in caplog.text


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_cut_tarball_gives_its_whole_files_and_a_warning(builds, profile, tmp_path, mode):
    members = ("app", builds["ran"].read_bytes()), ("big", b"\x7fELF" + os.urandom(400_000))
    path = tarball(tmp_path / "a.tar", *members, mode=mode)
    path.write_bytes(path.read_bytes()[:-100_000])
    done = cli("report", profile, "--search", path)
    assert "hot" in done.stdout and f"{path}: it is cut short" in done.stderr


def test_tarball_that_fails_its_checksum_gives_nothing(builds, profile, tmp_path, caplog):
    plain = tarball(tmp_path / "a.tar", ("app", builds["ran"].read_bytes())).read_bytes()
    packed = gzip.compress(plain, compresslevel=0).replace(b"\0hot\0", b"\0not\0")
    (tmp_path / "a.tgz").write_bytes(packed)
    assert not names(profile, search=tmp_path / "a.tgz") & {"hot", "not"}
    assert "damaged" in caplog.text


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.XHDTYPE])
def test_huge_member_is_refused_at_once(profile, tmp_path, caplog, kind):
    entry = tarfile.TarInfo("zeros")
    entry.size, entry.type = 1 << 32, kind
    bomb = compression.zstd().compress(entry.tobuf(tarfile.GNU_FORMAT) + bytes(1 << 21))
    (tmp_path / "a.tar.zst").write_bytes(bomb)
    names(profile, search=tmp_path / "a.tar.zst")
    assert ("limit" if kind == tarfile.REGTYPE else "too long") in caplog.text


def test_too_many_members_are_refused(profile, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("symbolizer.sources.packed.reader.MOST_MEMBERS", 3)
    names(profile, search=tarball(tmp_path / "a.tar", *((f"f{n}", b"x") for n in range(4))))
    assert "more members than the limit of 3" in caplog.text


@pytest.mark.parametrize("form", ["gnu", "pax"])
def test_sparse_members_are_read_with_their_holes(elf, tmp_path, caplog, form):
    with (tmp_path / "app").open("wb") as app:
        for number in range(30):  # more than the first header has room for
            app.seek(number * 100_000)
            app.write(elf[:5000])
        app.truncate(4_000_000)
    with (tmp_path / "lastlog").open("wb") as lastlog:
        lastlog.truncate(1 << 40)
    run("tar", "-S", f"--format={form}", "-cf", "a.tar", "lastlog", "app", cwd=tmp_path)
    with tarfile.open(tmp_path / "a.tar") as tar:
        assert all(member.issparse() for member in tar)
    (found,) = SearchOrder(Settings(search=(tmp_path / "a.tar",))).by_name("app")
    assert found.read_bytes() == (tmp_path / "app").read_bytes() and not caplog.text


def test_tarball_of_pzstd_is_read(elf, profile, tmp_path):
    run("pzstd", "-q", "--rm", tarball(tmp_path / "a.tar", ("app", elf)))
    assert (tmp_path / "a.tar.zst").read_bytes().startswith(b"P*M")
    assert "hot" in names(profile, search=tmp_path / "a.tar.zst")


PACKERS = {
    "a.whl": lambda path, files: zip_of(path, files),
    "a.jar": lambda path, files: zip_of(path, {"A.class": b"", **files}),
    "android.apk": lambda path, files: zip_of(path, files, zipfile.ZIP_STORED),
    "alpine.apk": lambda path, files: alpine_package(path, *files.items()),
    "a.conda": lambda path, files: conda_package(path, *files.items()),
    "a.tar.bz2": lambda path, files: tarball(path, *files.items(), mode="w:bz2"),
    "save.tgz": lambda path, files: docker_archive(path, tar_bytes(*files.items()), mode="w:gz"),
    "layout": lambda path, files: oci_layout(path, {"amd64": [tar_bytes(*files.items())]}),
}


@pytest.mark.parametrize("name", PACKERS)
def test_file_is_found_by_build_id_in_a_package_and_in_its_folder(
    elf, profile, tmp_path, caplog, name
):
    (pool := tmp_path / "pool/deep").mkdir(parents=True)
    package = PACKERS[name](pool / name, {"README": b"text", "lib/renamed": elf})
    assert "hot" in names(profile, search=pool.parent)
    assert "hot" in names(profile, search=package.rename(pool / "no suffix"))
    assert "hot" in names(profile, search=pool.parent)
    assert not caplog.text


@pytest.mark.parametrize("payload", ["w1.gzdio", "w1.xzdio", "w1.zstdio", "w1.lzdio", "w.ufdio"])
def test_rpm_and_its_debuginfo_package_are_paired(builds, profile, tmp_path, caplog, payload):
    stripped, debug = split(builds["ran"], tmp_path)
    (pool := tmp_path / "pool").mkdir()
    link = f"mkdir -p .{Path(debug_path(stripped)).parent}; ln -s ../../a.debug .{debug_path(stripped)}"
    binary = rpm_package(pool / "a.rpm", {"/usr/bin/app": stripped}, payload)
    rpm_package(pool / "a-debuginfo.rpm", {"/usr/lib/debug/a.debug": debug}, payload, link)
    assert "hot" not in names(profile, search=binary)
    assert "hot" in names(profile, search=pool) and not caplog.text


def test_each_name_of_an_rpms_hard_link_has_the_content(builds, elf, tmp_path):
    script = "ln opt/b opt/a; ln opt/b opt/c; ln -s /opt lib"
    package = rpm_package(tmp_path / "a.rpm", {"/opt/b": builds["ran"]}, script=script)
    root = SearchOrder(Settings(sysroot=package)).root
    assert [root.at(f"/lib/{name}").path.read_bytes() for name in "abc"] == [elf] * 3


def test_rpm_in_the_form_for_large_files_is_read(elf, tmp_path, caplog):
    (tmp_path / "a.rpm").write_bytes(large_rpm(elf))
    root = SearchOrder(Settings(sysroot=tmp_path / "a.rpm")).root
    assert [root.at(f"/opt/{name}").path.read_bytes() for name in "ab"] == [elf] * 2
    assert not caplog.text


def test_links_in_a_zip_are_followed(builds, elf, tmp_path):
    (tmp_path / "root/lib").mkdir(parents=True)
    shutil.copy(builds["ran"], tmp_path / "root/lib/a.so.1")
    (tmp_path / "root/lib/a.so").symlink_to("a.so.1")
    run("zip", "-qry", "-fz", "../a.zip", ".", cwd=tmp_path / "root")
    found = SearchOrder(Settings(search=(tmp_path / "a.zip",))).by_name("a.so")
    assert [path.read_bytes() for path in found] == [elf]


def test_end_of_the_path_tells_a_wheels_namesakes_apart(builds, elf, tmp_path):
    wheel = zip_of(tmp_path / "a.whl", {"p/x/app": builds["renamed"].read_bytes(), "p/y/app": elf})
    profile = made_up(builds["ran"], "/venv/site-packages/p/y/app", [0]).write(tmp_path / "p")
    assert "hot" in names(profile, search=wheel, assume=True)


def test_member_that_is_mapped_from_a_zip_is_found_by_its_offset(elf, tmp_path):
    with zipfile.ZipFile(apk := tmp_path / "base.apk", "w") as archive:
        archive.writestr("packed.so", elf + b"x", zipfile.ZIP_DEFLATED)
        (aligned := zipfile.ZipInfo("lib/a.so")).extra = struct.pack("<HH99x", 0xD935, 99)
        archive.writestr(aligned, elf)
        archive.writestr("text", b"text")
    sources, start = SearchOrder(Settings()), apk.read_bytes().index(elf)
    for offset in (start, start + len(elf) - 1):
        name, found_start, path = sources.zip_member(apk, offset)
        assert (name, found_start, path.read_bytes()) == ("lib/a.so", start, elf)
    for offset in (100, start - 1, start + len(elf), apk.read_bytes().index(b"texttext") + 4):
        assert sources.zip_member(apk, offset) is None
    assert sources.zip_member(Path(__file__), 0) is None


def test_nothing_is_unpacked_outside_the_cache(elf, profile, tmp_path, cache, caplog):
    (victim := tmp_path / "victim").mkdir()
    (victim / "kept").write_text("kept")
    members = [
        (f"{'../' * 20}{victim}/up", elf),
        (f"{victim}/absolute", elf),
        ("link", tarfile.SYMTYPE, str(victim)),
        ("link/through", elf),
        ("hard", tarfile.LNKTYPE, str(victim / "kept")),
        ("hard", elf),
        ("pipe", tarfile.FIFOTYPE, ""),
        ("long" * 100, elf),
    ]
    sources = SearchOrder(Settings(search=(tarball(tmp_path / "a.tar", *members),)))
    assert [path.is_relative_to(cache) for path in sources.by_extent(None)] == [True] * 4
    assert all((p.is_dir() or p.is_file()) and not p.is_symlink() for p in cache.rglob("*"))
    assert {p.name: p.read_text() for p in victim.iterdir()} == {"kept": "kept"}
    assert "or have `..`, are left out" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tar.zst", b"<html>" * 200, "no tar archive"),
        ("a.deb", b"", "cut short"),
        ("a.deb", b"!<arch>\ndebian-binary   ", "no data.tar"),
        ("a.rpm", b"\xed\xab\xee\xdb", "cut short"),
        ("a.whl", b"PK\3\4", "no zip file, or is cut short"),
        ("a.apk", b"ADBd", "Alpine package of version 3"),
        ("a.snap", b"hsqs", "SquashFS"),
        ("a.sif", b"#!/usr/bin/env", "no package, image or archive"),
        ("a.tar.bz2", b"BZh9" + bytes(99), "damaged"),
    ],
)
def test_what_cannot_be_opened_is_named_in_a_warning(
    profile, tmp_path, caplog, name, content, message
):
    (path := tmp_path / name).write_bytes(content)
    for settings in ({"search": path}, {"search": tmp_path}, {"sysroot": path}):
        caplog.clear()
        tried = {
            one.place: one.outcome
            for one in module_of(Symbolizer(**settings).symbolize(profile)).tried
        }
        (warning,) = caplog.messages
        assert warning.startswith(f"{path}: not searched") and message in warning
        assert message in tried[str(path)]


@pytest.mark.parametrize(
    ("members", "message"),
    [({"a.py": b""}, "it holds no binaries"), ({"x/a.deb": b""}, "x/a.deb, are not opened")],
)
def test_package_of_no_use_is_a_warning_only_if_it_was_named(
    profile, tmp_path, caplog, members, message
):
    package = zip_of(tmp_path / "a.zip", members)
    names(profile, search=tmp_path)
    assert not caplog.text
    names(profile, search=package)
    assert message in caplog.text


@pytest.mark.parametrize("name", ["android.apk", "a.conda"])
def test_zip_that_fails_its_checksum_gives_nothing(elf, profile, tmp_path, caplog, name):
    data = bytearray(PACKERS[name](tmp_path / name, {"app": elf}).read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / name).write_bytes(data)
    assert "hot" not in names(profile, search=tmp_path / name) and "damaged" in caplog.text


def test_zip_that_unpacks_to_too_much_is_refused(profile, tmp_path, caplog):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("zeros", b"")
        archive.getinfo("zeros").file_size = 1 << 40
    names(profile, search=tmp_path / "a.zip")
    assert "more than the limit" in caplog.text


def test_archive_can_be_made_of_files_from_an_image_and_a_package(builds, profile, tmp_path):
    stripped, debug = split(builds["ran"], tmp_path)
    image = docker_archive(tmp_path / "a.tar", tar_bytes(("gone/app", stripped.read_bytes())))
    symbols = debian_package(tmp_path / "a.ddeb", {debug_path(stripped): debug})
    Symbolizer(sysroot=image, search=symbols).archive(profile, tmp_path / "s.tar.zst")
    assert "hot" in names(profile, search=tmp_path / "s.tar.zst")


def test_places_tried_name_the_package_and_the_member(builds, profile, tmp_path):
    package = zip_of(tmp_path / "old.whl", {"bin/app": builds["added"].read_bytes()})
    module = module_of(Symbolizer(search=package).symbolize(profile))
    assert module.status == "wrong-build" and module.tried[0].place.endswith("/old.whl/bin/app")


def test_short_file_that_ends_like_a_tar_header_is_no_package(profile, tmp_path, caplog):
    (tmp_path / "format.txt").write_text("ustar")
    names(profile, search=tmp_path)
    assert not caplog.text
