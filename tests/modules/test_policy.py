import io
import os
import shutil
import subprocess
import time

import pytest

from symbolizer import Symbolizer, read_profile
from symbolizer.sources.recorded_names import unused_maps
from tests.support.builds import BIAS, STEPS, functions, made_up, module_of, return_addresses
from tests.support.perf_data import PerfData
from tests.support.tools import PROGRAMS, build_id_of, cli, compile_c, need, nm, record, run

REBUILDS = ["added", "added-late", "other-level"]
UNPROVING = "-B", "-F", "100"
"""No ids, no call stacks, and too few samples to prove a file."""


def judged(profile, name="app", **settings):
    module = module_of(Symbolizer(**settings).symbolize(profile), name)
    return module.status, module.trust


@pytest.mark.parametrize("options", [("-g",), ("-g", "--buildid-mmap")])
def test_recorded_build_id_decides(builds, options):
    profile = builds.recording(*options)
    builds.install("ran")
    assert judged(profile) == ("ok", "build-id")
    builds.install("renamed")
    module = module_of(Symbolizer().symbolize(profile))
    assert (module.status, module.trust, module.named) == ("wrong-build", None, 0)
    for name in ("ran", "renamed"):
        assert build_id_of(builds[name])[:8] in module.advice.cause


def test_map_does_not_override_a_build_id(builds):
    profile = builds.recording("-g")
    builds.install("ran")
    assert judged(profile, maps={"app": builds["renamed"]}) == ("wrong-build", None)


@pytest.mark.parametrize("style", ["md5", "0x0011223344556600", "0x" + "ab" * 19 + "00"])
def test_short_id_matches_its_padded_form_under_any_name(tmp_path, style):
    binary = compile_c(tmp_path / "other-name", PROGRAMS / "steps.c", f"-Wl,--build-id={style}")
    padded = bytes.fromhex(build_id_of(binary)).ljust(20, b"\0")
    data = made_up(binary, "/gone/app").build_id("/gone/app", padded, sized=False)
    assert judged(data.write(tmp_path / "p"), search=tmp_path) == ("ok", "build-id")


def test_short_id_is_not_a_prefix_match(tmp_path):
    binary = compile_c(tmp_path / "app", PROGRAMS / "steps.c", "-Wl,--build-id=md5")
    longer = bytes.fromhex(build_id_of(binary)) + b"\0\0\0\1"
    data = made_up(binary, binary).build_id(binary, longer, sized=False)
    assert judged(data.write(tmp_path / "p")) == ("wrong-build", None)


def test_damaged_id_table_keeps_the_samples(builds, tmp_path):
    data = made_up(builds["ran"], builds["ran"])
    data.features[2] = b"\0\0\0\0\2\0\3\0" + b"\xff" * 30
    assert judged(data.write(tmp_path / "p")) == ("ok", "call-sites")


def test_killed_recording_is_judged_by_its_call_sites(builds, tmp_path):
    data = bytearray(builds.recording("-g").read_bytes())
    end = int.from_bytes(data[40:48], "little") + int.from_bytes(data[48:56], "little")
    data[48:56] = bytes(8)  # as perf leaves it: no size, and no features after the records
    (tmp_path / "p").write_bytes(data[:end])
    assert "build-id" in " ".join(read_profile(tmp_path / "p").warnings)
    assert judged(tmp_path / "p", search=builds["ran"]) == ("ok", "call-sites")


@pytest.mark.parametrize("deleted", [False, True])
@pytest.mark.parametrize("stacks", ["-g", "--call-graph=dwarf,1024"])
def test_same_build_reinstalled_is_proven_by_call_sites(builds, stacks, deleted):
    profile = builds.recording(stacks, "-B", deleted=deleted)
    os.utime(builds.install("ran"), (1e9, 1e9))  # a package keeps the time of its build
    assert judged(profile, strict=True) == ("ok", "call-sites")
    assert functions(Symbolizer().symbolize(profile)) >= STEPS | {"hot", "main"}
    builds.install("added")
    assert judged(profile) == ("wrong-build", None)


def test_file_written_after_the_recording_is_refused_though_its_code_fits(builds):
    profile = builds.recording("-g", "-B")
    builds.install("renamed")
    assert judged(profile) == ("wrong-build", None)
    assert judged(profile, search=builds.path.parent) == ("wrong-build", None)
    assert judged(profile, search=builds.install("ran")) == ("ok", "call-sites")


@pytest.mark.parametrize("rebuild", REBUILDS)
@pytest.mark.parametrize("how", ["path", "search", "map", "sysroot"])
def test_rebuilt_file_is_refused_however_it_comes(builds, tmp_path, rebuild, how):
    profile, binary = builds.recording("-g", "-B"), builds[rebuild]
    settings = {"search": {"search": binary}, "map": {"maps": {"app": binary}}}.get(how, {})
    if how == "path":
        builds.install(rebuild)
    elif how == "sysroot":
        shutil.copytree(binary.parent, tmp_path / builds.path.parent.relative_to("/"))
        settings = {"sysroot": tmp_path}
    assert judged(profile, **settings) == ("wrong-build", None)


def test_right_build_is_picked_among_namesakes(builds):
    search = [builds[name].parent for name in (*REBUILDS, "ran")]
    result = Symbolizer(search=search).symbolize(builds.recording("-g", "-B"))
    assert module_of(result).file == str(builds["ran"])


def test_renamed_file_is_found_by_its_code(builds, tmp_path):
    shutil.copy(builds["ran"], tmp_path / "old.bak")
    shutil.copy(builds["added"], tmp_path / "new.bak")
    assert judged(builds.recording("-g", "-B"), search=tmp_path) == ("ok", "call-sites")


def test_without_call_sites_an_untouched_file_is_the_original(builds, tmp_path):
    binary = shutil.copy(builds["ran"], tmp_path / "app")
    profile = record(tmp_path / "p", binary, options=UNPROVING)
    binary.chmod(0o700)  # which is no change of content
    assert judged(profile) == ("ok", "original")
    assert str(binary) not in cli("report", profile).stderr
    result = Symbolizer(strict=True).symbolize(profile)
    assert "hot" not in functions(result)
    module = module_of(result)
    assert (module.status, module.trust) == ("unverified", "original")
    assert "--strict" in module.advice.cause


def test_without_call_sites_a_changed_file_is_refused_unless_passed(builds):
    profile = builds.recording(*UNPROVING)
    path = builds.install("renamed")
    assert judged(profile) == ("wrong-build", None)
    for settings in ({"search": path.parent}, {"sysroot": "/"}, {"assume": True}):
        assert judged(profile, **settings) == ("wrong-build", None)
    for settings in ({"search": path}, {"maps": {"app": path}}):
        assert judged(profile, **settings) == ("ok", "assumed")


def test_namesake_is_withheld_with_its_path_and_the_option_that_accepts_it(builds, tmp_path):
    profile = made_up(builds["ran"], "/gone/app", sites=[1]).write(tmp_path / "p")
    options = profile, "--search", builds["ran"].parent
    assert judged(profile, search=builds["ran"].parent) == ("unverified", None)
    for text in cli("report", *options).stderr, cli("doctor", *options).stdout:
        assert str(builds["ran"]) in text and "--assume" in text
    assert "hot" not in cli("report", *options).stdout
    assert "hot" in cli("report", *options, "--assume").stdout
    assert "hot" not in cli("report", *options, "--assume", "--strict").stdout


def later_copy(profile):
    os.utime(copy := shutil.copy(profile, profile.with_name("copy")), (time.time() + 60,) * 2)
    return copy


def test_copied_recording_does_not_make_a_rewritten_file_the_original(builds, tmp_path):
    binary = shutil.copy(builds["ran"], tmp_path / "app")
    profile = later_copy(record(tmp_path / "p", binary, options=UNPROVING))
    piped = io.BytesIO(profile.read_bytes())
    assert judged(profile) == judged(piped) == ("ok", "original")
    shutil.copyfile(builds["renamed"], binary)  # in place, so that the inode stays
    os.utime(binary, (time.time() + 2 + time.monotonic() / 1000,) * 2)
    os.utime(profile, (binary.stat().st_mtime + 1,) * 2)
    assert judged(profile) == judged(io.BytesIO(profile.read_bytes())) == ("wrong-build", None)


def test_new_file_with_the_old_inode_number_is_not_the_original(builds, tmp_path):
    binary = shutil.copy(builds["ran"], tmp_path / "app")
    profile, inode = record(tmp_path / "p", binary, options=UNPROVING), binary.stat().st_ino
    binary.unlink()
    shutil.copy2(builds["renamed"], binary)
    if binary.stat().st_ino != inode:
        pytest.skip("this file system did not use the inode's number again")
    assert judged(profile) == ("wrong-build", None)


def test_recording_given_as_a_stream_has_its_files_time(builds):
    profile = builds.recording(*UNPROVING)
    builds.install("renamed")
    with profile.open("rb") as stream:
        assert judged(stream) == ("wrong-build", None)


def test_upgrade_that_keeps_an_old_modification_time_is_a_change(builds, tmp_path):
    binary, newer = shutil.copy(builds["ran"], tmp_path / "app"), tmp_path / "newer"
    os.utime(shutil.copy(builds["renamed"], newer), (1e9, 1e9))
    profile = record(tmp_path / "p", binary, options=UNPROVING)
    newer.replace(binary)
    assert judged(profile) == ("wrong-build", None)


def test_file_at_a_deleted_path_needs_proof(builds, tmp_path):
    data = made_up(builds["ran"], f"{builds['ran']} (deleted)", return_addresses(builds["ran"])[:2])
    assert judged(data.write(tmp_path / "p")) == ("wrong-build", None)


def test_two_unverifiable_namesakes_give_no_names(builds):
    profile = builds.recording(*UNPROVING)
    one, other = builds["ran"].parent, builds["renamed"].parent
    assert judged(profile, search=[one, other]) == ("wrong-build", None)
    assert judged(profile, search=[one, one]) == ("unverified", None)
    assert judged(profile, search=[one, other], assume=True) == ("wrong-build", None)


def test_code_of_another_size_is_refused_without_call_sites(builds, tmp_path):
    (tmp_path / "more.c").write_text('asm(".text; .skip 9000");')
    bigger = compile_c(tmp_path / "app", PROGRAMS / "steps.c", "-O0", tmp_path / "more.c")
    assert judged(builds.recording(*UNPROVING), search=bigger) == ("wrong-build", None)


@pytest.mark.parametrize(
    "flags", ["-static", "-Wl,-z,noseparate-code", "-fuse-ld=lld", "-fuse-ld=mold -no-pie"]
)
def test_geometry_of_every_linker_is_recognized(tmp_path, flags):
    binary = compile_c(tmp_path / "app", PROGRAMS / "steps.c", *flags.split())
    profile = record(tmp_path / "p", binary, options=["-B"])
    (tmp_path / "moved").mkdir()
    status, trust = judged(profile, search=binary.rename(tmp_path / "moved/app"))
    assert status == "ok" and trust in ("assumed", "instructions")


@pytest.mark.parametrize("path", [" (deleted)", "(deleted)", "/ (deleted)"])
@pytest.mark.parametrize("inode", [0, 5])
def test_nameless_mapping_gets_the_one_file_that_fits(builds, tmp_path, path, inode):
    profile = made_up(builds["ran"], path, inode=inode).write(tmp_path / "p")
    search = [builds[name].parent for name in (*REBUILDS, "ran")]
    search.append(shutil.copy(builds["ran"], tmp_path / "same-build"))
    assert judged(profile, "(deleted)", search=search) == ("ok", "call-sites")
    assert judged(profile, "(deleted)", search=search[:3]) == ("missing-file", None)
    twins = [*search, builds["renamed"]]
    assert judged(profile, "(deleted)", search=twins) == ("wrong-build", None)


def test_map_by_start_names_a_nameless_mapping_as_doctor_says(builds, tmp_path):
    profile = made_up(builds["ran"], "(deleted)", sites=[1]).write(tmp_path / "p")
    command = module_of(Symbolizer().symbolize(profile), "(deleted)").advice.commands[-1]
    arguments = command.replace("FILE", str(builds["ran"])).split()[1:]
    assert f"{BIAS + 0x1000:#x}=" in command and "hot" in cli(*arguments).stdout


def test_map_that_matches_nothing_is_reported(builds, tmp_path):
    profile = made_up(builds["ran"], "/gone/app").write(tmp_path / "p")
    regions = Symbolizer().symbolize(profile).resolved.regions
    keys = "app", "/gone/app", f"{BIAS + 0x1000:X}", "ap"
    (warning,) = unused_maps([(key, profile) for key in keys], regions)
    assert "--map ap " in warning


def test_aarch64_builds_are_told_apart(tmp_path):
    def build(name, *flags):
        (tmp_path / name).mkdir()
        source, compiler = PROGRAMS / "steps.c", "aarch64-linux-gnu-gcc"
        return compile_c(tmp_path / name / "app", source, *flags, compiler=compiler)

    ran, added = build("ran"), build("added", "-DADDED")
    sites = return_addresses(ran, "aarch64-linux-gnu-objdump")
    profile = made_up(ran, "/gone/app", sites).text_feature(6, "aarch64").write(tmp_path / "p")
    assert judged(profile, search=ran) == ("ok", "call-sites")
    assert judged(profile, search=added) == ("wrong-build", None)


def test_file_of_another_machine_or_system_is_refused(builds, tmp_path):
    data = made_up(builds["ran"], builds["ran"], sites=[1])
    assert judged(data.write(tmp_path / "p")) == ("unverified", None)
    assert judged(data.text_feature(6, "s390x").write(tmp_path / "p")) == ("wrong-build", None)
    flags = "--target=x86_64-unknown-freebsd", "-fuse-ld=lld", "-nostdlib", "-Wl,-e,main"
    bsd = compile_c(tmp_path / "app", PROGRAMS / "steps.c", *flags, compiler="clang-19")
    assert judged(made_up(bsd, bsd, sites=[1]).write(tmp_path / "p")) == ("wrong-build", None)


def test_junk_in_the_chains_of_a_program_without_frame_pointers_refuses_nothing(tmp_path):
    script = "a = [i * 3 for i in range(1500000, 2400000)]; {i: str(i) for i in a}"
    python = os.path.realpath(need("/usr/bin/python3"))
    profile = record(tmp_path / "p", python, "-c", script, options=["-g", "-F", 20_000])
    assert judged(profile, "python3")[1] == "build-id"


def test_interrupted_addresses_as_callers_refuse_nothing(builds, tmp_path):
    """Go's preemption makes a loop's instructions the callers of runtime.asyncPreempt."""
    binary, data = builds["ran"], made_up(builds["ran"], "/gone/app")
    hot, main = (BIAS + nm(binary)[name][0] for name in ("hot", "main"))
    for address in range(hot + 20, hot + 40):
        data.sample(7, address, main + 1).sample(7, hot + 1, address, main + 1)
    assert judged(data.write(tmp_path / "p"), search=binary) == ("ok", "assumed")


def in_mount_namespace(script, *arguments):
    if subprocess.run([need("unshare"), "-m", "true"], capture_output=True).returncode:
        pytest.skip("the kernel forbids mount namespaces")
    return "unshare", "-m", "sh", "-c", script, *arguments


@pytest.mark.parametrize("options", [["-g"], [], ["-g", "-B"], ["-B"], ["--buildid-mmap"]])
def test_container_path_is_not_named_from_the_hosts_file(builds, tmp_path, options):
    host, inner = shutil.copy(builds["added"], tmp_path / "app"), tmp_path / "inner"
    shutil.copy(builds["ran"], inner)
    command = in_mount_namespace('mount --bind "$0" "$1"; exec "$1"', inner, host)
    profile = record(tmp_path / "p", *command, options=["-F", 10_000, *options])
    assert judged(profile) == ("wrong-build", None)
    if options in (["-g"], ["-g", "-B"], ["--buildid-mmap"]):
        assert module_of(Symbolizer(search=inner).symbolize(profile)).file == str(inner)


def test_containers_copy_of_the_hosts_build_is_taken_from_a_search_path(builds, tmp_path):
    (root := tmp_path / "root").mkdir()
    host, inner = (shutil.copy(builds["ran"], folder) for folder in (tmp_path, root))
    command = in_mount_namespace('mount --bind "$0" "$1"; exec "$1"', inner, host)
    profile = record(tmp_path / "p", *command, options=["-F", 100])
    assert judged(profile) == ("wrong-build", None)
    assert judged(profile, search=root) == ("ok", "build-id")
    assert judged(profile, search=[root, builds["added"]]) == ("wrong-build", None)


def test_table_id_of_a_file_that_replaced_the_one_that_ran_is_not_believed(builds, tmp_path):
    binary = shutil.copy(builds["ran"], tmp_path / "app")
    command = "sh", "-c", '"$0"; cat "$1" > "$0"', binary, builds["added"]
    profile = record(tmp_path / "p", *command, options=["-g", "-F", 10_000])
    assert build_id_of(builds["added"]) in run("perf", "buildid-list", "-i", profile)
    assert judged(profile) == ("wrong-build", None)
    assert judged(profile, search=builds["ran"]) == ("ok", "call-sites")


def test_one_inode_number_on_two_file_systems_is_two_files(builds, tmp_path):
    script = (
        'for n in a b; do mkdir $n; mount -t tmpfs x $n; done; cp "$0" a; cp "$1" b; a/app; b/app'
    )
    command = in_mount_namespace(script, builds["ran"], builds["renamed"])
    profile = record(tmp_path / "p", *command, options=["--buildid-mmap"], cwd=tmp_path)
    result = Symbolizer(search=builds.folder).symbolize(profile)
    rows = {(row.module, row.function) for row in result.top(2)}
    assert rows == {(f"{tmp_path}/a/app", "hot"), (f"{tmp_path}/b/app", "never_ran")}


@pytest.mark.parametrize("name", ["[my_mod]", "/lib/modules/1/my-mod.ko"])
@pytest.mark.parametrize("where", ["search", "sysroot"])
def test_kernel_module_is_found_under_its_file_name_and_judged(tmp_path, name, where):
    def root(label, *flags):
        (folder := tmp_path / label / "lib/modules/1").mkdir(parents=True)
        (folder / "modules.dep").write_text("other.ko: my-mod.ko\nmy-mod.ko: x.ko\n")
        return compile_c(folder / "my-mod.ko", PROGRAMS / "steps.c", "-c", *flags)

    module, start = root("ran"), 0xFFFF_FFFF_C000_0000
    root("added", "-DADDED")
    data = PerfData().text_feature(4, "1").mmap(-1, start, 0x4000, name)
    for site in return_addresses(module):
        data.sample(7, start + 2, start + site, start + 9, mode=1)
    profile = data.write(tmp_path / "p")
    assert judged(profile, "mod", **{where: tmp_path / "ran"}) == ("ok", "call-sites")
    assert judged(profile, "mod", **{where: tmp_path / "added"}) == ("wrong-build", None)
