import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from symbolizer import Symbolizer
from symbolizer.settings import Settings, silent
from symbolizer.sources import binary_keys
from symbolizer.sources import folder as folders
from symbolizer.sources.search_order import SearchOrder
from tests.support.builds import (
    functions,
    made_up,
    module_of,
    split,
    with_id,
)
from tests.support.packages import names
from tests.support.tools import build_id_of, compile_c, need, record, run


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
    reads, real = [], binary_keys._head
    monkeypatch.setattr(binary_keys, "_head", lambda path: reads.append(path) or real(path))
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


def test_archive_names_are_not_looked_up_on_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "[kernel.kallsyms]").write_text("")
    assert not list(SearchOrder(Settings(search=(tmp_path,))).by_path("[kernel.kallsyms]"))


def test_places_tried_are_listed_and_bounded(builds, profile, tmp_path):
    for number in range(40):
        (tmp_path / f"v{number}").mkdir()
        (tmp_path / f"v{number}/app").symlink_to(builds["added"])
    tried = {
        one.place: one.outcome
        for one in module_of(Symbolizer(search=tmp_path).symbolize(profile)).tried
    }
    assert len(tried) < 25 and tried["/gone/app"] == "no such file" and str(tmp_path) in tried
    assert build_id_of(builds["added"])[:8] in tried[f"{tmp_path}/v0/app"]


def test_second_run_reads_only_the_files_that_changed(builds, tmp_path, cache, monkeypatch):
    def holders(name):
        sources = SearchOrder(Settings(search=(tmp_path,)))
        found = sources.by_build_id(bytes.fromhex(build_id_of(builds[name])), "executable")
        return [path.name for path in found]

    monkeypatch.setattr(folders, "FEW_FILES", 0)
    size = max(builds[name].stat().st_size for name in ("ran", "renamed"))
    for name in "abc":
        (tmp_path / name).write_bytes(builds["ran"].read_bytes().ljust(size))
    time.sleep(0.03)
    assert holders("ran") == ["a", "b", "c"]
    reads, real = [], binary_keys._head
    monkeypatch.setattr(binary_keys, "_head", lambda path: reads.append(path) or real(path))
    assert holders("ran") == ["a", "b", "c"] and not reads
    before = (tmp_path / "a").stat()
    (tmp_path / "a").write_bytes(builds["renamed"].read_bytes().ljust(size))
    os.utime(tmp_path / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    (tmp_path / "b").rename(tmp_path / "d")
    assert holders("ran") == ["c", "d"] and reads == [f"{tmp_path}/a", f"{tmp_path}/d"]
    assert holders("renamed") == ["a"]


def test_extent_index_opens_each_binary_once(builds, tmp_path, cache, monkeypatch):
    blob = shutil.copy(builds["ran"], tmp_path / "blob")
    time.sleep(0.03)
    monkeypatch.setattr(folders, "FEW_FILES", 0)
    monkeypatch.setattr(binary_keys, "open_object", None)
    sources = SearchOrder(Settings(search=(tmp_path,)))
    assert list(sources.by_extent(None)) == [blob]
    reads, real = [], binary_keys._head
    monkeypatch.setattr(binary_keys, "_head", lambda path: reads.append(path) or real(path))
    for asked in (sources, sources, SearchOrder(Settings(search=(tmp_path,)))):
        assert list(asked.by_extent({(0x1000, 0x2000)})) == [blob]
    assert reads == [str(blob)]
