"""Real recordings of every kind of layout. The programs spend their time in `hot`."""

import pytest

import symbolizer
from tests.support.perf_data import PerfData
from tests.support.spinning import HOT_MAIN, library, program, share
from tests.support.tools import build_id_of, compile_c, folded, leaves, nm, record, run

BIG_PAGES = "-Wl,-z,max-page-size=65536"


def recorded(folder, *command):
    return folded(record(folder / "perf.data", *command))


@pytest.mark.parametrize(
    "flags",
    [
        "-no-pie",
        "-pie -fPIE",
        "-static",
        "-static-pie -fPIE",
        "-Wl,-z,noseparate-code",
        "-fuse-ld=lld",
        "-fuse-ld=lld -no-pie",
        "-fuse-ld=mold",
        f"-fuse-ld=lld {BIG_PAGES}",
        BIG_PAGES,
    ],
)
def test_program_is_named_in_any_layout(tmp_path, flags):
    stacks = recorded(tmp_path, program(tmp_path / "app", HOT_MAIN, *flags.split()))
    assert share(leaves(stacks), "hot") > 0.8


@pytest.mark.parametrize(
    "flags",
    [
        "-fuse-ld=bfd",
        "-fuse-ld=lld",
        "-fuse-ld=mold",
        "-Wl,-Ttext-segment=0x30000000",
        f"-fuse-ld=lld {BIG_PAGES}",
    ],
)
def test_library_is_named_in_any_layout(tmp_path, flags):
    hot = library(tmp_path / "libhot.so", "SPIN(hot)", *flags.split())
    app = program(tmp_path / "app", "void hot(void); int main(void) { hot(); }", hot)
    assert share(leaves(recorded(tmp_path, app)), "hot") > 0.8


def test_each_executable_segment_has_its_own_bias(tmp_path):
    source = (
        '__attribute__((section(".hot"))) SPIN(far) SPIN(near) int main(void) { far(); near(); }'
    )
    app = program(tmp_path / "app", source, "-no-pie", "-Wl,--section-start=.hot=0x800000")
    assert run("readelf", "-lW", app).count(" R E ") == 2
    counts = leaves(recorded(tmp_path, app))
    assert share(counts, "far", "near") > 0.8 and min(counts["far"], counts["near"]) > 5


def test_second_mapping_of_a_text_page_does_not_move_the_first(tmp_path):
    source = """SPIN(hot) extern char __executable_start[];
    int main(void) {
        long offset = (char *)hot - __executable_start;
        char *page = mmap(0, 8192, PROT_READ | PROT_EXEC, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), offset & -4096);
        hot();
        ((void (*)(void))(page + offset % 4096))();
    }"""
    assert share(leaves(recorded(tmp_path, program(tmp_path / "app", source))), "hot") > 0.9


def test_one_mapping_that_shows_two_executable_segments(tmp_path):
    script = tmp_path / "two.ld"
    script.write_text("""PHDRS { a PT_LOAD; b PT_LOAD; }
        SECTIONS { . = 0x10000; .text : { *(.text) } :a  . += 0x50000; .far : { *(.far) } :b }""")
    source = 'int near(int x) { return x; } __attribute__((section(".far"))) int far(int x) { return -x; }'
    app = compile_c(tmp_path / "app", source, "-nostdlib", "-shared", "-Wl,-T", script)
    listing = run("objdump", "-dF", app)
    offsets = [
        int(listing.partition(f"<{name}> (File Offset: ")[2].partition(")")[0], 16)
        for name in ("near", "far")
    ]
    space = symbolizer.Symbolizer().address_space()
    space.add_mapping(0x7000_0000, 0x7010_0000, app)
    assert space.lookup([0x7000_0000 + o for o in (*offsets, 0)]).functions == ["near", "far", None]


def test_file_with_no_segments_and_an_empty_code_section_names_nothing(tmp_path):
    empty = compile_c(tmp_path / "empty.o", "int data = 1;", "-c")
    image = bytearray(empty.read_bytes())
    image[16] = 3  # ET_DYN
    empty.write_bytes(image)
    space = symbolizer.Symbolizer().address_space()
    space.add_mapping(0, 4096, empty)
    assert space.lookup([64]).statuses == ["wrong-build"]


def test_aarch64_library_on_64_kib_pages(tmp_path):
    flags = "--target=aarch64-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-shared"
    hot = compile_c(
        tmp_path / "hot.so", "int hot(int x) { return x * x; }", *flags, compiler="clang-19"
    )
    bias = 0xFFFF_8000_0000
    data = (
        PerfData().comm(1, "app").load(1, hot, bias, page=65536).sample(1, bias + nm(hot)["hot"][0])
    )
    assert folded(data.write(tmp_path / "perf.data"), "--search", hot) == {("app", "hot"): 1}


def test_caller_that_ends_in_a_call_is_not_named_as_its_neighbour(tmp_path):
    source = """__attribute__((noinline, noreturn)) void finish(void) {
        volatile int i; for (i = 0; i < 40000000; i++); fflush(0); _exit(0); }
    __attribute__((noinline)) void caller(void) { finish(); }
    __attribute__((noinline)) void never_ran(void) { puts("no"); }
    int main(void) { caller(); }"""
    app = program(tmp_path / "app", source, "-falign-functions=1", "-fno-toplevel-reorder")
    assert sum(nm(app)["caller"]) == nm(app)["never_ran"][0]
    stacks = recorded(tmp_path, app)
    assert stacks.most_common(1)[0][0][-3:] == ("main", "caller", "finish")
    assert not any("never_ran" in stack for stack in stacks)


def test_samples_in_a_stub_are_named(tmp_path):
    empty = library(tmp_path / "libempty.so", "void empty(void) {}")
    source = "void empty(void); int main(void) { for (int i = 0; i < 100000000; i++) empty(); }"
    counts = leaves(recorded(tmp_path, program(tmp_path / "app", source, empty)))
    assert share(counts, "main", "empty", "empty@plt") > 0.95
    assert not counts["[app]"]


def test_rebuilt_program_is_refused_by_its_build_id(tmp_path):
    app = program(tmp_path / "app")
    data, recorded_id = record(tmp_path / "perf.data", app), build_id_of(app)
    program(app, HOT_MAIN, "-Dhot=never_ran")
    assert build_id_of(app) != recorded_id
    assert share(leaves(folded(data)), "[app]") > 0.8


def test_counts_by_function_equal_perfs(tmp_path):
    source = "SPIN(one) SPIN(two) int main(void) { one(); two(); two(); }"
    data = record(tmp_path / "perf.data", program(tmp_path / "app", source), options=())
    by_perf = run("perf", "script", "-i", data, "-F", "ip,sym").split()
    counts = leaves(folded(data))
    assert [counts["one"], counts["two"]] == [by_perf.count("one"), by_perf.count("two")]
    assert counts["one"] > 5
