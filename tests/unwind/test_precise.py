"""Precise samples on x86-64, whose registers are from after the sampled instruction."""

import lzma
from collections import Counter

import pytest

import symbolizer
from symbolizer.model.profile import Cut
from tests.support.perf_data import PRECISE, StackCopyData
from tests.support.tools import corpus, nm, run
from tests.support.unwinding import unwound

BIAS, SP = 0x5000_0000, 0x7FFF_0000
MOVES = {
    **dict.fromkeys(("push %rbx", "push %r12", "push $1", "push $999", "pushf"), 8),
    **dict.fromkeys(
        ("push 8(%rax)", "push 999(%rax,%rbx)", "push root(%rip)", "push 9(,%rax,8)"), 8
    ),
    **dict.fromkeys(("pop %rbx", "pop %r12", "popf", "pop (%rsp)", "add $8,%rsp", "leave"), -8),
    "sub $136,%rsp": 136,
    "lea -16(%rsp),%rsp": 16,
    **dict.fromkeys(("add $8,%r12", "add $8,%esp", "lea 8(%rsp),%r12", "inc %rax"), 0),
}
CALLS = ("call leaf", "call *%rax", "notrack call *%r11", "call *8(%rsp)", "call *root(%rip)")
BODIES = {
    "root": ".cfi_undefined rip\ncall one\n.nops 2",
    "leaf": "nop\nret",
    **dict.fromkeys(("one", "other"), "call leaf\nnop"),
    **{f"call{n}": f"{call}\nnop" for n, call in enumerate(CALLS)},
    # The last instructions move nothing, and what their rules say next must not be used.
    **{
        f"move{n}": f".cfi_def_cfa_offset 16\n{move}\n.cfi_adjust_cfa_offset {size or 64}\nnop"
        for n, (move, size) in enumerate(MOVES.items())
    },
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("precise")
    (folder / "code.s").write_text(
        "".join(
            f".type {name},@function\n{name}:\n.cfi_startproc\n{body}\n.cfi_endproc\n"
            f".size {name},.-{name}\n"
            for name, body in BODIES.items()
        )
    )
    run("gcc", "-shared", "-nostdlib", "-Wl,--build-id", "code.s", "-o", "code.so", cwd=folder)
    return folder / "code.so"


class Recording:
    def __init__(self, library):
        self.library, self.symbols = library, nm(library)
        self.data = StackCopyData().load(7, library, BIAS)

    def at(self, name, offset=0):
        return BIAS + self.symbols[name][0] + offset

    def add(self, pc, sp, *stack):
        """A name on the stack stands for the address after that function's call."""
        words = [self.at(word, 5) if isinstance(word, str) else word for word in stack]
        copy = self.data.pack(f"{len(words)}Q", *words)
        self.data.copy(7, {"rip": pc, "rsp": sp}, copy, flags=PRECISE)
        return self

    def in_leaf(self, *stack):
        return self.add(self.at("leaf"), SP, *stack)

    def on_ret(self, *stack, sp=SP + 8):
        return self.add(self.at("leaf", 1), sp, *stack)

    def stacks(self):
        found = unwound(self.data.write(self.library.with_name("perf.data")))
        return [(stack.functions, stack.cut) for stack in found]


@pytest.fixture
def recording(library):
    return Recording(library)


def test_instruction_that_moved_the_stack_has_the_rules_of_the_next(recording):
    for n, size in enumerate(MOVES.values()):
        recording.add(recording.at(f"move{n}"), SP, *[0] * (1 + size // 8), "root")
    assert recording.stacks() == [((f"move{n}", "root"), Cut.COMPLETE) for n in range(len(MOVES))]


def test_call_is_undone(recording):
    for n in range(len(CALLS)):
        after = recording.at(f"call{n}", recording.symbols[f"call{n}"][1] - 1)
        recording.add(recording.at(f"call{n}"), SP, after, "root")
    assert recording.stacks() == [((f"call{n}", "root"), Cut.COMPLETE) for n in range(len(CALLS))]


def test_ret_has_the_caller_of_an_earlier_sample_in_its_frame(recording):
    stacks = recording.on_ret("root").in_leaf("one", "root").on_ret("root").stacks()
    assert stacks == [(("leaf",), Cut.NO_COPY), *[(("leaf", "one", "root"), Cut.COMPLETE)] * 2]
    result = symbolizer.Symbolizer().symbolize(recording.library.with_name("perf.data"))
    assert result.resolved.warnings[0].startswith("1 precise samples fell on a `ret`")


def test_ret_has_no_caller_that_its_own_copy_contradicts(recording):
    recording.in_leaf("one", "root").on_ret("other", "root").on_ret("root", sp=SP + 24)
    assert recording.stacks()[1:] == [(("leaf",), Cut.NO_COPY)] * 2


def test_ret_has_no_caller_where_two_functions_called_from_that_place(recording):
    recording.in_leaf("one", "root").on_ret("root").in_leaf("other", "root").on_ret("root")
    assert recording.stacks()[1::2] == [(("leaf",), Cut.NO_COPY)] * 2


def test_real_recording_keeps_the_callers_of_calls_and_returns(tmp_path):
    """By its instructions, 22 samples are on a call in `main`, and 18 on a `ret` to it."""
    packed = corpus("perfparser-inlining/cpp-inlining.xz")
    (tmp_path / "cpp-inlining").write_bytes(lzma.decompress(packed.read_bytes()))
    stacks = unwound(packed.with_name("cpp-inlining.perf.data"), search=tmp_path)
    own = [s for s in stacks if s.functions[0] == "main" or "generate_canon" in str(s.functions[0])]
    callers = ("main", "__libc_start_call_main", "__libc_start_main", "_start")
    assert Counter((s.functions[-4:], s.cut) for s in own) == {(callers, Cut.COMPLETE): 526}
    assert not any("[kernel.kallsyms]" in stack.modules[1:] for stack in stacks)
