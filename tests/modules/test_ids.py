"""A GNU id, Go's id and the agents' hash each find and prove a file, whatever the door."""

import io
import os
import re
import shutil

import pytest

from symbolizer import Symbolizer
from tests.support.otlp import Otlp, agent_hash
from tests.support.pprof import Pprof
from tests.support.tools import build_id_of, compile_c, nm, run

SOURCE = "static int NAME(int n) { return n * n; }\nint main(int n) { return NAME(n); }"


def build(path, name="hot", build_id="none"):
    return compile_c(path, SOURCE, f"-DNAME={name}", "-g", "-O0", f"-Wl,--build-id={build_id}")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """For each kind of id: a file, its id, and an address with the name of its function."""
    folder = tmp_path_factory.mktemp("store")
    gnu, bare, go = build(folder / "1", build_id="sha1"), build(folder / "2"), folder / "3"
    (folder / "main.go").write_text("package main\nfunc main() {}\n")
    run("go", "build", "-o", go, folder / "main.go", env=os.environ | {"CGO_ENABLED": "0"})
    go_id = run("go", "tool", "buildid", go).strip()
    in_go = int(re.search(r"(\w+) T main.main\n", run("nm", go))[1], 16)
    return {
        "gnu": (gnu, build_id_of(gnu), nm(gnu)["hot"][0], "hot"),
        "htlhash": (bare, agent_hash(bare), nm(bare)["hot"][0], "hot"),
        "go": (go, go_id, in_go, "main.main"),
        "go in hex": (go, go_id.encode().hex(), in_go, "main.main"),
    }


def by_rows(s, kind, file_id, address):
    return s.lookup([file_id], [address], paths=["app"]).functions[0]


def leaf_of(s, profile):
    (row,) = s.symbolize(io.BytesIO(bytes(profile))).top()
    return None if row.function == "[app]" else row.function


def by_pprof(s, kind, file_id, address):
    pprof = Pprof().mapping(1, 0, 0, 0, "app", file_id).location(1, 1, address)
    return leaf_of(s, pprof.sample([1], [1, 1]))


def by_otlp(s, kind, file_id, address, **further_ids):
    otlp = Otlp()
    mapping = otlp.mapping("app", **{kind.split()[0]: file_id}, **further_ids)
    return leaf_of(s, otlp.sample([otlp.location(mapping, address)], times=[0]))


@pytest.mark.parametrize("door", [by_rows, by_pprof, by_otlp])
@pytest.mark.parametrize("kind", ["gnu", "htlhash", "go", "go in hex"])
def test_id_finds_and_proves_its_file_and_no_other(files, door, kind):
    path, file_id, address, name = files[kind]
    in_hex = file_id.encode().hex() if kind == "go" else file_id
    for options in {"search": path.parent}, {"sources": lambda r: {in_hex: path}.get(r.build_id)}:
        assert door(Symbolizer(**options, strict=True), kind, file_id, address) == name
    another = file_id[:-1] + ("2" if file_id[-1] == "1" else "1")
    assert door(Symbolizer(maps={"app": path}), kind, another, address) is None


def test_store_that_knows_only_one_of_a_mappings_ids_is_asked_for_that(files):
    path, gnu, address, name = files["gnu"]
    s = Symbolizer(sources=lambda request: {agent_hash(path): path}.get(request.build_id))
    assert by_otlp(s, "gnu", gnu, address, htlhash=agent_hash(path)) == name


@pytest.mark.parametrize("build_id", ["none", "sha1"])
def test_stripped_file_that_is_found_by_its_hash_leads_to_its_debug_file(tmp_path, build_id):
    whole, debug = build(tmp_path / "whole", build_id=build_id), tmp_path / "app.debug"
    (store := tmp_path / "store").mkdir()
    run("objcopy", "--only-keep-debug", whole, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", whole, store / "blob")
    file_hash, address = agent_hash(store / "blob"), [nm(whole)["hot"][0]]
    assert Symbolizer(search=store).lookup(file_hash, address).statuses == ["no-symbols"]

    def by_hash(request):
        if request.build_id == file_hash:
            return debug if request.wants_debug else store / "blob"
        return None

    assert Symbolizer(sources=by_hash).lookup(file_hash, address).functions == ["hot"]
    shutil.copy(debug, store)
    assert Symbolizer(search=store).lookup(file_hash, address).functions == ["hot"]


def test_gos_id_pairs_a_stripped_program_with_its_debug_file(files, tmp_path):
    program, go_id, _, _ = files["go"]
    run("objcopy", "--only-keep-debug", program, tmp_path / "debug")
    run("strip", "-o", tmp_path / "stripped", program)
    module = Symbolizer(search=tmp_path).module(build_id=go_id)
    assert module.path == str(tmp_path / "stripped")
    assert module.binary.debug_file.path == tmp_path / "debug"


def test_file_that_is_called_deadbeef_is_no_id(files, tmp_path, monkeypatch):
    path, _, address, name = files["gnu"]
    monkeypatch.chdir(tmp_path)
    s = Symbolizer()
    assert s.lookup("deadbeef", [address]).statuses == ["missing-file"]
    shutil.copy(path, "deadbeef")
    assert s.lookup("deadbeef", [address]).functions == [name]
    assert s.lookup(["deadbeef", None], [address, 0]).functions == [name, None]


@pytest.mark.parametrize("shared_id", ["498919aff001d8366249403a2544fba2d833084f", "deadbeef"])
def test_hash_tells_apart_builds_that_share_a_gnu_id(tmp_path, shared_id):
    for name in ("one", "two"):
        build(tmp_path / name, name, f"0x{shared_id}")
    for name in ("one", "two"):
        address, file_hash = nm(tmp_path / name)[name][0], agent_hash(tmp_path / name)
        assert (
            by_otlp(Symbolizer(search=tmp_path), "gnu", shared_id, address, htlhash=file_hash)
            == name
        )
