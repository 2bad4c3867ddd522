"""For each cause, the command that `doctor` prints is run, and gives the names."""

import glob
import os
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import symbolizer
from symbolizer.model.profile import FormatHooks
from symbolizer.model.provenance import Attempt
from tests.support.builds import BIAS, debian_package, debug_path, made_up, split, with_id
from tests.support.code_caches import ARM_ROOT, need_qemu
from tests.support.following import (
    command_with,
    diagnosis,
    entry,
    filled,
    invoke,
    recorded,
    reported,
)
from tests.support.gperftools import cpu_profile
from tests.support.jitdump import JitDump
from tests.support.known import KERNEL_TEXT
from tests.support.packages import docker_archive, tar_bytes
from tests.support.perf_data import KERNEL, PerfData
from tests.support.spinning import program
from tests.support.tools import (
    ROOT,
    build_id_of,
    compile_c,
    corpus,
    need,
    need_python,
    nm,
    record,
    run,
)

CODE = 0x1000_0000
ANY = "FILE_FOLDER_OR_PACKAGE"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def functions_of(profile, *options):
    return reported(shlex.join(["symbolizer", "report", *map(str, (profile, *options))]))


def installed(binary, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(binary, path))


def test_missing_file_is_found_by_each_way_that_is_offered(builds, tmp_path, monkeypatch):
    binary = builds["ran"]
    app = entry(diagnosis(with_id(binary, "/usr/bin/gone", tmp_path / "p")), "gone")
    assert "hot" in reported(command_with(app, "--search"), **{ANY: binary.parent})
    installed(binary, "root/usr/bin/gone")
    image = docker_archive(tmp_path / "image.tar", tar_bytes(("usr/bin/gone", binary.read_bytes())))
    for root in ("root", image):
        assert "hot" in reported(command_with(app, "--sysroot"), ROOT=root)

    assert command_with(app, "--debuginfod").startswith("DEBUGINFOD_URLS=https://")
    installed(binary, f"server/buildid/{build_id_of(binary)}/executable")
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "client"))
    monkeypatch.setenv("DEBUGINFOD_URLS", (tmp_path / "server").as_uri())
    assert "hot" in reported(command_with(entry(diagnosis("p"), "gone"), "--debuginfod"))


def test_commands_keep_the_options_that_were_given_and_repeat_no_cure(
    builds, tmp_path, monkeypatch
):
    monkeypatch.setenv("DEBUGINFOD_URLS", tmp_path.as_uri())
    data = made_up(
        builds["ran"], "/usr/bin/gone", build_id=bytes.fromhex(build_id_of(builds["ran"]))
    )
    data.mmap(7, CODE, 0x1000, "//anon").sample(7, CODE).write(tmp_path / "p")
    Path("my map").write_text(f"{CODE:x} 10 jitted\n")
    Path("empty").mkdir()
    given = "--jit-map", "7=my map", "--sysroot", "empty", "--debuginfod"
    (command,) = entry(diagnosis("p", *given), "gone")["commands"]
    assert {"hot", "jitted"} <= set(reported(command, **{ANY: builds["ran"]}))


@pytest.mark.parametrize("content", ["another build", "damaged"])
def test_unusable_file_is_replaced(builds, tmp_path, content):
    app = installed(builds["added"], tmp_path / "app")
    if content == "damaged":
        app.write_bytes(app.read_bytes()[:30])
    found = entry(diagnosis(with_id(builds["ran"], app, tmp_path / "p")), "app")
    assert str(app.name) in found["cause"]
    assert "hot" in reported(command_with(found, "--search"), **{ANY: builds["ran"]})


def test_nameless_mapping_is_told_search_only_if_its_code_can_prove_a_file(builds, tmp_path):
    made_up(builds["ran"], "(deleted)").write(tmp_path / "many")
    command = command_with(entry(diagnosis("many"), "deleted"), "--search")
    assert "hot" in reported(command, FOLDER=builds["ran"].parent)
    made_up(builds["ran"], "(deleted)", sites=[1]).write(tmp_path / "few")
    (command,) = entry(diagnosis("few"), "deleted")["commands"]
    assert "--map" in command and "hot" in reported(command, FILE=builds["ran"])


def one_sample(binary, path, **options):
    return (
        PerfData()
        .load(7, binary, BIAS, path=path, **options)
        .sample(7, BIAS + nm(binary)["hot"][0])
    )


def test_builds_that_fit_equally_are_decided_by_map(builds, tmp_path):
    one_sample(builds["ran"], "/gone/app").write(tmp_path / "p")
    given = "--search", builds["ran"].parent, "--search", builds["renamed"].parent
    (command,) = entry(diagnosis("p", *given), "app")["commands"]
    assert "--map" in command and reported(command) == ["hot"]


def test_advice_does_not_depend_on_the_wording_of_an_attempt(builds, tmp_path):
    one_sample(builds["ran"], "/gone/app").write(tmp_path / "p")
    search = [builds["ran"].parent, builds["renamed"].parent]
    result = symbolizer.Symbolizer(search=search).symbolize("p")

    def reworded(record):
        tried = [Attempt(one.place, "in other words", one.reason) for one in record.tried]
        return record._replace(tried=tried)

    modules = [reworded(record) for record in result.resolved.modules]
    (app,) = symbolizer.Result(replace(result.resolved, modules=modules)).diagnose().modules
    assert "in other words" in app.advice.cause and "--map" in app.advice.commands[0]
    assert app.advice.commands == result.diagnose().modules[0].advice.commands


def test_map_of_the_wrong_build_is_replaced_and_namesakes_are_told_apart(builds, tmp_path):
    build_id = bytes.fromhex(build_id_of(builds["ran"]))
    data = one_sample(builds["ran"], "/gone/app", build_id=build_id)
    data.mmap(7, CODE, 0x1000, "/other/app").sample(7, CODE).write(tmp_path / "p")
    report = diagnosis("p", "--map", f"/gone/app={builds['added']}")
    (command,) = entry(report, "/gone/app")["commands"]
    assert set(reported(command, FILE=builds["ran"])) == {"hot", "[app]"}


def test_refused_file_with_the_recorded_id_is_not_denied_and_can_be_insisted_on(builds, tmp_path):
    """perf took the id from a file at the path, which is not the one that was mapped."""
    app, copy = (installed(builds["ran"], tmp_path / name) for name in ("app", "folder/renamed"))
    device, data = app.stat().st_dev, one_sample(builds["ran"], app, inode=1)
    where = data.pack("IIQ", os.major(device), os.minor(device), 1)
    data.records[0] = data.records[0].replace(data.pack("IIQ", 0, 0, 1), where)
    data.text_feature(3, os.uname().nodename).build_id(app, bytes.fromhex(build_id_of(app)))
    os.utime(data.write(tmp_path / "p"), (app.stat().st_ctime + 9,) * 2)
    found = entry(diagnosis("p", "--search", copy.parent), "app")
    assert found["status"] == "wrong-build" and "no fitting file" not in str(found["tried"])
    (command,) = found["commands"]
    assert reported(command) == ["hot"]


def test_names_that_strict_withholds(builds, tmp_path):
    one_sample(builds["ran"], builds["ran"]).mmap(7, CODE, 0x1000, "//anon").sample(7, CODE).write(
        tmp_path / "p"
    )
    Path("perf-7.map").write_text(f"{CODE:x} 10 jitted\n")
    report = diagnosis("p", "--strict")
    assert "hot" in reported(*entry(report, "app")["commands"])
    assert "jitted" in reported(*entry(report, "anon")["commands"])


def test_unverified_file_is_verified_by_recording_as_told(builds, tmp_path):
    binary = builds["ran"]
    one_sample(binary, binary, inode=1).write(tmp_path / "p")
    assume, command = entry(diagnosis("p"), "app")["commands"]
    assert reported(assume) == ["hot"]
    report = diagnosis(recorded(command, tmp_path / "again", binary))
    assert entry(report, "app")["trust"] == "build-id" and "--buildid-mmap" not in str(report)


def test_file_without_an_id_is_not_told_to_record_one(tmp_path):
    binary = program(tmp_path / "app", "SPIN(hot) int main(void) { hot(); }", "-Wl,--build-id=none")
    one_sample(binary, binary, inode=1).write(tmp_path / "p")
    assert "--buildid-mmap" not in str(diagnosis("p"))
    report = diagnosis("p", "--assume")
    assert (
        "--buildid-mmap" not in str(report) and "-Wl,--build-id" in entry(report, "app")["advice"]
    )

    stripped = tmp_path / "stripped"
    run("strip", "-o", stripped, binary)
    one_sample(binary, stripped, inode=stripped.stat().st_ino).write(tmp_path / "p")
    (command,) = entry(diagnosis("p"), "stripped")["commands"]
    assert reported(command, FILE=binary) == ["hot"]


def test_stripped_file_gets_its_debug_file(builds, tmp_path):
    stripped, debug = split(builds["ran"], tmp_path)
    (command,) = entry(diagnosis(with_id(builds["ran"], stripped, tmp_path / "p")), "app")[
        "commands"
    ]
    assert "hot" in reported(command, **{ANY: debug})


def test_debian_package_is_downloaded_from_the_archive_that_is_added(builds, tmp_path):
    """apt runs with folders of its own, and the archive's address leads to one made here."""
    stripped, debug = split(builds["ran"], tmp_path)
    root, archive, apt = tmp_path / "root", tmp_path / "archive", tmp_path / "apt"
    index = archive / "dists/made-up-debug/main/binary-all"
    for folder in (
        root / "var/lib/dpkg",
        root / "etc",
        index,
        apt / "sources.list.d",
        apt / "lists",
    ):
        folder.mkdir(parents=True)
    (root / "etc/os-release").write_text("ID=debian\nVERSION_CODENAME=made-up\n")
    package = debian_package(tmp_path / "app.deb", {"/usr/bin/app": stripped})
    run("dpkg", f"--root={root}", "--force-not-root,bad-path", "--log=/dev/null", "-i", package)
    debian_package(archive / "a.deb", {debug_path(debug): debug}, name="app-dbgsym")
    (index / "Packages").write_text(run("dpkg-scanpackages", ".", cwd=archive))
    settings = {"Dir::Etc": apt, "Dir::State::Lists": apt / "lists", "Dir::Cache": apt}
    settings |= {"APT::Architecture": "all", "APT::Sandbox::User": "root"}
    (apt / "conf").write_text("".join(f'{key} "{value}";\n' for key, value in settings.items()))

    report = diagnosis(with_id(builds["ran"], "/usr/bin/app", tmp_path / "p"), "--sysroot", root)
    *steps, last = entry(report, "app")["commands"]
    script = "\n".join(steps).replace("sudo ", "").replace("/etc/apt", str(apt))
    script = script.replace("http://deb.debian.org/debian-debug", f"[trusted=yes] copy:{archive}")
    assert "http" not in script
    run("bash", "-ec", script, env=os.environ | {"APT_CONFIG": str(apt / "conf")})
    *words, pattern = shlex.split(last)
    assert "hot" in reported(shlex.join([*words, *glob.glob(pattern)]))  # noqa: PTH207


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("lib/apk/db/installed", "P:other\nV:1\nF:usr/lib\nR:app\n\nP:app-cli\nV:2.0-r3\no:app\nF:usr/bin\nR:app\n", "apk add .*app-dbg=2.0-r3"),
        ("etc/os-release", "ID=fedora\n", "dnf debuginfo-install /usr/bin/app.*debuginfod.fedoraproject.org"),
    ],
    ids=["alpine", "fedora"],
)  # fmt: skip
def test_other_distributions_get_their_own_commands(builds, tmp_path, path, text, expected):
    stripped, _ = split(builds["ran"], tmp_path)
    root = installed(stripped, tmp_path / "root/usr/bin/app").parents[2]
    installed(stripped, root / path).write_text(text)
    report = diagnosis(with_id(builds["ran"], "/usr/bin/app", tmp_path / "p"), "--sysroot", root)
    assert re.search(expected, " ".join(entry(report, "app")["commands"]))


def test_fedoras_note_names_the_package_of_a_lone_file(tmp_path):
    note = '{"type":"rpm","name":"app","version":"2.0-3.fc40","osCpe":"cpe:/o:fedoraproject:fedora:40"}'
    binary = program(
        tmp_path / "app",
        "SPIN(hot) int main(void) { hot(); }",
        "-Xlinker",
        f"--package-metadata={note}",
    )
    with_id(binary, "/usr/bin/app", tmp_path / "p")
    run("strip", binary)
    advice = entry(diagnosis("p", "--search", binary), "app")["advice"]
    assert "app-2.0-3.fc40" in advice and "sudo dnf debuginfo-install /usr/bin/app" in advice


def test_kernel_is_named_by_a_copy_of_kallsyms(tmp_path):
    data = PerfData().mmap(-1, KERNEL_TEXT, 0x1000, "[kernel.kallsyms]_text", KERNEL_TEXT)
    data.sample(7, KERNEL_TEXT + 0x108, mode=KERNEL).write(tmp_path / "p")
    Path("hidden").write_text(f"{0:016} T _text\n")
    Path("true").write_text(
        f"{KERNEL_TEXT:x} T _text\n{KERNEL_TEXT + 0x100:x} T fault\n{KERNEL_TEXT + 0x200:x} T _etext\n"
    )
    kernel = entry(diagnosis("p", "--kallsyms", "hidden"), "kernel.kallsyms")
    assert "kptr_restrict hid them" in kernel["cause"]
    run("bash", "-c", command_with(kernel, "cat").replace("sudo cat /proc/kallsyms", "cat true"))
    assert reported(command_with(kernel, "--kallsyms")) == ["fault"]


def anonymous(*mapped):
    data = PerfData()
    for number, path in enumerate(mapped, 1):
        data.mmap(7, number << 12, 0x1000, path)
    return data.mmap(7, CODE, 0x1000, "//anon").sample(7, CODE)


def test_unknown_generator_is_named_by_a_map_or_by_translations(builds, tmp_path):
    anonymous().load(7, builds["ran"], BIAS, time=1).write(tmp_path / "p")
    found = entry(diagnosis("p"), "anon")
    Path("map").write_text(f"{CODE:x} 10 jitted\n")
    Path("origins").write_text(f"{CODE:x} 10 {BIAS + nm(builds['ran'])['hot'][0]:x}\n")
    assert reported(command_with(found, "--jit-map"), FILE="map") == ["jitted"]
    assert reported(command_with(found, "--translate"), FILE="origins") == ["hot"]


def test_runtime_that_wrote_a_jitdump_is_only_asked_for_it(tmp_path):
    anonymous("/gone/node", "/gone/jit-1.dump").write(tmp_path / "p")
    (command,) = entry(diagnosis("p"), "anon")["commands"]
    assert reported(command, FILE=JitDump(1).load(CODE, 8, "jitted").write(tmp_path / "d")) == [
        "jitted"
    ]


@pytest.mark.parametrize(
    ("mapped", "flag", "is_offered"),
    [
        ("/gone/java-17-openjdk/libjvm.so", "DumpPerfMapAtExit", True),
        ("/gone/java-11-openjdk/libjvm.so", "DumpPerfMapAtExit", False),
        ("/gone/jdk1.8.0_292/libjvm.so", "DumpPerfMapAtExit", False),
        ("/gone/libruby-3.3.so.3.3.0", "--yjit-perf", True),
        ("/gone/libruby-3.1.so.3.1.2", "--yjit-perf", False),
        ("/gone/python3.11", "-X perf", False),
        ("/gone/qemu-aarch64", "-perfmap", True),
        ("qemu-old", "-perfmap", False),
    ],
)
def test_flag_is_offered_only_to_a_runtime_that_has_it(tmp_path, mapped, flag, is_offered):
    Path("qemu-old").write_text("-singlestep -strace")
    anonymous(tmp_path / mapped).write(tmp_path / "p")
    assert (flag in entry(diagnosis("p"), "anon")["advice"]) is is_offered


JAVA = """public class Hot {
    static long mix(long x) { for (int i = 0; i < 999; i++) x = x * 31 + (x >> 3); return x; }
    public static void main(String[] a) { long x = 1; for (int i = 0; i < 400000; i++) x += mix(x); } }"""
SCRIPT = (
    "function mix(x) { for (let i = 0; i < 6e7; i++) x = (x * 31 + (x >> 3)) | 0; return x } mix(1)"
)


def test_jvm_gets_its_own_flags_for_names_and_for_stacks(tmp_path):
    Path("Hot.java").write_text(JAVA)
    run("javac", "Hot.java")
    rest = "-XX:-Inline", "-cp", tmp_path, "Hot"
    report = diagnosis(record(tmp_path / "p", need("java"), *rest))
    assert "-XX:+PreserveFramePointer" in entry(report, "short-stacks")["advice"]
    assert "-fno-omit" not in str(report)
    again = recorded(command_with(entry(report, "anon"), "perf record"), tmp_path / "again", *rest)
    assert functions_of(again)[0] == "long Hot.mix(long)"
    assert "PerfMapAtExit" not in str(diagnosis(again))


def test_node_gets_its_own_flag(tmp_path):
    report = diagnosis(record(tmp_path / "p", need("node"), "-e", SCRIPT))
    again = recorded(
        command_with(entry(report, "anon"), "perf record"), tmp_path / "again", "-e", SCRIPT
    )
    assert "mix" in functions_of(again)[0]


def test_qemu_is_led_from_no_map_to_its_guests_names(tmp_path):
    source = "__attribute__((noipa)) void hot(void) { for (volatile int i = 0; i < 2e7; i++); } int main(void) { hot(); }"
    guest = compile_c(tmp_path / "guest", source, compiler="aarch64-linux-gnu-gcc")
    rest = "-L", ARM_ROOT, guest
    report = diagnosis(record(tmp_path / "p", need_qemu(), *rest, options=()))
    again = recorded(command_with(entry(report, "anon"), "perf record"), tmp_path / "again", *rest)
    assert "every frame has a name" not in invoke("doctor", again)
    (command,) = entry(diagnosis(again), "anon")["commands"]
    assert "hot" in reported(command, FILE=guest)[:2]


def test_qemus_guest_is_given_its_bias_and_a_reused_cache_a_jitdump(builds, tmp_path):
    anonymous("/gone/qemu-x86_64").write(tmp_path / "p")
    line = f"{CODE:x} 10 guest-{BIAS + nm(builds['ran'])['hot'][0]:#x}\n"
    Path("perf-7.map").write_text(line)
    found = entry(diagnosis("p", "--origin", builds["ran"]), "anon")
    assert reported(command_with(found, "@BIAS"), BIAS=hex(BIAS)) == ["hot"]
    Path("perf-7.map").write_text(f"{line}{CODE:x} 10 guest-0x4000\n")
    (command,) = entry(diagnosis("p"), "anon")["commands"]
    assert "-k mono" in command and "qemu-x86_64 -jitdump" in command


def test_guest_address_that_perf_printed_is_no_name(tmp_path):
    Path("p").write_text("qemu;guest-0x4005d0 3\nqemu;main 1\n")
    (module,) = diagnosis("p")["modules"]
    assert (module["unnamed_samples"], module["unnamed"]) == (3, "no-jit-map")
    assert "--origin" in module["advice"]


def test_dynamorio_is_told_to_dump_its_traces(tmp_path):
    folder = corpus("dynamorio")
    data = shutil.copy(folder / "dr.data", tmp_path)
    found = entry(diagnosis(data, "--search", folder / "app"), "anon")
    assert "series" in reported(command_with(found, "--translate"), FOLDER=folder / "logs")
    for one in (found, entry(diagnosis(folder / "pcs.data"), "anon")):
        assert "drrun -logdir logs -tracedump_text -tracedump_origins --" in one["commands"][0]
    assert not entry(diagnosis(folder / "dr.data"), "anon")["commands"]


@pytest.mark.parametrize(
    "source", ["hot();", "if (fork()) wait(0); else hot();"], ids=["plain", "fork"]
)
def test_real_dynamorio_is_recorded_again_as_told(tmp_path, source):
    drrun = shutil.which("drrun") or pytest.skip("needs DynamoRIO's drrun, which no package has")
    app = program(tmp_path / "app", f"SPIN(hot) int main(void) {{ {source} }}")
    report = diagnosis(record(tmp_path / "p", drrun, "--", app, options=()))
    again = recorded(command_with(entry(report, "anon"), "perf record"), tmp_path / "again", app)
    assert "hot" in functions_of(again)[:2]


@pytest.mark.parametrize("version", ["3.12", "3.13"])
def test_python_is_told_to_name_its_functions(tmp_path, version):
    rest = "-Sc", "def leaf():\n    for i in range(3_000_000): i + i\nleaf()"
    report = diagnosis(record(tmp_path / "p", need_python(version), *rest))
    (command,) = entry(report, "python-frames")["commands"]
    again = recorded(command, tmp_path / "again", *rest)
    assert "leaf" in functions_of(again)
    assert "-X perf" not in str(diagnosis(again))


DEEP = """
SPIN(hot)
__attribute__((noinline)) void down(int n) { volatile char pad[1000]; n ? down(n - 1) : hot(); pad[0] = 1; }
int main(int count, char **words) { down(atoi(words[1])); return 0; }
"""


@pytest.mark.parametrize(
    ("flag", "options", "depth", "kinds"),
    [
        ("-O0", (), 1, ["no-stacks"]),
        ("-fomit-frame-pointer", ("-g",), 20, ["short-stacks", "cut-short-copy"]),
        ("-O0", ("--call-graph", "dwarf,65528"), 100, ["cut-short-copy"]),
    ],
    ids=["none", "no frame pointers, and deep", "deeper than any copy"],
)
def test_stacks_become_whole_by_recording_as_told(tmp_path, flag, options, depth, kinds):
    app = program(tmp_path / "app", DEEP, flag)
    data = record(tmp_path / "p", app, depth, options=options)
    for kind in kinds:
        (command,) = entry(diagnosis(data), kind)["commands"]
        data = recorded(command, tmp_path / kind, app, depth)
    rows = {row.function: row for row in symbolizer.Symbolizer().symbolize(data).top(None)}
    assert rows["main"].total >= 0.9 * rows["hot"].total


def test_s390x_is_told_of_its_back_chain_as_it_follows_no_frame_pointers():
    advice = entry(diagnosis(ROOT / "tests/recordings/s390x/chains.data"), "short-stacks")["advice"]
    assert "-mbackchain" in advice and "-fno-omit" not in advice


def test_stacks_cut_at_a_missing_file_become_whole_with_it(builds):
    data = builds.recording("--call-graph", "dwarf", "-F", "1000")
    (command,) = entry(diagnosis(data), "cut-missing-file")["commands"]
    assert {"main", "hot"} <= set(reported(command, **{ANY: builds["ran"]}))


def test_kernel_is_recorded_as_told(builds, tmp_path):
    if os.geteuid():
        pytest.skip("only root can record the kernel without sudo")
    (command,) = entry(diagnosis(builds.recording("-g")), "no-kernel")["commands"]
    report = diagnosis(
        recorded(command, tmp_path, "dd", "if=/dev/zero", "of=/dev/null", "count=50000")
    )
    assert entry(report, "kernel.kallsyms")["samples"]


@pytest.mark.parametrize("kind", ["gperftools", "folded"])
def test_other_profilers_get_no_advice_on_perf(builds, tmp_path, kind):
    hot = nm(builds["ran"])["hot"][0]
    maps = f"{BIAS + 0x1000:x}-{BIAS + 0x2000:x} r-xp 00001000 00:00 0 /gone/app\n".encode()
    text = f"/gone/app+{hot:#x} 3\n".encode()
    Path("p").write_bytes(
        text if kind == "folded" else cpu_profile((3, BIAS + hot), memory_map=maps)
    )
    report = diagnosis("p")
    assert reported(command_with(entry(report, "app"), "--map"), FILE=builds["ran"]) == ["hot"]
    assert "perf record" not in str([report, diagnosis("p", "--search", builds["ran"])])


def test_simpleperf_gets_no_advice_on_perf(builds, tmp_path):
    path = one_sample(builds["ran"], builds["ran"], inode=1).write(tmp_path / "p")
    profile = symbolizer.read_profile(path)
    with_tables = replace(profile, hooks=FormatHooks())
    with_tables.hooks.has_symbol_tables = True
    texts = [
        symbolizer.Symbolizer().symbolize(one).diagnose().text() for one in (profile, with_tables)
    ]
    assert ["perf record" in text for text in texts] == [True, False]


def test_export_leads_to_its_recording_and_a_merged_result_names_all_of_its_own(builds, tmp_path):
    paths = [with_id(builds["ran"], "/gone/app", tmp_path / name) for name in "ab"]
    results = [symbolizer.Symbolizer().symbolize(path) for path in paths]
    results[0].write("a.parquet")
    (command,) = entry(diagnosis("a.parquet"), "app")["commands"]
    assert shlex.split(command) == ["symbolizer", "doctor", str(paths[0])]
    command = command_with(entry(symbolizer.merge(results).diagnose().to_dict(), "app"), "--search")
    assert filled(command)[2:4] == list(map(str, paths))
    assert "hot" in reported(command, **{ANY: builds["ran"]})


def test_samples_of_an_address_space_get_calls_and_no_commands(builds):
    def diagnose(**settings):
        space = symbolizer.Symbolizer(**settings).address_space()
        space.add_mapping(BIAS + 0x1000, BIAS + 0x2000, "/gone/app", 0x1000)
        return space.symbolize([[BIAS + nm(builds["ran"])["hot"][0]], [CODE]]).diagnose().to_dict()

    report = diagnose()
    assert not any(one["commands"] for one in (*report["modules"], *report["findings"]))
    assert "Symbolizer(search=" in entry(report, "app")["advice"]
    assert "add_mapping" in entry(report, "unknown")["advice"]
    assert entry(diagnose(search=builds["ran"]), "app")["named"] == 1
