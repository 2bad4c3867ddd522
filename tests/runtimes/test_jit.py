"""Generated code: perf maps, jitdumps, moved text and code caches."""

import gzip
import os
import platform
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import symbolizer
from tests.support.code_caches import move_maps_beside
from tests.support.jitdump import JitDump
from tests.support.perf_data import PerfData
from tests.support.spinning import library, program, share
from tests.support.tools import (
    PROGRAMS,
    build_id_of,
    cli,
    compile_c,
    corpus,
    folded,
    leaves,
    need,
    nm,
    parse_folded,
    record,
    run,
)

CODE, BIAS = 0x1000_0000, 0x7F00_0000_0000
MONOTONIC = ("-k", "mono")


@pytest.fixture(scope="module")
def jit(tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("the test JIT emits x86-64")
    return compile_c(tmp_path_factory.mktemp("jit") / "jit", PROGRAMS / "jit.c", "-pthread")


def run_jit(folder, *command, options=()):
    return record(folder / "perf.data", *command, options=options, cwd=folder)


def convert(data, *options):
    done = cli("convert", data, "--to", "folded", *options)
    return leaves(parse_folded(done.stdout)), done.stderr


def assert_first_then_second(counts):
    assert share(counts, "first", "second") > 0.9 and min(counts["first"], counts["second"]) > 20


@pytest.mark.parametrize("how", ["map", "map memfd", "map thread", "dump memfd", "dump cover"])
def test_jit_code_is_named_without_inject(tmp_path, jit, how):
    counts, _ = convert(run_jit(tmp_path, jit, f"{how} once", options=MONOTONIC))
    assert share(counts, "first") > 0.9


def test_reused_address_in_a_jitdump_is_named_by_time(tmp_path, jit):
    counts, messages = convert(run_jit(tmp_path, jit, "dump", options=MONOTONIC))
    assert_first_then_second(counts)
    assert "warning" not in messages


def test_reused_address_in_a_map_gets_both_names(tmp_path, jit):
    counts, messages = convert(run_jit(tmp_path, jit, "map"))
    assert share(counts, "first | second") > 0.9 and "reused" in messages


@pytest.mark.parametrize(
    ("how", "options"), [("dump", ()), ("dump tsc", MONOTONIC), ("dump tsc", ())]
)
def test_jitdump_on_another_clock_is_matched_by_address_with_a_warning(tmp_path, jit, how, options):
    counts, messages = convert(run_jit(tmp_path, jit, how, options=options))
    assert share(counts, "first | second") > 0.9 and "-k mono" in messages


def with_jit_injected(data):
    ids, injected = ("--buildid-dir", data.with_name("ids")), data.with_name("injected.data")
    run("perf", *ids, "inject", "--jit", "-i", data, "-o", injected, cwd=data.parent)
    return injected


def inject(folder, jit):
    return with_jit_injected(run_jit(folder, jit, "dump", options=MONOTONIC))


def test_injected_files_name_a_recording_whatever_jit_file_lies_beside_it(tmp_path, jit):
    injected = inject(tmp_path, jit)
    assert_first_then_second(convert(injected)[0])
    next(tmp_path.glob("jit-*.dump")).unlink()
    assert_first_then_second(convert(injected)[0])
    (tmp_path / "stale.map").write_text("0 7fffffffffff stale\n")
    pid = symbolizer.read_profile(injected).samples.pid[-1]
    assert_first_then_second(convert(injected, "--jit-map", f"{pid}={tmp_path}/stale.map")[0])


def test_injected_files_give_the_same_by_the_short_way_and_only_with_their_ids(tmp_path, jit):
    injected, columns = inject(tmp_path, jit), ["function", "module", "status", "trust"]
    next(tmp_path.glob("jit-*.dump")).unlink()

    def names(lines, **options):
        result = symbolizer.Symbolizer(**options).symbolize(injected, lines=lines)
        table = result.to_pandas()[columns].astype(str)
        return table[table["module"].str.contains("jitted-")].to_dict("list")

    expected = names(lines=True, maps={"/any/map/rules/out/the/short/way": jit})
    assert names(lines=True) == expected
    assert set(expected["function"]) == {"first", "second"} and names(lines=False) == expected
    first, second = sorted(tmp_path.glob("jitted-*.so"))
    (moved := tmp_path / "moved").mkdir()
    first, second = (Path(shutil.move(one, moved)) for one in (first, second))
    assert names(lines=False, search=moved) == expected
    second.rename(tmp_path / first.name)
    assert set(names(lines=False)["status"]) == {"wrong-build", "missing-file"}


def in_container(folder, jit, how):
    if subprocess.run([need("unshare"), "-pf", "true"], capture_output=True).returncode:
        pytest.skip("the kernel forbids new pid namespaces")
    return run_jit(folder, "unshare", "-pf", jit, how, options=MONOTONIC)


def test_containers_map_is_paired_by_pid_or_by_where_its_code_lies(tmp_path, jit):
    data = in_container(tmp_path, jit, "map once")
    pid = run("perf", "script", "-i", data, "-F", "pid").split()[-20]
    assert share(convert(data)[0], "first") > 0.9
    (tmp_path / "perf-1.map").rename(tmp_path / "moved")
    assert share(convert(data)[0], "[unknown]") > 0.9
    for given in (f"{pid}={tmp_path / 'moved'}", tmp_path / "moved"):
        assert share(convert(data, "--jit-map", given)[0], "first") > 0.9


def test_containers_jitdump_is_found_through_its_mapping(tmp_path, jit):
    data = in_container(tmp_path, jit, "dump")
    (tmp_path / "elsewhere").mkdir()
    shutil.move(tmp_path / "jit-1.dump", tmp_path / "elsewhere")
    assert_first_then_second(convert(data, "--search", tmp_path / "elsewhere")[0])


def test_text_moved_onto_anonymous_pages_is_named_from_its_file(tmp_path):
    source = """SPIN(hot) int main(void) {
        void *page = (void *)((long)hot & -4096), *copy = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(copy, page, 4096);
        mremap(copy, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, page);
        mprotect(page, 4096, PROT_READ | PROT_EXEC);
        hot();
    }"""
    data = record(tmp_path / "perf.data", program(tmp_path / "app", source))
    assert "/tmp/perf-" in run("perf", "script", "-i", data, "-F", "ip,dso")
    assert share(convert(data)[0], "hot") > 0.8
    assert {one.marks for one in locations(data) if one.function == "hot"} == {
        symbolizer.Mark.MOVED_TEXT
    }
    assert not convert(data, "--strict")[0]["hot"]


def locations(data, lines=False, **settings):
    found = symbolizer.Symbolizer(**settings).symbolize(data, lines=lines).resolved
    return [found.locations[row] for row in found.site_location.tolist()]


def anonymous(*addresses, pid=7):
    data = PerfData().comm(pid, "vm").mmap(pid, CODE, 1 << 20, "//anon")
    for address in addresses:
        data.sample(pid, address)
    return data


def test_anonymous_memory_that_outgrows_a_closed_library_is_not_named_from_it(tmp_path):
    lib = library(tmp_path / "lib.so", "SPIN(hot)")
    data = (
        PerfData()
        .load(1, lib, BIAS)
        .mmap(1, BIAS, 1 << 20, "//anon")
        .sample(1, BIAS + nm(lib)["hot"][0])
    )
    assert [one.status for one in locations(data.write(tmp_path / "perf.data"))] == ["no-jit-map"]


def test_generated_code_inside_a_closed_library_is_not_named_from_it(tmp_path):
    source = 'void f(void) { asm(".rept 20; movabs $-1, %rax; .endr"); }'
    lib = compile_c(tmp_path / "lib.so", source, "-shared", "-fomit-frame-pointer")
    start, build_id = BIAS + nm(lib)["f"][0], bytes.fromhex(build_id_of(lib))
    for step, expected in ((0, "f"), (3, "no-jit-map")):
        data = PerfData().load(1, lib, BIAS, build_id=build_id)
        data.mmap(1, start & -4096, 4096, "//anon")
        for instruction in range(3, 9):
            data.sample(1, start + 10 * instruction + step)
        found = locations(data.write(tmp_path / "perf.data"))
        assert {one.function or one.status for one in found} == {expected}


MAP = f"{CODE + 0x20:x} 10 LazyCompile:*b /x y.js:1\n{CODE:x} 10 a\n"


@pytest.mark.parametrize(
    "content",
    [
        MAP.replace("\n", "\r\n").encode("utf-8-sig"),
        f"\n0X{CODE + 0x20:X}\t0x10  LazyCompile:*b /x y.js:1 \n\n0x{CODE:016x} 0x0010 a\n\n".encode(),
        gzip.compress(MAP.encode(), mtime=0),
        MAP.encode() + b"10000040 1",
        MAP.encode() + b"# the end",
        MAP.replace("\n", "\r").encode(),
    ],
    ids=["crlf and bom", "spacing and case", "gzip", "last line cut", "comment", "cr"],
)
def test_perf_map_as_people_save_it(tmp_path, content):
    (tmp_path / "perf-7.map").write_bytes(content)
    data = anonymous(CODE, CODE + 0x2F, CODE + 0x40).write(tmp_path / "perf.data")
    found = [(one.function, one.status) for one in locations(data)]
    assert found == [("a", "ok"), ("b", "ok"), (None, "no-jit-map")]


@pytest.mark.parametrize("before", ["", "malformed\n"])
def test_name_without_a_line_end_may_be_cut_and_is_withheld(tmp_path, before):
    whole = f"{before}{CODE:x} 10 parse\n{CODE + 0x20:x} 10 parse_header\n"
    (tmp_path / "perf-7.map").write_text(whole.removesuffix("_header\n"))
    counts, messages = convert(anonymous(CODE, CODE + 0x20).write(tmp_path / "perf.data"))
    assert counts == {"parse": 1, "[unknown]": 1} and "has no line end" in messages


def test_given_file_of_another_kind_is_an_error_and_a_found_one_a_warning(tmp_path):
    (tmp_path / "perf-7.map").write_text(MAP, encoding="utf-16")
    data = anonymous(CODE).write(tmp_path / "perf.data")
    done = cli("convert", data, "--to", "folded", "--jit-map", tmp_path / "perf-7.map", status=1)
    assert "perf-7.map: neither a jitdump nor a perf map: line 1" in done.stderr
    counts, messages = convert(data)
    assert counts == {"[unknown]": 1} and "neither a jitdump" in messages


def test_impossible_pid_is_a_wrong_call(tmp_path):
    (tmp_path / "map").write_text(MAP)
    data = anonymous(CODE).write(tmp_path / "perf.data")
    done = cli("report", data, "--jit-map", f"{2**40}={tmp_path / 'map'}", status=2)
    assert "not a process id" in done.stderr


def test_strict_withholds_every_map(tmp_path):
    (tmp_path / "perf-7.map").write_text(MAP)
    data = anonymous(CODE, CODE + 0x40).write(tmp_path / "perf.data")
    for given in ([], tmp_path / "perf-7.map"):
        found = locations(data, strict=True, jit_maps=given)
        assert [one.status for one in found] == ["unverified", "no-jit-map"]


def outcome(data, **settings):
    (one,) = locations(data, **settings)
    return one.function or one.status, one.trust


def dated_map(folder, days, start=CODE):
    (path := folder / "perf-7.map").write_text(f"{start:x} 10 a\n")
    os.utime(path, (0, path.stat().st_mtime + days * 86_400))
    data = PerfData().comm(7, "vm", exec=True).mmap(7, start, 4096, "//anon").sample(7, start)
    return path, data.write(folder / "perf.data")


def test_map_that_was_written_while_its_process_ran_is_original_in_an_archive_too(tmp_path):
    path, data = dated_map(tmp_path, 0)
    assert outcome(data) == ("a", "original")
    cli("archive", data, "-o", tmp_path / "all.tar.zst")
    path.unlink()
    assert outcome(data, search=tmp_path / "all.tar.zst") == ("a", "original")


def test_map_that_is_older_than_its_process_is_refused_and_not_packed(tmp_path):
    path, data = dated_map(tmp_path, -3)
    assert outcome(data) == outcome(data, assume=True) == ("no-jit-map", None)
    assert outcome(data, jit_maps=path) == outcome(data, search=path) == ("a", "assumed")
    assert "before the process started" in cli("doctor", data).stdout
    cli("archive", data, "-o", tmp_path / "all.tar.zst")
    assert "perf-7.map" not in run("tar", "-tf", tmp_path / "all.tar.zst")


@pytest.mark.parametrize("doubt", ["later", "another user's"])
def test_map_of_which_only_the_name_agrees_needs_assume(tmp_path, doubt):
    path, data = dated_map(tmp_path, 3 if doubt == "later" else 0)
    if doubt != "later":
        if os.geteuid():
            pytest.skip("only root can give a file away")
        os.chown(path, 65534, -1)
    assert outcome(data) == ("unverified", None)
    assert outcome(data, assume=True) == ("a", "assumed")
    assert f"{path} to be what ran, pass --assume" in convert(data)[1]
    assert "--assume" in cli("doctor", data).stdout


@pytest.mark.parametrize("days", [-3, 3])
def test_random_addresses_show_whose_a_copied_map_is(tmp_path, days):
    assert outcome(dated_map(tmp_path, days, 0x7F3A_51C2_7000)[1]) == ("a", "original")


def test_reused_address_of_scripts_has_each_function_once_and_no_file(tmp_path):
    names = "JS:~mix /a.js:1:2", "JS:*mix /a.js:1:2", "JS:*scan /b.js:7:1"
    (tmp_path / "perf-7.map").write_text("".join(f"{CODE:x} 10 {name}\n" for name in names))
    (found,) = locations(anonymous(CODE).write(tmp_path / "perf.data"))
    assert found.frames == (symbolizer.Frame("mix | scan"),)


def test_address_with_too_many_names_has_none(tmp_path):
    lines = [f"{CODE + 16 * (n % 2):x} 10 _Z1{name}v\n" for n, name in enumerate("abcbdbebf")]
    (tmp_path / "perf-7.map").write_text("".join(lines) + f"{CODE + 16:x} 10 _Z1gv\n")
    found = locations(anonymous(CODE, CODE + 16).write(tmp_path / "perf.data"))
    assert [one.function for one in found] == [None, "b() | g()"]


def test_jvms_dump_does_not_name_code_that_was_freed_before_it(tmp_path):
    methods = {
        0: "x.Late.run",
        0x10000: "y.List.add",
        0x20000: "y.List$Node.link",
        1 << 23: "z.Far.f",
    }
    lines = (f"{CODE + at:#018x} {0x100:#018x} void {name}()\n" for at, name in methods.items())
    (tmp_path / "perf-7.map").write_text("".join(lines))
    data = PerfData().mmap(7, CODE, 1 << 24, "//anon")
    for stack in ([0x200], [0x300], [0x400], [0x10], [0x20010, 0x10010], [1 << 23]):
        data.sample(7, *(CODE + at for at in stack))
    data = data.sample(7, CODE + 0x20, time=5 * 10**9).write(tmp_path / "perf.data")
    assert convert(data)[0] == {
        "[unknown]": 4,
        "void y.List$Node.link()": 1,
        "void z.Far.f()": 1,
        "void x.Late.run()": 1,
    }
    assert "-XX:-MethodFlushing" in cli("doctor", data).stdout


def test_only_reused_addresses_are_marked_ambiguous(tmp_path):
    (tmp_path / "perf-7.map").write_text(f"{CODE:x} 30 a\n{CODE + 16:x} 10 b\n{CODE:x} 20 a\n")
    found = locations(anonymous(CODE, CODE + 16, CODE + 32).write(tmp_path / "perf.data"))
    assert [(one.function, bool(one.marks)) for one in found] == [
        ("a", False),
        ("a | b", True),
        ("a", False),
    ]


def test_forked_child_inherits_jit_code_until_it_execs(tmp_path):
    (tmp_path / "perf-7.map").write_text(MAP)
    data = (
        anonymous()
        .fork(8, 7)
        .sample(8, CODE)
        .comm(8, "other", exec=True)
        .mmap(8, CODE, 4096, "//anon")
        .sample(8, CODE)
    )
    assert folded(data.write(tmp_path / "perf.data")) == {("vm", "a"): 1, ("other", "[unknown]"): 1}


def test_cycle_counter_times_are_converted(tmp_path):
    data = anonymous().add(79, struct.pack("<3Q", 10, 512, 1000))  # time = 1000 + cycles / 2
    data.sample(7, CODE, time=5_000).sample(7, CODE, time=7_000).sample(7, CODE, time=8_000)
    dump = (
        JitDump(7, flags=1).load(CODE, 8, "first", time=6_000).load(CODE, 8, "second", time=10_000)
    )
    dump.write(tmp_path / "jit-7.dump")
    assert convert(data.write(tmp_path / "perf.data"))[0] == {"first": 1, "second": 2}


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("skew", [0, 0x40], ids=["plain", "as V8 writes lines"])
def test_jitdump_moves_lines_and_records_out_of_order(tmp_path, order, skew):
    dump = JitDump(order=order).load(CODE + 0x100, 16, "late", time=50)
    dump.lines(CODE, [(skew, 3, "a.js"), (skew + 8, 4, None)]).add(4, 9, b"unwind")
    dump.load(CODE, 16, "moved", time=10).move(2, CODE, CODE + 0x100, 16, time=20)
    space = symbolizer.Symbolizer().address_space()
    space.add_jit_map(dump.write(tmp_path / "jit.dump"))
    found = space.lookup(
        [CODE + 7, CODE + 7, CODE + 0x108, CODE + 0x108], [15, 25, 25, 55], lines=True
    )
    frames = [[(f.function, f.file, f.line) for f in one.frames] for one in found]
    assert frames == [[("moved", "a.js", 3)], [], [("moved", "a.js", 4)], [("late", None, None)]]


def test_jitdump_cut_short_keeps_its_whole_records(tmp_path, caplog):
    dump = JitDump().load(CODE, 16, "whole").load(CODE + 16, 16, "cut")
    (tmp_path / "jit.dump").write_bytes(dump.data[:-20])
    space = symbolizer.Symbolizer().address_space()
    space.add_jit_map(tmp_path / "jit.dump")
    assert space.lookup([CODE, CODE + 16]).functions == ["whole", None]
    assert "cut short" in caplog.text


def test_lines_whose_file_name_is_garbled_are_left_out(tmp_path, caplog):
    garbled = "\x10\x11\x01" + "\0" * 13 + "a/long/path/to/hot.js"
    dump = JitDump().lines(CODE, [(0, 3, garbled), (8, 4, garbled)]).load(CODE, 16, "mix")
    space = symbolizer.Symbolizer().address_space()
    space.add_jit_map(dump.write(tmp_path / "jit.dump"))
    assert space.lookup([CODE + 8], lines=True)[0].frames == (symbolizer.Frame("mix"),)
    assert "damaged" in caplog.text


def entries_of(path):
    """Time, start and name of each entry that has code, read the slow way."""
    data, at, found = path.read_bytes(), 40, []
    if path.suffix != ".dump":
        rows = (line.split(" ", 2) for line in data.decode().splitlines())
        return [(0, int(start, 16), int(size, 16), name.strip()) for start, size, name in rows]
    while at < len(data):
        kind, size, time = struct.unpack_from("<IIQ", data, at)
        if kind == 0:
            name = data[at + 56 : data.index(0, at + 56)].decode()
            found.append((time, *struct.unpack_from("<QQ", data, at + 32), name))
        at += size
    return sorted(found, key=lambda entry: entry[0])


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("parca-testdata/jitlink.dump", 3), ("parca-testdata/julia.dump", 21),
        ("parca-testdata/nodejs.dump", 1740), ("parca-testdata/php.dump", 39),
        ("parca-testdata/wasmtime.dump", 246), ("parca-agent/nodejs-perf-map", 28),
        ("ddprof/jit-simple-julia.dump", 13), ("ddprof/perf-42.map", 2268),
        ("ddprof/jit-1560413.dump", 20),
    ],
)  # fmt: skip
def test_public_jit_files(name, count):
    entries, space = entries_of(corpus(name)), symbolizer.Symbolizer().address_space()
    space.add_jit_map(corpus(name))
    assert len(entries) == count
    found = space.lookup([entry[1] for entry in entries], [entry[0] for entry in entries])
    for (time, address, _, _), location in zip(entries, found, strict=True):
        holders = [n for t, start, size, n in entries if t <= time and 0 <= address - start < size]
        expected = set(holders[-1:] if time else holders)  # a perf map has no times
        assert set(location.raw_name.split(" | ") if location.raw_name else ()) == expected


def test_real_jvm(tmp_path):
    (tmp_path / "Hot.java").write_text("""public class Hot {
        static long mix(long x) { for (int i = 0; i < 999; i++) x = x * 31 + (x >> 3); return x; }
        public static void main(String[] a) { long x = 1; for (int i = 0; i < 500000; i++) x += mix(x); System.out.println(x); } }""")
    flags = (
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:+DumpPerfMapAtExit",
        "-XX:+PreserveFramePointer",
        "-XX:-MethodFlushing",
        "-XX:-Inline",
    )
    data = record(tmp_path / "perf.data", need("java"), *flags, tmp_path / "Hot.java", options=())
    counts, by_perf = convert(data)[0], run("perf", "script", "-i", data, "-F", "ip,sym")
    move_maps_beside(data)
    assert counts["long Hot.mix(long)"] == by_perf.count("long Hot.mix(long)") > 100
    assert convert(data)[0] == counts


SCRIPT = """function mix(x) {
  for (let i = 0; i < 9999; i++) x = (x * 31 + (x >> 3)) | 0;
  return x;
}
let x = 1;
for (let i = 0; i < 15000; i++) x = mix(x + i);
"""


@pytest.mark.parametrize("flag", ["--perf-basic-prof", "--perf-prof"])
def test_real_node(tmp_path, flag):
    # Node 20 garbles the long path of a script file in its jitdump.
    loader = f"require('vm').runInThisContext({SCRIPT!r}, {{filename: 'hot.js'}})"
    (tmp_path / "main.js").write_text(loader)
    data = run_jit(
        tmp_path, need("node"), flag, "--no-turbo-inlining", "main.js", options=MONOTONIC
    )
    counts = convert(data)[0]
    move_maps_beside(data)
    assert share(counts, "mix") > 0.4
    if flag == "--perf-prof":
        frames = [
            one.frames[0] for one in locations(data, lines=True) if "*mix" in (one.raw_name or "")
        ]
        assert {(Path(frame.file).name, frame.line) for frame in frames if frame.file} >= {
            ("hot.js", 2)
        }
        assert {frame.line for frame in frames} <= {None, 1, 2, 3, 4}
        injected = with_jit_injected(data)
        next(tmp_path.glob("jit-*.dump")).unlink()
        jitted = [one for one in locations(injected, lines=True) if "jitted-" in (one.module or "")]
        assert any(one.frames[0].line for one in jitted if "*mix" in (one.raw_name or ""))


def test_lines_of_injected_files_are_the_same_by_the_short_way(tmp_path):
    loader = f"require('vm').runInThisContext({SCRIPT!r}, {{filename: 'hot.js'}})"
    node = need("node"), "--perf-prof", "--no-turbo-inlining", "-e", loader
    injected = with_jit_injected(run_jit(tmp_path, *node, options=MONOTONIC))
    next(tmp_path.glob("jit-*.dump")).unlink()

    def jitted(cache, **options):
        found = locations(injected, lines=True, cache_dir=tmp_path / cache, **options)
        return [one for one in found if "jitted-" in (one.module or "")]

    expected = jitted("long", maps={"/any/map/rules/out/the/short/way": injected})
    assert 2 in {one.frames[0].line for one in expected if "*mix" in (one.raw_name or "")}
    assert (short := jitted("short")) == expected
    assert [(one.start, one.size) for one in short] == [(one.start, one.size) for one in expected]
    kept = {way: set((tmp_path / way).glob("index/*.index")) for way in ("short", "long")}
    assert len(kept["short"]) < len(kept["long"])

    damaged = Path(next(one.module for one in expected if "*mix" in (one.raw_name or "")))
    with damaged.open("r+b") as stream:
        stream.seek(ELFFile(stream).get_section_by_name(".debug_line")["sh_offset"])
        stream.write(b"\xff" * 8)
    report = cli("report", injected, "--lines")
    assert "mix" in report.stdout and f"{damaged}: damaged" in report.stderr


def test_code_cache_is_named_as_the_code_that_it_was_made_from(tmp_path):
    source = """SPIN(hot) int main(void) {
        void *cache = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        FILE *out = fopen("cache.txt", "w");
        fprintf(out, "# blocks\\r\\n%p 40 %lX\\r\\n", cache, (long)hot); fclose(out);
        ((void (*)(void))memcpy(cache, hot, 64))();
    }"""
    data = run_jit(tmp_path, program(tmp_path / "app", source))
    counts, messages = convert(data)
    assert share(counts, "[unknown]") > 0.8 and "no-jit-map" in messages
    assert share(convert(data, "--translate", tmp_path / "cache.txt")[0], "hot") > 0.8
    found = locations(data, translations=tmp_path / "cache.txt")
    assert {(one.function, one.module) for one in found if one.translated} == {
        ("hot", str(tmp_path / "app"))
    }


def test_translation_file_with_a_bad_line_is_refused(tmp_path):
    (tmp_path / "cache.txt").write_text("1000 10 2000\n1010 10\n")
    data = anonymous(CODE).write(tmp_path / "perf.data")
    done = cli("convert", data, "--to", "folded", "--translate", tmp_path / "cache.txt", status=1)
    assert "cache.txt: line 2" in done.stderr
