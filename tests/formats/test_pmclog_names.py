"""Names from made-up hwpmc logs over real ELF files. pmcstat gets many of these wrong."""

import shutil
from functools import cache

import pytest
from elftools.elf.elffile import ELFFile

import symbolizer
from tests.support.freebsd import RTLD, Built
from tests.support.oracles import instruction_addresses
from tests.support.pmclog import PmcLog
from tests.support.stacks import location_stacks, name_stacks, read
from tests.support.tools import compile_c, nm, run

PID, LIB, OTHER, LINKER = 70, 0x800A00000, 0x800C00000, 0x800200000
KERNEL, MODULE = 0xFFFFFFFF80200000, 0xFFFFFFFF82219000
SHARED, PIE, EXEC = ("-shared", "-fPIC"), ("-fPIE", "-Wl,-pie"), ("-fno-pic", "-Wl,-no-pie")
FAR = "-Wl,--section-start=.far=0x80000"
# lld gives a program PT_INTERP only if it is linked with something dynamic.
RECIPES = {
    "rtld": (RTLD, SHARED, {}),
    "lib": ("/lib/lib.so", SHARED, {}),
    "other": ("/lib/other.so", SHARED, {"seed": 5}),
    "gnulib": ("/lib/gnu.so", (*SHARED, "-Wl,-z,noseparate-code"), {"linker": "bfd"}),
    "wide": ("/lib/wide.so", (*SHARED, "-Wl,-z,max-page-size=65536"), {}),
    "split": ("/lib/split.so", (*SHARED, FAR), {"section": ".far"}),
    "armlib": ("/lib/arm.so", (*SHARED, "-Wl,-z,max-page-size=65536"), {"target": "aarch64"}),
    "lib32": ("/usr/lib32/lib.so", SHARED, {"target": "i386"}),
    "app": ("/bin/app", (*EXEC, "RTLD"), {}),
    "gnuapp": (
        "/bin/gnuapp",
        ("-static", "-Wl,-z,noseparate-code,-z,max-page-size=0x200000,-z,norelro"),
        {"linker": "bfd"},
    ),
    "pie": ("/bin/pie", (*PIE, "RTLD"), {}),
    "staticpie": ("/bin/staticpie", (*PIE, "-static", "-Wl,--no-dynamic-linker"), {}),
    "kernel": (
        "/boot/kernel/kernel",
        ("-static", "-mcmodel=kernel", f"-Wl,--image-base={KERNEL:#x}"),
        {},
    ),
    "module": ("/boot/kernel/module.ko", ("-c", "-mcmodel=kernel"), {"section": ".text.more"}),
    "dynmodule": ("/boot/modules/dyn.ko", SHARED, {}),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("freebsd")


@pytest.fixture(scope="module")
def built(root):
    @cache
    def build(name):
        path, flags, options = RECIPES[name]
        flags = [build("rtld").file if flag == "RTLD" else flag for flag in flags]
        return Built.make(root, path, name, *flags, **options)

    return build


@pytest.fixture(params=[10, 12, 14])
def log(request):
    return PmcLog(request.param)


@pytest.fixture
def names(root):
    """The stacks of a log, which its text must give too."""

    def of(log, **options):
        stacks = name_stacks(read(log), **{"sysroot": root} | options)
        assert name_stacks(read(log.text), **{"sysroot": root} | options) == stacks
        return [stack for stack in stacks if stack]  # `end_batch` adds an empty one

    return of


def launch(log, built, name, bias=0, pid=PID):
    program = built(name)
    if name in ("staticpie", "gnuapp"):
        return log.exec(pid, program.path, entry=bias + program.entry, base=bias, dyn=bias)
    return log.exec(pid, program.path, entry=LINKER + built("rtld").entry, base=LINKER, dyn=bias)


def load(log, file, bias, pid=PID, **options):
    return log.map_in(pid, file.start(bias), file.path, **options)


def test_attached_gnu_program_whose_data_is_in_its_first_page_is_named(log, built, names):
    app = built("gnuapp")
    with app.file.open("rb") as stream:
        data = list(ELFFile(stream).iter_segments("PT_LOAD"))[-1]
    assert data["p_offset"] < data["p_align"] and not data["p_flags"] & 1
    assert names(load(log, app, 0).sample(PID, *app.chain())) == [app.names]


@pytest.mark.parametrize(
    ("name", "bias"),
    [("app", 0), ("pie", 0x1021000), ("lib", LIB), ("gnulib", LIB), ("rtld", LINKER)],
)
def test_attached_process_is_named_in_lld_and_gnu_layouts(log, built, names, name, bias):
    file = built(name)
    assert (file.code[0] >= 4096) == (name != "gnulib")
    assert names(load(log, file, bias).sample(PID, *file.chain(bias))) == [file.names]


@pytest.mark.parametrize("name", ["app", "gnuapp"])
def test_launched_program_is_named(log, built, names, name):
    launch(log, built, name).sample(PID, *built(name).chain())
    assert names(log) == [built(name).names]


def test_run_time_linker_of_a_launched_program_is_named(log, built, names):
    rtld = built("rtld")
    assert rtld.entry and rtld.start(0)
    assert names(launch(log, built, "app").sample(PID, *rtld.chain(LINKER))) == [rtld.names]


@pytest.mark.parametrize("name", ["pie", "staticpie"])
@pytest.mark.parametrize("bias", [0x1021000, 0x2B5C71E33000])
def test_launched_pie_is_named_and_proven(log, built, root, name, bias):
    profile = read(launch(log, built, name, bias).sample(PID, *built(name).chain(bias)))
    result = symbolizer.Symbolizer(sysroot=root).symbolize(profile)
    (stack,) = location_stacks(profile, sysroot=root, strict=True)
    assert [place.function for place in stack] == built(name).names
    assert (stack[0].trust, list(result.resolved.warnings)) == ("call-sites", [])


def test_lost_bias_is_recovered_for_each_run_among_junk_and_from_children(built, names):
    log, pie, first, second = PmcLog(12), built("pie"), 0x2B5C71E33000, 0x1F00AA001000
    launch(log, built, "pie", first).fork(PID, PID + 1)
    launch(log, built, "pie", second).sample(PID, *pie.chain(second), 0x7FFFFFFFE193)
    log.sample(PID + 1, *pie.chain(first), 5, 0x900000123)
    assert names(log) == [[*pie.names, "unmapped"], [*pie.names, "unmapped", "unmapped"]]


def test_lost_bias_is_not_recovered_from_another_build(built, tmp_path, caplog):
    pie, bias = built("pie"), 0x2B5C71E33000
    Built.make(tmp_path, pie.path, "pie", *PIE, built("rtld").file, seed=3)
    log = launch(PmcLog(12), built, "pie", bias).sample(PID, *pie.chain(bias))
    assert name_stacks(read(log), sysroot=tmp_path) == [["unmapped"] * len(pie.names)]
    assert "/bin/pie: the log lacks its load address" in caplog.text


def test_bias_without_aslr_is_used_where_chance_cannot_explain_the_fit(built, root, caplog):
    log = launch(PmcLog(12), built, "pie").sample(PID, built("pie").chain(0x1021000)[0])
    assert (name_stacks(read(log), sysroot=root), caplog.text) == ([["pie_0"]], "")
    assert name_stacks(read(log), sysroot=root, strict=True) == [["unverified"]]


def test_bias_without_aslr_needs_proof_on_i386_where_aslr_has_few_choices(built, root):
    rtld = Built.make(root / "32", RTLD, "rtld", *SHARED, target="i386")
    pie = Built.make(root / "32", "/bin/pie", "pie", *PIE, rtld.file, target="i386")
    first, size = nm(pie.file)["pie_0"]
    starts = [at for at in instruction_addresses(pie.file) if first <= at < first + size]
    for bias, addresses, expected in (
        (0x1001000, starts[:2], {"unmapped"}),
        (0x1002000, starts, {"unmapped"}),
        (0x1001000, starts, {"pie_0"}),
    ):
        log = PmcLog(12, 4).exec(PID, pie.path, entry=0x21000000 + rtld.entry, base=0, dyn=0)
        for address in addresses:
            log.sample(PID, bias + address)
        assert {name for (name,) in name_stacks(read(log), sysroot=root / "32")} == expected


def test_sample_that_trails_an_unload_is_named_by_what_it_fits(built, names):
    lib, other = built("lib"), built("other")
    log = load(PmcLog(10), lib, LIB).map_out(PID, LIB, OTHER)
    load(log, other, LIB).sample(PID, *lib.chain(LIB)).sample(PID, *other.chain(LIB))
    assert names(log.sample(PID, other.chain(LIB)[0])) == [lib.names, other.names, ["other_0"]]


def test_trailing_sample_that_two_loads_fit_has_no_name(built, names, caplog):
    lib, other = built("lib"), built("other")
    log = load(load(PmcLog(10), lib, LIB), other, LIB).sample(PID, lib.chain(LIB)[0])
    assert names(log.end_batch().sample(PID, other.chain(LIB)[0])) == [["unmapped"], ["other_0"]]
    assert "1 samples have no names in their process" in caplog.text


def test_sample_that_trails_an_exec_is_named_in_the_old_program(built, names):
    lib = built("lib")
    log = launch(load(PmcLog(10), lib, LIB), built, "app")
    assert names(log.sample(PID, *lib.chain(LIB))) == [lib.names]


def test_two_deleted_files_are_each_found_by_their_code(log, built, names, root):
    lib, app = built("lib"), built("app")
    log.map_in(PID, app.start(0), "unknown").map_in(PID, lib.start(LIB), "unknown")
    log.sample(PID, *app.chain()).sample(PID, *lib.chain(LIB))
    assert names(log, search=[lib.file, app.file, built("other").file]) == [app.names, lib.names]


def test_random_bias_without_callers_gives_no_names(built, names, caplog):
    log = launch(PmcLog(12), built, "pie").sample(PID, built("pie").chain(0x2B5C71E33000)[0])
    assert names(log) == [["unmapped"]]
    assert "its samples have no names" in caplog.text


@pytest.mark.parametrize("name", ["wide", "armlib"])
def test_file_aligned_to_more_than_a_page_is_placed_by_the_page(log, built, names, name):
    file = built(name)
    assert names(load(log, file, LIB).sample(PID, *file.chain(LIB))) == [file.names]


def test_logged_page_size_is_used(built, root):
    file = Built.make(root, "/lib/16k.so", "big", *SHARED, "-Wl,--section-start=.text=0x5100")
    log = PmcLog().map_in(PID, file.start(LIB, page=16384), file.path, page_bits=14)
    assert file.start(LIB, page=16384) != file.start(LIB)
    assert name_stacks(read(log.sample(PID, *file.chain(LIB))), sysroot=root) == [file.names]


def test_32_bit_kernel_s_log_is_named(built, names):
    lib, bias = built("lib32"), 0x28070000
    assert names(load(PmcLog(12, 4), lib, bias).sample(PID, *lib.chain(bias))) == [lib.names]


def test_child_keeps_its_parent_s_mappings_unshifted(log, built, names):
    lib, app = built("lib"), built("app")
    load(launch(log, built, "app"), lib, LIB).fork(PID, PID + 1)
    log.map_out(PID, LIB, OTHER).end_batch()
    log.sample(PID + 1, *lib.chain(LIB)).sample(PID + 1, *app.chain())
    assert names(log.sample(PID, lib.chain(LIB)[0])) == [lib.names, app.names, ["unmapped"]]


def test_unmapping_the_front_of_a_file_leaves_the_rest_in_place(log, built, names):
    lib = built("lib")
    cut, chain = lib.start(LIB) + 4096, lib.chain(LIB)
    expected = [n if a > cut else "unmapped" for n, a in zip(lib.names, chain, strict=True)]
    assert expected[0] == "unmapped" != expected[-1]
    load(log, lib, LIB).map_out(PID, LIB, cut).end_batch()
    assert names(log.sample(PID, *chain)) == [expected]


def test_second_executable_segment_is_named_and_hides_no_neighbour(log, built, names):
    split, other = built("split"), built("other")
    assert len(split.code) == 2
    neighbour = split.start(LIB, 1) + 0x10000  # nearer than the two segments are to each other
    load(load(log, other, neighbour), split, LIB).map_in(PID, split.start(LIB, 1), split.path)
    log.sample(PID, *split.chain(LIB)).sample(PID, *other.chain(neighbour))
    assert names(log) == [split.names, other.names]


def test_later_piece_of_a_segment_belongs_to_the_same_load(log, built, names):
    lib = built("lib")
    load(log, lib, LIB).map_in(PID, lib.start(LIB) + 4096, lib.path)
    assert names(log.sample(PID, *lib.chain(LIB))) == [lib.names]


def test_repeated_map_ins_of_several_counters_change_nothing(log, built, names):
    split = built("split")
    for segment in (0, 0, 1, 1, 0, 1):
        log.map_in(PID, split.start(LIB, segment), split.path)
    assert names(log.sample(PID, *split.chain(LIB))) == [split.names]


def test_map_in_replaces_what_was_there(log, built, names):
    lib, other = built("lib"), built("other")
    load(log, lib, LIB).sample(PID, *lib.chain(LIB))
    assert names(load(log, other, LIB).sample(PID, *other.chain(LIB))) == [lib.names, other.names]


def test_sample_that_was_buffered_past_a_later_mapping_has_the_earlier_one(built, root):
    lib, other = built("lib"), built("other")
    log = load(load(PmcLog(), lib, LIB, time=5000), other, LIB, time=9000)
    log.sample(PID, *lib.chain(LIB), time=7000)
    assert name_stacks(read(log), sysroot=root) == [lib.names]


def test_exec_empties_the_map_but_exit_does_not(log, built, names):
    lib, app = built("lib"), built("app")
    launch(load(log, lib, LIB), built, "app").end_batch().sample(PID, lib.chain(LIB)[0])
    assert names(log.exit(PID).sample(PID, *app.chain())) == [["unmapped"], app.names]


def test_caller_is_named_by_its_call_and_the_leaf_by_itself(log, built, names):
    lib = built("lib")
    end = sum(nm(lib.file)["lib_3"])
    log = load(log, lib, LIB).sample(
        PID, LIB + lib.symbols["lib_4"], *lib.chain(LIB)[5:], LIB + end
    )
    assert names(log) == [[*lib.names[4:], "lib_3"]]


@pytest.mark.parametrize("is_bare", [False, True])
def test_kernel_chain_runs_through_modules_and_on_into_the_process(log, built, names, is_bare):
    kernel, module, app = built("kernel"), built("dynmodule"), built("app")
    for file, start in ((kernel, KERNEL), (module, MODULE)):
        log.map_in(-1, start, file.file.name if is_bare else file.path)
    launch(log, built, "app").sample(PID, *module.chain(MODULE), user=False)
    log.sample(PID, *kernel.chain(), app.symbols["app_0"], *app.chain()[1:], user=False)
    log.map_out(-1, MODULE, MODULE + 0x10000).end_batch()
    log.sample(PID, module.chain(MODULE)[0], user=False)
    assert names(log) == [module.names, [*kernel.names, *app.names], ["unmapped"]]


def test_each_section_of_a_relocatable_module_has_its_own_place(log, built, names):
    module, cursor, places = built("module"), MODULE, {}
    with module.file.open("rb") as stream:
        elf = ELFFile(stream)
        for index, section in enumerate(elf.iter_sections()):
            if section["sh_flags"] & 2 and section["sh_size"]:
                places[index] = cursor = cursor + -cursor % section["sh_addralign"]
                cursor += section["sh_size"]
        symbols = [
            elf.get_section_by_name(".symtab").get_symbol_by_name(n)[0] for n in module.names
        ]
    assert len({symbol["st_shndx"] for symbol in symbols}) == 2
    log.map_in(-1, MODULE, module.path)
    for symbol in symbols:
        log.sample(0, places[symbol["st_shndx"]] + symbol["st_value"], user=False)
    assert names(log) == [[name] for name in module.names]


def test_missing_file_gets_its_samples_up_to_the_next_file(log, built, root):
    lib = built("lib")
    load(log, lib, LIB).map_in(PID, LIB - 0x9000, "/lib/below.so")
    log.map_in(PID, OTHER, "/lib/gone.so")
    load(log, lib, OTHER + 0x9000)
    for address in (LIB - 9, lib.chain(LIB)[0], OTHER + 9, OTHER + 0x80000):
        log.sample(PID, address)
    assert [(s[0].module, s[0].status) for s in location_stacks(read(log), sysroot=root)] == [
        ("/lib/below.so", "missing-file"),
        (lib.path, "ok"),
        ("/lib/gone.so", "missing-file"),
        (None, "unmapped"),
    ]


def test_missing_run_time_linker_is_reported_by_the_program_s_name_for_it(log, built, tmp_path):
    shutil.copytree(built("app").file.parent, tmp_path / "bin")
    launch(log, built, "app").sample(PID, LINKER + built("rtld").entry + 4)
    ((place,),) = location_stacks(read(log), sysroot=tmp_path)
    assert (place.module, place.status) == (RTLD, "missing-file")


def test_file_that_cannot_lie_at_the_logged_address_is_refused(built, names):
    app, rtld = built("app"), built("rtld")
    log = PmcLog(12).map_in(PID, 0x400000, app.path).sample(PID, 0x400010)
    log.exec(PID, app.path, entry=LINKER + rtld.entry + 16, base=0, dyn=0)
    assert names(log.sample(PID, LINKER + rtld.entry + 32)) == [["wrong-build"]] * 2


def test_another_build_is_refused_by_its_call_sites(log, built, names):
    lib = built("lib")
    load(log, lib, LIB).sample(PID, *lib.chain(LIB)[:-2])
    assert set(names(log, maps={"lib.so": built("other").file})[0]) == {"wrong-build"}


def test_file_chosen_by_its_start_address_is_placed_by_its_own_layout(log, built, names):
    lib = built("lib")
    log.map_in(PID, lib.start(LIB), "unknown").sample(PID, lib.chain(LIB)[0])
    assert names(log, maps={lib.start(LIB): lib.file}) == [["lib_0"]]


def test_host_s_linux_file_of_the_same_path_names_nothing(log, tmp_path):
    program = compile_c(tmp_path / "sh", "int main(void) { return 0; }", "-no-pie")
    run("touch", "-d", "2001-01-01", program)
    main = nm(program)["main"][0]
    log.map_in(PID, main // 4096 * 4096, program).sample(PID, main)
    for data in (bytes(log), log.text):
        assert name_stacks(read(data)) == [["wrong-build"]]


def test_generated_code_is_not_taken_for_the_signal_trampoline(log, built, names):
    lib, call = built("lib"), 0x9000002D3
    load(log, lib, LIB).sample(PID, lib.chain(LIB)[0], call).sample(PID, call + 0x5000)
    assert names(log) == [["lib_0", "unmapped"], ["unmapped"]]
