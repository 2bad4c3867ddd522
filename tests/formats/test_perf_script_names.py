"""Naming the [unknown] frames of `perf script` text."""

import shutil
from collections import Counter
from functools import cache

import pytest

import symbolizer
from tests.support.freebsd import DEPTH, Built, source
from tests.support.stacks import location_stacks, name_stacks, read
from tests.support.tools import compile_c, need_recording, nm, record, run

MAIN = f"""
void spin(void) {{ for (int i = 0; i < 60000; i++) f_{DEPTH - 1}(); }}
int main(void) {{ spin(); return 0; }}
"""
LAYOUTS = {"exec": ("-no-pie",), "lld": ("-fuse-ld=lld",)}
STYLES = {"flat": (), "chain": ("-g",), "dwarf": ("--call-graph", "dwarf,1024")}
BIAS = 0x7F1234560000


def build(path, layout, seed=0):
    text = source("f", seed=seed) + MAIN
    return compile_c(path, text, "-fno-inline", "-Wl,--build-id", *LAYOUTS[layout])


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A recording of a stripped program, which is then deleted, and a folder with the whole one."""
    need_recording()

    @cache
    def make(layout, style, *options):
        folder = tmp_path_factory.mktemp("stripped")
        (folder / "whole").mkdir()
        run("strip", build(folder / "whole" / "app", layout), "-o", folder / "app")
        options = "-F", "1999", *STYLES[style], *options
        data = record(folder / "perf.data", folder / "app", options=options)
        (folder / "app").rename(folder / "stripped")
        return data

    return make


def script(data, *options):
    """perf has the stripped file, so that it can unwind but not name."""
    shutil.copy(data.with_name("stripped"), data.with_name("app"))
    text = run("perf", "script", "-i", data, *options)
    data.with_name("app").unlink()
    assert " f_0" not in text
    return read(text.encode())


def own_frames(profile, search):
    """The functions, or statuses, of each sample's frames in the program."""
    return Counter(
        tuple(p.function or str(p.status) for p in stack if (p.module or "").endswith("/app"))
        for stack in location_stacks(profile, search=search)
        if stack and (stack[0].module or "").endswith("/app")
    )


@pytest.mark.parametrize(
    ("layout", "style", "options"),
    [
        ("exec", "chain", ()),
        ("lld", "chain", ()),
        ("lld", "chain", ("-F", "ip,dso")),
        ("lld", "chain", ("--show-mmap-events",)),
        ("exec", "flat", ()),
        ("lld", "flat", ("--show-mmap-events",)),
        ("lld", "flat", ("--show-mmap-events", "-F", "tid,time,ip")),
    ],
)
def test_unknown_frames_get_the_names_that_the_recording_gives(recorded, layout, style, options):
    data = recorded(layout, style)
    whole = data.with_name("whole")
    expected = own_frames(symbolizer.read_profile(data), whole)
    assert len({stack[0] for stack in expected if stack[0].startswith("f_")}) > 4
    assert own_frames(script(data, *options), whole) == expected


def test_callers_that_perf_unwound_by_dwarf_still_prove_the_file(recorded):
    data = recorded("lld", "dwarf")
    stacks = location_stacks(script(data), search=data.with_name("whole"), strict=True)
    deepest = max(([p.function for p in stack] for stack in stacks), key=len)
    assert deepest[deepest.index("f_7") :][:11] == [
        *(f"f_{n}" for n in range(7, 16)),
        "spin",
        "main",
    ]


def test_run_time_addresses_of_a_pie_without_mappings_stay_unnamed(recorded):
    data = recorded("lld", "flat")
    assert set(own_frames(script(data), data.with_name("whole"))) == {("unmapped",)}


@pytest.mark.parametrize("style", ["flat", "chain"])
def test_missing_file_is_reported_as_missing(recorded, style):
    stacks = own_frames(script(recorded("lld", style)), ())
    assert {name for stack in stacks for name in stack} == {"missing-file"}


@pytest.mark.parametrize(
    ("style", "recording", "printing"),
    [("chain", (), ()), ("flat", ("--buildid-mmap",), ("--show-mmap-events",))],
)
def test_another_build_names_nothing(recorded, tmp_path, style, recording, printing):
    build(tmp_path / "app", "lld", seed=3)
    stacks = own_frames(script(recorded("lld", style, *recording), *printing), tmp_path)
    assert {name for stack in stacks for name in stack} == {"wrong-build"}


def test_build_that_ran_is_chosen_among_namesakes(recorded, tmp_path):
    build(tmp_path / "app", "exec", seed=3)
    data = recorded("exec", "flat")
    profile, whole = script(data), data.with_name("whole")
    expected = own_frames(profile, whole)
    assert own_frames(profile, [tmp_path, whole]) == expected and ("f_0",) in expected


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    compile_c(folder / "lib.so", source("f"), "-shared", "-fPIC", "-fno-inline", "-fuse-ld=lld")
    return Built(folder, "/lib.so", "f")


def samples(file, *frames):
    """A sample for each thread, address and name."""
    lines = (f"a {tid} 1.000001: c: \n\t{at:16x} {name} ({file})\n\n" for tid, at, name in frames)
    return read("".join(lines).encode())


@pytest.mark.parametrize("offset", ["+0x9", ""])
@pytest.mark.parametrize("bias", [BIAS, 0xB7100000])
def test_named_frame_tells_where_its_file_lay_in_that_process(library, bias, offset):
    at = {name: bias + address + 9 for name, address in library.symbols.items()}
    profile = samples(
        "/no/lib.so",
        (1, at["f_2"], f"f_2{offset}"),
        (1, at["f_12"], "[unknown]"),
        (2, at["f_12"], "[unknown]"),
        (3, at["f_12"] + 0x100000, "[unknown]"),
    )
    # With 32 bits, another process may well have the file at an overlapping address.
    other_thread = "f_12" if bias == BIAS else "unmapped"
    expected = [["f_2"], ["f_12"], [other_thread], ["unmapped"]]
    assert name_stacks(profile, search=library.root / "lib.so") == expected


@pytest.mark.parametrize("name", ["f_2+0x9", "f_3", "ns::demangled+0x1"])
def test_file_that_contradicts_the_names_is_refused_and_the_names_are_kept(library, name):
    f_2, f_12 = (library.symbols[name] - 0x1000 for name in ("f_2", "f_12"))
    frames = [(1, f_12, "[unknown]"), (1, f_2 + 9, "f_2+0x9")]
    assert name_stacks(samples("/no/lib.so", *frames), search=library.root / "lib.so") == [
        ["f_12"],
        ["f_2"],
    ]
    profile = samples("/no/lib.so", frames[0], (1, f_2 + 25, name))
    expected = [["wrong-build"], [name.partition("+")[0]]]
    assert name_stacks(profile, search=library.root / "lib.so") == expected


def test_address_that_reads_both_ways_is_named_only_once_the_text_decides(tmp_path):
    filler = 'asm(".globl big; .type big,@function; big: .fill 0x500000,1,0x90; .size big,.-big");'
    program = compile_c(tmp_path / "app", filler + "int main(void) { return 0; }", "-no-pie")
    big = nm(program)["big"][0]
    frame = (1, big + 0x10, "[unknown]")
    assert name_stacks(samples("/no/app", frame), search=program) == [["unmapped"]]
    profile = samples("/no/app", frame, (1, big + 0x20, "big+0x20"))
    assert name_stacks(profile, search=program) == [["big"], ["big"]]


def test_offset_after_the_module_is_a_file_offset(library):
    offset = library.symbols["f_5"] - 0x1000
    text = f"a 1 1.000001: c:      {BIAS + offset:x} [unknown] (/no/lib.so+{offset:#x})\n"
    assert name_stacks(read(text.encode()), search=library.root / "lib.so") == [["f_5"]]


def test_offset_without_a_module_is_not_taken_for_an_address_in_another_file(tmp_path):
    main = nm(compile_c(tmp_path / "app", "int main(void) { return 0; }", "-no-pie"))["main"][0]
    mapping = "a 1 1.000000: PERF_RECORD_MMAP 1/1: [0x401000(0x1000) @ 0x1000]: x /no/app\n"
    text = f"{mapping}a 1 1.000001: {main:17x}\na 1 1.000002: \n\t{main:16x}\n"
    assert name_stacks(read(text.encode()), search=tmp_path / "app") == [["main"], ["unmapped"]]


def test_kernel_and_jit_frames_are_named_from_the_files_that_are_passed(tmp_path):
    (tmp_path / "kallsyms").write_text(
        "ffffffff81000000 T _text\nffffffff81000100 T schedule\nffffffff81000200 T _etext\n"
    )
    (tmp_path / "jit.map").write_text("7f0000001000 100 jitted\n")
    text = """swapper 0 0.000000: PERF_RECORD_MMAP -1/0: [0xffffffff9a000000(0x200) @ \
0xffffffff9a000000]: x [kernel.kallsyms]_text
java 43 1.000001: cycles:
\tffffffff9a000110 [unknown] ([kernel.kallsyms])
\t    7f0000001010 [unknown] (/tmp/perf-999999942.map)
"""
    options = {"kallsyms": tmp_path / "kallsyms", "jit_maps": {999999942: tmp_path / "jit.map"}}
    assert name_stacks(read(text.encode()), **options) == [["schedule", "jitted"]]
    assert name_stacks(read(text.encode())) == [["no-kernel-symbols", "no-jit-map"]]
