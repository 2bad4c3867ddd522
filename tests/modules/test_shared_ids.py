"""A build-id that different files share proves nothing."""

import shutil
import time

import pytest

from symbolizer import Symbolizer
from symbolizer.model.build_ids import BAZEL_GO_ID
from symbolizer.objects import lines
from tests.support.builds import functions, made_up, module_of
from tests.support.perf_data import KERNEL, PerfData
from tests.support.tools import PROGRAMS, build_id_of, compile_c, nm, record

COMMIT = "0848af0c6e1d4b7a92f35d08c1b6e47a39d2f5c1"
"""A project may give every binary of a release its commit's hash."""


def build(folder, build_id, *flags, source="steps.c"):
    folder.mkdir()
    return compile_c(folder / "app", PROGRAMS / source, f"-Wl,--build-id=0x{build_id}", *flags)


def test_bazels_id_names_nothing_but_the_paths_beside_it_do(tmp_path):
    shared = BAZEL_GO_ID.hex()
    ran, other = build(tmp_path / "a", shared), build(tmp_path / "b", shared, "-Dhot=other")
    addresses, symbolizer = [nm(ran)["hot"][0]] * 2, Symbolizer(tmp_path)
    assert symbolizer.lookup(shared, addresses).functions == [None, None]
    found = symbolizer.lookup([shared] * 2, addresses, paths=[ran, other])
    assert [(one.function, one.trust) for one in found] == [
        ("hot", "assumed"),
        ("other", "assumed"),
    ]


def test_files_with_one_id_and_other_code_are_judged_by_their_code(tmp_path):
    added, ran = build(tmp_path / "a", COMMIT, "-DADDED"), build(tmp_path / "b", COMMIT)
    address = [nm(ran)["hot"][0]]
    assert Symbolizer(ran.parent).lookup(COMMIT, address).functions == ["hot"]
    assert Symbolizer(tmp_path).lookup(COMMIT, address).functions == [None]
    profile = made_up(ran, "/gone/app", build_id=bytes.fromhex(COMMIT)).write(tmp_path / "p")
    module = module_of(Symbolizer([added.parent, ran.parent]).symbolize(profile))
    assert (module.file, module.trust) == (str(ran), "call-sites")


@pytest.mark.parametrize("build_id", [COMMIT, "5a" * 20])
def test_rebuild_with_a_fixed_id_is_refused(tmp_path, build_id):
    flags = "-O2", "-fno-toplevel-reorder"
    ran = build(tmp_path / "a", build_id, *flags, source="mixed.c")
    added = build(tmp_path / "b", build_id, *flags, "-DADDED", source="mixed.c")
    path = shutil.copy(ran, tmp_path / "app")
    profile = record(tmp_path / "p", path, options=["--buildid-mmap", "-F", 10_000])
    time.sleep(0.02)  # file times advance by ticks
    shutil.copy(added, path)
    assert module_of(Symbolizer().symbolize(profile)).status == "wrong-build"
    path.unlink()
    renamed = added.rename(tmp_path / "other-program")
    assert module_of(Symbolizer(renamed).symbolize(profile)).status == "wrong-build"
    assert module_of(Symbolizer(ran).symbolize(profile)).trust == "build-id"


def test_large_files_with_one_id_and_other_lines_do_not_share_an_index(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_HASHED_WHOLE_BYTES", 0)
    for line in 2, 7:
        (tmp_path / "a.c").write_text("\n" * (line - 1) + "int main() {}")
        app = compile_c(tmp_path / "app", tmp_path / "a.c", "-g", f"-Wl,--build-id=0x{COMMIT}")
        (found,) = Symbolizer().module(app).lookup([nm(app)["main"][0]], lines=True)
        assert found.frames[0].line == line


def test_first_modules_id_does_not_name_the_others_that_perf_gives_it(tmp_path):
    data, start = PerfData(), 0xFFFF_FFFF_C000_0000
    (tmp_path / "modules").mkdir()
    for name in "first", "second":
        flags = "-r", "-nostdlib", "-Wl,--build-id=sha1"
        compile_c(tmp_path / f"modules/{name}.ko", f"void in_{name}(void) {{}}", *flags)
        first_id = bytes.fromhex(build_id_of(tmp_path / "modules/first.ko"))
        start += 0x10000
        data.mmap(-1, start, 0x2000, f"/lib/modules/1/{name}.ko", build_id=first_id)
    profile = data.sample(0, start, mode=KERNEL).write(tmp_path / "p")
    assert functions(Symbolizer(tmp_path).symbolize(profile)) == {"in_second"}
    assert functions(Symbolizer(tmp_path, strict=True).symbolize(profile)) == {"[second.ko]"}
    (tmp_path / "modules/first.ko").unlink()
    assert module_of(Symbolizer(tmp_path).symbolize(profile), "second").status == "unverified"
