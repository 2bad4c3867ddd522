"""Real recordings of a program whose stacks are known from its source."""

import gzip
import json
import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import symbolizer
from symbolizer.model.profile import Cut
from tests.support.tools import (
    PERF_RECORD,
    RECENT_GO,
    cli,
    compile_c,
    folded,
    need,
    need_recording,
    record,
    run,
)
from tests.support.unwinding import (
    DWARF,
    LIBRARY_STACK,
    ROUNDS,
    THREAD_STACK,
    TRUE_STACKS,
    build_stacks,
    unwound,
    ways_to_spin,
)

NO_EH_FRAME = ("-g", "-fno-asynchronous-unwind-tables")


def recorded(program, *options, **keywords):
    output = program.with_name("perf.data")
    return record(output, program, ROUNDS, options=(*DWARF, *options), **keywords)


def assert_true_stacks(stacks):
    """libc's trampoline has a name only where its debug file is installed."""
    found = {
        tuple(name or "__restore_rt" for name in way) if "handler" in way else way
        for way in ways_to_spin(stacks)
    }
    assert found == TRUE_STACKS
    assert {stack.cut for stack in stacks if stack.functions[0] == "spin"} == {Cut.COMPLETE}


def split_off_debug_file(program):
    debug = program.with_suffix(".debug")
    run("objcopy", "--only-keep-debug", program, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program)
    return debug


def test_every_kind_of_frame_is_unwound(stacks_program, stacks_recording):
    assert "DW_CFA_def_cfa_expression (DW_OP_breg6" in run("readelf", "-wf", stacks_program)
    assert_true_stacks(unwound(stacks_recording))


def test_a_pickled_profile_takes_its_stack_copies_along(stacks_recording, tmp_path):
    copy = shutil.copy(stacks_recording, tmp_path / "copy")
    pickled = pickle.dumps(symbolizer.read_profile(copy))
    copy.unlink()
    assert_true_stacks(unwound(pickle.loads(pickled)))
    assert len(pickled) < stacks_recording.stat().st_size / 4


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("clang", ["-fuse-ld=lld"]),
        ("gcc", ["-static"]),
        ("gcc", ["-Wl,--no-eh-frame-hdr"]),
        ("gcc", [*NO_EH_FRAME, "-gz"]),
        ("clang", [*NO_EH_FRAME, "-gdwarf64", "-fuse-ld=lld"]),
    ],
    ids=["lld", "static", "no header table", "compressed .debug_frame", "64-bit .debug_frame"],
)
def test_stacks_are_the_same_however_the_program_is_built(tmp_path, compiler, flags):
    need("ld.lld")
    assert_true_stacks(unwound(recorded(build_stacks(tmp_path, *flags, compiler=compiler))))


def test_stripped_program_is_unwound_by_its_debug_file(tmp_path):
    program = build_stacks(tmp_path, *NO_EH_FRAME)
    debug = split_off_debug_file(program)
    recording = recorded(program)
    assert_true_stacks(unwound(recording))
    debug.unlink()
    in_program = [s for s in unwound(recording) if s.modules[0] == str(program)]
    assert sum(stack.cut is Cut.NO_RULES for stack in in_program) > 0.9 * len(in_program)


def test_eh_frame_is_found_without_section_headers(tmp_path):
    program = build_stacks(tmp_path)
    (tmp_path / "debug").mkdir()
    run("objcopy", "--only-keep-debug", program, tmp_path / "debug" / "stacks.debug")
    run("llvm-objcopy-19", "--strip-sections", program)
    assert_true_stacks(unwound(recorded(program), search=tmp_path / "debug"))


def test_code_without_rules_or_frame_pointers_gets_no_callers(tmp_path):
    program = build_stacks(tmp_path, "-fno-asynchronous-unwind-tables")
    in_spin = [stack for stack in unwound(recorded(program)) if stack.functions[0] == "spin"]
    # At its `ret`, any function's caller is known.
    cut = [stack for stack in in_spin if len(stack.functions) == 1]
    assert len(cut) > 0.98 * len(in_spin)
    assert {stack.cut for stack in cut} == {Cut.NO_RULES}


@pytest.mark.parametrize(("go", "flags"), [("go", ""), ("go", "-s -w"), (RECENT_GO, "-s -w")])
def test_goroutine_is_unwound_to_its_start(tmp_path, go, flags):
    """`leaf` has no frame, so frame pointers would not show its caller."""
    (tmp_path / "app.go").write_text("""package main
        //go:noinline
        func leaf(n int) (sum int) { for i := 0; i < n; i++ { sum += i ^ sum }; return }
        //go:noinline
        func work() (sum int) { for i := 0; i < 1000; i++ { sum += leaf(200000) }; return }
        func main() { println(work()) }""")
    run(go, "build", f"-ldflags={flags}", "app.go", cwd=tmp_path)
    stacks = [s for s in unwound(recorded(tmp_path / "app")) if s.functions[0] == "main.leaf"]
    assert {(s.functions[:4], len(s.functions), s.cut) for s in stacks} == {
        (("main.leaf", "main.work", "main.main", "runtime.main"), 5, Cut.COMPLETE)
    }


@pytest.mark.parametrize("options", [["-z"], ["--threads"], ["--threads", "-z"]], ids=" ".join)
def test_other_forms_of_recording_are_unwound(tmp_path, stacks_program, options):
    path = record(tmp_path / "perf.data", stacks_program, ROUNDS, options=(*DWARF, *options))
    assert_true_stacks(unwound(path))


def test_piped_recording_is_unwound_from_standard_input(stacks_program, stacks_recording):
    need_recording()
    command = [need("perf"), *PERF_RECORD, "-q", "-e", "cpu-clock:u", *DWARF, "-o", "-"]
    piped = subprocess.run([*command, stacks_program, str(ROUNDS)], capture_output=True).stdout
    text = cli("convert", "-", "--to", "folded", input=piped, text=False).stdout.decode()
    assert ";main;with_alloca;middle;spin " in text


def test_gzipped_recording_gives_the_same_stacks(tmp_path, stacks_recording):
    (tmp_path / "perf.gz").write_bytes(gzip.compress(stacks_recording.read_bytes(), 1))
    assert unwound(tmp_path / "perf.gz") == unwound(stacks_recording)


def test_recording_that_lost_its_end_is_unwound(tmp_path, stacks_recording):
    """With the features go the build-ids and the name of the machine."""
    data = stacks_recording.read_bytes()
    (tmp_path / "cut").write_bytes(data[: len(data) // 3])
    assert ("main", "outer", "middle", "spin") in ways_to_spin(unwound(tmp_path / "cut"))


def test_vdso_leads_to_its_callers(stacks_recording):
    in_vdso = [stack for stack in unwound(stacks_recording) if stack.modules[0] == "[vdso]"]
    assert {(stack.own[:2], stack.cut) for stack in in_vdso} == {
        (("main", "reads_clock"), Cut.COMPLETE)
    }


def test_trampoline_and_interrupted_frames_are_no_return_addresses(stacks_recording):
    stack = next(s for s in unwound(stacks_recording) if s.functions[:2] == ("spin", "handler"))
    assert stack.functions[3:5] == ("faults_at_entry", "interrupted")
    assert stack.is_return[:5] == (False, True, False, False, True)


def test_kernel_chain_is_joined_to_the_user_stack(tmp_path):
    source = """#include <unistd.h>
        __attribute__((noinline)) int asks(void) { return getppid() + 1; }
        int main(void) { for (int i = 0; i < 1000000; i++) asks(); }"""
    program = compile_c(tmp_path / "asks", source, "-fomit-frame-pointer")
    stacks = unwound(record(tmp_path / "perf.data", program, options=DWARF, event="cpu-clock"))
    asking = [s for s in stacks if s.modules[0] == "[kernel.kallsyms]" and "asks" in s.functions]
    assert len(asking) > 10
    for stack in asking:
        depth = stack.modules.count("[kernel.kallsyms]")
        assert stack.modules[:depth] == ("[kernel.kallsyms]",) * depth
        assert not stack.is_return[depth]
        assert (stack.own[:2], stack.cut) == (("main", "asks"), Cut.COMPLETE)


def test_short_copy_gives_only_true_frames_and_doctor_the_cure(tmp_path, stacks_program):
    options = ("--call-graph", "dwarf,64", "-F", "3000")
    path = record(tmp_path / "perf.data", stacks_program, ROUNDS, options=options)
    in_spin = [s for s in unwound(path) if s.functions[0] == "spin" and "thread" not in s.own]
    assert {stack.cut for stack in in_spin} == {Cut.SHORT_COPY}
    for own in {stack.own for stack in in_spin if "handler" not in stack.own}:
        assert any(true[-len(own) :] == own for true in TRUE_STACKS), own
    assert "dwarf,65528" in cli("doctor", path).stdout
    assert "cut-short-copy" in json.dumps(json.loads(cli("doctor", path, "--json").stdout))


def test_stack_stops_at_a_missing_file_and_an_archive_completes_it(tmp_path):
    (tmp_path / "build").mkdir()
    program = build_stacks(tmp_path / "build", *NO_EH_FRAME)
    split_off_debug_file(program)
    recording = shutil.move(recorded(program), tmp_path)
    whole = folded(recording)
    cli("archive", recording, "-o", tmp_path / "all.tar.zst")
    program.with_name("libentry.so").unlink()
    stacks = unwound(recording)
    assert {s.cut for s in stacks if s.functions == ("spin", None)} == {Cut.MISSING_FILE}
    assert LIBRARY_STACK not in ways_to_spin(stacks)
    assert THREAD_STACK in ways_to_spin(stacks)
    shutil.rmtree(tmp_path / "build")
    assert folded(recording, "--search", tmp_path / "all.tar.zst") == whole


def test_rebuilt_library_without_a_recorded_id_invents_no_callers(tmp_path):
    def build(room):
        calls = "".join(
            f"void f{n}(void) {{ volatile char room[{room * n}]; room[0] = 1; f{n - 1}(); "
            f"{'room[1]++;' * room} }}\n"
            for n in range(1, 30)
        )
        spin = "void f0(void) { for (volatile int i = 0; i < 30000000; i++); }\n"
        flags = "-shared", "-fPIC", "-fomit-frame-pointer", "-fno-inline"
        return compile_c(tmp_path / "libchain.so", spin + calls, *flags)

    source = "void f29(void); int main(void) { f29(); }"
    recording = recorded(compile_c(tmp_path / "app", source, build(2)), "-B")
    chain = ("main", *(f"f{n}" for n in range(29, -1, -1)))
    assert chain in {stack.own for stack in unwound(recording)}
    library = str(build(3))
    stacks = [stack for stack in unwound(recording) if stack.modules[0] == library]
    assert {(stack.functions, stack.cut) for stack in stacks} == {((None,), Cut.MISSING_FILE)}


def test_32_bit_process_keeps_its_own_frame_and_is_marked(tmp_path):
    source = """void _start(void) {
        for (volatile int i = 0; i < 50000000; i++);
        __asm__("int $0x80" : : "a"(1), "b"(0)); }"""
    program = compile_c(tmp_path / "old", source, "-m32", "-nostdlib", "-static")
    try:
        subprocess.run(program, check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("the kernel runs no 32-bit programs")
    stacks = unwound(record(tmp_path / "perf.data", program, options=DWARF))
    assert {(stack.functions, stack.cut) for stack in stacks} == {(("_start",), Cut.UNSUPPORTED)}


def test_threads_share_one_profile_and_its_compiled_rows(stacks_recording):
    profile = symbolizer.read_profile(stacks_recording)
    expected = symbolizer.Symbolizer().symbolize(profile).top(None)
    shared = symbolizer.Symbolizer()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: shared.symbolize(profile).top(None), range(4))) == (
            [expected] * 4
        )


def test_recording_that_shrinks_between_the_passes_is_an_error(tmp_path, stacks_recording):
    path = shutil.copy(stacks_recording, tmp_path / "perf.data")
    profile = symbolizer.read_profile(path)
    path.write_bytes(stacks_recording.read_bytes()[:200_000])
    with pytest.raises(symbolizer.Error, match=r"perf\.data: the file changed"):
        symbolizer.Symbolizer().symbolize(profile)
