import hashlib
import json
import os
import shutil
import tarfile

import pytest

from symbolizer import FileError, Symbolizer, compression
from tests.support.builds import BIAS, functions, made_up, return_addresses, split, with_id
from tests.support.perf_data import PerfData
from tests.support.tools import PROGRAMS, ROOT, cli, compile_c, folded, leaves, nm, record, run

FROZEN = ROOT / "tests" / "frozen" / "archive-v1"


def outputs(profile, **settings):
    """Every site's location, with and without lines and strictness."""
    found = []
    for lines, strict in ((False, False), (True, False), (True, True)):
        with Symbolizer(**settings, strict=strict) as symbolizer:
            resolved = symbolizer.symbolize(profile, lines=lines).resolved
        stacks, places = resolved.profile.stacks, resolved.site_location
        found.append(
            [
                [resolved.locations[place] for place in places[stacks[stack]].tolist()]
                for stack in dict.fromkeys(resolved.profile.samples.stack.tolist())
            ]
        )
    return found


def round_trip(profile, originals, **settings):
    """The function names that an archive alone gives, once they are shown to be the same."""
    expected, archive = outputs(profile, **settings), profile.with_suffix(".tar.zst")
    Symbolizer(**settings).archive(profile, archive)
    shutil.rmtree(originals)
    originals.mkdir()  # as a root, it hides this machine's libraries
    copy = shutil.copyfile(profile, originals / "copied.data")
    assert outputs(copy, search=archive, sysroot=originals, cache_dir=originals) == expected
    return {frame.function for stack in expected[1] for one in stack for frame in one.frames}


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here"


def manifest_of(archive):
    with compression.zstd().open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        return json.load(tar.extractfile(tar.next()))


@pytest.mark.parametrize("options", [["-g"], ["-B"], ["-z", "--call-graph", "dwarf"]])
def test_real_recording_with_a_debug_link_and_dwz(tmp_path, here, options):
    flags = PROGRAMS / "steps.c", "-g", "-O0"
    binary, twin = compile_c(here / "app", *flags), compile_c(here / "twin", *flags, "-DADDED")
    run("dwz", "-m", here / "common.debug", binary, twin)
    run("objcopy", "--only-keep-debug", binary, here / "app.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={here}/app.debug", binary)
    assert "hot" in round_trip(record(tmp_path / "p", binary, options=options), here)


def test_two_files_that_had_one_path_stay_apart(builds, tmp_path, here):
    data, maps = PerfData(), {}
    for pid, name in enumerate(("ran", "renamed", "added"), 1):
        data.load(pid, builds[name], BIAS + (pid << 32), path="/gone/app", inode=pid)
        data.sample(pid, BIAS + (pid << 32) + nm(builds["ran"])["hot"][0] + 4)
        if name != "added":
            maps[BIAS + (pid << 32) + 0x1000] = shutil.copy(builds[name], here / name)
    assert round_trip(data.write(tmp_path / "p"), here, maps=maps) == {"hot", "never_ran"}


def test_refused_file_stays_refused_beside_its_accepted_namesake(builds, tmp_path, here):
    binary = shutil.copy(builds["ran"], here / "app")
    data = made_up(binary, f"{binary} (deleted)", inode=1)
    data.load(8, binary, BIAS, path=f"{binary} (deleted)", inode=2)
    data.sample(8, BIAS + nm(binary)["_start"][0])
    assert "_start" not in round_trip(data.write(tmp_path / "p"), here)


def test_jit_map_translations_and_kallsyms_travel_too(builds, tmp_path, here):
    binary, text = shutil.copy(builds["ran"], here / "app"), 0xFFFF_FFFF_8100_0000
    data = PerfData().load(7, binary, BIAS).mmap(7, 0x10000, 0x2000, "//anon")
    data.mmap(-1, text, 0x1000, "[kernel.kallsyms]_text", text)
    data.sample(7, 0x10008).sample(7, 0x11008).sample(7, text + 0x108, mode=1)
    (here / "map").write_text("10000 20 generated\n")
    (here / "cache").write_text(f"11000 20 {BIAS + nm(binary)['hot'][0]:x}\n")
    rows = (0, "_text"), (0x100, "do_work"), (0x200, "_etext")
    (here / "syms").write_text("".join(f"{text + at:x} T {name}\n" for at, name in rows))
    settings = {"jit_maps": {7: here / "map"}, "translations": {7: here / "cache"}}
    names = round_trip(data.write(tmp_path / "p"), here, kallsyms=here / "syms", **settings)
    assert names == {"generated", "hot", "do_work"}


@pytest.mark.parametrize("is_unpacked", [False, True])
def test_archive_is_found_in_a_searched_folder(tmp_path, here, is_unpacked):
    data = PerfData().mmap(7, 0x10000, 0x2000, "//anon").sample(7, 0x10008)
    (tmp_path / "map").write_text("10000 20 generated\n")
    profile = data.write(tmp_path / "p")
    Symbolizer(jit_maps={7: tmp_path / "map"}).archive(profile, archive := here / "a.tar.zst")
    if is_unpacked:
        run("tar", "xf", archive, "--one-top-level=inner", cwd=here)
        archive.unlink()
    assert functions(Symbolizer(search=here).symbolize(profile)) == {"generated"}


def test_real_vdso_is_archived(tmp_path, here):
    source = "#include <time.h>\nint main(){struct timespec t;"
    source += "for(int i=0;i<2000000;i++)clock_gettime(CLOCK_MONOTONIC,&t);}"
    profile = record(tmp_path / "p", compile_c(here / "app", source))
    round_trip(profile, here)
    assert "vdso" in {file["role"] for file in manifest_of(tmp_path / "p.tar.zst")["files"]}


def test_manifest_lists_what_is_in_and_what_is_not(builds, tmp_path):
    data = made_up(builds["ran"], builds["ran"]).mmap(7, 0x1000, 0x1000, "/gone/lib.so")
    data.mmap(7, 0x3000, 0x1000, builds["added"]).sample(7, 0x1010)
    done = cli("archive", data.write(tmp_path / "p"), "-o", tmp_path / "a.tar.zst")
    assert "/gone/lib.so (missing-file)" in done.stderr
    manifest = manifest_of(tmp_path / "a.tar.zst")
    member = f"files/{hashlib.sha256(builds['ran'].read_bytes()).hexdigest()}/app"
    assert (manifest["version"], [file["member"] for file in manifest["files"]]) == (1, [member])
    outcomes = {m["path"]: (m["member"], m["missing"]) for m in manifest["modules"]}
    assert outcomes == {str(builds["ran"]): (member, None), "/gone/lib.so": (None, "missing-file")}


@pytest.fixture
def unpacked(builds, tmp_path, here):
    """A recording, and its archive as GNU tar unpacks it."""
    profile = with_id(builds["ran"], "/gone/app", tmp_path / "p")
    Symbolizer(search=builds["ran"]).archive(profile, tmp_path / "a.tar.zst")
    plain = compression.zstd().decompress((tmp_path / "a.tar.zst").read_bytes())
    (tmp_path / "a.tar").write_bytes(plain)
    run("tar", "xf", tmp_path / "a.tar", "-C", here)
    return profile


def test_altered_file_is_not_used(unpacked, here, caplog):
    assert "hot" in functions(Symbolizer(search=here).symbolize(unpacked))
    (binary,) = here.glob("files/*/app")
    binary.write_bytes(binary.read_bytes().replace(b"\0hot\0", b"\0not\0"))
    assert not functions(Symbolizer(search=here).symbolize(unpacked)) & {"hot", "not"}
    assert "missing or damaged" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "upgrade symbolizer"),
        ('"member": "files/', '"member": "../files/', "damaged"),
        ('"files": [', '"files": [[', "damaged"),
        ('"inode": []', '"inode": [[]]', "damaged"),
    ],
)
def test_unusable_manifest_is_a_warning(unpacked, here, caplog, old, new, message):
    manifest = here / "symbolizer-manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    assert "hot" not in functions(Symbolizer(search=here).symbolize(unpacked))
    assert message in caplog.text


def test_archive_does_not_vouch_for_a_later_recording(builds, tmp_path):
    old = made_up(builds["ran"], "/gone/app").write(tmp_path / "old")
    Symbolizer(search=builds["ran"]).archive(old, tmp_path / "a.tar.zst")
    new = made_up(builds["added"], "/gone/app").write(tmp_path / "new")
    assert "hot" not in functions(Symbolizer(search=tmp_path / "a.tar.zst").symbolize(new))


def test_what_was_missing_can_be_added_later(builds, tmp_path):
    stripped, debug = split(builds["ran"], tmp_path)
    profile = made_up(builds["ran"], "/gone/app", return_addresses(builds["ran"])[:1])
    profile = profile.write(tmp_path / "p")
    Symbolizer().archive(profile, tmp_path / "a.tar.zst")
    search = [tmp_path / "a.tar.zst", stripped, debug]
    assert "hot" in functions(Symbolizer(search=search).symbolize(profile))


def test_failure_leaves_no_file_and_inputs_are_never_overwritten(builds, tmp_path):
    profile = made_up(builds["ran"], builds["ran"]).write(tmp_path / "p")
    before = profile.read_bytes()
    with pytest.raises(FileError, match="one of the inputs"):
        Symbolizer().archive(profile, profile)
    assert "No space left" in cli("archive", profile, "-o", "/dev/full", status=1).stderr
    assert (os.listdir(tmp_path), profile.read_bytes()) == (["p"], before)  # noqa: PTH208


def test_archive_of_version_1_is_still_read():
    search = "--search", FROZEN / "symbols.tar.zst"
    stacks = folded(FROZEN / "perf.data", *search)
    assert leaves(stacks) == {"hot": 32, "generated": 1, "do_work": 1, "[lib.so]": 1}
    assert stacks["app", "main", "step15", "hot"] == 1
    assert "steps.c" in cli("report", FROZEN / "perf.data", *search, "--by", "line").stdout
