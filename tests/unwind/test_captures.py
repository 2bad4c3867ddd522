"""Real registers and stacks that a program took of itself: at every instruction on x86-64, and
under qemu-user on aarch64."""

import pytest

import symbolizer
from symbolizer.model.profile import Cut
from tests.support.tools import need, run
from tests.support.unwinding import (
    LAST_STACK,
    LIBC_SIGNAL_STACK,
    ROUNDS,
    SIGNAL_STACK,
    SOURCES,
    THREAD_STACK,
    TRUE_STACKS,
    build_stacks,
    captures_as_recording,
    read_captures,
    unwound,
    ways_to_spin,
)

AARCH64_ROOT = "/usr/aarch64-linux-gnu"
AARCH64_STACKS = TRUE_STACKS - {LIBC_SIGNAL_STACK, THREAD_STACK}
# Stepping pauses in a signal handler, and ends before the thread starts.
STEPPED_STACKS = AARCH64_STACKS - {SIGNAL_STACK, LAST_STACK}
OWN_FUNCTIONS = {name for stack in TRUE_STACKS for name in stack} - {None}
TRUE_BEGINNINGS = {
    *(tuple(filter(None, stack[:depth])) for stack in TRUE_STACKS for depth in range(9)),
}


def assert_only_true_frames(stacks):
    """Whatever instruction a stack was taken at, the program's functions stand in a true order."""
    whole = [stack for stack in stacks if stack.cut is Cut.COMPLETE and "main" in stack.functions]
    assert len(whole) > 0.75 * len(stacks)
    assert {tuple(n for n in stack.own if n in OWN_FUNCTIONS) for stack in whole} <= TRUE_BEGINNINGS


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("gcc", []), ("gcc", ["-fcf-protection", "-fuse-ld=mold"]), ("clang", ["-fuse-ld=lld"])],
    ids=["ld", "mold", "lld"],
)
def test_every_instruction_has_its_true_stack(tmp_path, compiler, flags):
    need("ld.lld"), need("ld.mold")
    run(build_stacks(tmp_path, SOURCES / "capture.c", *flags, compiler=compiler), 2, cwd=tmp_path)
    stacks = unwound(captures_as_recording(tmp_path, "x86_64"))
    assert ways_to_spin(stacks) == STEPPED_STACKS
    assert_only_true_frames(stacks)
    assert ("main", "library_entry@plt") in {stack.own for stack in stacks}
    # The vdso of a made-up recording is missing, and some instructions of a stub or of a prologue
    # without rules have no known frame.
    cut = [s for s in stacks if s.cut and s.modules[0] != "[vdso]"]
    assert all(len(stack.functions) == 1 for stack in cut)
    assert {str(s.functions[0]) for s in cut} & OWN_FUNCTIONS == {"without_rules"}
    assert len(cut) < 0.01 * len(stacks)
    assert_precise_samples_agree(stacks, tmp_path)


def assert_precise_samples_agree(stacks, folder):
    """With the registers from after its instruction, each has the same callers, or none."""
    precise = unwound(captures_as_recording(folder, "x86_64", precise=True))
    pairs = [(a, b) for a, b in zip(stacks, precise, strict=False) if a.cut is Cut.COMPLETE]
    # A fault has no next step, and generated code has only its frame pointer.
    pairs = [pair for pair in pairs if pair[0].functions[0] not in ("faults_at_entry", None)]
    changed = [sample for true, sample in pairs if sample.functions != true.functions]
    assert all(len(sample.functions) == 1 for sample in changed)
    assert len(changed) < 0.003 * len(pairs)


@pytest.fixture(scope="module")
def aarch64_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aarch64")
    flags = SOURCES / "capture.c", "-mbranch-protection=standard"
    program = build_stacks(folder, *flags, compiler="aarch64-linux-gnu-gcc")
    options = "-cpu", "max,pauth-impdef=on", "-L", need(AARCH64_ROOT)
    run("qemu-aarch64", *options, program, ROUNDS, cwd=folder)
    return folder


def test_aarch64_stacks_are_unwound_through_signed_return_addresses(aarch64_folder):
    captures = read_captures(aarch64_folder, "aarch64")
    saved_links = [int.from_bytes(stack[8:16], "little") for _, stack in captures]
    assert any(link >> 48 for link in saved_links), "qemu signed nothing"
    stacks = unwound(captures_as_recording(aarch64_folder, "aarch64"))
    assert ways_to_spin(stacks) == AARCH64_STACKS
    assert_only_true_frames(stacks)


def test_address_space_unwinds_as_a_recording_does(aarch64_folder):
    space = symbolizer.Symbolizer().address_space()
    space.add_proc_maps(aarch64_folder / "maps")
    expected = unwound(captures_as_recording(aarch64_folder, "aarch64"))
    captures = read_captures(aarch64_folder, "aarch64")
    for (registers, stack), sample in zip(captures, expected, strict=True):
        found = space.unwind(registers, stack)
        assert tuple(found.addresses) == sample.addresses
        assert (tuple(found.is_return), found.cut) == (sample.is_return, sample.cut)
        assert tuple(space.lookup(found.lookup_addresses).functions) == sample.functions


def test_aarch64_stack_leads_through_lazy_binding(tmp_path):
    """The loader runs `choose` as it binds the call, from a trampoline whose rules are wrong."""
    (tmp_path / "chosen.c").write_text(
        "#include <signal.h>\n"
        "static void nothing(void) {}\n"
        "static void *choose(void) { raise(SIGPROF); return nothing; }\n"
        'void chosen(void) __attribute__((ifunc("choose")));\n'
    )
    (tmp_path / "app.c").write_text("void chosen(void); int main(void) { chosen(); return 0; }")
    build = "aarch64-linux-gnu-gcc", "-O2", "-fomit-frame-pointer", "-Wl,-z,lazy"
    library = tmp_path / "libchosen.so"
    run(*build, "-shared", "-fPIC", "chosen.c", "-o", library, cwd=tmp_path)
    run(*build, "app.c", SOURCES / "capture.c", library, "-o", "app", cwd=tmp_path)
    run("qemu-aarch64", "-L", need(AARCH64_ROOT), "./app", cwd=tmp_path)
    stacks = unwound(captures_as_recording(tmp_path, "aarch64"))
    raised = [s for s in stacks if "raise" in s.functions and s.cut is Cut.COMPLETE]
    known = ("raise", "main", "__libc_start_main", "_start")
    assert {tuple(name for name in s.functions if name in known) for s in raised} == {known}
