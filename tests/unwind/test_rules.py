"""Made-up stacks, for rules that no compiler writes on demand."""

import struct

import numpy as np
import pytest

import symbolizer
from symbolizer.model.profile import Cut
from symbolizer.unwind.driver import cut_after
from tests.support.frame_rules import BROKEN, FUNCTIONS, SIXTEEN, assemble
from tests.support.perf_data import StackCopyData
from tests.support.tools import nm, run
from tests.support.unwinding import unwound

BIAS, SP, JIT = 0x5000_0000, 0x7FFF_0000, 0x6000_0000


def words(*values, order="<"):
    return struct.pack(f"{order}{len(values)}Q", *values)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return assemble(tmp_path_factory.mktemp("rules"), FUNCTIONS)


@pytest.fixture(scope="module")
def at(library):
    """An address in each function, which serves as a return address too."""
    return {name: BIAS + address + 1 for name, (address, _) in nm(library).items()}


@pytest.fixture(scope="module")
def space(library):
    space = symbolizer.Symbolizer().address_space()
    space.add_module(library, BIAS)
    space.add_jit_symbol(JIT, 0x100, "compiled")
    return space


@pytest.fixture
def unwind(space, at):
    """From the function `leaf`, with these words on the stack; a name stands for its address."""

    def call(leaf, *stack, **registers):
        registers = {"rip": at.get(leaf, leaf), "rsp": SP} | registers
        found = space.unwind(registers, words(*(at.get(word, word) for word in stack)))
        return space.lookup(found.lookup_addresses).functions, found.cut

    return call


@pytest.mark.parametrize("name", SIXTEEN)
def test_expression_computes_the_frame(unwind, name):
    assert unwind(name, 16, "root", "plain") == ([name, "root"], Cut.COMPLETE)


@pytest.mark.parametrize(
    "name",
    [
        *(*BROKEN, "stuck", "sinking", "returns_to_itself", "unknown_instruction"),
        *("nothing_remembered", "too_much_remembered"),
    ],
)
def test_rules_that_lead_nowhere_give_no_caller(unwind, name):
    assert unwind(name, name, name, name) == ([name], Cut.BAD_FRAME)


@pytest.mark.parametrize("name", ["restored", "remembered"])
def test_earlier_rules_come_back(unwind, name):
    assert unwind(name, "root", "plain") == ([name, "root"], Cut.COMPLETE)


def test_signed_offsets_are_in_steps_of_the_data_alignment(unwind):
    assert unwind("signed_forms", 1, "root", 1) == (["signed_forms", "root"], Cut.COMPLETE)


def test_return_address_may_be_in_a_register(unwind, at):
    assert unwind("vfork", rdi=at["root"]) == (["vfork", "root"], Cut.COMPLETE)
    assert unwind("vfork") == (["vfork"], Cut.UNSUPPORTED)


def test_register_that_an_epilogue_has_popped_is_the_callers(unwind):
    found = unwind("popped", "framed", 1, 1, "root", rbp=SP + 16)
    assert found == (["popped", "framed", "root"], Cut.COMPLETE)


def test_address_that_is_no_code_is_no_frame(unwind, at):
    assert unwind("plain", 0x1234, "root") == (["plain"], Cut.BAD_FRAME)
    assert unwind("plain", at["_DYNAMIC"], "root") == (["plain"], Cut.BAD_FRAME)


def test_return_address_of_zero_ends_the_stack(unwind):
    assert unwind("plain", 0) == (["plain"], Cut.COMPLETE)


def test_stack_ends_with_its_copy(unwind):
    assert unwind("plain", "plain") == (["plain", "plain"], Cut.SHORT_COPY)


def test_depth_is_bounded(unwind):
    assert unwind("plain", *["plain"] * 20_000) == (["plain"] * 16_384, Cut.TOO_DEEP)


def test_handler_on_its_own_stack_ends_at_the_interrupted_function(unwind):
    found = unwind("plain", "trampoline", "framed", SP - 0x10_0000, "root")
    assert found == (["plain", "trampoline", "framed"], Cut.NO_COPY)


def test_signal_frame_cannot_lead_back_into_the_copy(unwind):
    assert unwind("plain", "trampoline", "plain", SP) == (["plain", "trampoline"], Cut.BAD_FRAME)


@pytest.mark.parametrize(
    ("rbp", "stack", "callers", "cut"),
    [
        (SP, [SP + 16, JIT + 9, 0, "root"], ["compiled", "root"], Cut.COMPLETE),
        (SP, [0, JIT + 9], ["compiled"], Cut.COMPLETE),
        (SP, [SP, JIT + 9], ["compiled"], Cut.NO_RULES),
        (SP, [SP + 16, 0x1234], [], Cut.NO_RULES),
        (SP + 4, [0, "root", "root"], [], Cut.NO_RULES),
        (0, [0, "root"], [], Cut.NO_RULES),
        (SP + 64, [0, "root"], [], Cut.SHORT_COPY),
    ],
    ids=["to rules", "to its end", "loop", "no code", "unaligned", "zero", "past the copy"],
)
def test_generated_code_is_left_by_its_frame_pointer(unwind, rbp, stack, callers, cut):
    assert unwind(JIT, *stack, rbp=rbp) == (["compiled", *callers], cut)


def test_registers_go_by_any_of_their_usual_names(space, at):
    for names in (("RIP", "RSP"), ("ip", "sp")):
        registers = dict(zip(names, (at["plain"], SP + 8), strict=True), eflags=0x246, rax=-1)
        found = space.unwind(registers, bytearray(words(1, at["root"])), SP)
        assert found.addresses.tolist() == [at["plain"], at["root"]]


@pytest.mark.parametrize(
    ("registers", "machine", "message"),
    [
        ({"rip": 1}, None, "must include rip and rsp"),
        ({"pc": 1, "sp": 2}, "riscv64", "cannot unwind on riscv64"),
        ({"pc": 1, "sp": 1 << 64}, None, "sp is .* 64 bits"),
    ],
)
def test_wrong_call_is_explained(space, registers, machine, message):
    with pytest.raises(symbolizer.Error, match=message):
        space.unwind(registers, b"", machine=machine)


def test_recording_is_unwound_by_the_mappings_at_each_samples_time(tmp_path, library, at):
    data = StackCopyData().load(1, library, BIAS, time=10).fork(2, 1, time=20)
    data.mmap(1, BIAS, 1 << 20, "/gone.so", time=30)
    for pid, time in ((1, 40), (1, 15), (1, 5), (2, 50), (1, 25)):
        data.copy(pid, {"rip": at["plain"], "rsp": SP}, words(at["root"]), time=time)
    cuts = [stack.cut for stack in unwound(data.write(tmp_path / "perf.data"))]
    assert cuts == [Cut.MISSING_FILE, Cut.COMPLETE, Cut.BAD_FRAME, Cut.COMPLETE, Cut.COMPLETE]


def test_each_kind_of_sample_gets_its_stack_and_cut(tmp_path, library, at):
    data, kernel = StackCopyData().load(1, library, BIAS), (2**64 - 2**20, 2**64 - 2**21)
    registers, root = {"rip": at["plain"], "rsp": SP}, words(at["root"])
    data.copy(1, registers, root, kernel=kernel)
    data.copy(1, registers, root, own=at["plain"] - 1)  # as with a precise event
    data.copy(1, {}, b"", kernel=kernel, abi=0)  # a kernel thread
    data.copy(1, registers, root, abi=1)
    data.copy(1, registers, b"", spare=64)
    data.copy(1, registers, words(at["plain"]), spare=64)
    assert [(s.addresses, s.cut) for s in unwound(data.write(tmp_path / "perf.data"))] == [
        ((*kernel, at["plain"], at["root"]), Cut.COMPLETE),
        ((at["plain"] - 1, at["root"]), Cut.COMPLETE),
        (kernel, Cut.COMPLETE),
        ((at["plain"],), Cut.UNSUPPORTED),
        ((at["plain"],), Cut.NO_COPY),
        ((at["plain"], at["plain"]), Cut.NO_COPY),
    ]


def test_other_machines_are_marked(tmp_path):
    data = StackCopyData("riscv64").copy(1, {"pc": BIAS, "sp": SP}, words(BIAS))
    (stack,) = unwound(data.write(tmp_path / "perf.data"))
    assert (stack.addresses, stack.cut) == ((BIAS,), Cut.UNSUPPORTED)


@pytest.mark.parametrize(("machine", "order"), [("aarch64", "<"), ("aarch64_be", ">")])
def test_aarch64_link_register_serves_only_the_first_frame(tmp_path, machine, order):
    saving = ".cfi_negate_ra_state\n.cfi_def_cfa_offset 16\n.cfi_offset x30,-8"
    functions = {"leaf": "", "other": "", "saving": saving, "root": ".cfi_undefined x30"}
    binary = assemble(tmp_path, functions, f"--target={machine}-linux-gnu", "-fuse-ld=lld")
    symbols = (line.split() for line in run("llvm-nm-19", binary).splitlines())
    at = {name: BIAS + int(address, 16) + 4 for address, _, name in symbols}
    data = StackCopyData(machine, order).load(1, binary, BIAS)
    for caller in ("saving", "other"):
        registers = {"pc": at["leaf"], "sp": SP, "x30": at[caller]}
        data.copy(1, registers, words(0, at["root"] | 0x5A << 48, order=order))
    assert [(s.functions, s.cut) for s in unwound(data.write(tmp_path / "perf.data"))] == [
        (("leaf", "saving", "root"), Cut.COMPLETE),
        (("leaf", "other"), Cut.BAD_FRAME),
    ]


def test_callers_found_through_a_refused_file_are_taken_back(tmp_path, library, at):
    data = StackCopyData().load(1, library, BIAS)
    data.copy(1, {"rip": at["plain"], "rsp": SP}, words(*[at["restored"]] * 2, at["root"]))
    data.copy(1, {"rip": at["plain"], "rsp": SP}, words(0))
    profile = symbolizer.Symbolizer().symbolize(data.write(tmp_path / "perf.data")).resolved.profile
    cut, _ = cut_after(profile, profile.sites.address == np.uint64(at["restored"]))
    stacks = [cut.sites.address[cut.stacks[row]].tolist() for row in cut.samples.stack]
    assert stacks == [[at["plain"], at["restored"]], [at["plain"]]]
    assert cut.samples.cut.tolist() == [Cut.MISSING_FILE, Cut.COMPLETE]
    assert at["root"] not in cut.sites.address


@pytest.mark.parametrize("is_saved", [False, True])
def test_frame_is_found_by_a_register_that_ordinary_frames_passed_on(tmp_path, is_saved):
    saving = ".cfi_def_cfa_offset 16\n" + (".cfi_offset rbx,-16" if is_saved else "")
    rules = {"leaf": "", "between": saving, "by_rbx": ".cfi_def_cfa rbx,8"}
    library = assemble(tmp_path, rules | {"root": FUNCTIONS["root"]})
    at = {name: BIAS + address + 1 for name, (address, _) in nm(library).items()}
    space = symbolizer.Symbolizer().address_space()
    space.add_module(library, BIAS)
    registers = {"rip": at["leaf"], "rsp": SP, "rbx": 0 if is_saved else SP + 32}
    stack = words(at["between"], SP + 32 if is_saved else 0, at["by_rbx"], 0, at["root"])
    found = space.unwind(registers, stack)
    assert space.lookup(found.lookup_addresses).functions == ["leaf", "between", "by_rbx", "root"]
    assert found.cut is Cut.COMPLETE
