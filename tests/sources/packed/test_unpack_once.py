import multiprocessing
import os
import resource
import shutil
import signal
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest

from symbolizer import Symbolizer
from symbolizer.settings import Settings
from symbolizer.sources.packed import package as packages
from symbolizer.sources.packed.unpacking import Unpacking
from symbolizer.sources.search_order import SearchOrder
from tests.support.builds import (
    debian_package,
    debug_path,
    functions,
    split,
)
from tests.support.packages import (
    names,
    tarball,
)
from tests.support.tools import build_id_of, cli


@pytest.fixture
def passes(tmp_path, monkeypatch, cache):
    """Gives the name of each package that any process has gone through since it was last asked."""

    def logged(method):
        def call(self, *arguments):
            with log.open("a") as stream:
                stream.write(f"{self._reader.path.name}\n")
            return method(self, *arguments)

        return call

    def taken():
        names = log.read_text().split()
        log.write_text("")
        return sorted(names)

    (log := tmp_path / "passes").touch()
    for name in ("list_all", "write_again"):
        monkeypatch.setattr(Unpacking, name, logged(getattr(Unpacking, name)))
    return taken


@pytest.fixture
def package(builds, elf, tmp_path):
    members = ("bin/app", elf), ("bin/other", builds["added"].read_bytes())
    return tarball(tmp_path / "a.tgz", *members, mode="w:gz")


def binaries_in(cache):
    files = (path for path in cache.rglob("*") if path.is_file())
    return sorted(path.name for path in files if path.read_bytes().startswith(b"\x7fELF"))


def test_second_run_opens_nothing_and_only_wanted_files_are_kept(
    profile, package, cache, monkeypatch
):
    assert "hot" in names(profile, search=package)
    assert binaries_in(cache) == ["app"]
    monkeypatch.setattr(packages, "open_reader", None)
    assert "hot" in names(profile, search=package)


def test_one_pass_serves_all_that_a_run_wants(package, passes, cache):
    def passes_for_both_files():
        sources = SearchOrder(Settings(search=(package,)))
        assert all(list(sources.by_name(name)) for name in ("app", "other"))
        sources.close()
        return len(passes())

    assert [passes_for_both_files(), passes_for_both_files()] == [1, 0]
    shutil.rmtree(cache / "unpacked")
    assert passes_for_both_files() == 1


def test_changed_package_is_noticed_though_its_size_and_time_stay(elf, profile, tmp_path, cache):
    package = tarball(tmp_path / "a.tar", ("app", elf))
    assert "hot" in names(profile, search=package)
    before = package.stat()
    tarball(package, ("app", elf.replace(b"\0hot\0", b"\0new\0")))
    os.utime(package, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "new" in names(profile, search=package)


def test_package_that_changes_during_a_run_gives_nothing(elf, profile, package, cache, caplog):
    names(profile, search=package)
    sources = SearchOrder(Settings(search=(package,)))
    assert list(sources.by_name("app"))
    tarball(package, ("bin/app", elf), ("bin/other", elf))
    assert not list(sources.by_name("other")) and "changed while it was in use" in caplog.text


@pytest.mark.parametrize("subfolder", ["unpacked", "listings", "leases"])
def test_altered_entry_is_made_again(profile, package, cache, subfolder):
    names(profile, search=package)
    for path in filter(Path.is_file, (cache / subfolder).rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"hot", b"not").replace(b"1", b"\xff"))
    assert "hot" in names(profile, search=package)


def test_killed_run_leaves_nothing_that_is_trusted_or_stays(profile, package, cache, passes):
    def die_once_a_file_is_written(task, done, total):
        if any(cache.glob("leases/*/*/*")):
            os.kill(os.getpid(), signal.SIGKILL)

    if (child := os.fork()) == 0:
        names(profile, search=package, progress=die_once_a_file_is_written)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert "hot" in names(profile, search=package)
    assert passes() == ["a.tgz"] * 2 and binaries_in(cache) == ["app"]
    assert not any(cache.glob("leases/*/*"))


def test_files_in_use_outlast_the_limit_and_a_clearing(profile, package, cache, monkeypatch):
    monkeypatch.setenv("SYMBOLIZER_CACHE_LIMIT_MIB", "0")
    with Symbolizer(search=package) as symbolizer:
        (path,) = {module.file for module in symbolizer.symbolize(profile).resolved.modules} - {
            None
        }
        if (child := os.fork()) == 0:
            symbolizer.close()
            names(profile, search=package)
            os._exit(0)
        os.waitpid(child, 0)
        cli("cache", "clear")
        assert path.exists() and "hot" in functions(symbolizer.symbolize(profile, lines=True))
    assert not binaries_in(cache)


def test_cache_that_cannot_be_written_costs_speed_only(profile, package, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    assert "hot" in names(profile, search=package, cache_dir=package / "cache")
    assert not any(temporary.iterdir())


def test_cache_in_a_searched_folder_is_not_searched(profile, package, tmp_path):
    assert "hot" in names(profile, search=tmp_path, cache_dir=tmp_path / "cache")
    package.unlink()
    assert "hot" not in names(profile, search=tmp_path, cache_dir=tmp_path / "cache")


def test_workers_share_one_pass(profile, package, passes):
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        futures = [pool.submit(names, profile, search=package) for _ in range(3)]
    assert all("hot" in future.result() for future in futures) and passes() == ["a.tgz"]


def test_symbolizers_of_one_process_share_one_pass(profile, package, passes, caplog):
    with ThreadPoolExecutor(6) as pool:
        futures = [pool.submit(names, profile, search=package) for _ in range(6)]
    assert all("hot" in future.result() for future in futures) and passes() == ["a.tgz"]
    assert not caplog.text


def test_cache_command_counts_and_removes_unpacked_files(profile, package, cache):
    names(profile, search=package)
    assert "1 unpacked file and 1 listing" in cli("cache", "info").stdout
    assert "removed 1 unpacked file and 1 listing" in cli("cache", "clear").stdout
    assert not any(path.is_file() for path in cache.rglob("*"))


@pytest.mark.parametrize("listed", [True, False])
def test_package_in_a_folder_is_read_only_if_its_list_may_have_the_file(
    builds, profile, tmp_path, cache, passes, listed
):
    (pool := tmp_path / "pool/a").mkdir(parents=True)
    stripped, debug = split(builds["ran"], tmp_path)
    debian_package(pool / "app_0.deb", {"/usr/bin/app": builds["added"]}, listed=listed)
    debian_package(pool / "app_1.DEB", {"/usr/bin/app": stripped}, "zstd", listed=listed)
    debian_package(pool / "app-dbgsym.ddeb", {debug_path(stripped): debug}, listed=listed)
    debian_package(pool / "other.deb", {"/usr/bin/other": builds["added"]}, listed=listed)
    assert "hot" in names(profile, search=pool.parent)
    assert passes() == ["app-dbgsym.ddeb", "app_0.deb", "app_1.DEB", *["other.deb"] * (not listed)]
    assert len(binaries_in(cache)) == 2
    assert "hot" in names(profile, search=pool.parent) and not passes()


def test_unknown_build_ids_have_each_package_read_once(builds, tmp_path, passes):
    (pool := tmp_path / "pool").mkdir()
    for name in ("ran", "added"):
        debian_package(pool / f"{name}.deb", {f"/usr/bin/{name}": builds[name]})
    for expected in (["added.deb", "ran.deb"], []):
        sources = SearchOrder(Settings(search=(pool,)))
        for artifact in ("executable", "debuginfo"):
            assert not any(any(sources.by_build_id(bytes([n]) * 20, artifact)) for n in range(50))
        found = sources.by_build_id(bytes.fromhex(build_id_of(builds["ran"])), "executable")
        assert [path.name for path in found] == ["ran"] and passes() == expected


def test_lack_of_room_is_blamed_on_the_cache_and_not_remembered(profile, package, cache):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    warning = cli("report", profile, "--search", package, preexec_fn=limit_files).stderr
    assert f"File too large in {cache}; set SYMBOLIZER_CACHE_DIR" in warning
    assert "hot" in names(profile, search=package)
