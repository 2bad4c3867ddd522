import gzip
import io
import os
import shutil
import signal
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from symbolizer import Symbolizer, compression
from symbolizer.progress import silent
from symbolizer.settings import Settings
from symbolizer.sources import folder as folders
from symbolizer.sources.search_order import SearchOrder
from tests.support.builds import (
    debian_package,
    debug_path,
    functions,
    made_up,
    module_of,
    split,
    with_id,
)
from tests.support.tools import build_id_of, cli, compile_c, need, record, run


@pytest.fixture
def profile(builds, tmp_path):
    return with_id(builds["ran"], "/gone/app", tmp_path / "perf.data")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where tarballs are unpacked."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


def names(profile, **settings):
    with Symbolizer(**settings) as symbolizer:
        return functions(symbolizer.symbolize(profile))


def tarball(path, *members, mode="w"):
    """Each member is a name with its bytes, or with a type and a link's target."""
    with tarfile.open(path, mode) as tar:
        for name, *rest in members:
            entry = tarfile.TarInfo(name)
            if len(rest) == 1:
                entry.size = len(rest[0])
            else:
                entry.type, entry.linkname = rest
            tar.addfile(entry, io.BytesIO(rest[0]) if entry.size else None)
    return path


def test_folder_is_indexed_by_build_id_whatever_else_it_holds(builds, profile, tmp_path):
    (deep := tmp_path / "store/a/b").mkdir(parents=True)
    shutil.copy(builds["ran"], deep / os.fsdecode(b"blob \xff"))
    shutil.copy(builds["added"], deep / "app")
    os.mkfifo(deep.parent / "app")
    (deep / "loop").symlink_to(tmp_path / "store")
    (deep / "self").symlink_to("self")
    (deep / "zero").symlink_to("/dev/zero")
    (deep / "cut").write_bytes(builds["ran"].read_bytes()[:2000])
    assert "hot" in names(profile, search=tmp_path / "store")


@pytest.mark.parametrize(
    "flags",
    [
        ["--target=powerpc64-linux-gnu"],
        ["--target=i386-linux-gnu"],
        ["-Wl,--section-start=.note.gnu.build-id=0x90000"],
    ],
)
def test_index_finds_a_build_id_in_either_byte_order_and_anywhere(tmp_path, flags):
    link = "-fuse-ld=lld", "-nostdlib", "-shared", "-fPIC", "-Wl,--build-id=sha1"
    binary = compile_c(
        tmp_path / "blob", "int f() { return 1; }", *link, *flags, compiler="clang-19"
    )
    places, build_id = SearchOrder(Settings(search=(tmp_path,))), bytes.fromhex(build_id_of(binary))
    assert list(places.by_build_id(build_id, "executable")) == [binary]


def test_folder_is_indexed_once_for_all_profiles_and_threads(
    builds, profile, tmp_path, monkeypatch
):
    (tmp_path / "store").mkdir()
    blob = shutil.copy(builds["ran"], tmp_path / "store/blob")
    reads, real = [], folders._header
    monkeypatch.setattr(folders, "_header", lambda path: reads.append(path) or real(path))
    symbolizer = Symbolizer(search=blob.parent)
    with ThreadPoolExecutor(4) as pool:
        assert all("hot" in functions(r) for r in pool.map(symbolizer.symbolize, [profile] * 8))
    assert reads == [str(blob)]


def test_indexing_reads_headers_only(builds, tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    for number in range(20):
        os.truncate(shutil.copy(builds["ran"], tmp_path / str(number)), 1 << 20)
    folder, build_id = folders.Folder(tmp_path, silent), bytes.fromhex(build_id_of(builds["ran"]))
    need("/proc/self/io")
    before = bytes_read()
    assert len(list(folder.by_build_id(build_id, "executable"))) == 20
    assert bytes_read() - before < 20 * 5000


def test_stripped_file_and_debug_file_are_paired_by_build_id(builds, profile, tmp_path):
    (tmp_path / "store").mkdir()
    stripped, debug = split(builds["ran"], tmp_path / "store")
    assert "hot" not in names(profile, search=stripped)
    assert "hot" in names(profile, search=tmp_path / "store")
    assert "hot" in names(profile, search=debug)


def test_perf_cache_and_perf_archive_are_read_anywhere(builds, tmp_path, monkeypatch):
    binary, cache = shutil.copy(builds["ran"], tmp_path / "app"), tmp_path / "cache"
    profile = record(tmp_path / "perf.data", binary)
    run("perf", "--buildid-dir", cache, "buildid-cache", "--add", binary)
    binary.unlink()
    run("perf", "--buildid-dir", cache, "archive", "perf.data", cwd=tmp_path)
    moved = cache.rename(tmp_path / "moved")
    assert "hot" not in names(profile)
    assert "hot" in names(profile, search=moved)
    assert "hot" in names(profile, search=tmp_path / "perf.data.tar.bz2")
    monkeypatch.delenv("PERF_BUILDID_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    moved.rename(tmp_path / ".debug")
    assert "hot" in names(profile)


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


@pytest.mark.parametrize("listed", [True, False])
def test_packages_in_a_folder_are_opened(builds, profile, tmp_path, scratch, listed):
    (pool := tmp_path / "pool/a").mkdir(parents=True)
    stripped, debug = split(builds["ran"], tmp_path)
    debian_package(pool / "app_0.deb", {"/usr/bin/app": builds["added"]}, listed=listed)
    debian_package(pool / "app_1.DEB", {"/usr/bin/app": stripped}, "zstd", listed=listed)
    debian_package(pool / "app-dbgsym.ddeb", {debug_path(stripped): debug}, listed=listed)
    debian_package(pool / "other.deb", {"/usr/bin/other": builds["added"]}, listed=listed)
    with Symbolizer(search=pool.parent) as symbolizer:
        assert "hot" in functions(symbolizer.symbolize(profile))
        assert any(scratch.rglob("other")) is not listed


def test_damaged_package_in_a_folder_costs_only_itself(builds, profile, tmp_path, caplog):
    (pool := tmp_path / "pool").mkdir()
    whole = debian_package(pool / "b.deb", {"/usr/bin/app": builds["ran"]}, listed=False)
    (pool / "a.deb").write_bytes(whole.read_bytes()[:200])
    assert "hot" in names(profile, search=pool)
    assert f"{pool}/a.deb: not searched" in caplog.text


def test_files_of_a_killed_run_go_and_those_of_a_live_one_stay(builds, profile, tmp_path, scratch):
    search = tarball(tmp_path / "a.tar", ("app", builds["ran"].read_bytes()))
    with Symbolizer(search=search) as live:
        live.symbolize(profile)
        (scratch / "symbolizer-unpacked-x@elsewhere/a.tar").mkdir(parents=True)
        kept = set(scratch.iterdir())
        if (child := os.fork()) == 0:
            with Symbolizer(search=search) as killed:
                killed.symbolize(profile)
                os.kill(os.getpid(), signal.SIGKILL)
        os.waitpid(child, 0)
        assert len(set(scratch.iterdir()) - kept) == 1
        assert "hot" in names(profile, search=search)
        assert set(scratch.iterdir()) == kept


def test_sysroot_links_resolve_inside_it(builds, tmp_path):
    root, outside = tmp_path / "root", builds["ran"]
    (root / "usr/lib").mkdir(parents=True)
    shutil.copy(outside, root / "usr/lib/real")
    (root / "lib").symlink_to("/usr/lib")
    (root / "usr/lib/app").symlink_to("../../../../../lib/real")
    (root / "host").symlink_to(outside)
    (root / "loop").symlink_to("/loop")
    assert "hot" in names(with_id(outside, "/lib/app", tmp_path / "p"), sysroot=root)
    for path in ("/host", "/loop", f"/../../../../../../..{outside}", str(outside)):
        assert "hot" not in names(with_id(outside, path, tmp_path / "p"), sysroot=root)


def test_pipe_at_the_recorded_path_is_not_opened(builds, tmp_path):
    os.mkfifo(tmp_path / "app")
    profile = made_up(builds["ran"], tmp_path / "app").write(tmp_path / "p")
    module = module_of(Symbolizer().symbolize(profile))
    assert (module.status, module.tried[0].outcome) == ("bad-file", "not a regular file")


def test_nothing_is_unpacked_outside_its_folder(builds, profile, tmp_path, scratch):
    elf, victim = builds["ran"].read_bytes(), tmp_path / "victim"
    victim.mkdir()
    (victim / "kept").write_text("kept")
    members = [
        ("../../../victim/up", elf),
        (f"{victim}/absolute", elf),
        ("link", tarfile.SYMTYPE, str(victim)),
        ("link/through", elf),
        ("hard", tarfile.LNKTYPE, str(victim / "kept")),
        ("hard", elf),
        ("pipe", tarfile.FIFOTYPE, ""),
    ]
    with Symbolizer(search=tarball(tmp_path / "a.tar", *members)) as symbolizer:
        assert "hot" in functions(symbolizer.symbolize(profile))
        assert all(p.is_dir() or p.is_file() for p in scratch.rglob("*"))
        assert not any(p.is_symlink() for p in scratch.rglob("*"))
    assert {p.name: p.read_text() for p in victim.iterdir()} == {"kept": "kept"}
    assert not any(scratch.iterdir())


def test_forked_child_leaves_its_parents_unpacked_files(builds, profile, tmp_path, scratch):
    search = tarball(tmp_path / "a.tar", ("app", builds["ran"].read_bytes()))
    with Symbolizer(search=search) as symbolizer:
        symbolizer.symbolize(profile)
        if (child := os.fork()) == 0:
            symbolizer.close()
            os._exit(0)
        os.waitpid(child, 0)
        assert "hot" in functions(symbolizer.symbolize(profile, lines=True))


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


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tar.zst", b"<html>" * 200, "no tar archive"),
        ("a.deb", b"", "cut short"),
        ("a.deb", b"!<arch>\ndebian-binary   ", "no data.tar"),
        ("a.rpm", b"\xed\xab\xee\xdb", "rpm2cpio"),
    ],
)
def test_unusable_search_path_is_named_in_a_warning(profile, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    warning = cli("report", profile, "--search", tmp_path / name).stderr.splitlines()[0]
    assert str(tmp_path / name) in warning and message in warning


def test_too_many_members_are_refused(profile, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("symbolizer.sources.tarball.MOST_MEMBERS", 3)
    names(profile, search=tarball(tmp_path / "a.tar", *((f"f{n}", b"x") for n in range(4))))
    assert "limit of 3 members" in caplog.text


def test_archive_names_are_not_looked_up_on_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "[kernel.kallsyms]").write_text("")
    assert not list(SearchOrder(Settings(search=(tmp_path,))).by_path("[kernel.kallsyms]"))


def test_places_tried_are_listed_and_bounded(builds, profile, tmp_path):
    for number in range(40):
        (tmp_path / f"v{number}").mkdir()
        (tmp_path / f"v{number}/app").symlink_to(builds["added"])
    tried = dict(module_of(Symbolizer(search=tmp_path).symbolize(profile)).tried)
    assert len(tried) < 25 and tried["/gone/app"] == "no such file" and str(tmp_path) in tried
    assert build_id_of(builds["added"])[:8] in tried[f"{tmp_path}/v0/app"]
